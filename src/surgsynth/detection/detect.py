"""The command `surgsynth detect`."""

from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from pathlib import Path

from surgsynth.core.geometry import get_image_size
from surgsynth.core.lazy_frame import LazyFrame
from surgsynth.core.stereo import View
from surgsynth.core.types import Frame, ImageArray
from surgsynth.data.sharding import get_source_shard, stage_shared_directory
from surgsynth.data.sources import (
    FrameSource,
    SourceSet,
    StereoOptions,
    check_interval,
    find_sources,
)
from surgsynth.detection.detections import Detections
from surgsynth.detection.model import Detector, check_thresholds
from surgsynth.detection.network import DEFAULT_CONFIDENCE
from surgsynth.errors import DataError, SurgsynthError, format_counts, format_items
from surgsynth.io.annotations.writer import parse_label_formats, write_labels
from surgsynth.io.filenames import FileNamer, get_source_names
from surgsynth.io.image_writer import write_image
from surgsynth.io.tables import open_table_writer
from surgsynth.io.video.writer import write_video
from surgsynth.reports.result import Result
from surgsynth.runtime.device import Runtime
from surgsynth.utils.concurrency import map_with_prefetch
from surgsynth.utils.filesystem import PathLike
from surgsynth.utils.logging import get_logger
from surgsynth.utils.progress import track_progress
from surgsynth.utils.sequences import ensure_list

logger = get_logger(__name__)

TABLE_FILE = "detections.csv"
COLUMNS = ("file", "time", "class", "confidence", "x1", "y1", "x2", "y2")


@dataclass(frozen=True)
class DetectionResult(Result):
    """The result of `detect`.

    Attributes:
        out: The output directory.
        table: The path of detections.csv.
        frames: The number of frames that were processed.
        detections: The number of boxes of each class.
        unreadable: An error message for each file that was skipped.
        undertrained: Whether the model has fewer steps than its method's minimum.
        notes: Warnings about the model, and any default limit on boxes per class.
    """

    out: Path
    table: Path
    frames: int
    detections: dict[str, int]
    unreadable: list[str]
    undertrained: bool
    notes: list[str]

    def get_summary_parts(self) -> list[str]:
        """Return the counts, the table's path and the notes."""
        skipped = f" {len(self.unreadable)} files could not be read." if self.unreadable else ""
        counts = format_counts(self.detections) or "nothing"
        return [f"Found {counts} in {self.frames} frames.{skipped} See {self.table}", *self.notes]


def detect(
    run: PathLike,
    inputs: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    confidence: float = DEFAULT_CONFIDENCE,
    iou: float | None = None,
    max_per_class: int | None = None,
    every: float = 0,
    labels: Sequence[str] = (),
    overlay: bool = False,
    stereo: str | None = None,
    device: str = "auto",
) -> DetectionResult:
    """Run a detector on images and videos, and write `out/detections.csv`.

    Args:
        run: A detection run directory or model file.
        inputs: Images, videos, or directories of either.
        out: A new or empty output directory.
        confidence: The minimum score, in [0, 1].
        iou: The IoU threshold for per-class non-maximum suppression. The default is the method's.
        max_per_class: The maximum number of boxes of each class in a frame, as for
            `Detector.predict`. 0 is no limit.
        every: Seconds between the processed frames of a video, or 0 for all frames.
        labels: Annotation formats to write the boxes in: any of "yolo", "voc" and "coco".
        overlay: Whether to write a copy of each input with the boxes drawn on it.
        stereo: The layout of inputs that pack two views. Only the left view is processed.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".

    Returns:
        The table's path, and the counts of frames and boxes.
    """
    check_thresholds(confidence, iou, max_per_class)
    check_interval(every)
    label_formats = parse_label_formats(labels, "labels")
    runtime = Runtime.create_distributed(device)
    detector = Detector(run, runtime)
    sources = find_sources(
        ensure_list(inputs), StereoOptions.from_arguments(stereo, None, 0, False)
    )
    predict = partial(
        detector.predict_stream, confidence=confidence, iou=iou, max_per_class=max_per_class
    )

    with stage_shared_directory(Path(out), runtime) as directory:
        job = _DetectionJob(predict, sources, directory, every, bool(label_formats), overlay)
        for source in get_source_shard(sources.sources, runtime):
            job.process_source(source)
        records = sorted(runtime.all_gather(job.records), key=itemgetter(0))
        frames = [frame for _, frame, _ in records]
        unreadable = list(dict.fromkeys(runtime.all_gather(list(sources.unreadable.values()))))
        warnings = list(dict.fromkeys(runtime.all_gather(sources.collect_warnings())))
        if not frames:
            raise DataError(" ".join(["No frame could be read.", *(unreadable or warnings)[:3]]))
        for message in [*unreadable, *warnings]:
            logger.warning(message)
        if runtime.is_main_process:
            with open_table_writer(directory / TABLE_FILE, COLUMNS) as write_row:
                for row in (row for _, _, rows in records for row in rows):
                    write_row(row)
            for name in label_formats:
                label_directory = directory / ("labels" if name == "yolo" else name)
                write_labels(
                    name, label_directory, directory / "images", frames, detector.class_names
                )

    notes = detector.header.get_warnings()
    if max_per_class is None and (limited_names := detector.header.single_instance_classes):
        notes.append(
            f"Reported at most one {format_items(limited_names)} in a frame, since training never "
            "showed more. `max_per_class=0` removes the limit."
        )
    return DetectionResult(
        out=Path(out),
        table=Path(out) / TABLE_FILE,
        frames=len(frames),
        detections=dict(Counter(box.name for frame in frames for box in frame.boxes or ())),
        unreadable=unreadable,
        undertrained=detector.header.undertrained,
        notes=notes,
    )


@dataclass
class _DetectionJob:
    """One process's part of `detect`. It writes overlays and video frames, and collects records."""

    predict: Callable[[Iterator[ImageArray]], Iterator[Detections]]
    sources: SourceSet
    output_directory: Path
    interval: float
    writes_video_frames: bool
    writes_overlays: bool

    def __post_init__(self) -> None:
        self.records: list[tuple[int, Frame, list[list[str | float]]]] = []
        """For each frame: the index of its source, its labels, and its rows of the table."""
        sources = self.sources.sources
        self._indices = {
            path: index for index, source in enumerate(sources) for path in source.all_paths
        }
        self._names = get_source_names(
            {path: sources[index].root for path, index in self._indices.items()}
        )
        # Every process names all sources, so that no two give different files the same name.
        self._namer = FileNamer()
        self._stems = {
            path: self._namer.allocate_source_stem(name.removeprefix("images/"))
            for path, name in self._names.items()
        }

    def process_source(self, source: FrameSource) -> None:
        overlay_frames = self._process_frames(source)
        try:
            if self.writes_overlays and source.video:
                name = f"{self._stems[source.path]}.mp4"
                write_video(self.output_directory / "overlays" / name, overlay_frames)
            else:
                deque(overlay_frames, maxlen=0)
        except SurgsynthError as error:
            self.sources.record_error(source.path, error)

    def _process_frames(self, source: FrameSource) -> Iterator[tuple[float, list[View]]]:
        """Record the detections of each frame, and yield the frames of a video's overlay."""
        pending: deque[tuple[Path, float | None]] = deque()

        def iter_images() -> Iterator[ImageArray]:
            total = source.estimate_frame_count(self.interval)
            frames = track_progress(source.iter_frames(self.interval), source.path.name, total)
            for frame, images in map_with_prefetch(self._load_images, frames):
                # Views that share a file have one path, so only the left one is processed.
                for path, image in zip(frame.view_paths or [frame.source], images, strict=False):
                    pending.append((path, frame.time))
                    yield image

        for detections in self.predict(iter_images()):
            path, time = pending.popleft()
            self._record_detections(source, path, time, detections)
            if self.writes_overlays and time is None:
                name = f"{self._stems[path]}.png"
                write_image(self.output_directory / "overlays" / name, detections.plot())
            elif self.writes_overlays and time is not None:
                yield time, [View(detections.plot())]

    def _load_images(self, frame: LazyFrame) -> tuple[LazyFrame, list[ImageArray]]:
        try:
            return frame, [view.image for view in frame.load_views()]
        except SurgsynthError as error:
            self.sources.record_error(frame.source, error)
            return frame, []

    def _record_detections(
        self, source: FrameSource, path: Path, time: float | None, detections: Detections
    ) -> None:
        name = self._stems[path] + path.suffix
        if time is not None:
            name = f"{self._namer.allocate_stem(self._stems[path], time)}.png"
        normalized = detections.to_normalized()
        frame = Frame(
            self.output_directory / "images" / name,
            get_image_size(detections.image),
            source.split or "train",
            boxes=tuple(box for box, _ in normalized),
            model_labelled=True,
        )
        rows: list[list[str | float]] = [
            [self._names[path], "" if time is None else time, box.name, round(score, 4)]
            + [round(coordinate, 2) for coordinate in box.to_pixels(frame.size)]
            for box, score in normalized
        ]
        self.records.append((self._indices[path], frame, rows))
        if self.writes_video_frames and source.video:
            write_image(frame.path, detections.image)

"""Text masking: recall on synthetic captions, false positives on clean frames, and run time."""

import io
import resource
import shutil
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from benchmarks.preparing import FRAME_RATE, loop_video, upscale_video
from benchmarks.processes import run_command
from surgsynth import open_dataset
from surgsynth.core.geometry import resize_image
from surgsynth.core.lazy_frame import LazyFrame
from surgsynth.core.size import Size
from surgsynth.core.types import Frame, ImageArray
from surgsynth.data.burned_in.masking import find_text_regions, mask_regions
from surgsynth.data.sources import StereoOptions, find_sources
from surgsynth.io.images import read_image
from surgsynth.reports.result import format_table
from surgsynth.utils.concurrency import map_with_prefetch

FRAME_HEIGHT = 720
FRAMES_PER_CAPTION = 12
MIN_COVERAGE = 0.98
"""The fraction of a caption's glyph pixels that must be masked, in every frame."""
FONTS = {
    "train": ("DejaVuSans", "DejaVuSansMono-Bold", "STIXGeneralBol"),
    "test": ("DejaVuSans-Bold", "DejaVuSansMono", "DejaVuSerif", "STIXGeneral", "cmss10", "cmtt10"),
}
NAMES = ("DOE, JANE", "Maria Lindqvist", "OKAFOR C.", "Wei Zhang", "J. Tremblay", "ROSSI, Luca")
COLORS = ("white", "white", "yellow", "lime", "cyan", "black")
POSITIONS = [(x, y) for x in (0, 0.5, 1) for y in (0, 0.5, 1) if (x, y) != (0.5, 0.5)]


@dataclass(frozen=True)
class Caption:
    text: str
    font: ImageFont.FreeTypeFont
    color: str
    position: tuple[float, float]
    bar_opacity: int
    has_clock: bool

    @classmethod
    def from_rng(cls, rng: np.random.Generator, fonts: Sequence[str]) -> "Caption":
        font_file = Path(matplotlib.get_data_path(), "fonts", "ttf", f"{rng.choice(fonts)}.ttf")
        identifier = f"  ID {rng.integers(10**7)}" if rng.random() < 0.5 else ""
        return cls(
            text=f"{rng.choice(NAMES)}{identifier}",
            font=ImageFont.truetype(font_file, int(rng.integers(10, 41))),
            color=str(rng.choice(COLORS)),
            position=POSITIONS[rng.integers(len(POSITIONS))],
            bar_opacity=int(rng.choice([0, 0, 128, 255])),
            has_clock=rng.random() < 0.4,
        )

    def render_frame(self, image: ImageArray, seconds: int) -> tuple[ImageArray, np.ndarray]:
        """Return the captioned frame after JPEG compression, and the mask of its visible glyphs."""
        canvas = Image.fromarray(image)
        text = self.text + (f"  14:{seconds // 60:02}:{seconds % 60:02}" if self.has_clock else "")
        _, _, width, height = self.font.getbbox(self.text + "  00:00:00" * self.has_clock)
        x = 8 + round(self.position[0] * (canvas.width - width - 16))
        y = 8 + round(self.position[1] * (canvas.height - height - 16))
        draw = ImageDraw.Draw(canvas, "RGBA")
        bar_intensity = 255 if self.color == "black" else 0
        bar_color = (bar_intensity, bar_intensity, bar_intensity, self.bar_opacity)
        draw.rectangle((0, y - 4, canvas.width, y + height + 4), bar_color)
        background = np.array(canvas, np.int16)
        draw.text((x, y), text, self.color, self.font)
        is_visible = np.abs(np.array(canvas) - background).max(2) > 24
        buffer = io.BytesIO()
        canvas.save(buffer, "JPEG", quality=75)
        return np.array(Image.open(buffer)), is_visible

    @property
    def groups(self) -> list[str]:
        return [
            "All",
            "10 to 15 px" if self.font.size <= 15 else "16 to 40 px",
            "With a bar" if self.bar_opacity else "Without a bar",
            *(["With a clock"] if self.has_clock else []),
        ]


def run_benchmark(
    data: list[Path],
    split: str = "test",
    captions: int = 100,
    video: Path | None = None,
    minutes: float = 10,
    rounds: int = 1,
    seed: int = 0,
) -> None:
    """Draw captions on each DATA's split, and count false positives on all of its clean frames.

    --video also times `prepare` on that clip, upscaled to 1080p and looped to --minutes.
    """
    for path in data:
        print(path)
        if captions:
            print(format_table(_measure_recall(path, split, captions, seed)))
        masked_count, frame_count = _count_masked_frames(path)
        print(f"Clean frames with a mask: {masked_count} of {frame_count}\n")
    if video:
        print(format_table(_measure_time(video, minutes, rounds)))


def iter_trials(
    data: Path, split: str, count: int, seed: int
) -> Iterator[tuple[Caption, list[tuple[ImageArray, np.ndarray]]]]:
    """Yield each caption, drawn on consecutive frames of one directory."""
    directories: dict[Path, list[Frame]] = defaultdict(list)
    for frame in open_dataset(data).frames:
        if frame.split == split:
            directories[frame.path.parent].append(frame)
    sequences = list(directories.values())
    rng = np.random.default_rng(seed)
    for _ in range(count):
        caption = Caption.from_rng(rng, FONTS["test" if split == "test" else "train"])
        frames = sequences[rng.integers(len(sequences))]
        start = rng.integers(max(1, len(frames) - FRAMES_PER_CAPTION))
        width, height = frames[start].size
        size = Size(round(width * FRAME_HEIGHT / height), FRAME_HEIGHT)
        frames = frames[start : start + FRAMES_PER_CAPTION]
        images = (resize_image(read_image(frame.path), size) for frame in frames)
        yield (
            caption,
            [caption.render_frame(image, 55 + index) for index, image in enumerate(images)],
        )


def compute_coverage(frames: Sequence[tuple[ImageArray, np.ndarray]]) -> float:
    """Return the lowest masked fraction of visible glyph pixels in any frame."""
    return min(
        1 - mask_regions(is_visible, regions).sum() / max(1, is_visible.sum())
        for (_, is_visible), regions in find_text_regions(frames, lambda frame: [frame[0]])
    )


def _measure_recall(data: Path, split: str, count: int, seed: int) -> list[list[str]]:
    outcomes = defaultdict(list)
    for caption, frames in iter_trials(data, split, count, seed):
        is_masked = compute_coverage(frames) >= MIN_COVERAGE
        for group in caption.groups:
            outcomes[group].append(is_masked)
    rows = [
        [group, str(len(masked)), str(sum(masked)), f"{np.mean(masked):.1%}"]
        for group, masked in sorted(outcomes.items())
    ]
    return [["Captions", "Drawn", "Masked", "Recall"], *rows]


def _count_masked_frames(data: Path) -> tuple[int, int]:
    has_mask = [
        bool(regions)
        for source in find_sources([data], StereoOptions()).sources
        for _, regions in find_text_regions(
            map_with_prefetch(LazyFrame.load_images, source.iter_dataset_frames()), list
        )
    ]
    return sum(has_mask), len(has_mask)


def _measure_time(video: Path, minutes: float, rounds: int) -> list[list[str]]:
    timings = defaultdict(list)
    with TemporaryDirectory() as directory:
        clip = Path(directory, "clip.mp4")
        looped = Path(directory, "looped.mp4")
        dataset = Path(directory, "out")
        upscale_video(video, clip, "veryfast")
        loop_video(clip, looped, round(60 * FRAME_RATE * minutes))
        for options in rounds * [("--keep-text",), ()]:
            start = _get_child_cpu_seconds()
            wall_seconds = run_command("prepare", looped, "--out", dataset, *options).seconds
            timings[options].append((_get_child_cpu_seconds() - start, wall_seconds))
            shutil.rmtree(dataset)
    medians = (map(statistics.median, zip(*runs, strict=True)) for runs in timings.values())
    rows = [
        [clock, f"{baseline:.1f}", f"{masked:.1f}", f"{masked / baseline - 1:+.1%}"]
        for clock, baseline, masked in zip(("CPU", "Wall"), *medians, strict=True)
    ]
    return [["prepare, seconds", "--keep-text", "Default", "Added"], *rows]


def _get_child_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime

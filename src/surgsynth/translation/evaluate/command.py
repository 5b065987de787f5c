"""Evaluation of a translator and of two controls: color transfer, and the untouched input."""

import statistics
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path

import torch
from torch import Tensor

from surgsynth.core.color import ColorStatistics
from surgsynth.core.geometry import get_image_size
from surgsynth.core.lazy_frame import LazyFrame
from surgsynth.core.size import Size
from surgsynth.core.stereo import parse_stereo_layout
from surgsynth.core.types import ImageArray
from surgsynth.data.sources import FrameSource, StereoOptions, find_sources
from surgsynth.detection.model import Detector
from surgsynth.errors import ParameterError
from surgsynth.io.image_input import ImageInput
from surgsynth.io.images import resize_and_center_crop
from surgsynth.metrics.distribution_distances import compute_frechet_distance
from surgsynth.metrics.feature_extractors import Dinov2Extractor
from surgsynth.models.run_directory import RunDirectory
from surgsynth.runtime.device import Runtime, divide_threads
from surgsynth.translation.evaluate.instruments import (
    discover_masked_frames,
    measure_instrument_change,
)
from surgsynth.translation.evaluate.metrics import (
    ConsistencyEvaluator,
    PredictFunction,
    PreservationEvaluator,
)
from surgsynth.translation.evaluate.report import encode_preview, write_translation_report
from surgsynth.translation.evaluate.results import METRICS, FrameResult, TranslationEvaluation
from surgsynth.translation.evaluate.sampling import sample_frames, select_held_out_sources
from surgsynth.translation.model import TranslateFunction, Translator
from surgsynth.translation.user_masks import find_mask_files, iter_masked_frames
from surgsynth.utils.concurrency import WORKER_COUNT, map_with_prefetch
from surgsynth.utils.filesystem import PathLike, stage_directory
from surgsynth.utils.logging import get_logger
from surgsynth.utils.progress import track_progress
from surgsynth.utils.sequences import ensure_list

logger = get_logger(__name__)

DEFAULT_FRAMES = 100
MIN_FRAMES = 2
MAX_FRAMES = 5000
COLOR_SAMPLE_COUNT = 16
MISSING_METRIC_NOTES = {
    "warp_error": "The stereo metrics need two views of the same scene.",
    "flicker": "Flicker needs video.",
    "instrument_change": "No instrument was found. Give `masks` to measure their change.",
}


def evaluate_translation(
    run: PathLike,
    inputs: PathLike | Sequence[PathLike],
    *,
    real: PathLike | Sequence[PathLike] | None = None,
    real_stereo: str | None = None,
    stereo: str | None = None,
    right: PathLike | None = None,
    right_offset: float = 0,
    swap_eyes: bool = False,
    reference: ImageInput | None = None,
    size: int | str | None = None,
    strength: float = 1,
    masks: PathLike | None = None,
    detector: PathLike | None = None,
    frames: int = DEFAULT_FRAMES,
    out: PathLike | None = None,
    device: str = "auto",
) -> TranslationEvaluation:
    """Measure a translator's realism, structure preservation, stereo consistency and flicker.

    Args:
        run: A translation run directory or model file.
        inputs: Footage of the phantom. Of a dataset, the test or else the validation split is used.
        real: Footage of surgery for the Fréchet distance. The default is the training target.
        real_stereo: The stereo layout of `real`.
        stereo: The stereo layout of `inputs`, such as "side-by-side". The default is their tag.
        right: A separate video, image or directory with the right view.
        right_offset: The time offset of `right`, in seconds.
        swap_eyes: Whether to swap the left and right views.
        reference: A frame of surgery that sets the style. The default is the mean style.
        size: The network's input size, at which metrics are computed: the longer side, or "WxH".
        strength: From 0, which returns the input, to 1.
        masks: A directory of PNG masks of the instruments in some frames, named after their image,
            or `VIDEO_N.png` for frame N. By default, SAM 2 finds them in a few frames.
        detector: A detection run or model file, whose recall is measured before and after.
        frames: The approximate number of frames to evaluate, from 2 to 5000.
        out: A new directory for `report.html`.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".

    Returns:
        The metrics of the translated frames, of color transfer and of the untouched frames.
    """
    if not MIN_FRAMES <= frames <= MAX_FRAMES:
        raise ParameterError(f"`frames` must be from {MIN_FRAMES} to {MAX_FRAMES}, not {frames}.")
    runtime = Runtime.create(device)
    translator = Translator(run, runtime).with_options(
        reference=reference, size=size, strength=strength
    )
    stereo_options = StereoOptions.from_arguments(stereo, right, right_offset, swap_eyes)
    source_set = find_sources(ensure_list(inputs), stereo_options).require_readable()
    sources = select_held_out_sources(source_set.sources)
    image_size = get_image_size(next(sources[0].iter_frames()).load_images()[0])
    input_size = translator.get_input_size(image_size)
    mask_files = None if masks is None else find_mask_files(masks, sources)
    predict = None if detector is None else _load_detector(detector, device)
    real_sources, real_notes = _find_real_sources(run, real, real_stereo)
    notes = translator.header.get_warnings() + real_notes

    with (
        stage_directory(Path(out)) if out else nullcontext() as staging_directory,
        divide_threads(WORKER_COUNT),
    ):
        transforms: dict[str, TranslateFunction] = {"translated": translator.translate_views}
        extractor = Dinov2Extractor(runtime) if real_sources else None
        if real_sources:
            transforms["colour transfer"] = _fit_color_transfer(sources, real_sources, input_size)
        transforms["untouched"] = list
        evaluated = map_with_prefetch(
            lambda pair: _evaluate_frame(*pair, transforms, input_size, extractor, predict),
            sample_frames(sources, frames),
        )
        results = list(track_progress(evaluated, "Measuring"))
        metrics = {name: _average_metrics(results, name) for name in transforms}
        masked_frames = (
            iter_masked_frames(sources, mask_files, frames)
            if mask_files
            else discover_masked_frames(sources, image_size, frames, runtime)
        )
        for name, change in measure_instrument_change(masked_frames, transforms).items():
            metrics[name]["instrument_change"] = change

        real_features = []
        if extractor:
            images = (
                _load_left(pair[0], input_size) for pair in sample_frames(real_sources, frames)
            )
            real_features = list(
                map_with_prefetch(lambda image: extractor.extract_features([image]), images)
            )
        gap_closed = None
        if min(len(real_features), len(results)) >= MIN_FRAMES:
            gap_closed = _add_frechet_distances(metrics, results, torch.cat(real_features))
        elif extractor:
            notes.append(f"Realism needs at least {MIN_FRAMES} input frames and as many real ones.")

        notes += [
            note for key, note in MISSING_METRIC_NOTES.items() if key not in metrics["untouched"]
        ]
        if input_warnings := source_set.collect_warnings():
            # They contain file names, which may name patients, so the result omits them.
            logger.warning("\n".join(input_warnings))
            notes.append("Reading the inputs gave warnings, which were printed to stderr.")
        evaluation = TranslationEvaluation(
            size=input_size,
            n=len(results),
            n_real=len(real_features),
            figures=metrics,
            gap_closed=gap_closed,
            notes=notes,
            undertrained=translator.header.undertrained,
        )
        if staging_directory:
            write_translation_report(staging_directory / "report.html", evaluation, results)
    return evaluation


def _load_detector(path: PathLike, device: str) -> PredictFunction:
    detector = Detector(path, Runtime.create(device))
    return lambda image: detector.predict(image).to_normalized()


def _find_real_sources(
    run: PathLike, real: PathLike | Sequence[PathLike] | None, layout: str | None
) -> tuple[list[FrameSource], list[str]]:
    """Return the sources of `real`, or else of the run's training target, and notes on them."""
    notes = []
    if not real:
        run_directory = RunDirectory(run)
        record = run_directory.read_record() if run_directory.record_path.is_file() else None
        target = record.target if record else None
        if not target or not all(Path(path).exists() for path in target.paths):
            return [], ["Give `real`, footage of surgery, to measure realism and colour transfer."]
        real = target.paths
        layout = target.layout
        notes.append("Realism is measured on the training target. For held-out data, give `real`.")
    stereo = StereoOptions(parse_stereo_layout(layout, "real_stereo") if layout else None)
    sources = find_sources(ensure_list(real), stereo).require_readable().sources
    return select_held_out_sources(sources), notes


def _load_left(frame: LazyFrame, size: Size) -> ImageArray:
    return resize_and_center_crop(frame.load_images()[0], size)


def _fit_color_transfer(
    sources: Sequence[FrameSource], real_sources: Sequence[FrameSource], size: Size
) -> TranslateFunction:
    def compute_statistics(domain: Sequence[FrameSource]) -> ColorStatistics:
        return ColorStatistics.from_images(
            _load_left(frame, size)
            for source in domain
            for frame in source.sample_keyframes(COLOR_SAMPLE_COUNT) or [next(source.iter_frames())]
        )

    input_colors = compute_statistics(sources)
    real_colors = compute_statistics(real_sources)
    return lambda views: [input_colors.transfer_colors(view, real_colors) for view in views]


def _evaluate_frame(
    frame: LazyFrame,
    next_frame: LazyFrame | None,
    transforms: Mapping[str, TranslateFunction],
    size: Size,
    extractor: Dinov2Extractor | None,
    predict: PredictFunction | None,
) -> FrameResult:
    def apply_transforms(images: list[ImageArray]) -> dict[str, list[ImageArray]]:
        return {name: transform(images) if images else [] for name, transform in transforms.items()}

    def resize_outputs(outputs: dict[str, list[ImageArray]]) -> dict[str, list[ImageArray]]:
        return {
            name: [resize_and_center_crop(image, size) for image in images]
            for name, images in outputs.items()
        }

    images = frame.load_images()
    outputs = apply_transforms(images)
    views = resize_outputs(outputs)
    next_left = resize_outputs(apply_transforms(next_frame.load_images()[:1] if next_frame else []))
    labels = frame.load_views()[0].boxes if predict and frame.image_frame else None
    preservation = PreservationEvaluator(images[0], labels, predict)
    evaluator = ConsistencyEvaluator(views["untouched"], *next_left["untouched"])
    rows = ("untouched", "translated")
    return FrameResult(
        source=frame.source,
        time=frame.time,
        metrics={
            name: evaluator.compute_metrics(views[name], *next_left[name])
            | preservation.compute_metrics(outputs[name][0])
            for name in views
        },
        features={name: extractor.extract_features(views[name][:1]) for name in views if extractor},
        stereo_preview=encode_preview(*(views[name] for name in rows)),
        temporal_preview=encode_preview(*(views[name][:1] + next_left[name] for name in rows)),
    )


def _average_metrics(results: Sequence[FrameResult], name: str) -> dict[str, float]:
    rows = [result.metrics[name] for result in results]
    columns = {key: [row[key] for row in rows if key in row] for key in METRICS}
    return {key: statistics.fmean(values) for key, values in columns.items() if values}


def _add_frechet_distances(
    metrics: dict[str, dict[str, float]], results: Sequence[FrameResult], real_features: Tensor
) -> float:
    """Add each distance to `metrics`, and return the fraction that translation removes."""
    distances = {}
    for name in metrics:
        features = torch.cat([result.features[name] for result in results])
        distances[name] = compute_frechet_distance(features, real_features)
        metrics[name] = {"frechet_distance": distances[name]} | metrics[name]
    return 1 - distances["translated"] / max(distances["untouched"], 1e-6)

"""The HTML report of `evaluate_images`."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np

from surgsynth.core.size import Size
from surgsynth.core.types import Frame
from surgsynth.data.digests import compute_content_digests
from surgsynth.data.frame_loader import load_frames
from surgsynth.io.images import make_image_grid
from surgsynth.io.png import encode_png
from surgsynth.reports.html import ReportImage, Section, write_report
from surgsynth.synthesis.evaluate.memorization import MemorizationChecker, SearchResult
from surgsynth.synthesis.evaluate.results import ImageEvaluation, SyntheticSet
from surgsynth.synthesis.generate import CURVES_FILE
from surgsynth.utils.sequences import subsample_evenly

CLOSEST_COUNT = 6
FARTHEST_COUNT = 3
MAX_GRID_FRAMES = 24


def write_evaluation_report(
    directory: Path,
    evaluation: ImageEvaluation,
    frames_by_name: Mapping[str, Sequence[Frame]],
    checker: MemorizationChecker | None,
    set_sections: list[Section],
) -> None:
    grids = [
        build_grid_image(frames, evaluation.size, name) for name, frames in frames_by_name.items()
    ]
    sections = [build_distance_section(evaluation, grids)]
    if checker:
        sections.append(_build_memorization_section(evaluation, checker.finder.threshold))
    write_report(directory / "report.html", "Synthetic frames", sections + set_sections)


def build_distance_section(
    evaluation: ImageEvaluation, images: Sequence[ReportImage] = ()
) -> Section:
    text = (
        f"Against {evaluation.reference}, at {evaluation.size}, with 95% margins. The floor is the "
        "real-versus-real baseline, which a perfect generator would score. These metrics do not "
        "distinguish a new frame from a copy."
    )
    notes = [f"{info.title}: {info.description}" for info in evaluation.metric_infos.values()]
    table = evaluation.get_table()
    return Section("How close to real?", text, table, images, notes + evaluation.notes)


def _build_memorization_section(evaluation: ImageEvaluation, threshold: float) -> Section:
    notes = [
        "Mean, SD and SE: the test of Torkamani-Azar et al. It is each frame's mean L1 distance, "
        "in grey levels out of 255, to its three nearest training frames. Samples should be about "
        "as far as held-out frames. Training frames are closer, since they share videos.",
        "Near copies: frames that match a training frame after correction for translation, "
        f"mirroring and lighting, at a distance below {threshold:.2f}. Treat them as patient data. "
        "The check does not detect partial copies, so the other frames are not anonymised data.",
    ]
    return Section("Are the frames new?", "", evaluation.build_memorization_table(), notes=notes)


def build_set_section(
    image_set: SyntheticSet,
    checker: MemorizationChecker | None,
    search: SearchResult | None,
    real_pixel_frames: Collection[Frame],
) -> Section:
    curves = _read_training_curves(image_set.path)
    if not checker or not search:
        return Section(image_set.name, "", images=curves)
    frames, (distances, neighbor_indices), matches = search

    def build_row(frame: Frame, training_indices: Sequence[int], caption: str) -> ReportImage:
        row_frames = [frame, *(checker.training_frames[index] for index in training_indices)]
        tiles = [next(load_frames([row_frame], checker.size)) for row_frame in row_frames]
        caption = f"{_format_frame_id(frame)}: {caption}"
        if frame in real_pixel_frames:
            caption += "; contains real pixels"
        return ReportImage(encode_png(make_image_grid(tiles, len(tiles))), caption)

    gallery = []
    for index in np.argsort([match.distance for match in matches])[:CLOSEST_COUNT].tolist():
        match = matches[index]
        status = "a near copy" if checker.finder.is_copy(match) else "among the closest"
        caption = (
            f"{status}, at {match.distance:.2f}{' when mirrored' if match.is_mirrored else ''}"
        )
        indices = list(dict.fromkeys([match.training_index, *neighbor_indices[index]]))[:3]
        gallery.append(build_row(frames[index], indices, caption))
    for index in np.argsort(-distances.mean(1))[:FARTHEST_COUNT]:
        caption = f"among the farthest, at {distances[index].mean():.1f} grey levels"
        gallery.append(build_row(frames[index], neighbor_indices[index], caption))
    text = "Each of the last rows shows a sample and its nearest training frames."
    return Section(image_set.name, text, images=curves, gallery=gallery, gallery_width=28)


def _format_frame_id(frame: Frame) -> str:
    """Identify a frame without its file name, which may name a patient."""
    return f"Seed {frame.origin.seed}" if frame.origin else compute_content_digests([frame])[0]


def build_grid_image(frames: Sequence[Frame], size: Size, caption: str) -> ReportImage:
    tiles = list(load_frames(subsample_evenly(frames, MAX_GRID_FRAMES), size))
    return ReportImage(encode_png(make_image_grid(tiles, column_count=8)), caption)


def _read_training_curves(directory: Path) -> list[ReportImage]:
    for path in (directory / CURVES_FILE, directory.parent / CURVES_FILE):
        if path.is_file():
            return [ReportImage(path.read_bytes(), "The generator's training curves")]
    return []

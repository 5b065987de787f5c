"""The HTML report: the metrics, typical frames, and the worst frames by each metric."""

from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

import numpy as np

from surgsynth.core.types import ImageArray
from surgsynth.data.digests import compute_file_digest
from surgsynth.io.images import encode_thumbnail
from surgsynth.io.video import format_time
from surgsynth.reports.html import ReportImage, Section, write_report
from surgsynth.translation.evaluate.results import (
    HIGHER_IS_BETTER,
    METRICS,
    FrameResult,
    TranslationEvaluation,
)
from surgsynth.utils.sequences import subsample_evenly

TYPICAL_COUNT = 6
WORST_COUNT = 3
PREVIEW_SIZE = 1024


def encode_preview(*rows: Sequence[ImageArray]) -> bytes:
    return encode_thumbnail(np.vstack([np.hstack(row) for row in rows]), PREVIEW_SIZE)


def write_translation_report(
    path: Path, evaluation: TranslationEvaluation, frames: Sequence[FrameResult]
) -> None:
    keys = list(evaluation.figures["translated"])
    text = (
        f"{evaluation.n} frames at {evaluation.size}. Textureless or dark frames score well on "
        "every metric except the Fréchet distance, so read the columns together. Colour transfer "
        "only matches the mean and standard deviation of the real frames' colours."
    )
    descriptions = [f"{METRICS[key].title}: {METRICS[key].description}" for key in keys]
    compute_digest = cache(compute_file_digest)

    def format_id(frame: FrameResult) -> str:
        """Identify a frame without its file name, which may name a patient."""
        timestamp = "" if frame.time is None else f" at {format_time(frame.time)}"
        return compute_digest(frame.source) + timestamp

    typical_images = [
        ReportImage(frame.stereo_preview, format_id(frame), "jpeg")
        for frame in subsample_evenly(frames, TYPICAL_COUNT)
    ]
    sections = [
        Section("Metrics", text, evaluation.get_table(), notes=descriptions + evaluation.notes),
        _build_gallery("Typical frames", typical_images),
        *(
            _build_worst_gallery(key, frames, format_id)
            for key in keys
            if any(key in frame.metrics["translated"] for frame in frames)
        ),
    ]
    write_report(path, "Translation", sections)


def _build_worst_gallery(
    key: str, frames: Sequence[FrameResult], format_id: Callable[[FrameResult], str]
) -> Section:
    measured = [frame for frame in frames if key in frame.metrics["translated"]]
    measured.sort(
        key=lambda frame: frame.metrics["translated"][key], reverse=key not in HIGHER_IS_BETTER
    )
    images = [
        ReportImage(
            frame.temporal_preview if key == "flicker" else frame.stereo_preview,
            f"{frame.metrics['translated'][key]:.2f}: {format_id(frame)}",
            "jpeg",
        )
        for frame in measured[:WORST_COUNT]
    ]
    return _build_gallery(f"The worst frames by {METRICS[key].title.lower()}", images)


def _build_gallery(title: str, images: Sequence[ReportImage]) -> Section:
    text = "Each input is above its translation, and is identified by its file's SHA-256 prefix."
    return Section(title, text, gallery=images, gallery_width=20)

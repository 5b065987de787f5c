"""The result of `evaluate_images`, and its distribution metrics."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from torch import Tensor

from surgsynth.core.size import Size
from surgsynth.metrics.distribution_distances import (
    compute_frechet_distance,
    compute_kernel_distance,
)
from surgsynth.metrics.jackknife import BLOCK_COUNT, compute_jackknife_margins
from surgsynth.metrics.prdc import NEIGHBOR_COUNT, compute_prdc
from surgsynth.reports.metric_info import MetricInfo
from surgsynth.reports.result import Result, Table
from surgsynth.synthesis.evaluate.memorization import DistanceStatistics, MemorizationResult

METRIC_INFOS = {
    "frechet_distance": MetricInfo(
        "FD-DINOv2", 0, "Lower is closer. It is biased upward at small n, so compare at equal n."
    ),
    "kernel_distance": MetricInfo(
        "KD-DINOv2", 2, "Lower is closer. It is unbiased, so it can be negative."
    ),
    "fid": MetricInfo("FID", 1, "The Fréchet distance on Inception-2015, as papers report it."),
    "kid": MetricInfo("KID", 4, "The kernel distance on Inception-2015."),
    "precision": MetricInfo(
        "Precision", 2, "The fraction of samples on the real frames' manifold."
    ),
    "recall": MetricInfo("Recall", 2, "The fraction of real frames on the samples' manifold."),
    "density": MetricInfo("Density", 2, "Like precision, but robust to outliers. Real is near 1."),
    "coverage": MetricInfo("Coverage", 2, "The fraction of real frames with a nearby sample."),
}


class Features(NamedTuple):
    """[n, dimensions] features of the same frames, from each extractor."""

    dinov2: Tensor
    inception: Tensor | None = None

    def select(self, indices: Tensor) -> "Features":
        """Return the features of the frames at `indices`."""
        return Features(*(features[indices] for features in self if features is not None))


@dataclass(frozen=True)
class Distances:
    """Metrics between a set and real frames. A metric is None if not requested or if n is too low.

    Attributes:
        n: The number of frames in the set.
        n_reference: The number of real frames.
        margins: Half the width of each metric's 95% interval. It is empty below 10 frames.
        frechet_distance: The Fréchet distance on DINOv2 features.
        kernel_distance: The unbiased kernel distance on DINOv2 features. It can be negative.
        fid: The Fréchet distance on Inception-2015 features.
        kid: The kernel distance on Inception-2015 features.
        precision: The fraction of the set on the real frames' manifold, in [0, 1].
        recall: The fraction of real frames on the set's manifold, in [0, 1].
        density: A variant of `precision` that is robust to outliers. It can exceed 1.
        coverage: The fraction of real frames with a nearby frame of the set, in [0, 1].
    """

    n: int
    n_reference: int
    margins: dict[str, float]
    frechet_distance: float
    kernel_distance: float
    fid: float | None = None
    kid: float | None = None
    precision: float | None = None
    recall: float | None = None
    density: float | None = None
    coverage: float | None = None

    @classmethod
    def from_features(cls, fake: Features, real: Features) -> Self:
        """Compute every metric that the features allow."""
        metrics: dict[str, float] = {}
        margins: dict[str, float] = {}
        functions = (_compute_dinov2_metrics, _compute_inception_metrics)
        for compute, fake_features, real_features in zip(functions, fake, real, strict=True):
            if fake_features is not None and real_features is not None:
                metrics |= compute(fake_features, real_features)
                if min(len(fake_features), len(real_features)) >= BLOCK_COUNT:
                    margins |= compute_jackknife_margins(compute, fake_features, real_features)
        return cls(len(fake.dinov2), len(real.dinov2), margins, **metrics)

    def format_metric(self, key: str) -> str:
        """Format the field `key` with its margin."""
        value = getattr(self, key)
        digits = METRIC_INFOS[key].digits
        margin = f" ± {self.margins[key]:.{digits}f}" if key in self.margins else ""
        return "too few" if value is None else f"{value:.{digits}f}{margin}"


@dataclass(frozen=True)
class SyntheticSet:
    """The evaluation of one synthetic set.

    Attributes:
        path: Its directory.
        name: Its name in reports, by position, since `path` may name a patient.
        distances: The metrics of all its frames.
        at_floor_n: Its metrics at the sample sizes of the baseline.
        audit: Its memorization tests, or None with fewer than four training frames.
        real_pixel_count: The number of its frames that record that they contain real pixels.
    """

    path: Path
    name: str
    distances: Distances
    at_floor_n: Distances
    audit: MemorizationResult | None
    real_pixel_count: int

    def format_copy_count(self) -> str:
        """Include `real_pixel_count`, since a copy count alone implies that the rest are new."""
        if self.real_pixel_count == self.distances.n:
            return "all have real pixels"
        copy_count = str(len(self.audit.near_copies)) if self.audit else ""
        if self.real_pixel_count:
            return f"{copy_count}; {self.real_pixel_count} have real pixels"
        return copy_count


@dataclass(frozen=True)
class ImageEvaluation(Result):
    """The result of `evaluate_images`.

    Attributes:
        size: The size at which frames were compared.
        reference: A description of the real reference frames.
        synthetic: The metrics of the first set.
        floor: The real-versus-real baseline, which a perfect generator would score.
        synthetic_at_floor_n: The metrics of the first set at the sample sizes of `floor`.
        near_copies: The synthetic files, of all sets, that match a training frame.
        real_pixel_files: The synthetic files, of all sets, that record that they have real pixels.
        sets: The evaluation of each set.
        within_real: The distances among training frames: the baseline of Torkamani-Azar et al.
        held_out: The memorization tests on held-out real frames.
        notes: Warnings.
    """

    size: Size
    reference: str
    synthetic: Distances
    floor: Distances
    synthetic_at_floor_n: Distances
    near_copies: list[Path]
    real_pixel_files: list[Path]
    sets: list[SyntheticSet]
    within_real: DistanceStatistics | None
    held_out: MemorizationResult | None
    notes: list[str]

    def get_summary_parts(self) -> list[str | Table]:
        """Return both tables and the warnings."""
        heading = f"Against {self.reference}, at {self.size}, with 95% margins."
        return [heading, self.get_table(), self.build_memorization_table(), *self.notes]

    def get_table(self) -> list[list[str]]:
        """Return a header row, the metrics of each set, and the baseline."""
        rows = []
        for image_set in self.sets:
            rows.append((image_set.name, image_set.distances))
            if image_set.at_floor_n != image_set.distances:
                rows.append((f"{image_set.name}, at the floor's n", image_set.at_floor_n))
        rows.append(("Real (the floor)", self.floor))
        infos = self.metric_infos
        return [["Frames", "n", "Real n", *(info.title for info in infos.values())]] + [
            [
                name,
                f"{distances.n}",
                f"{distances.n_reference}",
                *map(distances.format_metric, infos),
            ]
            for name, distances in rows
        ]

    def build_memorization_table(self) -> list[list[str]]:
        """Return a header row and the memorization tests, or no rows if they did not run."""
        if not self.within_real:
            return []
        rows = [["To the 3 nearest training frames", "n", "Mean", "SD", "SE", "Near copies"]]
        for image_set in self.sets:
            if image_set.audit:
                cells = image_set.audit.neighbours.format_cells()
                rows.append([image_set.name, *cells, image_set.format_copy_count()])
        if self.held_out:
            cells = self.held_out.neighbours.format_cells()
            rows.append(["Held-out real frames", *cells, str(len(self.held_out.near_copies))])
        return [*rows, ["Training frames", *self.within_real.format_cells(), ""]]

    @property
    def metric_infos(self) -> Mapping[str, MetricInfo]:
        """The title and description of each metric that was computed."""
        infos = METRIC_INFOS.items()
        return {key: info for key, info in infos if getattr(self.synthetic, key) is not None}


def _compute_dinov2_metrics(fake: Tensor, real: Tensor) -> dict[str, float]:
    return {
        "frechet_distance": compute_frechet_distance(fake, real),
        "kernel_distance": compute_kernel_distance(fake, real),
    } | (compute_prdc(fake, real) if min(len(fake), len(real)) > NEIGHBOR_COUNT else {})


def _compute_inception_metrics(fake: Tensor, real: Tensor) -> dict[str, float]:
    return {"fid": compute_frechet_distance(fake, real), "kid": compute_kernel_distance(fake, real)}

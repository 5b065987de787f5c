"""Memorization tests: the nearest-neighbor test of Torkamani-Azar et al., and near copies."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from surgsynth.core.size import Size
from surgsynth.core.types import Frame, ImageArray
from surgsynth.data.digests import compute_content_digests
from surgsynth.data.frame_loader import load_frames
from surgsynth.data.tensor_cache import TensorCache
from surgsynth.metrics.near_duplicates import (
    MAX_CALIBRATION_FRAMES,
    CopyFinder,
    Descriptors,
    Match,
    compute_descriptors,
)
from surgsynth.metrics.nearest_neighbors import (
    Neighbors,
    compute_channel_sums,
    find_nearest_neighbors,
)
from surgsynth.utils.progress import track_progress
from surgsynth.utils.sequences import subsample_evenly


@dataclass(frozen=True)
class DistanceStatistics:
    """Statistics of each frame's mean L1 distance to its three nearest training frames.

    Attributes:
        n: The number of frames.
        mean: The mean, in gray levels from 0 to 255.
        sd: The sample standard deviation.
        se: The standard error of `mean`.
    """

    n: int
    mean: float
    sd: float
    se: float

    @classmethod
    def from_neighbors(cls, neighbors: Neighbors) -> Self:
        """Summarize the result of a nearest-neighbor search."""
        distances = neighbors.distances.mean(1)
        sd = float(distances.std(ddof=1))
        return cls(len(distances), float(distances.mean()), sd, sd / len(distances) ** 0.5)

    def format_cells(self) -> list[str]:
        """Format the four fields as table cells."""
        return [f"{self.n}", *(f"{value:.2f}" for value in (self.mean, self.sd, self.se))]


@dataclass(frozen=True)
class NearCopy:
    """A frame that matches a training frame.

    Attributes:
        file: The frame's path.
        of: The training frame's content digest, as in `run.json`. Its name may identify a patient.
        distance: Their distance after alignment. Zero is identical.
        is_mirrored: Whether the match is horizontally flipped.
    """

    file: Path
    of: str
    distance: float
    is_mirrored: bool


@dataclass(frozen=True)
class MemorizationResult:
    """Both memorization tests on one set of frames.

    Attributes:
        neighbours: The distances to the nearest training frames.
        near_copies: The frames that match a training frame.
    """

    neighbours: DistanceStatistics
    near_copies: list[NearCopy]


class SearchResult(NamedTuple):
    """Each frame's nearest training frames by L1 distance, and its best match after alignment."""

    frames: Sequence[Frame]
    neighbors: Neighbors
    matches: list[Match]


class MemorizationChecker:
    """Compares frames with a training set. Held-out frames calibrate the near-copy threshold."""

    def __init__(self, training: Sequence[Frame], held_out: Sequence[Frame], size: Size) -> None:
        self.training_frames = training
        self.size = size
        self._training_grays, training_descriptors = self._read_frames(training)
        grays, descriptors = self._read_frames(held_out)
        calibration_descriptors = subsample_evenly(descriptors, MAX_CALIBRATION_FRAMES)
        self.finder = CopyFinder(training_descriptors, calibration_descriptors)
        neighbors = find_nearest_neighbors(self._training_grays, self._training_grays)
        self.training_statistics = DistanceStatistics.from_neighbors(neighbors)
        self.held_out_result = None
        if len(held_out) > 1:
            self.held_out_result = self.summarize(self._search_loaded(held_out, grays, descriptors))

    def search(self, frames: Sequence[Frame]) -> SearchResult:
        """Read `frames`, and find their nearest training frames."""
        return self._search_loaded(frames, *self._read_frames(frames))

    def summarize(self, search: SearchResult) -> MemorizationResult:
        """Compute the distance statistics, and list the near copies."""
        matches = [
            (frame, match)
            for frame, match in zip(search.frames, search.matches, strict=True)
            if self.finder.is_copy(match)
        ]
        originals = [self.training_frames[match.training_index] for _, match in matches]
        copies = [
            NearCopy(frame.path, digest, match.distance, match.is_mirrored)
            for (frame, match), digest in zip(
                matches, compute_content_digests(originals), strict=True
            )
        ]
        return MemorizationResult(DistanceStatistics.from_neighbors(search.neighbors), copies)

    def _search_loaded(
        self, frames: Sequence[Frame], grays: TensorCache, descriptors: list[Descriptors]
    ) -> SearchResult:
        matches = self.finder.find_matches(track_progress(descriptors, "Searching for copies"))
        return SearchResult(frames, find_nearest_neighbors(grays, self._training_grays), matches)

    def _read_frames(self, frames: Sequence[Frame]) -> tuple[TensorCache, list[Descriptors]]:
        descriptors = []

        def iter_images() -> Iterator[ImageArray]:
            for image in track_progress(load_frames(frames, self.size), "Reading", len(frames)):
                descriptors.append(compute_descriptors(image))
                yield image

        return compute_channel_sums(iter_images()), descriptors

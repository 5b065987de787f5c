"""Near-copy detection that is robust to shifts, mirroring and changes of lighting.

Frames are compared as band-passed grayscale with normalized local contrast, which removes lighting
and color. Coarse descriptors retrieve candidates, fine ones align them, and the distance is
computed on the aligned grayscale images.
"""

import heapq
import math
from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch.nn import functional as F

from surgsynth.core.types import ImageArray
from surgsynth.utils.concurrency import map_with_prefetch

GRAY_SIZE = 128
FINE_SIZE = 64
COARSE_SIZE = 32
MAX_SHIFT = 5
"""In coarse pixels, which is about a sixth of the frame."""
BORDER_MARGIN = 3
MAX_FLAT_STD = 2.5
CANDIDATE_COUNT = 8
VERIFIED_COUNT = 2
MAX_DISTANCE = 2.0
"""Also the distance between frames that cannot be aligned."""
CERTAIN_COPY_DISTANCE = 0.25
"""The lower bound of the calibrated threshold."""
MAX_THRESHOLD = 0.7
FALSE_POSITIVE_RATE = 0.05
MAX_CALIBRATION_FRAMES = 300
_UNIT_CORNERS = np.array([[0, 0], [1, 0], [0, 1], [1, 1]])
_ECC_TERMINATION_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 6, 2e-3)


class Descriptors(NamedTuple):
    """[height, width] arrays, with longer sides of `GRAY_SIZE`, `FINE_SIZE` and `COARSE_SIZE`."""

    gray: np.ndarray
    fine: np.ndarray
    coarse: np.ndarray


class Match(NamedTuple):
    training_index: int
    distance: float
    is_mirrored: bool


class _Alignment(NamedTuple):
    correlation: float
    affine_matrix: np.ndarray
    training_index: int
    is_mirrored: bool


def compute_descriptors(image: ImageArray) -> Descriptors:
    gray = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    gray = _rescale_image(gray, GRAY_SIZE / max(gray.shape))
    filled = _fill_flat_borders(gray)
    fine = _normalize_local_contrast(filled, FINE_SIZE)
    return Descriptors(gray, fine, _normalize_local_contrast(filled, COARSE_SIZE))


class CopyFinder:
    """Finds the nearest training frame of a query. All frames must have the same size.

    The threshold is calibrated on `held_out`, or else by leave-one-out on `training`.
    """

    def __init__(
        self, training: Iterable[Descriptors], held_out: Iterable[Descriptors] = ()
    ) -> None:
        self._training = list(training)
        coarse = torch.from_numpy(np.stack([frame.coarse for frame in self._training]))
        self._coarse = F.normalize(coarse.flatten(1))
        self.held_out_distances = [match.distance for match in self.find_matches(held_out)]
        distances = self.held_out_distances or self._compute_leave_one_out_distances()
        self.threshold = _calibrate_threshold(distances)

    def find_matches(self, queries: Iterable[Descriptors]) -> list[Match]:
        return list(map_with_prefetch(self.find_nearest, queries))

    def is_copy(self, match: Match) -> bool:
        return match.distance < self.threshold

    def find_nearest(self, query: Descriptors, excluded_index: int | None = None) -> Match:
        alignments = self._align_candidates(query, excluded_index)
        best_alignments = heapq.nlargest(VERIFIED_COUNT, alignments, attrgetter("correlation"))
        matches = []
        for _, affine_matrix, index, is_mirrored in best_alignments:
            gray = cv2.flip(query.gray, 1) if is_mirrored else query.gray
            distance = _compute_distance(gray, self._training[index].gray, affine_matrix)
            matches.append(Match(index, distance, is_mirrored))
        return min(matches, key=attrgetter("distance"), default=Match(0, MAX_DISTANCE, False))

    def _align_candidates(self, query: Descriptors, excluded_index: int | None) -> list[_Alignment]:
        coarse = torch.from_numpy(query.coarse)
        padded = F.pad(torch.stack([coarse, coarse.flip(1)]), 4 * [MAX_SHIFT])
        # [is_mirrored, y offset, x offset, height, width]
        shifted = padded.unfold(1, coarse.size(0), 1).unfold(2, coarse.size(1), 1)
        similarity, poses = (self._coarse @ F.normalize(shifted.flatten(3).flatten(0, 2)).T).max(1)
        alignments = []
        for index in similarity.argsort(descending=True)[:CANDIDATE_COUNT].tolist():
            is_mirrored, y, x = np.unravel_index(int(poses[index]), shifted.shape[:3])
            shift = (MAX_SHIFT - np.array([x, y])) * FINE_SIZE / COARSE_SIZE
            fine = cv2.flip(query.fine, 1) if is_mirrored else query.fine
            if index == excluded_index:
                continue
            if estimate := _estimate_affine(fine, self._training[index].fine, shift):
                alignments.append(_Alignment(*estimate, index, bool(is_mirrored)))
        return alignments

    def _compute_leave_one_out_distances(self) -> list[float]:
        def compute_distance(index: int) -> float:
            return self.find_nearest(self._training[index], index).distance

        stride = math.ceil(len(self._training) / MAX_CALIBRATION_FRAMES)
        return list(map_with_prefetch(compute_distance, range(0, len(self._training), stride)))


def _calibrate_threshold(real_distances: Sequence[float]) -> float:
    """Return the `FALSE_POSITIVE_RATE` quantile, over real frames that are not copies already."""
    distances = [distance for distance in real_distances if distance >= CERTAIN_COPY_DISTANCE]
    if not distances:
        return CERTAIN_COPY_DISTANCE
    return min(float(np.quantile(distances, FALSE_POSITIVE_RATE, method="weibull")), MAX_THRESHOLD)


def _rescale_image(gray: np.ndarray, scale: float) -> np.ndarray:
    size = [max(4, round(scale * length)) for length in gray.shape[::-1]]
    return cv2.resize(gray, size, interpolation=cv2.INTER_AREA)


def _fill_flat_borders(gray: np.ndarray) -> np.ndarray:
    """Replicate the content over flat padding, whose edges would dominate the descriptor."""
    for axis in (0, 1):
        textured = np.flatnonzero(gray.std(1 - axis) > MAX_FLAT_STD)
        if len(textured) > 4 * BORDER_MARGIN:
            gray = gray.take(np.arange(gray.shape[axis]).clip(textured[2], textured[-3]), axis)
    return gray


def _normalize_local_contrast(gray: np.ndarray, size: int) -> np.ndarray:
    """Divide a difference of Gaussians by its local RMS."""
    resized = _rescale_image(gray.astype(np.float32), size / GRAY_SIZE)
    detail = _blur_image(resized, 0.8) - _blur_image(resized, 2)
    energy = np.square(detail)
    return detail / np.sqrt(_blur_image(energy, 2.5) + 0.1 * energy.mean() + 0.01)


def _blur_image(image: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(image, (0, 0), sigma)


def _estimate_affine(
    query: np.ndarray, reference: np.ndarray, shift: np.ndarray
) -> tuple[float, np.ndarray] | None:
    """Refine `shift` by ECC, and return the correlation and the [2, 3] affine matrix."""
    # The template is the overlap, less a margin that excludes the edge of any padding.
    origin = np.maximum(-shift, 0).astype(int) + BORDER_MARGIN
    right, bottom = np.minimum(-shift, 0).astype(int) + query.shape[::-1] - BORDER_MARGIN
    template = query[origin[1] : bottom, origin[0] : right]
    matrix = np.c_[np.eye(2), shift + origin].astype(np.float32)
    mask = np.ones(reference.shape, np.uint8)
    try:
        correlation, _ = cv2.findTransformECC(
            template, reference, matrix, cv2.MOTION_AFFINE, _ECC_TERMINATION_CRITERIA, mask, 1
        )
    except cv2.error:  # ECC does not converge on uncorrelated images
        return None
    matrix[:, 2] -= matrix[:, :2] @ origin
    return correlation, matrix


def _compute_distance(query: np.ndarray, reference: np.ndarray, fine_matrix: np.ndarray) -> float:
    """Return the relative error over the overlap of two grayscale images.

    Local squared errors are pooled by their RMS, so that one moved tool outweighs uniform noise.
    """
    linear = fine_matrix[:, :2]
    scale = GRAY_SIZE / FINE_SIZE
    size = np.array(query.shape[::-1])
    matrix = np.c_[linear, scale * fine_matrix[:, 2] + (scale - 1) / 2 * (1 - linear.sum(1))]
    corners = cv2.invertAffineTransform(matrix) @ np.c_[_UNIT_CORNERS * size, np.ones(4)].T
    _, starts, ends, _ = np.sort(corners).T.round().astype(int)
    left, top = np.maximum(starts, 0) + BORDER_MARGIN
    right, bottom = np.minimum(ends, size) - BORDER_MARGIN
    if min((right - left) / size[0], (bottom - top) / size[1]) < 0.5:
        return MAX_DISTANCE
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    warped = cv2.warpAffine(reference, matrix, size.tolist(), flags=flags)
    first = _normalize_local_contrast(query[top:bottom, left:right], FINE_SIZE)
    second = _normalize_local_contrast(warped[top:bottom, left:right], FINE_SIZE)
    error = np.sqrt(np.square(_blur_image(np.square(first - second), 2)).mean())
    energy = (np.square(first) + np.square(second)).mean() / 2
    return min(MAX_DISTANCE, float(np.sqrt((error + 1e-4) / (energy + 1e-6))))

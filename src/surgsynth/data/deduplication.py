"""Near-duplicate detection on thumbnail signatures.

With a fixed camera, two useful frames may differ only where a thin tool has moved. The test is
therefore the maximum local difference, after compensating for illumination and camera shake.
"""

import math
from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from surgsynth.core.geometry import resize_image
from surgsynth.core.size import Size
from surgsynth.core.types import ImageArray

SIGNATURE_SIZE = Size(64, 64)
DESCRIPTOR_SIZE = Size(16, 16)
MAX_CANDIDATES = 4
MIN_CORRELATION = 0.97
"""Signatures are compared only if their descriptors' correlation exceeds this."""
MAX_RESIDUAL = 0.33
"""The limit at any pixel, in standard deviations of the signature's brightness."""
HISTORY_LENGTH = 4096
"""The number of most recently selected frames that a frame is compared with."""


def compute_thumbnail_signature(image: ImageArray) -> ImageArray:
    """Return a blurred thumbnail, which suppresses noise and compression artifacts."""
    return np.asarray(cv2.GaussianBlur(resize_image(image, SIGNATURE_SIZE), (3, 3), 0))


def find_duplicates(
    signatures: Sequence[Sequence[ImageArray]], must_keep: Sequence[bool]
) -> list[int | None]:
    """Return for each frame the index of a selected frame that it duplicates, or None.

    `signatures` has one signature per view of each frame. A duplicate matches in every view.
    """
    descriptors = _compute_descriptors([views[0] for views in signatures])
    originals: list[int | None] = [None] * len(signatures)
    selected: list[int] = []
    selected_descriptors = np.empty_like(descriptors)
    for index in sorted(range(len(signatures)), key=lambda index: not must_keep[index]):
        if not must_keep[index]:
            start = max(0, len(selected) - HISTORY_LENGTH)
            correlations = selected_descriptors[start : len(selected)] @ descriptors[index]
            for offset in _select_candidates(correlations):
                candidate = selected[start + offset]
                if all(map(_is_duplicate, signatures[index], signatures[candidate])):
                    originals[index] = candidate
                    break
        if originals[index] is None:
            selected_descriptors[len(selected)] = descriptors[index]
            selected.append(index)
    return originals


def find_matches(
    queries: Sequence[ImageArray], references: Sequence[ImageArray]
) -> list[int | None]:
    """Return for each query signature the index of a reference that it duplicates, or None."""
    if not queries or not references:
        return [None] * len(queries)
    reference_descriptors = _compute_descriptors(references)
    batches = np.array_split(_compute_descriptors(queries), math.ceil(len(queries) / 128))
    correlation_rows = (row for batch in batches for row in batch @ reference_descriptors.T)
    matches = []
    for query, correlations in zip(queries, correlation_rows, strict=True):
        candidates = _select_candidates(correlations)
        duplicates = (index for index in candidates if _is_duplicate(query, references[index]))
        matches.append(next(duplicates, None))
    return matches


def _compute_descriptors(signatures: Sequence[ImageArray]) -> NDArray[np.float32]:
    """Return [count, 256] grayscale vectors with zero mean and unit norm."""
    vectors = np.array(
        [resize_image(signature, DESCRIPTOR_SIZE).sum(-1).ravel() for signature in signatures],
        np.float32,
    )
    vectors -= vectors.mean(1, keepdims=True)
    return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-6)


def _select_candidates(correlations: NDArray[np.float32]) -> list[int]:
    indices = np.flatnonzero(correlations > MIN_CORRELATION)
    return indices[np.argsort(-correlations[indices])[:MAX_CANDIDATES]].tolist()


def _is_duplicate(signature: ImageArray, other_signature: ImageArray) -> bool:
    first = signature.astype(np.float32)
    second = other_signature.astype(np.float32)
    # A small shift adds a multiple of the gradient, so least squares fits gain, offset and shift.
    gradients = np.gradient((first + second) / 2, axis=(0, 1))
    interior = np.s_[2:-2, 2:-2]
    basis = np.stack(
        [term[interior].ravel() for term in (second, np.ones_like(second), *gradients)]
    )
    target = first[interior].ravel()
    coefficients = np.linalg.lstsq(basis @ basis.T, basis @ target)[0]
    # Saturated pixels are not linear in the gain.
    is_saturated = np.maximum(first, second)[interior].ravel() > 240
    residuals = np.abs(target - coefficients @ basis) * np.where(is_saturated, 0.5, 1)
    return bool(residuals.max() <= max(2, MAX_RESIDUAL * first.mean(-1).std()))

"""Matching of frames that are one image, re-encoded, resized, masked or cropped by `prepare`.

Distinct frames of a fixed rig differ only where a thin instrument has moved. So the distance is the
largest local difference after alignment, whereas a perceptual hash measures a global one.
"""

import math
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import batched, starmap
from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from surgsynth.core.geometry import Window, get_image_size, resize_image
from surgsynth.core.size import Size
from surgsynth.core.types import Frame, ImageArray
from surgsynth.data.borders import compute_content_profile, find_content_window
from surgsynth.data.frame_loader import load_frames
from surgsynth.errors import StoredFileError
from surgsynth.io.images import convert_to_array, read_image
from surgsynth.utils.concurrency import map_with_prefetch
from surgsynth.utils.progress import track_progress

MIN_DECODED_SIZE = 160
"""A JPEG is decoded at 1/2, 1/4 or 1/8 scale, as long as both sides keep this many pixels."""
THUMBNAIL_SIZE = 96
COMPARISON_SIZE = 64
DESCRIPTOR_SIZE = 24
BLUR_SIGMA = 1.7
"""In pixels of the comparison. It removes most of the aliasing that resizing leaves."""
ASPECT_COUNT = 4
"""Center crops are tried at this many of the other set's most common sizes."""
WINDOW_TOLERANCE = 0.02
"""Crops that differ by less than this fraction of their size are equal after alignment."""
QUERY_BATCH_SIZE = 16
CANDIDATE_COUNT = 3
MIN_CORRELATION = 0.7
"""Between two descriptors, for their crops to be aligned and compared."""
# Distances between duplicates, in standard deviations of the intensity.
MAX_REENCODED_DISTANCE = 0.06
MAX_RESAMPLED_DISTANCE = 0.25
REDUCED_DECODE_ERROR = 0.04
"""A pair this close to its threshold is decided on frames decoded at full scale."""
MAX_UNALIGNED_DISTANCE = 0.75
"""Equal crops of equal-sized frames need little alignment, so above this it is not attempted."""
MAX_MASK_INTENSITY = 4
"""A region this dark is a border or a mask, which only one of two duplicates may have."""
_ECC_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 10, 1e-5)


class Signature(NamedTuple):
    """It holds a grayscale thumbnail, so it is patient data and no model file may store it."""

    thumbnail: ImageArray
    size: Size
    content_window: Window
    """The part of the frame inside its black borders."""
    reduced_file: Path | None = None
    """The JPEG file, if the thumbnail comes from a reduced decode of it."""


class _Crop(NamedTuple):
    signature: Signature
    window: Window

    @property
    def is_partial(self) -> bool:
        return self.window.size not in (self.signature.size, self.signature.content_window.size)

    def reload_full_scale(self) -> "_Crop":
        path = self.signature.reduced_file
        return _Crop(compute_signature(read_image(path)), self.window) if path else self

    def render(self) -> NDArray[np.float32]:
        scale = THUMBNAIL_SIZE / np.array(self.signature.size)
        step = scale * self.window.size / COMPARISON_SIZE
        matrix = np.c_[np.diag(step), scale * self.window[:2] + (step - 1) / 2]
        return _warp_image(self.signature.thumbnail.astype(np.float32), matrix)


def compute_signature(image: ImageArray, size: Size | None = None) -> Signature:
    """`size` is the frame's, if `image` was decoded at a reduced scale."""
    size = size or get_image_size(image)
    gray = np.asarray(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), np.uint8)
    thumbnail = resize_image(gray, Size(THUMBNAIL_SIZE, THUMBNAIL_SIZE))
    scale = np.tile(np.divide(size, get_image_size(image)), 2)
    window = np.rint(scale * find_content_window([compute_content_profile(image)])).astype(int)
    return Signature(thumbnail, size, Window(*window.tolist()))


def load_signatures(frames: Sequence[Frame]) -> list[Signature]:
    video_images = load_frames([frame for frame in frames if frame.time is not None], None)
    items = ((frame, None if frame.time is None else next(video_images)) for frame in frames)

    def load_signature(item: tuple[Frame, ImageArray | None]) -> Signature:
        frame, image = item
        image = _read_reduced(frame.path) if image is None else image
        is_reduced = frame.time is None and get_image_size(image) != frame.size
        signature = compute_signature(image, frame.size)
        return signature._replace(reduced_file=frame.path) if is_reduced else signature

    signatures = map_with_prefetch(load_signature, items)
    return list(track_progress(signatures, "Checking for leakage", len(frames)))


def write_signatures(path: Path, signatures: Sequence[Signature]) -> None:
    thumbnails, sizes, windows, _ = zip(*signatures, strict=True)
    np.savez_compressed(path, thumbnails=thumbnails, sizes=sizes, pictures=windows)


def read_signatures(path: Path) -> list[Signature]:
    try:
        with np.load(path) as arrays:
            sizes = starmap(Size, arrays["sizes"].tolist())
            windows = starmap(Window, arrays["pictures"].tolist())
            return list(map(Signature, arrays["thumbnails"], sizes, windows))
    except (BadZipFile, EOFError, KeyError, ValueError) as error:
        raise StoredFileError(
            f"{path} is damaged. Restore it, or run surgsynth augment again."
        ) from error


def find_duplicates(queries: Sequence[Signature], references: Sequence[Signature]) -> list[bool]:
    """Return, for each query, whether it duplicates any of the non-empty `references`."""
    reference_crops = [crop for crops in _list_crops(references, queries) for crop in crops]
    descriptors = np.array([_compute_descriptor(crop) for crop in reference_crops])
    is_partial = np.array([crop.is_partial for crop in reference_crops])

    def has_duplicate(crops: list[_Crop], correlations: np.ndarray) -> bool:
        # Two partial crops could both omit the instrument that distinguishes their frames.
        correlations[np.outer([crop.is_partial for crop in crops], is_partial)] = -1
        rows, columns = np.nonzero(correlations >= MIN_CORRELATION)
        candidates = np.argsort(-correlations[rows, columns])[:CANDIDATE_COUNT]
        return any(
            _is_duplicate(crops[rows[index]], reference_crops[columns[index]])
            for index in candidates
        )

    def match_batch(batch: tuple[list[_Crop], ...]) -> list[bool]:
        query_descriptors = [_compute_descriptor(crop) for crops in batch for crop in crops]
        correlations = np.array(query_descriptors) @ descriptors.T
        offsets = np.cumsum([len(crops) for crops in batch])
        return list(map(has_duplicate, batch, np.split(correlations, offsets)))

    batches = batched(_list_crops(queries, references), QUERY_BATCH_SIZE)
    return [match for matches in map_with_prefetch(match_batch, batches) for match in matches]


def _read_reduced(path: Path) -> ImageArray:
    with suppress(OSError, SyntaxError, ValueError), Image.open(path, formats=["JPEG"]) as image:
        image.draft(None, (MIN_DECODED_SIZE, MIN_DECODED_SIZE))
        return convert_to_array(image)
    return read_image(path)  # another format, or an error that names the file


def _list_crops(signatures: Sequence[Signature], others: Sequence[Signature]) -> list[list[_Crop]]:
    """Return each frame with and without its borders, and center-cropped to match `others`."""
    sizes = [size for size, _ in Counter(other.size for other in others).most_common(ASPECT_COUNT)]
    crops = []
    for signature in signatures:
        windows = [Window(0, 0, *signature.size), signature.content_window]
        windows += [window.fit_window(size) for window in windows for size in sizes]
        distinct_windows: list[Window] = []
        for window in windows:
            if not any(_is_redundant(window, other) for other in distinct_windows):
                distinct_windows.append(window)
        crops.append([_Crop(signature, window) for window in distinct_windows])
    return crops


def _is_redundant(window: Window, other: Window) -> bool:
    tolerance = WINDOW_TOLERANCE * min(other.width, other.height)
    return math.dist(window, other) < tolerance


def _compute_descriptor(crop: _Crop) -> NDArray[np.float32]:
    """High-pass filter the crop's unmasked part, and compress it so that no edge dominates."""
    image = cv2.resize(crop.render(), 2 * [DESCRIPTOR_SIZE], interpolation=cv2.INTER_AREA)
    weights = _erode_mask(image > MAX_MASK_INTENSITY, 1).astype(np.float32)
    blurred_weights = cv2.GaussianBlur(weights, (0, 0), 2) + 1e-6
    local_mean = cv2.GaussianBlur(image * weights, (0, 0), 2) / blurred_weights
    detail = (weights * (image - local_mean)).ravel()
    descriptor = np.asarray(np.tanh(detail / (np.abs(detail).mean() + 1e-3)), np.float32)
    return descriptor / (np.linalg.norm(descriptor) + 1e-6)


def _is_duplicate(query: _Crop, reference: _Crop) -> bool:
    is_resampled = query.signature.size != reference.signature.size
    max_distance = MAX_RESAMPLED_DISTANCE if is_resampled else MAX_REENCODED_DISTANCE
    distance = _compute_aligned_distance(query, reference)
    if abs(distance - max_distance) < REDUCED_DECODE_ERROR:
        distance = _compute_aligned_distance(
            query.reload_full_scale(), reference.reload_full_scale()
        )
    return distance <= max_distance


def _compute_aligned_distance(query: _Crop, reference: _Crop) -> float:
    images = [query.render(), reference.render()]
    is_visible = np.minimum(*images) > MAX_MASK_INTENSITY
    # The blur spreads a mask's edge, so its surroundings are excluded too.
    mask = cv2.erode(is_visible.view(np.uint8), np.ones((9, 9), np.uint8), borderValue=[0])
    if mask.mean() < 0.1:
        return math.inf
    # If only one image has a mask, the other fills it, so that its edge is no difference.
    is_unmasked = _erode_mask(is_visible, 2)
    images = [np.where(is_unmasked, image, np.maximum(*images)) for image in images]
    first, second = (cv2.GaussianBlur(image, (0, 0), BLUR_SIGMA) for image in images)
    is_aligned = (
        query.signature.size == reference.signature.size and query.window == reference.window
    )
    if is_aligned and _compute_distance(first, second, mask) > MAX_UNALIGNED_DISTANCE:
        return math.inf
    matrix = np.eye(2, 3, dtype=np.float32)
    try:
        cv2.findTransformECC(first, second, matrix, cv2.MOTION_AFFINE, _ECC_CRITERIA, mask, 1)
    except cv2.error:  # the alignment diverged
        return math.inf
    return _compute_distance(first, _warp_image(second, matrix), mask)


def _compute_distance(first: np.ndarray, second: np.ndarray, mask: np.ndarray) -> float:
    """Return the largest difference within `mask`, after standardizing each image there."""
    values = np.stack([first[mask > 0], second[mask > 0]])
    values = (values - values.mean(1, keepdims=True)) / (values.std(1, keepdims=True) + 1e-6)
    return float(np.abs(values[0] - values[1]).max())


def _erode_mask(mask: NDArray[np.bool_], radius: int) -> np.ndarray:
    return cv2.erode(mask.view(np.uint8), np.ones((2 * radius + 1, 2 * radius + 1), np.uint8))


def _warp_image(image: np.ndarray, inverse_matrix: np.ndarray) -> NDArray[np.float32]:
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    size = (COMPARISON_SIZE, COMPARISON_SIZE)
    warped = cv2.warpAffine(image, inverse_matrix, size, None, flags, cv2.BORDER_REPLICATE)
    return np.asarray(warped, np.float32)

"""Recall of the near-copy check on transformed copies, and speed of the nearest-neighbor test."""

import io
import json
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image

from benchmarks.measuring import print_table
from benchmarks.processes import run_python
from surgsynth import open_dataset
from surgsynth.core.size import Size, resolve_input_size
from surgsynth.core.types import ImageArray
from surgsynth.data.frame_loader import load_frames
from surgsynth.io.splits import select_held_out_split
from surgsynth.metrics.near_duplicates import CERTAIN_COPY_DISTANCE, CopyFinder, compute_descriptors
from surgsynth.metrics.nearest_neighbors import compute_channel_sums, find_nearest_neighbors
from surgsynth.runtime.device import Runtime
from surgsynth.utils.sequences import subsample_evenly

COPY_COUNT = 100
QUERY_COUNT = 1000
REFERENCE_COUNT = 3500
Transform = Callable[[ImageArray, Generator], ImageArray]


def run_benchmark(data: Path, size: str = "256", split: str = "test") -> None:
    """Transform DATA's training frames. Calibrate on its val split, and test on --split."""
    dataset = open_dataset(data)
    rng = np.random.default_rng(0)
    input_size = resolve_input_size(size, [frame.size for frame in dataset.frames])
    training, calibration, held_out = (
        list(load_frames(dataset.require_split(name), input_size))
        for name in ("train", "val", select_held_out_split(dataset, split))
    )
    finder = CopyFinder(map(compute_descriptors, training), map(compute_descriptors, calibration))
    rows = [[f"{data.name} at {input_size}, threshold {finder.threshold:.2f}", "Flagged", "Of"]]

    def add_row(name: str, flags: Sequence[bool]) -> None:
        rows.append([name, f"{np.mean(flags):.1%}", f"{len(flags)}"])

    for name, transforms in TRANSFORMS.items():
        copies = (
            _apply_transforms(frame, transforms, rng)
            for frame in subsample_evenly(training, COPY_COUNT)
        )
        add_row(
            name, list(map(finder.is_copy, finder.find_matches(map(compute_descriptors, copies))))
        )
    matches = finder.find_matches(map(compute_descriptors, held_out))
    add_row("Held-out frames", list(map(finder.is_copy, matches)))
    add_row(
        "  excluding duplicates of training frames",
        [finder.is_copy(match) for match in matches if match.distance >= CERTAIN_COPY_DISTANCE],
    )
    print_table(Runtime.create("cpu"), rows)
    process = run_python("-m", "benchmarks.memorisation", data)
    print(
        f"{QUERY_COUNT} against {REFERENCE_COUNT} at 256x256: "
        f"{process.result:.1f} s, {process.gigabytes:.2f} GB"
    )


def _translate_image(image: ImageArray, rng: Generator) -> ImageArray:
    """Translate by up to an eighth of the size, with black padding."""
    size = image.shape[1::-1]
    return cv2.warpAffine(image, np.c_[np.eye(2), rng.uniform(-1, 1, 2) * size / 8], size)  # type: ignore[return-value]


def _rotate_image(image: ImageArray, rng: Generator) -> ImageArray:
    """Rotate by up to 3 degrees, and scale up by up to 6%."""
    size = width, height = image.shape[1::-1]
    matrix = cv2.getRotationMatrix2D(
        (width / 2, height / 2), rng.uniform(-3, 3), rng.uniform(1, 1.06)
    )
    return np.asarray(cv2.warpAffine(image, matrix, size))


def _mirror_image(image: ImageArray, rng: Generator) -> ImageArray:
    return np.ascontiguousarray(image[:, ::-1])


def _relight_image(image: ImageArray, rng: Generator) -> ImageArray:
    """Apply a rng gamma, gain, tint, offset and horizontal gradient."""
    slope = 1 + rng.uniform(-0.2, 0.2) * np.linspace(-1, 1, image.shape[1])[:, None]
    gain = rng.uniform(0.7, 1.3) * rng.uniform(0.9, 1.1, 3) * slope
    adjusted = 255 * (image / 255) ** rng.uniform(0.7, 1.4) * gain + rng.uniform(-20, 20)
    return adjusted.clip(0, 255).astype(np.uint8)


def _degrade_image(image: ImageArray, rng: Generator) -> ImageArray:
    """Apply blur, noise and JPEG compression."""
    noisy = cv2.GaussianBlur(image, (0, 0), 1) + rng.normal(0, 3, image.shape)
    file = io.BytesIO()
    Image.fromarray(noisy.clip(0, 255).astype(np.uint8)).save(file, "JPEG", quality=60)
    return np.array(Image.open(file))


TRANSFORMS: dict[str, Sequence[Transform]] = {
    "Shifted": [_translate_image],
    "Mirrored": [_mirror_image],
    "Re-lit": [_relight_image],
    "All three, with blur, noise and JPEG": [
        _translate_image,
        _mirror_image,
        _relight_image,
        _degrade_image,
    ],
    "Rotated and scaled": [_rotate_image],
}


def _apply_transforms(
    image: ImageArray, transforms: Sequence[Transform], rng: Generator
) -> ImageArray:
    for transform in transforms:
        image = transform(image, rng)
    return image


def _time_neighbor_search(data: Path) -> float:
    """Fill both sets with rotated and relit frames. The time excludes file reading."""
    dataset = open_dataset(data)
    rng = np.random.default_rng(0)

    def iter_images(is_training: bool, count: int) -> Iterator[ImageArray]:
        frames = [frame for frame in dataset.frames if (frame.split == "train") == is_training]
        images = list(load_frames(frames, Size(256, 256)))
        for index in range(count):
            yield _apply_transforms(
                images[index % len(images)], [_rotate_image, _relight_image], rng
            )

    sets = (
        compute_channel_sums(iter_images(False, QUERY_COUNT)),
        compute_channel_sums(iter_images(True, REFERENCE_COUNT)),
    )
    start_time = time.perf_counter()
    find_nearest_neighbors(*sets)
    return time.perf_counter() - start_time


if __name__ == "__main__":
    print(json.dumps(_time_neighbor_search(Path(sys.argv[1]))))

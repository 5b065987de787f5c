"""Recall and false drops of `prepare`'s filters, on real frames with injected degradations."""

import io
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image

from surgsynth import open_dataset, prepare
from surgsynth.core.types import ImageArray
from surgsynth.io.image_writer import write_image
from surgsynth.io.images import read_image
from surgsynth.io.manifest import read_manifest
from surgsynth.reports.result import format_table

ORIGINAL = "original"
DEGRADED_FRACTION = 0.1
"""The fraction of frames that gets each degradation."""


def run_benchmark(data: Path, split: str = "test", seed: int = 0) -> None:
    """Inject blur and duplicates into each directory of DATA, and count the dropped frames."""
    paths_by_directory = defaultdict(list)
    for frame in open_dataset(data).frames:
        # With a fixed camera, frames without tools are already duplicates of each other.
        if frame.split == split and frame.boxes != ():
            paths_by_directory[frame.path.parent].append(frame.path)
    rng = np.random.default_rng(seed)
    with TemporaryDirectory() as directory:
        for index, paths in enumerate(paths_by_directory.values()):
            for name, image in _inject_degradations(paths, rng):
                write_image(Path(directory, "in", str(index), name), image)
        manifest = read_manifest(prepare(Path(directory, "in"), Path(directory, "out")).out)
    assert manifest
    outcomes: dict[str, Counter[str | None]] = {
        name: Counter() for name in (ORIGINAL, *DEGRADATIONS)
    }
    for entry in manifest.frames:
        outcomes[Path(entry.source or "").stem.split("_")[-1]][entry.dropped] += 1
    rows = [[f"{data.name}, {split}", "Frames", "Kept", "Dropped", "Reasons"]]
    for name, counts in outcomes.items():
        total = counts.total()
        kept_fraction = counts.pop(None, 0) / total
        reasons = ", ".join(f"{count} {reason}" for reason, count in counts.most_common())
        rows.append([name, str(total), f"{kept_fraction:.1%}", f"{1 - kept_fraction:.1%}", reasons])
    print(format_table(rows))


def _inject_degradations(paths: Sequence[Path], rng: Generator) -> Iterator[tuple[str, ImageArray]]:
    """A blurred frame replaces its original, so that it cannot be dropped as a duplicate."""
    names = [name for name in DEGRADATIONS for _ in range(round(DEGRADED_FRACTION * len(paths)))]
    names += (len(paths) - len(names)) * [ORIGINAL]
    for index, (path, name) in enumerate(zip(paths, rng.permutation(names), strict=True)):
        image = read_image(path)
        if not name.endswith("blur"):
            yield f"{index}_0_{ORIGINAL}.png", image
        if name != ORIGINAL:
            yield f"{index}_1_{name}.png", _simulate_camera(DEGRADATIONS[name](image, rng), rng)


def _add_defocus_blur(image: ImageArray, rng: Generator) -> ImageArray:
    sigma = rng.uniform(2, 5) * image.shape[1] / 512
    return np.asarray(cv2.GaussianBlur(image, (0, 0), sigma))


def _add_motion_blur(image: ImageArray, rng: Generator) -> ImageArray:
    radius = round(rng.uniform(6, 12) * image.shape[1] / 512)
    line = np.zeros((2 * radius + 1, 2 * radius + 1), np.float32)
    line[radius] = 1
    rotation = cv2.getRotationMatrix2D((radius, radius), rng.uniform(0, 180), 1)
    kernel = cv2.warpAffine(line, rotation, line.shape)
    return np.asarray(cv2.filter2D(image, -1, kernel / kernel.sum()))


def _jitter_image(image: ImageArray, rng: Generator) -> ImageArray:
    shifted = np.roll(image, rng.integers(-2, 3, 2).tolist(), (0, 1))
    return (shifted * rng.uniform(0.95, 1.05)).clip(0, 255).astype(np.uint8)


def _simulate_camera(image: ImageArray, rng: Generator) -> ImageArray:
    """Add sensor noise and JPEG artifacts, which a sharpness metric can mistake for detail."""
    noisy = (image + rng.normal(0.5, 2, image.shape)).clip(0, 255).astype(np.uint8)
    buffer = io.BytesIO()
    Image.fromarray(noisy).save(buffer, "JPEG", quality=85)
    return np.array(Image.open(buffer))


DEGRADATIONS: dict[str, Callable[[ImageArray, Generator], ImageArray]] = {
    "defocus blur": _add_defocus_blur,
    "motion blur": _add_motion_blur,
    "duplicate": lambda image, _: image,
    "jittered duplicate": _jitter_image,
}

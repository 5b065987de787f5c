"""Box layouts, which are the boxes of one frame: tensor conversion, jitter and reading."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from surgsynth.core.geometry import center_crop_boxes
from surgsynth.core.size import Size
from surgsynth.core.types import Box, Boxes
from surgsynth.data.dataset import open_images, resolve_path
from surgsynth.data.labelled_frames import require_known_classes
from surgsynth.errors import DataError
from surgsynth.io.annotations.validation import BoxChecker
from surgsynth.io.annotations.yolo import read_label_directory
from surgsynth.io.images import ImageHeader
from surgsynth.utils.filesystem import PathLike

MAX_BOXES = 64
PADDING_CLASS = -1
POSITION_JITTER_STD = 0.02
"""As a fraction of the frame."""
LOG_SCALE_JITTER_STD = 0.1


def check_box_count(layouts: Sequence[Boxes], source: PathLike) -> None:
    box_count = max(map(len, layouts))
    if box_count > MAX_BOXES:
        raise DataError(f"A frame of {source} has {box_count} boxes. The limit is {MAX_BOXES}.")


def layouts_to_tensor(
    layouts: Sequence[Boxes], class_names: Sequence[str], min_length: int = 0
) -> Tensor:
    """Return [n, boxes, 5] rows of class index and normalized xyxy, padded to equal length."""
    length = max([min_length, *map(len, layouts)])
    table = np.tile(np.array([PADDING_CLASS, 0, 0, 1, 1], np.float32), (len(layouts), length, 1))
    for rows, layout in zip(table, layouts, strict=True):
        for row, (name, *xyxy) in zip(rows, layout, strict=False):
            row[:] = class_names.index(name), *xyxy
    return torch.from_numpy(table)


def tensor_to_layout(rows: Tensor, class_names: Sequence[str]) -> Boxes:
    return tuple(
        Box(class_names[int(index)], *xyxy)
        for index, *xyxy in rows.tolist()
        if index != PADDING_CLASS
    )


def jitter_boxes(layout: Boxes, rng: np.random.Generator) -> Boxes:
    """Randomly translate and scale each box, within the frame."""
    boxes = []
    for name, *xyxy in layout:
        start, end = np.reshape(xyxy, (2, 2))
        radius = np.minimum((end - start) / 2 * np.exp(LOG_SCALE_JITTER_STD * rng.normal()), 0.5)
        center = (start + end) / 2 + POSITION_JITTER_STD * rng.normal(size=2)
        center = center.clip(radius, 1 - radius)
        boxes.append(Box(name, *(center - radius).tolist(), *(center + radius).tolist()))
    return tuple(boxes)


def read_layouts(path: PathLike, class_names: Sequence[str], size: Size) -> list[Boxes]:
    """Read a labelled dataset, or a directory of YOLO label files without images."""
    source = resolve_path(path)
    if frames := open_images(source).frames:
        layouts = [center_crop_boxes(frame, size) for frame in frames if frame.boxes is not None]
    else:
        label_files = read_label_directory(source, class_names)
        layouts = [BoxChecker().check_boxes(labels, ImageHeader(size, 1)) for labels in label_files]
    if not layouts:
        raise DataError(
            f"{path} contains no labels. `layouts` must be a labelled dataset, or a directory of "
            "YOLO label files."
        )
    check_box_count(layouts, path)
    require_known_classes(path, layouts, class_names, "the model's")
    return layouts

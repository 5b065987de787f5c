"""A PyTorch dataset in torchvision's conventions."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchvision import tv_tensors

from surgsynth.core.geometry import Window, get_image_size, resize_image
from surgsynth.core.size import resolve_input_size
from surgsynth.core.types import SPLITS, Dataset, Split
from surgsynth.data.dataset import open_dataset
from surgsynth.data.labelled_frames import select_labelled_frames
from surgsynth.errors import DataError, ParameterError, format_items
from surgsynth.utils.filesystem import PathLike
from surgsynth.utils.logging import get_logger

logger = get_logger(__name__)

BACKGROUND_CLASS = "__background__"

Target = dict[str, Tensor]


class FrameDataset(torch.utils.data.Dataset[tuple[Any, Any]]):
    """Frames as `(image, target)` pairs for torchvision's detection models and `transforms.v2`.

    `image` is a float32 `tv_tensors.Image` of shape [3, height, width], in RGB, from 0 to 1.
    `target["boxes"]` is a float32 `tv_tensors.BoundingBoxes` of shape [box_count, 4], in XYXY
    pixels of `image`. `target["labels"]` is an int64 tensor of shape [box_count] that indexes
    `class_names`. Labels start at 1, because torchvision reserves 0 for the background.

    An empty frame has zero boxes. Unlabelled frames are skipped with a warning, unless no frame
    of `split` is labelled, as in a video or a plain image directory: then every target is `{}`.
    Ignored regions are not boxes. Each file of a stereo pair is a separate item.

    The dataset is picklable and keeps no file open, so it is safe in `DataLoader` workers.

    Args:
        data: A `Dataset`, or any path that `open_dataset` accepts.
        split: "train", "val", "test", or None for all frames. Data without splits is "train".
        size: "WxH", or the longer dimension in pixels at the frames' median aspect ratio. Frames
            of another aspect ratio are letterboxed in black. None keeps each frame's size.
        transform: Called as `transform(image, target)` after resizing, and returns both.

    Attributes:
        class_names: "__background__", followed by the dataset's classes. Its length is a
            torchvision model's `num_classes`.
        frames: The `Frame` of each item.
        size: The resolved (width, height), or None.

    Raises:
        ParameterError: `split`, `size` or `transform` is invalid.
        DataError: `data` is unreadable, has no such split, or has ambiguous labels.
    """

    def __init__(
        self,
        data: PathLike | Dataset,
        split: Split | None = "train",
        size: int | str | None = None,
        transform: Callable[[Tensor, Target], tuple[Any, Any]] | None = None,
    ) -> None:
        if split is not None and split not in SPLITS:
            raise ParameterError(f"`split` must be {format_items(SPLITS)} or None, not {split!r}.")
        if transform is not None and not callable(transform):
            raise ParameterError(f"`transform` must be callable, not {type(transform).__name__}.")
        dataset = data if isinstance(data, Dataset) else open_dataset(data)
        if dataset.label_error:
            raise DataError(dataset.label_error)
        for note in dataset.notes:
            logger.warning(note)

        frames = dataset.require_split(split) if split else dataset.frames
        views = [view for frame in frames for view in frame.views]
        self.frames = select_labelled_frames(frames) or views
        if skipped_count := len(views) - len(self.frames):
            logger.warning(f"Skipped {skipped_count} unlabelled frames of {dataset.root}.")
        frame_sizes = [frame.size for frame in self.frames]
        self.size = None if size is None else resolve_input_size(size, frame_sizes)
        self.transform = transform
        # A `Dataset` that was constructed directly may not declare its classes.
        labelled_frames = select_labelled_frames(dataset)
        box_classes = {box.name for frame in labelled_frames for box in frame.boxes or ()}
        undeclared = sorted(box_classes - set(dataset.classes))
        self.class_names = [BACKGROUND_CLASS, *dataset.classes, *undeclared]

    def __len__(self) -> int:
        return len(self.frames)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        frame = self.frames[index]
        array = frame.load_image()
        frame_size = get_image_size(array)
        width, height = self.size or frame_size
        window = Window(0, 0, width, height).fit_window(frame_size)
        canvas = np.zeros((height, width, 3), np.uint8)
        window.crop_image(canvas)[:] = resize_image(array, window.size)
        channels_first = torch.from_numpy(canvas).permute(2, 0, 1).contiguous()
        image = tv_tensors.Image(channels_first / 255)

        target: Target = {}
        if frame.boxes is not None:
            boxes = torch.tensor([box.to_pixels(window.size) for box in frame.boxes]).view(-1, 4)
            boxes += torch.tensor(2 * [window.x, window.y])
            labels = [self.class_names.index(box.name, 1) for box in frame.boxes]
            target["boxes"] = tv_tensors.BoundingBoxes(
                boxes, format="XYXY", canvas_size=(height, width), dtype=torch.float32
            )
            target["labels"] = torch.tensor(labels, dtype=torch.int64)
        return (image, target) if self.transform is None else self.transform(image, target)

    @staticmethod
    def collate_fn(batch: Sequence[tuple[Any, Any]]) -> tuple[list[Any], list[Any]]:
        """Collate items whose box counts or sizes differ. Pass it to `DataLoader`.

        Args:
            batch: `(image, target)` pairs.

        Returns:
            A list of images and a list of targets, as torchvision's detection models take.
        """
        return [image for image, _ in batch], [target for _, target in batch]

"""The latent grid of a frame, and the crop windows on which the decoder trains."""

import math
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional as F

from surgsynth.core.size import Size
from surgsynth.synthesis.box_layouts import PADDING_CLASS

TARGET_GRID_LENGTH = 16
WINDOW_PIXELS = 128
BOX_WINDOW_PROBABILITY = 0.6


class Grid(NamedTuple):
    cell_size: int
    """In pixels. It is a power of two."""
    rows: int
    columns: int

    @classmethod
    def from_size(cls, size: Size) -> Self:
        cell_size = max(4, 2 ** round(math.log2(max(size) / TARGET_GRID_LENGTH)))
        return cls(cell_size, math.ceil(size.height / cell_size), math.ceil(size.width / cell_size))

    def pad(self, frames: Tensor) -> Tensor:
        """Pad the right and bottom edges to whole cells."""
        height, width = frames.shape[2:]
        padding = (0, self.columns * self.cell_size - width, 0, self.rows * self.cell_size - height)
        return F.pad(frames, padding, "replicate") if any(padding) else frames

    def rescale_boxes(self, boxes: Tensor, size: Size) -> Tensor:
        """Convert [n, boxes, 5] from fractions of the frame to fractions of the padded frame."""
        scale_x = size.width / (self.columns * self.cell_size)
        scale_y = size.height / (self.rows * self.cell_size)
        return boxes * boxes.new_tensor([1, scale_x, scale_y, scale_x, scale_y])


class Windows(NamedTuple):
    """One window of `rows` by `columns` cells in each frame of a batch."""

    grid: Grid
    rows: int
    columns: int
    origins: list[tuple[int, int]]
    """The top row and the left column of each window."""

    @classmethod
    def sample(cls, grid: Grid, count: int) -> Self:
        length = max(4, WINDOW_PIXELS // grid.cell_size)
        rows = min(length, grid.rows)
        columns = min(length, grid.columns)
        tops = _sample_starts(rows, grid.rows, count)
        lefts = _sample_starts(columns, grid.columns, count)
        return cls(grid, rows, columns, list(zip(tops, lefts, strict=True)))

    def shift_to_boxes(self, boxes: Tensor) -> Self:
        """With `BOX_WINDOW_PROBABILITY`, shift each window to contain a random box's center."""
        origins = []
        for (top, left), layout in zip(self.origins, boxes.cpu(), strict=True):
            valid_boxes = layout[layout[:, 0] != PADDING_CLASS]
            if len(valid_boxes) and torch.rand(()) < BOX_WINDOW_PROBABILITY:
                _, x1, y1, x2, y2 = valid_boxes[torch.randint(len(valid_boxes), ())].tolist()
                top = _shift_start(top, (y1 + y2) / 2, self.rows, self.grid.rows)
                left = _shift_start(left, (x1 + x2) / 2, self.columns, self.grid.columns)
            origins.append((top, left))
        return self._replace(origins=origins)

    def rescale_boxes(self, boxes: Tensor) -> Tensor:
        """Convert [n, boxes, 5] from fractions of the grid to fractions of each window."""
        offsets = boxes.new_tensor([[[0, left, top, left, top]] for top, left in self.origins])
        grid_size = boxes.new_tensor([1, *2 * (self.grid.columns, self.grid.rows)])
        window_size = boxes.new_tensor([1, *2 * (self.columns, self.rows)])
        return (boxes * grid_size - offsets) / window_size

    def crop(self, batch: Tensor) -> Tensor:
        """Crop [n, channels, height, width], at any integer multiple of the grid's resolution."""
        scale = batch.shape[2] // self.grid.rows
        crops = [
            item.narrow(0, top * scale, self.rows * scale).narrow(
                1, left * scale, self.columns * scale
            )
            for item, (top, left) in zip(batch.movedim(1, -1), self.origins, strict=True)
        ]
        return torch.stack(crops).movedim(-1, 1)


def _sample_starts(window_length: int, grid_length: int, count: int) -> list[int]:
    """Sample beyond the edges and clamp, since uniform windows would rarely cover the edges."""
    margin = window_length // 4
    max_start = grid_length - window_length
    return torch.randint(-margin, max_start + margin + 1, (count,)).clamp(0, max_start).tolist()


def _shift_start(start: int, center: float, window_length: int, grid_length: int) -> int:
    cell = int(center * grid_length)
    margin = window_length // 4
    start = min(max(start, cell + margin + 1 - window_length), cell - margin)
    return min(max(start, 0), grid_length - window_length)

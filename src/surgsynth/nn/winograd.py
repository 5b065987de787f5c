"""The weight gradient of a 3x3 convolution by Winograd's F(4x4, 3x3) (Lavin and Gray, 2016).

It needs a quarter of the multiplications. Tensors are channels-last, with stride 1 and padding 1.
"""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional as F

OUTPUT_TILE_SIZE = 4
INPUT_TILE_SIZE = 6
# Below these sizes, the transforms cost more than they save.
MIN_CHANNELS = 48
MIN_PIXELS = 1024
TILES_PER_BLOCK = 256
"""Large enough for an efficient matrix product, and small enough to stay in the CPU cache."""


def _build_2d_transform(rows: list[list[float]]) -> Tensor:
    return torch.kron(*2 * [torch.tensor(rows, dtype=torch.float64)]).float()


_INPUT_TRANSFORM = _build_2d_transform(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
_KERNEL_TRANSFORM = _build_2d_transform(
    [
        [1 / 4, 0, 0],
        [-1 / 6, -1 / 6, -1 / 6],
        [-1 / 6, 1 / 6, -1 / 6],
        [1 / 24, 1 / 12, 1 / 6],
        [1 / 24, -1 / 12, 1 / 6],
        [0, 0, 1],
    ]
)
_OUTPUT_TRANSFORM = _build_2d_transform(
    [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]
)


def is_applicable(x: Tensor, weight: Tensor) -> bool:
    """Return whether this applies and beats PyTorch's kernel, which is slow only with AVX2."""
    batch_size, _, height, width = x.shape
    return (
        (x.device.type, x.dtype, weight.shape[2:]) == ("cpu", torch.float32, (3, 3))
        and torch.backends.cpu.get_cpu_capability() == "AVX2"
        and min(weight.shape[:2]) >= MIN_CHANNELS
        and batch_size * height * width >= MIN_PIXELS
        and height % OUTPUT_TILE_SIZE == width % OUTPUT_TILE_SIZE == 0
    )


def compute_weight_gradient(x: Tensor, output_gradient: Tensor) -> Tensor:
    """Return the gradient as [out_channels, in_channels, 3, 3]."""
    channels = (x.size(1), output_gradient.size(1))
    total = x.new_zeros(INPUT_TILE_SIZE**2, *channels)
    input_blocks = _iter_tile_blocks(F.pad(x, (1, 1, 1, 1)), INPUT_TILE_SIZE)
    gradient_blocks = _iter_tile_blocks(output_gradient, OUTPUT_TILE_SIZE)
    for input_tiles, gradient_tiles in zip(input_blocks, gradient_blocks, strict=True):
        total.baddbmm_(
            _transform_tiles(_INPUT_TRANSFORM, input_tiles).mT,
            _transform_tiles(_OUTPUT_TRANSFORM.T, gradient_tiles),
        )
    return (_KERNEL_TRANSFORM.T @ total.flatten(1)).view(3, 3, *channels).permute(3, 2, 0, 1)


def _transform_tiles(transform: Tensor, tiles: Tensor) -> Tensor:
    """Return the tiles in the Winograd domain, as [36, tiles, channels]."""
    transformed = transform @ tiles.reshape(transform.size(1), -1)
    return transformed.view(INPUT_TILE_SIZE**2, -1, tiles.size(-1))


def _iter_tile_blocks(x: Tensor, tile_size: int) -> Iterator[Tensor]:
    """Yield views of [tile_size, tile_size, n, rows, columns, channels], at a stride of 4."""
    tiles = x.unfold(2, tile_size, OUTPUT_TILE_SIZE).unfold(3, tile_size, OUTPUT_TILE_SIZE)
    tiles = tiles.permute(4, 5, 0, 2, 3, 1)
    rows, columns = tiles.shape[3:5]
    for images in tiles.split(max(1, TILES_PER_BLOCK // (rows * columns)), 2):
        yield from images.split(max(1, TILES_PER_BLOCK // columns), 3)

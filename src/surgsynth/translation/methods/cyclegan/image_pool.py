"""A replay buffer of generated images for a discriminator (Shrivastava et al., 2017)."""

import torch
from torch import Tensor, nn

from surgsynth.core.size import Size


class ImagePool(nn.Module):
    frames: Tensor
    """[capacity, 3, H, W] as `uint8`, a quarter of the checkpoint size of `float32`."""
    count: Tensor

    def __init__(self, capacity: int, size: Size) -> None:
        super().__init__()
        self.register_buffer("frames", torch.zeros(capacity, 3, *size[::-1], dtype=torch.uint8))
        self.register_buffer("count", torch.zeros((), dtype=torch.long))

    @torch.no_grad()
    def forward(self, fakes: Tensor) -> Tensor:
        """Once the pool is full, swap each fake with a stored one with probability 0.5."""
        outputs = fakes.float().clone()
        for index, quantized in enumerate((outputs * 127.5 + 128).byte()):
            if self.count < len(self.frames):
                self.frames[self.count] = quantized
                self.count += 1
            elif torch.rand(()) < 0.5:
                stored = self.frames[int(torch.randint(len(self.frames), ()))]
                outputs[index] = stored / 127.5 - 1
                stored.copy_(quantized)
        return outputs

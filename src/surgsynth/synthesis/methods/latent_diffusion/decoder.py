"""The decoder from latents to frames. Most of its computation is at the latent resolution."""

from torch import Tensor, nn
from torch.nn import functional as F

from surgsynth.nn.layers import ResidualBlock, Upsample, depth_to_space, zero_initialize
from surgsynth.synthesis.methods.latent_diffusion.box_embedding import BoxEmbedding
from surgsynth.synthesis.methods.latent_diffusion.encoder import LATENT_CHANNELS
from surgsynth.synthesis.methods.latent_diffusion.grid import Grid, Windows

NOISE_CHANNELS = 32
"""Noise inputs per cell. Without them, texture would be periodic."""


class LatentDecoder(nn.Module):
    def __init__(self, grid: Grid, width: int, box_class_count: int) -> None:
        super().__init__()
        self.cell_size = grid.cell_size
        coarse_width = width * 3 // 2
        middle_width = width * 3 // 4
        fine_width = width // 2 if grid.cell_size > 8 else width * 3 // 8
        self.trunk = nn.Sequential(
            nn.Conv2d(LATENT_CHANNELS, coarse_width, 1),
            ResidualBlock(coarse_width),
            ResidualBlock(coarse_width),
        )
        self.low_frequency_head = zero_initialize(nn.Conv2d(coarse_width, 3, 1))
        self.upsample_blocks = nn.Sequential(
            Upsample(coarse_width, middle_width),
            ResidualBlock(middle_width),
            Upsample(middle_width, fine_width),
        )
        noise_projection = nn.Conv2d(NOISE_CHANNELS // 16, fine_width, 1, bias=False)
        self.noise_projection = zero_initialize(noise_projection)
        widths = (LATENT_CHANNELS, fine_width) if box_class_count else ()
        self.box_embedding = nn.ModuleList(BoxEmbedding(box_class_count, dim) for dim in widths)
        self.refine_blocks = nn.Sequential(_ResidualBlock(fine_width))
        self.block_size = grid.cell_size // 4
        while self.block_size > 4:
            self.refine_blocks.append(Upsample(fine_width, fine_width))
            self.refine_blocks.append(_ResidualBlock(fine_width))
            self.block_size //= 2
        self.out = zero_initialize(nn.Conv2d(fine_width, 3 * self.block_size**2, 3, padding=1))

    def forward(
        self, latents: Tensor, noise: Tensor, boxes: Tensor, windows: Windows | None = None
    ) -> Tensor:
        """Decode [n, channels, rows, columns] `latents` and `noise` to [n, 3, height, width].

        With `windows`, only those are upsampled, so a training step costs the same at any size.
        """
        if self.box_embedding:
            latents = self.box_embedding[0](latents, boxes)
        cells = self.trunk(latents)
        if windows:
            cells = windows.crop(cells)
            noise = windows.crop(noise)
            boxes = windows.rescale_boxes(boxes)
        features = self.upsample_blocks(cells) + self.noise_projection(depth_to_space(noise, 4))
        if self.box_embedding:
            features = self.box_embedding[1](features, boxes)
        detail = depth_to_space(self.out(self.refine_blocks(features)), self.block_size)
        low_frequency = self.low_frequency_head(cells).float()
        low_frequency = F.interpolate(low_frequency, scale_factor=self.cell_size, mode="bilinear")
        return low_frequency.add(detail, alpha=0.3)

    def get_adam_modules(self) -> list[nn.Module]:
        """Return the noise input and the output layers, for which Muon is unsuitable."""
        return [self.low_frequency_head, self.noise_projection, self.out]


class _ResidualBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(width, width, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        return x + F.silu(self.conv(x))

"""A narrow U-Net. It upsamples by interpolation, because pixel shuffle causes grid artifacts."""

from functools import lru_cache
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from surgsynth.nn.layers import zero_initialize
from surgsynth.translation.network import Edit

CONTRAST_EPSILON = 0.008
LEAKY_SLOPE = 0.1
HIGHLIGHT_GAIN = 4
HIGHLIGHT_THRESHOLD = 0.2


class Unet(nn.Module):
    """Predicts a low-frequency gain and offset, and a full-resolution texture, for its input."""

    def __init__(self, width: int, style_dim: int, highlights: bool) -> None:
        super().__init__()
        stem_width = width // 2
        texture_width = width // 4
        self.widths = [width, 3 * width // 2, 3 * width]
        self.stem = nn.Conv2d(4, stem_width, 4, 2, 1)
        self.style = nn.Linear(style_dim, sum(self.widths))
        channel_pairs = list(pairwise([stem_width, *self.widths]))
        self.down = nn.ModuleList(
            nn.Conv2d(*channels, kernel_size, 2, 1)
            for channels, kernel_size in zip(channel_pairs, (4, 3, 3), strict=True)
        )
        self.blocks = nn.ModuleList(
            nn.Sequential(*(ResidualBlock(channels) for _ in range(count)))
            for channels, count in zip(self.widths, (1, 1, 3), strict=True)
        )
        self.up = nn.ModuleList(nn.Conv2d(*channels[::-1], 1) for channels in channel_pairs)
        self.low_frequency_head = zero_initialize(nn.Conv2d(width, 4, 1))
        self.texture_conv = nn.Conv2d(stem_width, texture_width, 3, padding=1)
        self.detail_gain = nn.Parameter(0.2 * torch.randn(texture_width, 1, 1))
        self.texture = nn.Parameter(torch.zeros(3, texture_width))
        self.highlight = nn.Parameter(0.05 * torch.randn(1, texture_width)) if highlights else None
        for layer in (*self.down, self.texture_conv):  # the default scale shrinks activations
            layer.get_parameter("weight").data.mul_(2)

    def forward(self, images: Tensor, style: Tensor) -> Edit:
        """Take [N, 3, H, W], and a standardized style of shape [N or 1, style_dim]."""
        images = images.contiguous()  # with three channels, NCHW is four times as fast as NHWC
        gray = images.mean(1, keepdim=True)
        detail = normalize_local_contrast(images)
        # Chroma is amplified, because small hue differences separate instruments from silicone.
        inputs = torch.cat([torch.add(1 - 5 * gray, images, alpha=8), 2 * detail], 1)
        stem = self.stem(inputs.contiguous(memory_format=torch.channels_last))
        biases = (0.3 * self.style(style))[:, :, None, None].split(self.widths, 1)
        skips = [F.leaky_relu(stem, LEAKY_SLOPE)]
        for down, bias in zip(self.down, biases, strict=True):
            skips.append(F.leaky_relu_(down(skips[-1]).add_(bias), LEAKY_SLOPE))
        features = self.blocks[2](skips[3])
        for level in (1, 0):
            upsampled = upsample_bilinear(self.up[level + 1](features))
            features = self.blocks[level](upsampled.add_(skips[level + 1]))

        low_frequency = upsample_bilinear(self.low_frequency_head(features), 4)
        gain, offset = low_frequency.contiguous().split([1, 3], 1)
        features = F.leaky_relu(upsample_bilinear(self.up[0](features)).add_(stem), LEAKY_SLOPE)
        patterns = upsample_bilinear(self.texture_conv(features))
        outputs = self._mix_patterns(patterns, detail)
        residual = outputs[:, :3].addcmul(images + 1, gain).add_(offset, alpha=0.5)
        if self.highlight is None:
            return Edit(residual)
        return Edit(residual, HIGHLIGHT_GAIN * outputs[:, 3:] - HIGHLIGHT_THRESHOLD)

    def _mix_patterns(self, patterns: Tensor, detail: Tensor) -> Tensor:
        """Return the texture's three channels, and then the highlights if the network has them.

        With so few channels, matrix products are several times as fast as broadcasting.
        """
        count, channels, height, width = patterns.shape
        pixels = patterns.permute(0, 2, 3, 1).reshape(-1, channels)
        gains = self.detail_gain.view(1, channels).to(pixels.dtype)
        # A ReLU at full resolution gives vessels and highlights sharp edges.
        pixels.addmm_(detail.reshape(-1, 1).to(pixels.dtype), gains).relu_()
        weights = torch.cat([self.texture, *([] if self.highlight is None else [self.highlight])])
        outputs = weights.expand(count, -1, -1) @ pixels.view(count, -1, channels).mT
        return outputs.view(count, -1, height, width)

    def get_adam_modules(self) -> list[nn.Module]:
        """Return the input and output layers, which Muon does not suit."""
        return [self.stem, self.style, self.low_frequency_head]


class ResidualBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(width, width, 3, padding=1)
        self.out = zero_initialize(nn.Conv2d(width, width, 1))

    def forward(self, x: Tensor) -> Tensor:
        return self.out(F.leaky_relu_(self.conv(x), LEAKY_SLOPE)).add_(x)


def normalize_local_contrast(images: Tensor) -> Tensor:
    """Return the high-passed green channel divided by its local magnitude, [N, 1, H, W].

    It replaces a noise input as the seed of texture. Noise is fixed in screen space, whereas
    surface detail moves with the phantom and appears in both views.
    """
    green = images[:, 1:2]
    high_pass = green - _apply_low_pass(green, 2)
    return high_pass / (_apply_low_pass(high_pass.abs(), 4) + CONTRAST_EPSILON)


def upsample_bilinear(x: Tensor, factor: int = 2) -> Tensor:
    """Equal to `F.interpolate`, which takes twenty times as long for eight channels on a CPU."""
    channels = x.size(1)
    padded = F.pad(x, (1, 1, 1, 1), "replicate")
    kernel = _get_bilinear_kernel(channels, factor, x.device)
    return F.conv_transpose2d(padded, kernel, None, factor, 3 * factor // 2, groups=channels)


@lru_cache
@torch.inference_mode(False)
def _get_bilinear_kernel(channels: int, factor: int, device: torch.device) -> Tensor:
    weights = 1 - (torch.arange(2 * factor, device=device) + 0.5 - factor).abs() / factor
    return (weights[:, None] * weights).repeat(channels, 1, 1, 1)


def _apply_low_pass(x: Tensor, factor: int) -> Tensor:
    downsampled = F.avg_pool2d(x, 2 * factor, factor, factor // 2, count_include_pad=False)
    return F.interpolate(downsampled, scale_factor=factor, mode="bilinear")

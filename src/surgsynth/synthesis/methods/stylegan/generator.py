"""StyleGAN2's generator, which is the saved network."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn

from surgsynth.models.spec import ModelSpec
from surgsynth.synthesis.methods.stylegan.config import StyleGanConfig
from surgsynth.synthesis.methods.stylegan.layers import (
    GAIN,
    LATENT_DIM,
    EqualizedLinear,
    FeatureShape,
    MappingNetwork,
    compute_feature_shapes,
    disable_autocast,
)
from surgsynth.synthesis.methods.stylegan.ops import CLAMP, SAME, ConvOptions, activate_, convolve
from surgsynth.synthesis.methods.stylegan.resampling import blur, upsample_2x
from surgsynth.synthesis.network import GeneratorNetwork


class Generator(GeneratorNetwork):
    w_avg: Tensor

    def __init__(self, spec: ModelSpec, config: StyleGanConfig) -> None:
        super().__init__(spec)
        self.use_compile = config.compile
        self.shapes = compute_feature_shapes(spec.size, config)
        self.mapping = MappingNetwork(config.mapping_depth, len(spec.classes))
        self.register_buffer("w_avg", torch.zeros(LATENT_DIM))
        self.constant = nn.Parameter(torch.randn(1, *self.shapes[0]))
        # The constant, then two layers at each resolution except the first, which has one.
        layer_shapes = [shape for shape in self.shapes for _ in range(2)]
        self.layers = nn.ModuleList(
            _ModulatedConv(*pair, config.compile) for pair in pairwise(layer_shapes)
        )
        self.to_rgb = nn.ModuleList(_ToRgb(shape.channels) for shape in self.shapes)
        self.num_ws = len(self.layers) + 1
        self._noise_sizes = [shape.height * shape.width for shape in layer_shapes[1:]]
        self.noise_shape = (LATENT_DIM + sum(self._noise_sizes),)

    def forward(
        self, noise: Tensor, classes: Tensor, boxes: Tensor, truncation: float = 1.0
    ) -> Tensor:
        w = self.w_avg.lerp(self.map_latents(noise[:, :LATENT_DIM], classes), truncation)
        return self.synthesize(w[:, None].expand(-1, self.num_ws, -1), noise[:, LATENT_DIM:])

    def map_latents(self, z: Tensor, classes: Tensor) -> Tensor:
        with disable_autocast(self.device):
            return self.mapping(z, classes)

    def synthesize(self, ws: Tensor, noise: Tensor) -> Tensor:
        """Return frames for [n, num_ws, LATENT_DIM] `ws` and all layers' concatenated `noise`."""
        layer_ws = ws.unbind(1)
        layer_noise = noise.split(self._noise_sizes, 1)
        frames = None
        with disable_autocast(self.device) as dtype:
            x = self.constant.to(dtype)
            for index, layer in enumerate(self.layers):
                x = layer(x, layer_ws[index], layer_noise[index])
                if index % 2 == 0:  # the last layer of a resolution
                    rgb = self.to_rgb[index // 2](x, layer_ws[index + 1])
                    if frames is not None:
                        rgb = rgb + _crop_to(upsample_2x(frames, self.use_compile), x.shape)
                    frames = rgb
        assert frames is not None
        return frames


class _ModulatedConv(nn.Module):
    """Modulates the activations, not the kernel, so that the batch shares one convolution."""

    def __init__(self, in_shape: FeatureShape, out_shape: FeatureShape, use_compile: bool) -> None:
        super().__init__()
        self.out_shape = out_shape
        self.is_upsampling = in_shape != out_shape
        self.use_compile = use_compile
        self.modulation = EqualizedLinear(LATENT_DIM, in_shape.channels, bias=1)
        self.weight = nn.Parameter(torch.randn(out_shape.channels, in_shape.channels, 3, 3))
        self.bias = nn.Parameter(torch.zeros(out_shape.channels, 1, 1))
        self.noise_strength = nn.Parameter(torch.zeros(()))

    def forward(self, x: Tensor, w: Tensor, noise: Tensor) -> Tensor:
        styles = self.modulation(w)
        demodulation = (styles.square() @ self.weight.square().sum((2, 3)).T + 1e-8).rsqrt()
        x = (x * styles.to(x.dtype)[..., None, None]).contiguous(memory_format=torch.channels_last)
        if self.is_upsampling:
            x = convolve(x, 4 * self.weight.transpose(0, 1), ConvOptions(stride=2, transposed=True))
            x = _crop_to(blur(x, padding=1, use_compile=self.use_compile), self.out_shape)
        else:
            x = convolve(x, self.weight, SAME)
        noise = self.noise_strength * noise.view(-1, 1, *x.shape[2:])
        scale, bias, noise = (
            (GAIN * term).to(x.dtype) for term in (demodulation, self.bias, noise)
        )
        return activate_((x * scale[..., None, None]).add_(bias).add_(noise))


class _ToRgb(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.modulation = EqualizedLinear(LATENT_DIM, channels, bias=1)
        self.weight = nn.Parameter(torch.randn(channels, 3))
        self.bias = nn.Parameter(torch.zeros(3))

    def forward(self, x: Tensor, w: Tensor) -> Tensor:
        kernels = self.modulation(w)[..., None] * self.weight / math.sqrt(len(self.weight))
        rgb = (x.movedim(1, -1).flatten(1, 2) @ kernels.to(x.dtype)).float() + self.bias
        return rgb.clamp(-CLAMP, CLAMP).unflatten(1, x.shape[2:]).movedim(-1, 1)


def _crop_to(x: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Remove the extra row or column that 2x upsampling gives for an odd `shape`."""
    height, width = shape[-2:]
    return x if x.shape[2:] == (height, width) else x[..., :height, :width]

"""Pretrained timm networks and their pinned weights."""

from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from surgsynth.errors import ResourceError, format_error
from surgsynth.utils.weights import PinnedWeights, fetch_weights

RESNET = "resnet18.a1_in1k"
MOBILENET = "mobilenetv3_small_100.lamb_in1k"
DINOV2 = "vit_small_patch14_dinov2.lvd142m"
PINNED_WEIGHTS = {
    RESNET: PinnedWeights(
        f"timm/{RESNET}",
        revision="491b427b45c94c7fb0e78b5474cc919aff584bbf",
        sha256="80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
    ),
    MOBILENET: PinnedWeights(
        f"timm/{MOBILENET}",
        revision="76b303ec28c466e9df37f4745dfb7aef20ab87ae",
        sha256="46d2c063b18125884c48937afa4c49e18128869e52e8db96df48bf0a4d7ff697",
    ),
    DINOV2: PinnedWeights(
        f"timm/{DINOV2}",
        revision="4610ca143709d58a633b6397a74412c2c3842454",
        sha256="04d27f3400d059fc0cfd7d17dd1909a75bf3ea8fb3eeb48b97cb99e57ee20081",
    ),
}


class Backbone(nn.Module):
    """A frozen timm network that takes images in [-1, 1]."""

    def __init__(self, name: str, **options: Any) -> None:
        super().__init__()
        self.network = load_pretrained(name, **options)
        self.normalization = Normalization(self.network)
        fold_batch_norms(self.eval())
        self.requires_grad_(False)

    def forward(self, images: Tensor) -> Any:
        return self.network(self.normalization(images))


class Normalization(nn.Module):
    """Maps [-1, 1] to the input mean and standard deviation of a timm network."""

    scale: Tensor
    shift: Tensor

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        config: Any = network.pretrained_cfg
        mean = torch.tensor(config["mean"]).view(3, 1, 1)
        std = torch.tensor(config["std"]).view(3, 1, 1)
        self.register_buffer("scale", 0.5 / std)
        self.register_buffer("shift", (0.5 - mean) / std)

    def forward(self, images: Tensor) -> Tensor:
        return torch.addcmul(self.shift, images, self.scale)


def load_pretrained(name: str, **options: Any) -> nn.Module:
    import timm  # the import takes seconds, and generation does not need it

    path = find_weights(name)
    try:
        return timm.create_model(
            name, pretrained=True, pretrained_cfg_overlay={"file": str(path)}, **options
        )
    except (SafetensorError, RuntimeError, KeyError) as error:
        raise ResourceError(
            f"{path} does not hold the weights of {name} ({format_error(error)[:120]}). "
            f"Replace it with {PINNED_WEIGHTS[name].url}"
        ) from error


def find_weights(name: str) -> Path:
    return fetch_weights(PINNED_WEIGHTS[name])


def convert_linears_to_convolutions(network: nn.Module) -> None:
    """Run linear layers as oneDNN 1x1 convolutions, which on AMD CPUs is twice MKL's speed."""
    for name, layer in list(network.named_modules()):
        if isinstance(layer, nn.Linear):
            network.set_submodule(name, _PointwiseConvolution(layer))


class _PointwiseConvolution(nn.Module):
    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.linear = linear

    def forward(self, tokens: Tensor) -> Tensor:
        if torch.compiler.is_exporting() or torch.is_autocast_enabled("cpu"):
            return self.linear.forward(tokens)
        x = tokens.reshape(1, 1, -1, tokens.shape[-1]).movedim(-1, 1)  # [1, channels, 1, tokens]
        weight = self.linear.weight[..., None, None]
        # On one thread, `F.conv2d` would dispatch to MKL again.
        x = torch.mkldnn_convolution(x, weight, self.linear.bias, (0, 0), (1, 1), (1, 1), 1)
        return x.movedim(1, -1).reshape(*tokens.shape[:-1], -1)


def fold_batch_norms(network: nn.Module) -> None:
    """Fuse each frozen batch norm into the convolution that precedes it."""
    for parent in list(network.modules()):
        for (conv_name, conv), (norm_name, norm) in pairwise(list(parent.named_children())):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                setattr(parent, conv_name, fuse_conv_bn_eval(conv, norm))
                # timm's BatchNormAct2d includes an activation, which must stay.
                setattr(parent, norm_name, getattr(norm, "act", nn.Identity()))

"""Muon (Jordan et al., 2024): Nesterov momentum with an orthogonalized update.

`torch.optim.Muon` rejects convolution weights, and iterates in bfloat16, which most CPUs emulate.
"""

from collections.abc import Iterable

import torch
from torch import Tensor, nn


class Muon(torch.optim.Optimizer):
    def __init__(self, weights: Iterable[Tensor], lr: float, momentum: float = 0.9) -> None:
        super().__init__(weights, {"lr": lr, "momentum": momentum})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                state = self.state[weight]
                if not state:
                    state["momentum_buffer"] = torch.zeros_like(weight)
                state["momentum_buffer"].lerp_(weight.grad, 1 - group["momentum"])
                nesterov = weight.grad.lerp(state["momentum_buffer"], group["momentum"])
                matrix = nesterov.movedim(1, -1).flatten(1)  # a view if channels-last
                lr_scale = max(1, matrix.shape[0] / matrix.shape[1]) ** 0.5
                weight_view = weight.movedim(1, -1)
                update = orthogonalize(matrix).reshape(weight_view.shape)
                weight_view.sub_(update, alpha=group["lr"] * lr_scale)


def orthogonalize(matrix: Tensor, iterations: int = 4) -> Tensor:
    """Move all singular values towards one by the quintic Newton-Schulz iteration.

    X <- (3.4445 I - 4.775 G + 2.0315 G²) X, with G = XX'

    The iteration runs on the small Gram matrix G, so the wide matrix is multiplied only twice.
    """
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalize(matrix.T, iterations).T
    gram = matrix @ matrix.T
    norm = gram.norm().clamp_min(1e-18)  # the square of a smaller value underflows in float32
    gram = gram / norm
    transform = None
    for remaining in reversed(range(iterations)):
        factor = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        factor.diagonal().add_(3.4445)
        transform = factor if transform is None else factor @ transform
        if remaining:
            gram = factor @ gram @ factor
    return (transform / norm.sqrt()) @ matrix


def create_muon_with_adam(
    network: nn.Module, muon_lr: float, adam_lr: float, adam_modules: Iterable[nn.Module] = ()
) -> list[torch.optim.Optimizer]:
    """Use Muon for convolution and linear weights outside `adam_modules`, and Adam for the rest."""
    excluded = {layer for module in adam_modules for layer in module.modules()}
    muon_weights = dict.fromkeys(  # an ordered set
        layer.weight
        for layer in network.modules()
        if isinstance(layer, nn.Conv2d | nn.Linear) and layer not in excluded
    )
    remaining = [parameter for parameter in network.parameters() if parameter not in muon_weights]
    adam = torch.optim.Adam(remaining, adam_lr, (0.9, 0.99), fused=True)
    return [Muon(muon_weights, muon_lr), adam]

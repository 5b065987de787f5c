"""An ensemble of detection networks."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from surgsynth.detection.network import DetectorNetwork


class DetectorEnsemble(DetectorNetwork):
    """Averages the candidates of `members`, which must share one method and input size."""

    def __init__(self, members: Sequence[DetectorNetwork]) -> None:
        super().__init__(members[0].spec)
        self.members = nn.ModuleList(members)
        self.nms_iou_threshold = members[0].nms_iou_threshold
        self.use_box_voting = members[0].use_box_voting

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        outputs = [member(images) for member in self.members]
        boxes, scores = map(torch.stack, zip(*outputs, strict=True))
        weights = scores.amax(-1, keepdim=True) + 1e-9
        return (weights * boxes).sum(0) / weights.sum(0), scores.mean(0)

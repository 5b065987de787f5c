"""The trained part of the background detector, and the decoding of its output to boxes."""

from collections.abc import Collection, Sequence

import torch
from torch import Tensor, nn
from torchvision.ops import box_iou, nms

from surgsynth.core.size import Size
from surgsynth.core.types import Box, Detection
from surgsynth.detection.center_head import CenterHead, CenterOutputs
from surgsynth.detection.letterbox import unletterbox_boxes
from surgsynth.labelling.encoders import NECK_CHANNELS, FeatureEncoder

MIN_SCORE = 0.05
MAX_DETECTIONS = 20
NMS_IOU_THRESHOLD = 0.3
VOTE_IOU_THRESHOLD = 0.5


class ProposalHead(nn.Module):
    def __init__(self, encoder: FeatureEncoder, classes: Sequence[str]) -> None:
        super().__init__()
        self.classes = list(classes)
        self.size = encoder.size
        self.neck = encoder.build_neck()
        self.out = CenterHead(NECK_CHANNELS, len(classes), encoder.stride, max(self.size) / 10)

    def forward(self, features: Tensor) -> CenterOutputs:
        """Take [batch, rows, columns, channels]."""
        return self.out.predict_candidates(self.neck(features.float().permute(0, 3, 1, 2)))

    @torch.no_grad()
    def predict_boxes(
        self, features: Tensor, frame_size: Size, single_instance_classes: Collection[str]
    ) -> list[Detection]:
        """Return one frame's detections, best first. A tip gets one box, of its best class."""
        outputs = self(features[None])
        scores, class_ids = outputs.logits[0].sigmoid().max(-1)
        is_candidate = scores >= MIN_SCORE
        boxes, scores, class_ids = (
            tensor[is_candidate].cpu() for tensor in (outputs.boxes_xyxy[0], scores, class_ids)
        )
        keep = nms(boxes, scores, NMS_IOU_THRESHOLD)[:MAX_DETECTIONS]
        votes = (box_iou(boxes[keep], boxes) > VOTE_IOU_THRESHOLD) * scores
        voted_boxes = (votes / votes.sum(1, keepdim=True)) @ boxes
        fractions = unletterbox_boxes(voted_boxes.numpy(), frame_size, self.size) / (2 * frame_size)
        detections: list[Detection] = []
        for index, corners in zip(keep.tolist(), fractions.tolist(), strict=True):
            box = Box(self.classes[class_ids[index]], *corners)
            is_repeated = any(other.box.name == box.name for other in detections)
            has_area = box.x1 < box.x2 and box.y1 < box.y2
            if has_area and not (is_repeated and box.name in single_instance_classes):
                detections.append(Detection(box, scores[index].item()))
        return detections

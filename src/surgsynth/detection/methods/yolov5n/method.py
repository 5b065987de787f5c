"""Training of the `yolov5n` method."""

import math
from dataclasses import replace

import numpy as np
import torch

from surgsynth.detection.augmentation import IGNORED_CLASS
from surgsynth.detection.box_ops import convert_to_center_wh
from surgsynth.detection.config import DetectionConfig
from surgsynth.detection.data import Batch
from surgsynth.detection.method import DetectionMethod
from surgsynth.detection.methods.yolov5n.anchors import fit_anchors
from surgsynth.detection.methods.yolov5n.config import YoloConfig
from surgsynth.detection.methods.yolov5n.loss import compute_yolo_losses
from surgsynth.detection.methods.yolov5n.network import YoloNetwork
from surgsynth.detection.methods.yolov5n.optimizer import AccumulatingSGD
from surgsynth.training.method import Losses, Step, ValidationResult

EPOCHS = 300
WARMUP_EPOCHS = 3
MIN_WARMUP_STEPS = 1000
FINAL_LR_SCALE = 0.1


class YoloMethod(DetectionMethod[YoloNetwork, YoloConfig]):
    @classmethod
    def get_default_steps(cls, frame_count: int, config: DetectionConfig) -> int:
        return EPOCHS * math.ceil(frame_count / config.batch)

    def create_optimizers(self) -> list[AccumulatingSGD]:
        warmup_steps = WARMUP_EPOCHS * len(self.data.real) // self.config.batch
        self.warmup_steps = max(MIN_WARMUP_STEPS, warmup_steps)
        self.optimizer = AccumulatingSGD(self.network, self.config, self.warmup_steps)
        return [self.optimizer]

    def initialize_from_data(self) -> None:
        if self.network.spec.parent:
            return
        is_object = np.concatenate(self.data.real.class_ids) != IGNORED_CLASS
        boxes = np.concatenate(self.data.real.boxes_xyxy)[is_object]
        _, box_wh = convert_to_center_wh(torch.from_numpy(boxes))
        self.network.anchors.copy_(fit_anchors(self.network.anchors.cpu(), box_wh))

    def compute_losses(self, batch: Batch) -> Losses:
        levels = self.network.forward_raw(batch.images)
        return compute_yolo_losses(levels, self.network.anchors, batch)

    def get_lr_scale(self, step: Step) -> float:
        cosine = 1 + math.cos(math.pi * step.budget_fraction)
        decay = FINAL_LR_SCALE + (1 - FINAL_LR_SCALE) * cosine / 2
        return min(1, (step.index + 1) / self.warmup_steps) * decay

    def get_ema_weight(self, step: Step) -> float:
        decay = 0.9999 * (1 - math.exp(-self.optimizer.update_count / 2000))
        return 1 - decay if self.optimizer.has_just_updated else 0

    def validate(self, ema_network: YoloNetwork) -> ValidationResult:
        """Select the best model by YOLOv5's fitness."""
        result = super().validate(ema_network)
        if not result.metrics:
            return result
        fitness = 0.1 * result.metrics["mAP50"] + 0.9 * result.metrics["mAP50-95"]
        return replace(result, score=1 - fitness)

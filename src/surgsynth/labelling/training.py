"""Incremental training of the head, on cached features of augmented views."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from surgsynth.core.types import Frame
from surgsynth.data.class_rules import find_handed_classes
from surgsynth.detection.augmentation import IGNORED_CLASS, Sample, augment_sample
from surgsynth.detection.center_loss import compute_center_losses
from surgsynth.detection.config import DetectionConfig
from surgsynth.detection.data import Batch
from surgsynth.detection.letterbox import letterbox_boxes, letterbox_image
from surgsynth.labelling.encoders import FeatureEncoder
from surgsynth.labelling.head import ProposalHead
from surgsynth.nn.muon import create_muon_with_adam

BATCH_SIZE = 8
MUON_LEARNING_RATE = 0.02
ADAM_LEARNING_RATE = 0.004
VIEWS_PER_FRAME = 24
MAX_VIEW_COUNT = 512
MIN_FRAMES_FOR_FLIPS = 10
"""Fewer frames cannot show whether a class depends on its side."""
AUGMENTATION = DetectionConfig(degrees=25, zoom=0.25, shift=0.2, saturation=0.4, brightness=0.3)


class HeadTrainer:
    """The head keeps its weights as frames are added. Call `set_frames` first."""

    def __init__(self, encoder: FeatureEncoder, classes: Sequence[str]) -> None:
        self.head = ProposalHead(encoder, classes).to(encoder.device)
        self._encoder = encoder
        self._optimizers = create_muon_with_adam(
            self.head, MUON_LEARNING_RATE, ADAM_LEARNING_RATE, [self.head.out]
        )
        self._views: dict[Frame, list[_View]] = {}
        self._view_limit = VIEWS_PER_FRAME
        self._may_flip = False

    @property
    def frames(self) -> list[Frame]:
        """The frames that have a view to train on."""
        return [frame for frame, views in self._views.items() if views]

    def set_frames(self, frames: Sequence[Frame]) -> None:
        """Keep the views of unchanged frames, as far as `MAX_VIEW_COUNT` allows."""
        self._view_limit = min(VIEWS_PER_FRAME, max(1, MAX_VIEW_COUNT // max(1, len(frames))))
        self._views = {frame: self._views.get(frame, [])[: self._view_limit] for frame in frames}
        layouts = [frame.boxes or () for frame in frames]
        self._may_flip = len(frames) >= MIN_FRAMES_FOR_FLIPS and not find_handed_classes(layouts)

    def add_view(self) -> bool:
        """Encode a view of a frame that has the fewest. Return False if all have enough."""
        frame, views = min(self._views.items(), key=lambda item: len(item[1]))
        if len(views) == self._view_limit:
            return False
        size = self.head.size
        labels = frame.boxes or ()
        class_ids = [self.head.classes.index(box.name) for box in labels]
        sample = Sample(
            letterbox_image(frame.load_image(), size),
            letterbox_boxes([*labels, *frame.ignored_boxes], frame.size, size),
            np.array(class_ids + [IGNORED_CLASS] * len(frame.ignored_boxes), int),
        )
        if views:
            sample = augment_sample(sample, AUGMENTATION, self._may_flip)
        views.append(_View(self._encoder.encode_image(sample.image), *sample[1:]))
        return True

    def run_step(self, lr_scale: float) -> None:
        views = [view for frame_views in self._views.values() for view in frame_views]
        chosen = [views[index] for index in torch.randperm(len(views))[:BATCH_SIZE].tolist()]
        features, boxes, class_ids = zip(*chosen, strict=True)
        batch = Batch.from_arrays(torch.stack(features), boxes, class_ids)
        self.head.zero_grad()
        losses = compute_center_losses(self.head(batch.images), batch)
        torch.stack(list(losses.values())).sum().backward()
        for optimizer in self._optimizers:
            for group in optimizer.param_groups:
                group["lr"] = lr_scale * optimizer.defaults["lr"]
            optimizer.step()


class _View(NamedTuple):
    features: Tensor
    boxes_xyxy: np.ndarray
    class_ids: np.ndarray

"""Training of the `dinov2` method, on cached tokens of its frozen blocks."""

import math
from typing import Any

from torch import Tensor, nn
from torch.optim import AdamW, Optimizer

from surgsynth.detection.augmentation import Sample
from surgsynth.detection.center_loss import compute_center_losses
from surgsynth.detection.data import Batch, stack_images
from surgsynth.detection.method import DetectionMethod
from surgsynth.detection.methods.dinov2.config import DinoConfig
from surgsynth.detection.methods.dinov2.feature_cache import FeatureCache
from surgsynth.detection.methods.dinov2.network import (
    FROZEN_BLOCKS,
    TOKEN_CHANNELS,
    TRAINED_BLOCKS,
    DinoNetwork,
)
from surgsynth.nn.backbones import DINOV2, load_pretrained
from surgsynth.nn.muon import create_muon_with_adam
from surgsynth.training.method import Losses, Step
from surgsynth.utils.seeds import mix_seeds

# Relative to the learning rate of Muon, which trains the neck.
BLOCK_LR_SCALE = 0.009
HEAD_ADAM_LR_SCALE = 0.2
BLOCK_WEIGHT_DECAY = 0.05


class DinoMethod(DetectionMethod[DinoNetwork, DinoConfig]):
    default_size = 336
    max_validation_frames = 48
    steps_per_100_frames = 600

    def create_optimizers(self) -> list[Optimizer]:
        network = self.network
        lr = self.config.learning_rate
        head = nn.ModuleList([network.neck, network.out])
        blocks = network.blocks.parameters()
        return [
            *create_muon_with_adam(head, lr, HEAD_ADAM_LR_SCALE * lr, [network.out]),
            AdamW(blocks, BLOCK_LR_SCALE * lr, weight_decay=BLOCK_WEIGHT_DECAY, fused=True),
        ]

    def initialize_from_data(self) -> None:
        if self.network.spec.parent:
            return
        vit: Any = load_pretrained(DINOV2)
        pretrained = nn.Sequential(*vit.blocks[FROZEN_BLOCKS:][:TRAINED_BLOCKS], vit.norm)
        self.network.blocks.load_state_dict(pretrained.state_dict())

    def build_caches(self) -> None:
        self._cache = FeatureCache(
            lambda count: self.data.create_samples(count, self.config, progress=0),
            self._encode_samples,
            view_bytes=2 * TOKEN_CHANNELS * math.prod(self.network.grid_shape),
            seed=mix_seeds(self.network.spec.seed, self.runtime.rank),
        )

    def compute_step_losses(self, step: Step) -> Losses:
        batch_size = self.config.batch
        view_count = batch_size + step.index * batch_size // self.config.reuse
        return self.compute_losses(self._cache.sample_views(batch_size, view_count))

    def compute_losses(self, batch: Batch) -> Losses:
        """The `images` of `batch` are tokens."""
        return compute_center_losses(self.network.forward_tokens(batch.images), batch)

    def _encode_samples(self, samples: list[Sample]) -> Tensor:
        return self.network.extract_tokens(stack_images(samples, self.runtime.device))

"""Training of the `fast` method."""

from torch import nn
from torch.optim import Adam, Optimizer

from surgsynth.detection.center_loss import compute_center_losses
from surgsynth.detection.data import Batch
from surgsynth.detection.method import DetectionMethod
from surgsynth.detection.methods.centernet.config import CenterNetConfig
from surgsynth.detection.methods.centernet.network import CenterNet
from surgsynth.nn.backbones import MOBILENET, load_pretrained
from surgsynth.nn.muon import create_muon_with_adam
from surgsynth.training.method import Losses

# Relative to the learning rate of Muon, which trains the head's hidden layers.
HEAD_ADAM_LR_SCALE = 0.2


class CenterNetMethod(DetectionMethod[CenterNet, CenterNetConfig]):
    fixed_scene_step_ratio = 0.25  # further steps fit the noise of the labels

    def create_optimizers(self) -> list[Optimizer]:
        network = self.network
        lr = self.config.learning_rate
        backbone_lr = self.config.backbone_lr_scale * lr
        head = nn.ModuleList([network.laterals, network.merges, network.out])
        return [
            Adam(network.backbone.parameters(), backbone_lr, (0.9, 0.99), fused=True),
            *create_muon_with_adam(head, lr, HEAD_ADAM_LR_SCALE * lr, [network.out]),
        ]

    def initialize_from_data(self) -> None:
        if self.network.spec.parent:
            return
        backbone = self.network.backbone
        weights = load_pretrained(MOBILENET).state_dict()
        backbone.load_state_dict({name: weights[name] for name in backbone.state_dict()})

    def compute_losses(self, batch: Batch) -> Losses:
        return compute_center_losses(self.network.forward_raw(batch.images), batch)

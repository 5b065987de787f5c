"""CycleGAN training in two stages: on single views, and then on stereo pairs."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from surgsynth.data.transforms import images_to_tensor
from surgsynth.models.spec import ModelSpec
from surgsynth.runtime.device import Runtime
from surgsynth.training.method import Losses, Phase, Step
from surgsynth.translation.data import Domain, DomainPair
from surgsynth.translation.method import TranslationMethod
from surgsynth.translation.methods.cyclegan.augmentation import CROP_MARGIN, augment_views
from surgsynth.translation.methods.cyclegan.config import CycleGanConfig
from surgsynth.translation.methods.cyclegan.image_pool import ImagePool
from surgsynth.translation.methods.cyclegan.modules import Discriminator
from surgsynth.translation.methods.cyclegan.network import MEAN_STYLE_SIZE, CycleGanNetwork
from surgsynth.translation.sampling import sample_item


class CycleGanMethod(TranslationMethod[CycleGanNetwork, CycleGanConfig]):
    margin = CROP_MARGIN

    _real_and_fake: list[tuple[Tensor, Tensor]]
    """Real and detached fake views of each domain, passed to the step's discriminator phase."""

    def __init__(
        self,
        spec: ModelSpec,
        config: CycleGanConfig,
        stages: Sequence[DomainPair],
        runtime: Runtime,
    ) -> None:
        super().__init__(spec, config, stages, runtime)
        epoch_lengths = [max(len(domain.frames) for domain in stage) for stage in stages]
        mono_steps, stereo_steps = _count_stage_steps(spec, config, epoch_lengths)
        self.mono_fraction = mono_steps / (mono_steps + stereo_steps)

        self.network = runtime.move_to_device(CycleGanNetwork(spec, config))
        self.inverse_generator = CycleGanNetwork(spec, config)
        # In both lists, index 0 is the source domain and index 1 the target domain.
        self.discriminators = nn.ModuleList(Discriminator(config.width) for _ in range(2))
        size = self.network.training_size
        self.image_pools = nn.ModuleList(ImagePool(config.history, size) for _ in range(2))
        modules = {
            "inverse_generator": self.inverse_generator,
            "discriminators": self.discriminators,
            "image_pools": self.image_pools,
        }
        self.auxiliary_modules = runtime.move_to_device(nn.ModuleDict(modules))

        def create_adam(module: nn.Module) -> list[torch.optim.Optimizer]:
            parameters = module.parameters()
            return [torch.optim.Adam(parameters, config.learning_rate, (0.5, 0.999), fused=True)]

        generators = nn.ModuleList([self.network, self.inverse_generator])
        self.phases = [
            Phase("generators", create_adam(generators), self._compute_generator_losses),
            Phase(
                "discriminators",
                create_adam(self.discriminators),
                self._compute_discriminator_losses,
            ),
        ]

    @classmethod
    def get_default_steps(
        cls, spec: ModelSpec, config: CycleGanConfig, epoch_lengths: Iterable[int]
    ) -> int:
        return sum(_count_stage_steps(spec, config, list(epoch_lengths)))

    @torch.no_grad()
    def initialize_from_data(self) -> None:
        batches = self.stages[-1].target.iter_batches(self.runtime.device, 256)
        thumbnails = torch.cat([F.adaptive_avg_pool2d(batch, MEAN_STYLE_SIZE) for batch in batches])
        self.network.mean_style.copy_(thumbnails.mean(0, keepdim=True))

    def _compute_generator_losses(self, step: Step) -> Losses:
        is_stereo = step.progress >= self.mono_fraction
        source, target = self.stages[-1 if is_stereo else 0]
        real_source = self._sample_views(source, is_stereo)
        real_target = self._sample_views(target, is_stereo)
        # References are sampled independently, so that they cannot leak a cycle's ground truth.
        source_reference = self._sample_views(source, is_stereo=False)
        target_reference = self._sample_views(target, is_stereo=False)
        fake_target = self.network(real_source, target_reference)
        fake_source = self.inverse_generator(real_target, source_reference)
        self._real_and_fake = [
            (real_source, fake_source.detach()),
            (real_target, fake_target.detach()),
        ]
        source_cycle = F.l1_loss(self.inverse_generator(fake_target, source_reference), real_source)
        target_cycle = F.l1_loss(self.network(fake_source, target_reference), real_target)
        source_adversarial = _compute_least_squares_loss(self.discriminators[0](fake_source), 1)
        target_adversarial = _compute_least_squares_loss(self.discriminators[1](fake_target), 1)
        return {
            "adversarial": source_adversarial + target_adversarial,
            "cycle": self.config.cycle_weight * (source_cycle + target_cycle),
        }

    def _compute_discriminator_losses(self, step: Step) -> Losses:
        losses = {}
        for index, name in enumerate(DomainPair._fields):
            discriminator = self.discriminators[index]
            real, fake = self._real_and_fake[index]
            real_loss = _compute_least_squares_loss(discriminator(real), 1)
            fake_loss = _compute_least_squares_loss(discriminator(self.image_pools[index](fake)), 0)
            losses[name] = (real_loss + fake_loss) / 2
        return losses

    def _sample_views(self, domain: Domain, is_stereo: bool) -> Tensor:
        """Return [1 or 2, 3, H, W]. The baseline uses left views only; the mono stage, either."""
        indices = sample_item(domain.frames)
        if self.network.is_per_view:
            indices = indices[:1]
        elif not is_stereo:
            indices = (sample_item(indices),)
        views = images_to_tensor(domain.images.get_batch(indices), self.runtime.device)
        return augment_views(views, self.network.training_size)


def _count_stage_steps(
    spec: ModelSpec, config: CycleGanConfig, epoch_lengths: Sequence[int]
) -> tuple[int, int]:
    """Return the mono and stereo steps. Fine-tuning has no mono stage without separate data."""
    mono_length = 0 if spec.parent and len(epoch_lengths) == 1 else epoch_lengths[0]
    return config.mono_epochs * mono_length, config.stereo_epochs * epoch_lengths[-1]


def _compute_least_squares_loss(logits: Tensor, label: float) -> Tensor:
    return (logits.float() - label).square().mean()

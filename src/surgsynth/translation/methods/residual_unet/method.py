"""Training of `fast`. Half of each batch is source crops, and half is pseudo-source crops."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from surgsynth.metrics.structure import (
    apply_gaussian_blur,
    compute_structure_correlation,
)
from surgsynth.models.spec import ModelSpec
from surgsynth.nn.backbones import RESNET, Backbone
from surgsynth.nn.losses import compute_color_loss
from surgsynth.nn.muon import create_muon_with_adam
from surgsynth.nn.projected_discriminator import ProjectedDiscriminator
from surgsynth.runtime.device import Runtime
from surgsynth.training.method import Losses, Phase, Step, compute_warmup_stable_decay
from surgsynth.translation.data import DomainPair
from surgsynth.translation.method import TranslationMethod
from surgsynth.translation.methods.residual_unet.config import ResidualUnetConfig
from surgsynth.translation.methods.residual_unet.consistency import ConsistencyLoss
from surgsynth.translation.methods.residual_unet.crops import (
    Crops,
    CropSampler,
    compute_styles,
    sample_crops,
)
from surgsynth.translation.methods.residual_unet.inverse_generator import InverseGenerator
from surgsynth.translation.methods.residual_unet.matte_data import MatteSampler
from surgsynth.translation.methods.residual_unet.network import ResidualUnetNetwork
from surgsynth.translation.methods.residual_unet.preservation import (
    compute_contrast_loss,
    compute_gray_loss,
    compute_halo_loss,
    compute_structure_loss,
)
from surgsynth.translation.methods.residual_unet.sliced_wasserstein import SlicedWassersteinLoss
from surgsynth.translation.sampling import sample_item

BACKBONE_CHANNELS = (64, 128, 256)
CROP_SIZE = 112
SMALL_CROP_SIZE = 64
QUANTILE_CROP_COUNT = 32
INVERSE_BATCH_SIZE = 8
INVERSE_TRAINING_FRACTION = 0.3
MATTE_TRAINING_FRACTION = 0.4
"""The inverse generator and the matte network are frozen after these fractions of the budget."""
MATTE_BATCH_SIZE = 4
CROP_SCALES = (0.85, 0.92, 1, 1.07, 1.15, 1.23)
HIGHLIGHT_WEIGHT = 3
CONTRAST_WEIGHT = 10
HALO_WEIGHT = 15
TINT_WEIGHT = 20
TINT_TOLERANCE = 0.1


class ResidualUnetMethod(TranslationMethod[ResidualUnetNetwork, ResidualUnetConfig]):
    _fake_and_real_features: tuple[list[Tensor], list[Tensor]]
    """Detached backbone features, passed from the translator phase to the discriminator phase."""
    _samplers: list[CropSampler]
    """One for each stage."""

    default_size = 512
    optional_parameter_prefixes = ("matte_network.", "network.highlight")

    def __init__(
        self,
        spec: ModelSpec,
        config: ResidualUnetConfig,
        stages: Sequence[DomainPair],
        runtime: Runtime,
    ) -> None:
        super().__init__(spec, config, stages, runtime)
        backbone = Backbone(RESNET, features_only=True, out_indices=(1, 2, 3))
        self.backbone = runtime.move_to_device(backbone)
        self.network = runtime.move_to_device(ResidualUnetNetwork(spec, config))
        # Crops grow with the size, and shrink again for the backbone, which thus sees more context.
        self.crop_scale = max(1, max(spec.size) / 256) ** 0.5
        self.crop_size = min(
            16 * round(self.crop_scale * CROP_SIZE / 16), *self.network.training_size
        )
        self.small_crop_size = min(SMALL_CROP_SIZE, self.crop_size)
        self.discriminator = ProjectedDiscriminator(BACKBONE_CHANNELS)
        self.inverse_generator = InverseGenerator()
        self.target_wasserstein_loss = SlicedWassersteinLoss()
        self.source_wasserstein_loss = SlicedWassersteinLoss()
        modules = {
            "discriminator": self.discriminator,
            "inverse_generator": self.inverse_generator,
            "target_wasserstein_loss": self.target_wasserstein_loss,
            "source_wasserstein_loss": self.source_wasserstein_loss,
        }
        self.auxiliary_modules = runtime.move_to_device(nn.ModuleDict(modules))

        lr = config.learning_rate
        inverse = self.inverse_generator
        unet = self.network.network
        self.phases = [
            Phase(
                "inverse_generator",
                create_muon_with_adam(inverse, lr, 0.5 * lr, inverse.get_adam_modules()),
                self._compute_inverse_losses,
                lr_schedule=partial(_compute_early_lr_scale, INVERSE_TRAINING_FRACTION),
            ),
            Phase(
                "translator",
                create_muon_with_adam(unet, lr, 0.1 * lr, unet.get_adam_modules()),
                self._compute_translator_losses,
                lr_schedule=compute_warmup_stable_decay,
            ),
            Phase(
                "discriminator",
                [
                    torch.optim.Adam(
                        self.discriminator.parameters(), lr / 3, (0.0, 0.99), fused=True
                    )
                ],
                self._compute_discriminator_losses,
            ),
        ]
        if matte := self.network.matte_network:
            optimizers = create_muon_with_adam(matte, 2 * lr, lr, matte.get_adam_modules())
            schedule = partial(_compute_early_lr_scale, MATTE_TRAINING_FRACTION)
            self.phases.insert(
                0, Phase("matte", optimizers, self._compute_matte_losses, 1, schedule)
            )

    @classmethod
    def needs_trimaps(cls, config: ResidualUnetConfig) -> bool:
        return config.matte

    @torch.no_grad()
    def initialize_from_data(self) -> None:
        target = self.stages[-1].target
        styles = compute_styles(target, self.network)
        self.network.mean_style.copy_(styles.mean(0))
        self.network.style_std.copy_(styles.std(0).clamp_min(0.03))
        crops, _ = sample_crops(target.images, 16, self.crop_size, self.runtime.device)
        self.discriminator.fit_scales(self.backbone(crops))

    @torch.no_grad()
    def build_caches(self) -> None:
        self._samplers = [CropSampler(stage, self.network) for stage in self.stages]
        trimaps = [item for stage in self.stages for item in stage.source.trimaps]
        self._matte_sampler = MatteSampler(trimaps)
        self._consistency_loss = ConsistencyLoss(
            self.stages[-1].source, self.network.translate_tissue, is_temporal=self.config.matte
        )

    def on_step_end(self, step: Step) -> None:
        """Use the main process's quantiles everywhere, because a checkpoint stores only those."""
        self.runtime.broadcast_from_main(
            [*self.target_wasserstein_loss.buffers(), *self.source_wasserstein_loss.buffers()]
        )

    def _compute_matte_losses(self, step: Step) -> Losses:
        assert self.network.matte_network
        images, targets, weights = self._matte_sampler.sample_batch(
            MATTE_BATCH_SIZE, self.crop_size, self.runtime.device
        )
        logits = self.network.matte_network.predict_logits(images)
        # Errors count more at outlines, or a suture would weigh nothing against a shaft.
        weights = weights * (1 + 8 * (targets - apply_gaussian_blur(targets, 2)).abs())
        return {"cross-entropy": F.binary_cross_entropy_with_logits(logits, targets, weights)}

    def _compute_inverse_losses(self, step: Step) -> Losses:
        sampler = self._get_sampler(step)

        def sample_populations() -> tuple[Crops, Crops]:
            source = sampler.sample_source(QUANTILE_CROP_COUNT, self.small_crop_size)
            target, _ = sampler.sample_target(QUANTILE_CROP_COUNT, self.small_crop_size)
            return target._replace(images=self.inverse_generator(target.images)), source

        (real, tissue), _ = sampler.sample_target(INVERSE_BATCH_SIZE, self.small_crop_size)
        fake = self.inverse_generator(real)
        wasserstein = self.source_wasserstein_loss(
            Crops(fake, tissue), step.index, sample_populations
        )
        return {
            "structure": 0.1 * (1 - compute_structure_correlation(fake, real)).mean(),
            "identity": 0.2 * F.l1_loss(fake, real),
            "wasserstein": wasserstein,
        }

    def _compute_translator_losses(self, step: Step) -> Losses:
        sampler = self._get_sampler(step)
        half = self.config.batch // 2

        def sample_populations() -> tuple[Crops, Crops]:
            target, styles = sampler.sample_target(QUANTILE_CROP_COUNT, self.small_crop_size)
            source = sampler.sample_source(QUANTILE_CROP_COUNT, self.small_crop_size)
            return source._replace(
                images=self.network.translate_tissue(source.images, styles)
            ), target

        (real, real_tissue), styles = sampler.sample_target(2 * half, self.crop_size)
        source = sampler.sample_source(half, self.crop_size)
        inputs = torch.cat([self.inverse_generator.make_pseudo_source(real[:half]), source.images])
        edit = self.network.edit_tissue(inputs, styles)
        fake = edit.apply(inputs)
        translated = source._replace(images=fake[half:])

        # Each fake and its real counterpart hide the same pixels, so instruments are no evidence.
        tissue = real_tissue * torch.cat([torch.ones_like(source.tissue), source.tissue])
        fill = (real * real_tissue).sum((2, 3), True) / real_tissue.sum((2, 3), True).clamp_min(1)
        shown_fake, shown_real = (fill + tissue * (images - fill) for images in (fake, real))
        resized = _apply_random_resized_crop(self.crop_scale, shown_fake, shown_real)
        fake_features, real_features = map(self.backbone, resized)
        self._fake_and_real_features = [level.detach() for level in fake_features], real_features
        paired_real = [level[:half] for level in real_features]
        paired_fake = [level[:half] for level in fake_features]
        uniform_weight = fake.new_ones(1, 1, 1, 1)
        feature = self.discriminator.compute_feature_loss(paired_fake, paired_real, uniform_weight)
        wasserstein = self.target_wasserstein_loss(translated, step.index, sample_populations)
        consistency = self._consistency_loss(step, source.images, translated.images, styles[half:])
        losses = {
            "adversarial": self.discriminator.compute_generator_loss(fake_features),
            "feature": 2.5 * feature,
            "color": 2 * compute_color_loss(shown_fake[:half], shown_real[:half]),
            "wasserstein": 3 * wasserstein,
            "consistency": self.config.consistency_weight * consistency,
            "range": 10 * (fake.abs() - 1).relu().mean(),
            **self._compute_preservation_losses(source, translated.images - source.images),
        }
        if self.config.matte:
            losses["tint"] = TINT_WEIGHT * _compute_tint_loss(translated, Crops(real, real_tissue))
        if edit.highlights is not None:
            highlights = edit.highlights[half:] * source.tissue
            losses["highlights"] = HIGHLIGHT_WEIGHT * sampler.statistics.compute_highlight_loss(
                highlights
            )
        return losses

    def _compute_preservation_losses(self, source: Crops, residual: Tensor) -> Losses:
        inputs, tissue = source
        outputs = inputs + tissue * residual
        losses = {"structure": compute_structure_loss(outputs, inputs)}
        if self.config.matte:
            losses["contrast"] = CONTRAST_WEIGHT * compute_contrast_loss(outputs, inputs, tissue)
            losses["halo"] = HALO_WEIGHT * compute_halo_loss(residual, tissue)
        else:
            losses["structure"] += 30 * compute_gray_loss(outputs, inputs)
        return {name: self.config.structure_weight * loss for name, loss in losses.items()}

    def _compute_discriminator_losses(self, step: Step) -> Losses:
        return {"hinge": self.discriminator.compute_hinge_loss(*self._fake_and_real_features)}

    def _get_sampler(self, step: Step) -> CropSampler:
        return self._samplers[min(int(step.progress * len(self.stages)), len(self.stages) - 1)]


def _compute_tint_loss(fake: Crops, real: Crops) -> Tensor:
    """Bound the error of the mean color, which drifts while the discriminator is far ahead."""
    fake_mean, real_mean = (
        (images * tissue).sum((0, 2, 3)) / tissue.sum().clamp_min(1)
        for images, tissue in (fake, real)
    )
    return ((fake_mean - real_mean).abs() - TINT_TOLERANCE).relu().sum()


def _compute_early_lr_scale(end_fraction: float, step: Step) -> float:
    fraction = step.progress / end_fraction
    return compute_warmup_stable_decay(Step(step.index, fraction)) if fraction < 1 else 0


def _apply_random_resized_crop(scale: float, *batches: Tensor) -> list[Tensor]:
    """Shift and scale all batches alike, so that patterns cannot align with the backbone's grid."""
    crop_size = batches[0].size(2) - 8
    top, left = torch.randint(9, (2,)).tolist()
    output_size = int(crop_size * sample_item(CROP_SCALES) / scale)
    crops = (batch[..., top : top + crop_size, left : left + crop_size] for batch in batches)
    return [F.interpolate(crop, (output_size, output_size), mode="bilinear") for crop in crops]

"""Training of latent diffusion: the denoiser, the decoder and its discriminator, in each step."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from surgsynth.data.tensor_cache import TensorCache
from surgsynth.data.transforms import images_to_tensor
from surgsynth.errors import ParameterError
from surgsynth.models.spec import ModelSpec
from surgsynth.nn.backbones import RESNET, Backbone
from surgsynth.nn.losses import compute_color_loss
from surgsynth.nn.muon import create_muon_with_adam
from surgsynth.nn.projected_discriminator import ProjectedDiscriminator
from surgsynth.runtime.device import Runtime
from surgsynth.segmentation.copy_paste import append_composites
from surgsynth.synthesis.box_layouts import layouts_to_tensor
from surgsynth.synthesis.data import TrainingData
from surgsynth.synthesis.method import SynthesisMethod
from surgsynth.synthesis.methods.latent_diffusion.box_embedding import compute_box_weights
from surgsynth.synthesis.methods.latent_diffusion.clusters import LatentClusters
from surgsynth.synthesis.methods.latent_diffusion.config import LatentDiffusionConfig
from surgsynth.synthesis.methods.latent_diffusion.decoder import NOISE_CHANNELS
from surgsynth.synthesis.methods.latent_diffusion.encoder import PATCH_SIZE, PcaEncoder
from surgsynth.synthesis.methods.latent_diffusion.grid import Windows
from surgsynth.synthesis.methods.latent_diffusion.latent_mixing import mix_latents
from surgsynth.synthesis.methods.latent_diffusion.network import LatentDiffusionNetwork
from surgsynth.synthesis.validation import Validator
from surgsynth.training.method import Losses, Phase, Step, compute_warmup_stable_decay
from surgsynth.utils.progress import track_progress

BACKBONE_CHANNELS = (64, 128)
MAX_FIT_FRAMES = 256
ENCODER_BATCH_SIZE = 8
MIXING_CANDIDATE_COUNT = 48
BOX_LOSS_WEIGHT = 0.2


class LatentDiffusionMethod(SynthesisMethod[LatentDiffusionNetwork]):
    supports_box_conditioning = True
    optional_parameter_prefixes = (
        "denoiser.context.class_embedding.",
        "denoiser.box_embedding.",
        "decoder.box_embedding.",
    )

    # `build_caches` sets these three, with one row for each of `frames`.
    _latents: TensorCache  # [n, rows, columns, LATENT_CHANNELS]
    _boxes: Tensor  # [n, boxes, 5], in fractions of the padded frame
    _condition_ids: Tensor  # [n, 2]: class and cluster
    # Detached backbone features, which the decoder phase passes to the discriminator phase.
    _fake_features: list[Tensor]
    _real_features: list[Tensor]

    def __init__(
        self, spec: ModelSpec, config: LatentDiffusionConfig, data: TrainingData, runtime: Runtime
    ) -> None:
        self.config = config
        self.data = data
        self.frames = data.frames  # `build_caches` appends copy-paste composites
        self.device = runtime.device
        backbone = Backbone(RESNET, features_only=True, out_indices=(1, 2))
        self.backbone = runtime.move_to_device(backbone)
        self.network = runtime.move_to_device(LatentDiffusionNetwork(spec, config))
        self.grid = self.network.grid
        self.encoder = PcaEncoder(self.grid, BACKBONE_CHANNELS[-1])
        self.discriminator = ProjectedDiscriminator(BACKBONE_CHANNELS)
        self.clusters = LatentClusters(self.network.denoiser.mean.numel())
        modules = {
            "encoder": self.encoder,
            "clusters": self.clusters,
            "discriminator": self.discriminator,
        }
        self.auxiliary_modules = runtime.move_to_device(nn.ModuleDict(modules))

        # With few box positions, the denoiser would identify a frame by its boxes and memorize it.
        real_count = len(data.frames)
        composite_count = max(0, min(5 * real_count, 800 - real_count))
        self.composite_count = composite_count if spec.box_classes else 0
        frame_count = real_count + self.composite_count
        # A larger dataset is harder to memorize, so it gets larger batches and more epochs.
        self.denoiser_batch_size = config.batch * min(12, max(4, frame_count // 80))
        epochs = config.passes * max(1, frame_count / 100) ** 0.5
        self.denoiser_steps = epochs * frame_count / (self.denoiser_batch_size * runtime.world_size)
        # Mixing can cut a tool or separate it from its box, and a large dataset does not need it.
        self.mixing_rounds = 0 if spec.box_classes else min(2, 400 // frame_count)
        self.phases = self._create_phases()

    def _create_phases(self) -> list[Phase]:
        denoiser = self.network.denoiser
        decoder = self.network.decoder
        lr = self.config.learning_rate
        return [
            Phase(
                "denoiser",
                create_muon_with_adam(denoiser, lr, 0.15 * lr, denoiser.get_adam_modules()),
                self._compute_denoiser_losses,
                lr_schedule=self._get_denoiser_lr_multiplier,
            ),
            Phase(
                "decoder",
                create_muon_with_adam(decoder, lr, 0.05 * lr, decoder.get_adam_modules()),
                self._compute_decoder_losses,
                lr_schedule=compute_warmup_stable_decay,
            ),
            Phase(
                "discriminator",
                [
                    torch.optim.Adam(
                        self.discriminator.parameters(), lr * 0.1, (0.0, 0.99), fused=True
                    )
                ],
                self._compute_discriminator_losses,
            ),
        ]

    @torch.no_grad()
    def initialize_from_data(self) -> None:
        if self.network.spec.box_classes:
            self.network.store_layouts(self.data.layouts)
        if not self.network.spec.parent:
            self.encoder.fit(self._iter_frames(MAX_FIT_FRAMES), self.backbone)
        elif not self.encoder.is_fitted:  # pretrained weights are valid only with their encoder
            raise ParameterError(
                "With `method='fast'`, `start_from` must be a run directory with its checkpoint."
            )
        latents = torch.cat([*self._iter_latents(MAX_FIT_FRAMES)])
        self.network.denoiser.mean.copy_(latents.mean(0).movedim(-1, 0))
        self.clusters.fit(latents)
        self.discriminator.fit_scales(self._extract_features(torch.cat([*self._iter_frames(16)])))

    @torch.no_grad()
    def build_caches(self) -> None:
        spec = self.network.spec
        classes = self.data.classes
        layouts = self.data.layouts
        if self.composite_count:
            self.frames, layouts = append_composites(
                self.frames, layouts, self.composite_count, spec.seed
            )
            classes = classes.new_zeros(len(layouts))
        boxes = layouts_to_tensor(layouts, spec.box_classes)
        self._boxes = self.grid.rescale_boxes(boxes, spec.size).to(self.device)

        batch_count = math.ceil(len(self.frames) / ENCODER_BATCH_SIZE)
        batches = track_progress(self._iter_latents(len(self.frames)), "Encoding", batch_count)
        latents = (latent for batch in batches for latent in batch)
        self._latents = TensorCache(latents, self.frames.spill_directory)
        cluster_ids = list(map(self.clusters, self._latents.iter_batches(ENCODER_BATCH_SIZE)))
        self._condition_ids = torch.stack([classes.to(self.device), torch.cat(cluster_ids)], dim=1)
        counts = self.network.cluster_counts.zero_()
        counts.index_put_(self._condition_ids.unbind(1), counts.new_ones(()), accumulate=True)
        self.validator = Validator(
            self.data, lambda frames: self._extract_features(frames)[-1], self.device
        )

    def _get_denoiser_lr_multiplier(self, step: Step) -> float:
        """Decay over the budget or over `denoiser_steps`, whichever ends first."""
        epoch_fraction = step.index / self.denoiser_steps
        fraction = max(step.budget_fraction, epoch_fraction)
        return compute_warmup_stable_decay(Step(step.index, fraction)) if epoch_fraction < 1 else 0

    def _compute_denoiser_losses(self, step: Step) -> Losses:
        indices, latents, condition_ids = self._sample_batch(self.denoiser_batch_size)
        _, candidates, candidate_ids = self._sample_batch(MIXING_CANDIDATE_COUNT)
        with torch.autocast(self.device.type, enabled=False):
            for _ in range(self.mixing_rounds):
                is_same_class = condition_ids[:, :1] == candidate_ids[:, 0]
                latents = mix_latents(latents, candidates, is_same_class)
        return self.network.denoiser.compute_losses(latents, condition_ids, self._boxes[indices])

    def _compute_decoder_losses(self, step: Step) -> Losses:
        batch_size = self.config.batch
        indices, latents, condition_ids = self._sample_batch(batch_size)
        boxes = self._boxes[indices]
        windows = Windows.sample(self.grid, batch_size).shift_to_boxes(boxes)
        latents = self._perturb_latents(latents, condition_ids, boxes)
        noise_shape = (batch_size, self.grid.rows, self.grid.columns, NOISE_CHANNELS)
        noise = torch.randn(noise_shape, device=self.device).movedim(-1, 1)
        fake = self.network.decoder(latents, noise, boxes, windows)
        frames = images_to_tensor(self.frames.get_batch(indices), self.device)
        real = windows.crop(self.grid.pad(frames))
        weights = compute_box_weights(windows.rescale_boxes(boxes), real, BOX_LOSS_WEIGHT)

        # A random offset keeps the decoder from learning artifacts at the backbone's stride.
        top, left = torch.randint(PATCH_SIZE + 1, (2,)).tolist()
        height, width = (size - PATCH_SIZE for size in real.shape[2:])
        crop = (..., slice(top, top + height), slice(left, left + width))
        fake_features = self.backbone(fake[crop])
        self._real_features = self.backbone(real[crop])
        self._fake_features = [features.detach() for features in fake_features]
        color_loss = compute_color_loss(fake, real, weights)
        feature_loss = self.discriminator.compute_feature_loss(
            fake_features, self._real_features, weights[crop]
        )
        adversarial_loss = self.discriminator.compute_generator_loss(fake_features)
        return {
            "color": 5 * color_loss,
            "feature": feature_loss,
            "adversarial": self.config.adversarial_weight * adversarial_loss,
        }

    def _compute_discriminator_losses(self, step: Step) -> Losses:
        loss = self.discriminator.compute_hinge_loss(self._fake_features, self._real_features)
        return {"hinge": loss}

    def _perturb_latents(self, latents: Tensor, condition_ids: Tensor, boxes: Tensor) -> Tensor:
        """Give half of the batch the denoiser's errors, and the other half Gaussian noise."""
        half = len(latents) // 2
        denoised = []
        if half:
            inputs = latents[:half], condition_ids[:half], boxes[:half]
            denoised.append(self.network.denoiser.noise_and_denoise(*inputs))
        sigma = (0.5 * torch.randn(len(latents) - half, 1, 1, 1, device=self.device) - 1.3).exp()
        return torch.cat([*denoised, latents[half:] + sigma * torch.randn_like(latents[half:])])

    def _sample_batch(self, batch_size: int) -> tuple[Tensor, Tensor, Tensor]:
        """Return the indices, channels-first latents and condition ids of random frames."""
        indices = torch.randint(len(self._latents), (batch_size,))
        latents = self._latents.get_batch(indices).to(self.device).movedim(-1, 1)
        return indices, latents, self._condition_ids[indices]

    def _iter_frames(self, max_count: int) -> Iterator[Tensor]:
        batches = self.frames.iter_batches(ENCODER_BATCH_SIZE, max_count)
        return (images_to_tensor(batch, self.device) for batch in batches)

    def _iter_latents(self, max_count: int) -> Iterator[Tensor]:
        return (self.encoder(frames, self.backbone) for frames in self._iter_frames(max_count))

    def _extract_features(self, frames: Tensor) -> list[Tensor]:
        return self.backbone(self.encoder.resize(frames))

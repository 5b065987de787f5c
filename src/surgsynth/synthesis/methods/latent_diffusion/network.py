"""The saved network of latent diffusion: a denoiser and a decoder."""

import torch
from torch import Tensor

from surgsynth.models.spec import ModelSpec
from surgsynth.synthesis.methods.latent_diffusion.clusters import MAX_CLUSTERS, sample_clusters
from surgsynth.synthesis.methods.latent_diffusion.config import LatentDiffusionConfig
from surgsynth.synthesis.methods.latent_diffusion.decoder import NOISE_CHANNELS, LatentDecoder
from surgsynth.synthesis.methods.latent_diffusion.denoiser import LatentDenoiser
from surgsynth.synthesis.methods.latent_diffusion.encoder import LATENT_CHANNELS
from surgsynth.synthesis.methods.latent_diffusion.grid import Grid
from surgsynth.synthesis.network import GeneratorNetwork


class LatentDiffusionNetwork(GeneratorNetwork):
    cluster_counts: Tensor
    """[classes, MAX_CLUSTERS]: the number of training frames in each class and cluster."""

    def __init__(self, spec: ModelSpec, config: LatentDiffusionConfig) -> None:
        super().__init__(spec)
        self.config = config
        self.grid = Grid.from_size(spec.size)
        self.noise_shape = (self.grid.rows, self.grid.columns, LATENT_CHANNELS + NOISE_CHANNELS)
        class_count = max(1, len(spec.classes))
        self.register_buffer("cluster_counts", torch.ones(class_count, MAX_CLUSTERS))
        self.denoiser = LatentDenoiser(self.grid, config.width, class_count, len(spec.box_classes))
        self.decoder = LatentDecoder(self.grid, config.width, len(spec.box_classes))

    def forward(
        self, noise: Tensor, classes: Tensor, boxes: Tensor, truncation: float = 1.0
    ) -> Tensor:
        boxes = self.grid.rescale_boxes(boxes, self.spec.size)
        noise = noise.movedim(-1, 1)
        latent_noise, decoder_noise = noise.split([LATENT_CHANNELS, NOISE_CHANNELS], dim=1)
        cluster_ids = sample_clusters(self.cluster_counts[classes], decoder_noise[:, 0, 0, 0])
        latents = self.denoiser.sample(
            truncation * latent_noise.contiguous(memory_format=torch.channels_last),
            torch.stack([classes, cluster_ids], dim=1),
            boxes,
            self.config.sampling_steps,
            self.config.guidance,
        )
        width, height = self.spec.size
        return self.decoder(latents, decoder_noise, boxes)[:, :, :height, :width]

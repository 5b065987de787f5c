"""Clusters of latents, such as one for each camera, on which the denoiser is conditioned.

A small diffusion model samples a dataset's modes in the wrong proportions. Sampling the cluster
first, from its training frequency, corrects them.
"""

import torch
from torch import Tensor, nn

MAX_CLUSTERS = 16
TARGET_CLUSTER_SIZE = 25
MIN_CLUSTER_SIZE = 6
"""A smaller cluster would identify individual frames, which encourages memorization."""


class LatentClusters(nn.Module):
    centers: Tensor

    def __init__(self, latent_size: int) -> None:
        super().__init__()
        self.register_buffer("centers", torch.zeros(MAX_CLUSTERS, latent_size))

    def fit(self, latents: Tensor) -> None:
        from scipy.cluster.hierarchy import fcluster, ward  # inference does not import SciPy

        vectors = latents.flatten(1).cpu()
        cluster_count = min(MAX_CLUSTERS, max(1, len(vectors) // TARGET_CLUSTER_SIZE))
        labels = torch.from_numpy(fcluster(ward(vectors.numpy()), cluster_count, "maxclust"))
        clusters = [vectors[labels == label] for label in labels.unique()]
        clusters = [cluster for cluster in clusters if len(cluster) >= MIN_CLUSTER_SIZE]
        centers = torch.stack([cluster.mean(0) for cluster in clusters or [vectors]])
        # Unused rows repeat the first center, and `argmin` breaks ties toward the first index.
        self.centers[:] = centers[0]
        self.centers[: len(centers)] = centers

    def forward(self, latents: Tensor) -> Tensor:
        vectors = latents.flatten(1).to(self.centers.device)
        return (vectors[:, None] - self.centers).square().sum(-1).argmin(1)


def sample_clusters(counts: Tensor, noise: Tensor) -> Tensor:
    """Map [n] standard normal values to cluster ids, in proportion to [n, clusters] `counts`."""
    cdf = counts.cumsum(1) / counts.sum(1, keepdim=True)
    quantiles = (0.5 + 0.5 * torch.erf(noise / 2**0.5)).clamp(1e-6, 1 - 1e-6)
    return (cdf < quantiles[:, None]).sum(1)

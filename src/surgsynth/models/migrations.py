"""Tensor keys, log columns and settings of earlier versions, mapped to their current ones."""

from typing import Any

ADDED_SETTINGS: dict[tuple[str, str], dict[str, Any]] = {
    ("detection", "fast"): {"flip": False, "backbone_lr_scale": 0.1},
    ("detection", "yolov5n"): {"flip": False},
    ("translation", "fast"): {"matte": False, "highlights": False},
}

LAST_VERSION_WITH_OLD_NAMES = {"surgsynth-model": 2, "surgsynth-checkpoint": 1}

RENAMES = {
    # Checkpoint sections and optimizer state
    "live": "network",
    "averaged": "ema_network",
    "aides": "auxiliary_modules",
    "velocity": "momentum_buffer",
    "sum": "accumulated_gradient",
    "summed": "accumulated_batches",
    # Shared layers
    "critic": "discriminator",
    "mix": "conv",
    "normalisation": "normalization",
    "wash": "low_frequency_head",
    # Latent diffusion
    "composer": "denoiser",
    "painter": "decoder",
    "sketcher": "encoder",
    "pixels": "pixel_pca",
    "features": "feature_pca",
    "modes": "clusters",
    "mode_counts": "cluster_counts",
    "mode": "cluster_embedding",
    "centres": "centers",
    "category": "class_embedding",
    "level": "noise_embedding",
    "place": "position_embedding",
    "stamps": "box_embedding",
    "trust": "skip_gain",
    "grain": "noise_projection",
    "rise": "upsample_blocks",
    "finish": "refine_blocks",
    # StyleGAN2
    "average_style": "w_avg",
    # YOLOv5n
    "through": "main_branch",
    "around": "shortcut_branch",
    "join": "merge",
    "halve_8": "downsample_8",
    "halve_16": "downsample_16",
    # Translators
    "usual_style": "mean_style",
    "style_spread": "style_std",
    "patterns": "texture_conv",
    "roughness": "detail_gain",
    "mimic": "inverse_generator",
    "back": "inverse_generator",
    "to_target": "target_wasserstein_loss",
    "to_source": "source_wasserstein_loss",
    "judges": "discriminators",
    "histories": "image_pools",
    "change": "residual",
}
"""Applies to each dot-separated component of a tensor key, and to each word of a log column."""


def migrate_name(name: str, separator: str = ".") -> str:
    """Return the current spelling of an earlier version's tensor key or log column."""
    return separator.join(RENAMES.get(part, part) for part in name.split(separator))


def add_missing_settings(task: str, method: str, stored_config: dict[str, Any]) -> dict[str, Any]:
    """Give the settings that are newer than a stored run the values that it trained with."""
    return ADDED_SETTINGS.get((task, method), {}) | stored_config

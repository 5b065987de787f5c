"""DiffAugment (Zhao et al., 2020): color, translation and cutout, on every frame."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Augmentation(nn.Module):
    """Augments the discriminator's inputs. A subclass may adapt to the logits on real frames."""

    def record_logits(self, logits: Tensor) -> None: ...

    def update_probability(self, step: int) -> None: ...

    def get_metrics(self) -> dict[str, float]:
        return {}


class DiffAugment(Augmentation):
    def forward(self, frames: Tensor) -> Tensor:
        with frames.device:
            return _apply_cutout(_apply_translation(_apply_color_jitter(frames)))


def _apply_color_jitter(frames: Tensor) -> Tensor:
    brightness, saturation, contrast = torch.rand(3, len(frames), 1, 1, 1)
    frames = frames + (brightness - 0.5)
    frames = torch.lerp(frames.mean(1, keepdim=True), frames, 2 * saturation)
    return torch.lerp(frames.mean((1, 2, 3), keepdim=True), frames, contrast + 0.5)


def _apply_translation(frames: Tensor) -> Tensor:
    count, _, height, width = frames.shape
    max_y, max_x = (int(size / 8 + 0.5) for size in (height, width))
    rows = torch.arange(height)[:, None] + torch.randint(2 * max_y + 1, (count, 1, 1, 1))
    columns = torch.arange(width) + torch.randint(2 * max_x + 1, (count, 1, 1, 1))
    padded = F.pad(frames, (max_x, max_x, max_y, max_y)).flatten(2)
    indices = (rows * (width + 2 * max_x) + columns).flatten(2)
    return padded.gather(2, indices.expand(-1, frames.size(1), -1)).view(frames.shape)


def _apply_cutout(frames: Tensor) -> Tensor:
    def sample_mask(size: int) -> Tensor:
        length = int(size / 2 + 0.5)
        starts = torch.randint(size + 1 - length % 2, (len(frames), 1)) - length // 2
        offsets = torch.arange(size) - starts
        return (offsets >= 0) & (offsets < length)

    row_mask, column_mask = map(sample_mask, frames.shape[2:])
    return frames.masked_fill(row_mask[:, None, :, None] & column_mask[:, None, None], 0)

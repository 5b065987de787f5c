"""Random access to decoded frames that may not resize in memory."""

import tempfile
import weakref
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from surgsynth.core.size import Size
from surgsynth.core.types import Frame
from surgsynth.data.burned_in.masking import MaskLog, load_masked_frames
from surgsynth.data.frame_loader import ResizeFunction, load_frames
from surgsynth.io.images import resize_and_center_crop
from surgsynth.utils.progress import track_progress
from surgsynth.utils.sequences import subsample_evenly

MAX_MEMORY_BYTES = 256 * 2**20


class TensorCache:
    """Tensors of equal shape, held in memory up to `MAX_MEMORY_BYTES` and in a file beyond that.

    The file is unlinked, so no frame remains on disk even if the process is killed.
    """

    def __init__(self, items: Iterable[Tensor], spill_directory: Path | None = None) -> None:
        self.spill_directory = spill_directory
        directory = str(spill_directory) if spill_directory else None
        self._file = tempfile.SpooledTemporaryFile(MAX_MEMORY_BYTES, dir=directory)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._count = 0
        for item in items:
            self._example = item.cpu().contiguous()
            self._file.write(self._example.numpy().data)
            self._count += 1

    @classmethod
    def from_frames(
        cls,
        frames: Sequence[Frame],
        size: Size,
        spill_directory: Path | None = None,
        resize: ResizeFunction = resize_and_center_crop,
        mask_log: MaskLog | None = None,
    ) -> "TensorCache":
        """Decode each frame once, to uint8 [height, width, 3] at `size`.

        With a `mask_log`, burned-in text is masked, and its regions are added to the log.
        """
        if mask_log:
            images = load_masked_frames(frames, size, mask_log, resize)
        else:
            images = load_frames(frames, size, resize)
        tensors = map(torch.from_numpy, track_progress(images, "Reading", len(frames)))
        return cls(tensors, spill_directory)

    def __len__(self) -> int:
        return self._count

    def get_batch(self, indices: Sequence[int] | Tensor) -> Tensor:
        batch = self._example.new_empty((len(indices), *self._example.shape))
        for item, index in zip(batch.numpy(), np.asarray(indices), strict=True):
            self._file.seek(int(index) * item.nbytes)
            self._file.readinto(item.data)
        return batch

    def iter_batches(self, batch_size: int, max_count: int | None = None) -> Iterator[Tensor]:
        """Yield all items in order, or `max_count` evenly spaced ones."""
        indices = subsample_evenly(range(len(self)), max_count or len(self))
        for start in range(0, len(indices), batch_size):
            yield self.get_batch(indices[start : start + batch_size])

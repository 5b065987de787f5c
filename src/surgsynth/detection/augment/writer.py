"""Writing of copy-paste frames as a dataset."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from surgsynth.core.size import Size
from surgsynth.core.types import Frame, SyntheticOrigin
from surgsynth.data.dataset import open_dataset
from surgsynth.data.digests import compute_content_digests
from surgsynth.detection.augment.sources import LibraryBuilder
from surgsynth.detection.composites import compute_dataset_digest
from surgsynth.detection.duplicates import write_signatures
from surgsynth.detection.leakage import SIGNATURES_FILE
from surgsynth.errors import DeadlineError
from surgsynth.io.annotations.writer import write_ultralytics
from surgsynth.io.image_writer import write_image
from surgsynth.io.manifest import ManifestEntry, write_manifest
from surgsynth.segmentation.library import LIBRARY_FILE, InstrumentLibrary
from surgsynth.utils.progress import track_progress
from surgsynth.utils.seeds import MAX_FRAME_COUNT

MIN_FRAMES = 32


@dataclass(frozen=True)
class CopyPasteWriter:
    sources: LibraryBuilder
    class_names: Sequence[str]
    size: Size
    seed: int

    def write_frames(
        self,
        directory: Path,
        library: InstrumentLibrary,
        count: int,
        timeout: float,
        *,
        requires_count: bool = False,
    ) -> list[Frame]:
        """Write `count` frames, or as many as `timeout` seconds allow, and `library`.

        With `requires_count`, raise as soon as the first frames show that `count` cannot fit.
        """
        deadline = time.monotonic() + timeout
        augmenter = library.create_augmenter(self.size, directory.parent)
        segmented_indices = library.segmented_indices
        sources = self.sources.frames
        digests = compute_content_digests(sources)
        frames = []
        entries = []
        timestamps = []
        for index in track_progress(range(count), "Compositing"):
            timestamps.append(time.monotonic())
            if requires_count and index == MIN_FRAMES:
                _check_count_fits(count, timestamps, deadline)
            if index >= MIN_FRAMES and timestamps[-1] > deadline:
                break
            frame_seed = self.seed * MAX_FRAME_COUNT + index
            origin = SyntheticOrigin("grafting", frame_seed, real_pixels=True)
            composite = augmenter(frame_seed)
            file = f"images/{frame_seed:06d}.png"
            write_image(directory / file, composite.image, origin)
            frames.append(Frame(directory / file, self.size, boxes=composite.boxes))
            indices = [segmented_indices[source] for source in composite.source_indices]
            if composite.host_index is not None:
                indices.insert(0, composite.host_index)
            entry = ManifestEntry(
                file=file,
                synthetic=True,
                origin=origin,
                made_from=[digests[source] for source in indices],
                model_labelled=any(sources[source].model_labelled for source in indices),
            )
            entries.append(entry)
        write_ultralytics(directory, frames, self.class_names)
        write_manifest(directory, entries, digests)
        library.write(directory / LIBRARY_FILE, compute_dataset_digest(open_dataset(directory)))
        if self.sources.signatures:
            write_signatures(directory / SIGNATURES_FILE, self.sources.signatures)
        return frames


def _check_count_fits(count: int, timestamps: Sequence[float], deadline: float) -> None:
    # A low quantile, so that a busy moment does not refuse a count that fits.
    frame_seconds = float(np.quantile(np.diff(timestamps), 0.1))
    missing_seconds = timestamps[-1] + (count - MIN_FRAMES) * frame_seconds - deadline
    if missing_seconds > 0:
        raise DeadlineError(
            f"`count={count}` does not fit in `minutes`: at {1 / frame_seconds:.0f} frames a "
            f"second, it needs at least {missing_seconds / 60:.2f} more minutes. "
            "Increase `minutes`, or reduce `count`."
        )

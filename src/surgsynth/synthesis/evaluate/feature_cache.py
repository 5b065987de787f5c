"""An on-disk cache of frame features. It stores no pixels and no file names."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress

import numpy as np
import torch
from torch import Tensor

from surgsynth.core.size import Size
from surgsynth.core.types import Frame
from surgsynth.data.digests import compute_content_digests
from surgsynth.data.frame_loader import load_frames
from surgsynth.metrics.feature_extractors import FeatureExtractor
from surgsynth.utils.logging import get_logger
from surgsynth.utils.progress import track_progress
from surgsynth.utils.weights import compute_sha256, get_cache_directory

logger = get_logger(__name__)


class CachedFeatureExtractor:
    def __init__(self, extractor: FeatureExtractor, size: Size) -> None:
        self.weights_digest = compute_sha256(extractor.weights_path)
        self._extractor = extractor
        self._size = size
        self._path = get_cache_directory() / "features-1.sqlite"

    def extract_features(self, frames: Sequence[Frame]) -> Tensor:
        prefix = f"{self.weights_digest[:16]} {self._size} "
        keys = [prefix + digest for digest in compute_content_digests(frames)]
        cached: dict[str, bytes] = {}
        try:
            with self._open_database() as database:
                for key in keys:
                    cached.update(database.execute("SELECT * FROM features WHERE key = ?", [key]))
        except (OSError, sqlite3.Error) as error:
            logger.warning(f"Ignoring the unreadable feature cache {self._path} ({error}).")
        missing = {key: frame for key, frame in zip(keys, frames, strict=True) if key not in cached}
        if missing:
            images = load_frames(list(missing.values()), self._size)
            tracked_images = track_progress(images, "Extracting features", len(missing))
            vectors = self._extractor.extract_features(tracked_images).numpy()
            rows = [(key, vector.tobytes()) for key, vector in zip(missing, vectors, strict=True)]
            cached.update(rows)
            with suppress(OSError, sqlite3.Error), self._open_database() as database:
                database.executemany("REPLACE INTO features VALUES (?, ?)", rows)
        return torch.from_numpy(np.stack([np.frombuffer(cached[key], np.float32) for key in keys]))

    @contextmanager
    def _open_database(self) -> Iterator[sqlite3.Connection]:
        self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with closing(sqlite3.connect(self._path)) as database, database:
            database.execute("CREATE TABLE IF NOT EXISTS features (key TEXT PRIMARY KEY, vector)")
            yield database

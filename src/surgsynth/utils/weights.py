"""Pinned pretrained weights: lookup, anonymous download and verification. No PyTorch import."""

import hashlib
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

from platformdirs import user_cache_path

from surgsynth.errors import ResourceError
from surgsynth.utils.logging import get_logger

logger = get_logger(__name__)

WEIGHTS_DIRECTORY_VARIABLE = "SURGSYNTH_BACKBONES"
CACHE_DIRECTORY_VARIABLE = "SURGSYNTH_CACHE"
MAX_TIMEOUT_SECONDS = 86_400
"""The hub's HTTP client raises `OverflowError` on a timeout above 2**31 milliseconds."""


@dataclass(frozen=True)
class PinnedWeights:
    """One file of a Hugging Face model repository."""

    repo_id: str
    revision: str
    sha256: str
    filename: str = "model.safetensors"

    @property
    def name(self) -> str:
        return self.repo_id.rpartition("/")[2]

    @property
    def url(self) -> str:
        return f"https://huggingface.co/{self.repo_id}/resolve/{self.revision}/{self.filename}"

    @property
    def revisions(self) -> tuple[str, str]:
        """Some mirrors serve only `main`. The digest is verified for either revision."""
        return self.revision, "main"


def fetch_weights(weights: PinnedWeights) -> Path:
    """Return the file from SURGSYNTH_BACKBONES if it is set, else from the hub or its cache."""
    if directory := os.environ.get(WEIGHTS_DIRECTORY_VARIABLE):
        return _find_in_directory(weights, Path(directory))
    return _find_in_hub_cache(weights) or _download_from_hub(weights)


def verify_sha256(path: Path, expected_sha256: str, name: str, url: str) -> Path:
    if (actual_sha256 := compute_sha256(path)) != expected_sha256:
        raise ResourceError(
            f"{path} does not hold the weights of {name}: its SHA-256 is {actual_sha256}, "
            f"expected {expected_sha256}. Replace it with {url}"
        )
    return path


def compute_sha256(path: Path) -> str:
    """Hash a large file, or reuse the digest cached for its path, size and timestamps."""
    stat = path.stat()
    identity = path.resolve(), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
    cache_key = hashlib.sha256(ascii(identity).encode()).hexdigest()
    cache_path = get_cache_directory() / f"{cache_key}.sha256"
    with suppress(OSError):
        if len(digest := cache_path.read_bytes()) == hashlib.sha256().digest_size:
            return digest.hex()
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").digest()
    with suppress(OSError):  # the cache directory may be read-only
        cache_path.parent.mkdir(0o700, parents=True, exist_ok=True)
        cache_path.write_bytes(digest)
    return digest.hex()


def get_cache_directory() -> Path:
    return Path(os.environ.get(CACHE_DIRECTORY_VARIABLE) or user_cache_path("surgsynth"))


def _find_in_directory(weights: PinnedWeights, directory: Path) -> Path:
    for subdirectory in (weights.name, weights.repo_id):
        if (path := directory / subdirectory / weights.filename).is_file():
            return verify_sha256(path, weights.sha256, weights.name, weights.url)
    custom_path = directory / f"{weights.name}{Path(weights.filename).suffix}"
    if not custom_path.is_file():
        raise ResourceError(
            f"{WEIGHTS_DIRECTORY_VARIABLE} is {directory}, which has no {weights.name}. "
            f"Download {weights.url} and save it as {directory / weights.name / weights.filename}"
        )
    if compute_sha256(custom_path) != weights.sha256:
        logger.warning(f"Using custom weights {custom_path}, not the published {weights.name}.")
    return custom_path


def _find_in_hub_cache(weights: PinnedWeights) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    for revision in weights.revisions:
        path = try_to_load_from_cache(weights.repo_id, weights.filename, revision=revision)
        if isinstance(path, str) and compute_sha256(Path(path)) == weights.sha256:
            return Path(path)
    return None


def _download_from_hub(weights: PinnedWeights) -> Path:
    logger.info(f"Downloading the pretrained network {weights.name}.")
    for revision in weights.revisions:
        try:
            path = _download_anonymously(weights, revision)
        except Exception as error:  # the hub's errors share no base class
            last_error = error
        else:
            return verify_sha256(path, weights.sha256, weights.name, weights.url)
    raise ResourceError(
        f"The pretrained network {weights.name} could not be fetched "
        f"({type(last_error).__name__}). On a machine with internet access, download "
        f"{weights.url} and save it here as DIRECTORY/{weights.name}/{weights.filename}, "
        f"then set {WEIGHTS_DIRECTORY_VARIABLE}=DIRECTORY."
    ) from last_error


def _download_anonymously(weights: PinnedWeights, revision: str) -> Path:
    from huggingface_hub import constants, hf_hub_download

    # The hub reads these environment variables once, on import, and has no per-call option.
    # Its telemetry makes a request of its own, and the Xet client reports separately.
    with patch.multiple(
        constants,
        HF_HUB_DISABLE_TELEMETRY=True,
        HF_HUB_DISABLE_XET=True,
        HF_HUB_ETAG_TIMEOUT=min(constants.HF_HUB_ETAG_TIMEOUT, MAX_TIMEOUT_SECONDS),
    ):
        path = hf_hub_download(
            weights.repo_id,
            weights.filename,
            revision=revision,
            token=False,
            headers={"user-agent": "surgsynth"},
            force_download=True,  # replaces a corrupt cached file
        )
    return Path(path)

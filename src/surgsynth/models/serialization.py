"""Tensors and a versioned JSON header in one safetensors file, which holds no executable code."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from surgsynth.errors import StoredFileError, format_error, format_items
from surgsynth.models.migrations import LAST_VERSION_WITH_OLD_NAMES, migrate_name
from surgsynth.utils.documents import Document
from surgsynth.utils.filesystem import PathLike, write_atomically

_METADATA_KEY = "surgsynth"


class TensorFileHeader(Document):
    digest: str = ""
    """Of the tensors as stored. It detects damage, and identifies a model in its outputs."""

    @property
    def has_old_names(self) -> bool:
        return self.version <= LAST_VERSION_WITH_OLD_NAMES.get(self.format, 0)


def save_safetensors(path: Path, tensors: Mapping[str, Tensor], header: TensorFileHeader) -> None:
    cpu_tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    current_version = type(header).model_fields["version"].default
    updates = {"digest": _compute_digest(cpu_tensors), "version": current_version}
    metadata = {_METADATA_KEY: header.model_copy(update=updates).model_dump_json()}
    write_atomically(path, safetensors.torch.save(cpu_tensors, metadata))


def load_header[Header: TensorFileHeader](path: Path, header_class: type[Header]) -> Header:
    """Read the header without reading or verifying the tensors."""
    with _open_safetensors(path, header_class) as (_, header):
        return header


def load_safetensors[Header: TensorFileHeader](
    path: Path, header_class: type[Header]
) -> tuple[dict[str, Tensor], Header]:
    """Verify the digest, then return the tensors under their current names."""
    with _open_safetensors(path, header_class) as (file, header):
        # Cloned because the file is memory-mapped, and the next checkpoint replaces it.
        tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    if _compute_digest(tensors) != header.digest:
        raise build_damage_error(path, "its tensors do not match their digest")
    if header.has_old_names:
        tensors = {migrate_name(name): tensor for name, tensor in tensors.items()}
    return tensors, header


def describe_mismatch(tensors: Mapping[str, Tensor], expected: Mapping[str, Tensor]) -> str:
    """Name the tensors that differ from `expected` in name or shape. Empty if none do."""
    common = tensors.keys() & expected.keys()
    groups = {
        "missing": expected.keys() - common,
        "unexpected": tensors.keys() - common,
        "wrong shape": {name for name in common if tensors[name].shape != expected[name].shape},
    }
    return "; ".join(
        f"{label}: {format_items(sorted(names), max_count=2)}"
        for label, names in groups.items()
        if names
    )


def build_damage_error(path: PathLike, cause: str) -> StoredFileError:
    return StoredFileError(
        f"{path} is damaged ({cause}). Restore it from a copy, or train into a new directory."
    )


@contextmanager
def _open_safetensors[Header: TensorFileHeader](
    path: Path, header_class: type[Header]
) -> Iterator[tuple[Any, Header]]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            header_json = (file.metadata() or {}).get(_METADATA_KEY)
            if header_json is None:
                raise StoredFileError(f"{path} was not written by surgsynth.")
            yield file, header_class.parse(header_json, path)
    except safetensors.SafetensorError as error:
        raise build_damage_error(path, format_error(error)) from error


def _compute_digest(tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name in sorted(tensors):
        digest.update(name.encode())
        digest.update(tensors[name].flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()[:16]

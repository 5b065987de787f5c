"""A disk cache of run-length encoded masks. It stores no pixels."""

import hashlib
from collections.abc import Callable, Iterable
from contextlib import suppress

from pydantic import TypeAdapter, ValidationError

from surgsynth.errors import OutputError
from surgsynth.utils.filesystem import write_atomically
from surgsynth.utils.weights import get_cache_directory


def read_or_compute[Entry](
    key_parts: Iterable[bytes], adapter: TypeAdapter[Entry], compute: Callable[[], Entry]
) -> Entry:
    key = hashlib.sha256()
    for part in key_parts:
        key.update(part)
    path = get_cache_directory() / "masks" / f"{key.hexdigest()}.json"
    with suppress(OSError, ValidationError):
        return adapter.validate_json(path.read_bytes())
    entry = compute()
    with suppress(OSError, OutputError):  # the cache directory may be read-only
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        write_atomically(path, adapter.dump_json(entry))
    return entry

"""A PNG encoder. Pillow's is eight times slower, and would dominate the time of `prepare`."""

import struct
import zlib
from collections.abc import Mapping
from importlib import import_module
from importlib.util import find_spec

import numpy as np

from surgsynth.core.types import ImageArray

# ISA-L has zlib's interface and format, but is built only for x86-64 and ARM64.
_deflate = import_module("isal.isal_zlib" if find_spec("isal") else "zlib").compress

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_BIT_DEPTH = 8
_COLOR_TYPE_RGB = 2
_FILTER_UP = 2


def encode_png(image: ImageArray, text: Mapping[str, str] | None = None) -> bytes:
    """Encode `image`, with a text chunk for each item of `text`."""
    height, width, _ = image.shape
    rows = image.reshape(height, -1)
    scanlines = np.empty((height, 1 + 3 * width), np.uint8)
    scanlines[:, 0] = _FILTER_UP
    scanlines[0, 1:] = rows[0]
    np.subtract(rows[1:], rows[:-1], out=scanlines[1:, 1:])
    chunks = [
        (b"IHDR", struct.pack(">IIBB3x", width, height, _BIT_DEPTH, _COLOR_TYPE_RGB)),
        *(_make_text_chunk(key, value) for key, value in (text or {}).items()),
        (b"IDAT", _deflate(scanlines.data, 1)),
        (b"IEND", b""),
    ]
    parts = [_SIGNATURE]
    for chunk_type, content in chunks:
        checksum = zlib.crc32(content, zlib.crc32(chunk_type))
        parts += [len(content).to_bytes(4), chunk_type, content, checksum.to_bytes(4)]
    return b"".join(parts)


def _make_text_chunk(key: str, value: str) -> tuple[bytes, bytes]:
    if value.isascii():
        return b"tEXt", f"{key}\0{value}".encode()
    return b"iTXt", f"{key}\0\0\0\0\0{value}".encode(errors="replace")

"""DICOM images that pydicom decodes frame by frame, as 8-bit RGB."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from struct import error as StructError
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, encaps, uid
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.processing import apply_color_lut, apply_modality_lut, apply_voi
from pydicom.pixels.utils import as_pixel_options, get_expected_length, pixel_array

from surgsynth.core.types import ImageArray
from surgsynth.io.images import MAX_PIXELS
from surgsynth.io.video.dicom import DicomFile, read_dataset, translate_dicom_errors

# JPEG and JPEG-LS, a JPEG 2000 codestream, and a JP2 file.
_FRAME_SIGNATURES = (b"\xff\xd8\xff", b"\xff\x4f\xff\x51", b"\x00\x00\x00\x0cjP  ")
_END_OF_IMAGE = b"\xff\xd9"
# The default for these is GDCM, which is slower and alters the color space of JPEG.
_PLUGINS = {uid.JPEGBaseline8Bit: "pillow", uid.RLELossless: "pydicom"}

Array = NDArray[Any]


class DicomFrames:
    def __init__(self, dicom: DicomFile) -> None:
        self._dicom = dicom
        self._tags = dicom.tags

    def iter_decoders(self) -> Iterator[Callable[[], ImageArray]]:
        """Yield for each complete frame a function that decodes it, on any thread."""
        with translate_dicom_errors(self._dicom.path):
            if self._tags.Rows * self._tags.Columns > MAX_PIXELS:
                raise ValueError(f"it exceeds the limit of {MAX_PIXELS // 10**6} megapixels")
            if self._dicom.syntax.is_encapsulated:
                for encoded in self._iter_encoded_frames():
                    yield partial(self._decode_encapsulated, encoded)
            else:
                source, frame_count = self._open_native()
                for index in range(frame_count):
                    yield partial(self._decode_native, source, index)

    def _open_native(self) -> tuple[Path | Dataset, int]:
        """Return what to decode from, and how many complete frames it holds."""
        dicom = self._dicom
        if dicom.syntax.is_deflated or not self._tags.preamble:  # pydicom cannot seek in these
            return read_dataset(dicom.path), dicom.frame_count
        byte_count = dicom.path.stat().st_size - dicom.pixel_offset
        complete_count = byte_count * dicom.frame_count // get_expected_length(self._tags)
        return dicom.path, min(dicom.frame_count, complete_count)

    def _iter_encoded_frames(self) -> Iterator[bytes]:
        """Unlike `encaps.generate_frames`, this yields the complete frames of a truncated file."""
        is_rle = self._dicom.syntax == uid.RLELossless
        fragments: list[bytes] = []
        with self._dicom.path.open("rb") as file:
            self._dicom.seek_fragments(file)
            with suppress(ValueError, StructError):
                for fragment in encaps.generate_fragments(file):
                    if fragments and (is_rle or fragment.startswith(_FRAME_SIGNATURES)):
                        yield b"".join(fragments)
                        fragments = []
                    fragments.append(fragment)
            # The sequence delimiter's tag has been read, and only its length may remain.
            is_complete = bool(file.read(1))
        if fragments and (is_complete or _END_OF_IMAGE in fragments[-1][-4:]):
            yield b"".join(fragments)

    def _decode_native(self, source: Path | Dataset, index: int) -> ImageArray:
        with translate_dicom_errors(self._dicom.path):
            array = pixel_array(source, index=index, raw=True)
            return self._convert_to_rgb(array, self._tags.PhotometricInterpretation)

    def _decode_encapsulated(self, encoded: bytes) -> ImageArray:
        with translate_dicom_errors(self._dicom.path):
            array, properties = get_decoder(self._dicom.syntax).as_array(
                encaps.encapsulate([encoded]),
                index=0,
                raw=True,
                decoding_plugin=_PLUGINS.get(self._dicom.syntax, ""),
                **as_pixel_options(self._tags, number_of_frames=1, extended_offsets=None),
            )
            return self._convert_to_rgb(array, str(properties["photometric_interpretation"]))

    def _convert_to_rgb(self, array: Array, color_space: str) -> ImageArray:
        if color_space == "PALETTE COLOR":
            return self._palette[array]
        if color_space.startswith("MONOCHROME"):
            gray = _quantize_to_uint8(self._normalize_gray(array), 1)
            return np.dstack([255 - gray if color_space == "MONOCHROME1" else gray] * 3)
        image = np.ascontiguousarray(_quantize_to_uint8(array, 2**self._tags.BitsStored - 1))
        if color_space in ("YBR_FULL", "YBR_FULL_422"):
            return np.asarray(cv2.cvtColor(image[..., [0, 2, 1]], cv2.COLOR_YCrCb2RGB), np.uint8)
        if color_space not in ("RGB", "YBR_ICT", "YBR_RCT"):  # JPEG 2000 decoders return RGB
            raise ValueError(f"its PhotometricInterpretation, {color_space}, is not supported")
        return image

    def _normalize_gray(self, array: Array) -> Array:
        """Map to [0, 1] by the file's window, or else by the range of its samples."""
        tags = self._tags
        if tags.get("WindowWidth") and tags.get("WindowCenter") is not None:
            center = float(np.ravel(tags.WindowCenter)[0])
            width = float(np.ravel(tags.WindowWidth)[0])
            values = apply_modality_lut(array, tags)
            return (values - (center - 0.5)) / max(width - 1, 1) + 0.5  # PS3.3, C.11.2.1.2.1
        if tags.get("VOILUTSequence"):
            values = apply_voi(apply_modality_lut(array, tags).astype(int), tags)
            return np.asarray(values / (2 ** tags.VOILUTSequence[0].LUTDescriptor[2] - 1))
        is_scan = tags.get("Modality") in ("CT", "MR", "NM", "PT")
        if array.dtype.kind == "u" and array.itemsize <= 2 and not is_scan:
            return np.asarray(array / (2**tags.BitsStored - 1))
        values = array.astype(float)  # these have no fixed white level
        return np.asarray((values - values.min()) / (np.ptp(values) or 1))

    @cached_property
    def _palette(self) -> ImageArray:
        indices = np.arange(2**self._tags.BitsAllocated, dtype=f"u{self._tags.BitsAllocated // 8}")
        palette = apply_color_lut(indices, self._tags)[:, :3]
        # Some writers store 8-bit colors in 16-bit entries.
        return np.asarray(palette >> 8 if palette.max() > 255 else palette, np.uint8)


def _quantize_to_uint8(array: Array, white_level: int) -> ImageArray:
    if array.dtype == np.uint8 and white_level == 255:
        return array
    return np.asarray(np.rint(array * (255 / white_level)).clip(0, 255), np.uint8)

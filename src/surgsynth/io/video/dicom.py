"""The header of a DICOM file, and the video stream inside it. No patient tag is used."""

import io
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any, BinaryIO

import pydicom
from PIL import JpegImagePlugin
from pydicom import encaps, uid

from surgsynth.errors import DataError, SurgsynthError, format_error

DEFAULT_FRAME_RATE = 25
_ITEM_HEADER_SIZE = 8
_SYNTAX_BY_ENCODING = {  # (is_implicit_vr, is_little_endian)
    (True, True): uid.ImplicitVRLittleEndian,
    (False, True): uid.ExplicitVRLittleEndian,
    (False, False): uid.ExplicitVRBigEndian,
}


@contextmanager
def translate_dicom_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except SurgsynthError:
        raise
    except Exception as error:  # pydicom and its plugins raise a dozen types for a damaged file
        raise DataError(
            f"{path} is not a readable DICOM image ({format_error(error)}). Replace or remove it."
        ) from error


def read_dataset(source: Path | BinaryIO, stop_before_pixels: bool = False) -> pydicom.Dataset:
    """Also read a bare dataset, which has no preamble and no transfer syntax."""
    dataset = pydicom.dcmread(source, stop_before_pixels=stop_before_pixels, force=True)
    if not dataset.file_meta.get("TransferSyntaxUID"):
        is_implicit, is_little_endian = map(bool, dataset.original_encoding)
        dataset.file_meta.TransferSyntaxUID = _SYNTAX_BY_ENCODING[is_implicit, is_little_endian]
    return dataset


class DicomFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        with translate_dicom_errors(path), path.open("rb") as file:
            self.tags = read_dataset(file, stop_before_pixels=True)
            self.syntax: uid.UID = self.tags.file_meta.TransferSyntaxUID
            if not self.syntax.is_transfer_syntax:
                raise ValueError(f"pydicom does not know its transfer syntax, {self.syntax}")
            element_header = file.read(8)
            if not ("Rows" in self.tags if self.syntax.is_deflated else element_header):
                raise ValueError("it has no pixel data")
            # Some files contradict their transfer syntax, so the element shows if it has a VR.
            has_explicit_vr = element_header[4:6] in (b"OB", b"OW", b"OF", b"OD", b"UN")
            self.pixel_offset = file.tell() + (4 if has_explicit_vr else 0)
            self.frame_count = max(1, int(self.tags.get("NumberOfFrames") or 1))
            self.frame_rate = self._read_frame_rate()
            self.frame_times = self._read_frame_times()
            """In seconds, from `FrameTimeVector`. None if the frame rate is constant."""
            self.pixel_aspect = self._read_pixel_aspect()
            """A pixel's width divided by its height."""

    @cached_property
    def is_stream(self) -> bool:
        """Whether FFmpeg decodes it correctly without the tags. Otherwise pydicom must."""
        if self.syntax != uid.JPEGBaseline8Bit:
            return self.syntax in uid.MPEGTransferSyntaxes
        color_space = self.tags.get("PhotometricInterpretation")
        if color_space == "RGB":
            return self._has_self_describing_jpeg()
        return color_space not in ("MONOCHROME1", "PALETTE COLOR")

    def open_stream(self, file: BinaryIO) -> tuple[Any, str | None]:
        """Return the encapsulated stream, which is not copied, and its FFmpeg format."""
        with translate_dicom_errors(self.path):
            self.seek_fragments(file)
            _, offsets = encaps.parse_fragments(file)
        return _FragmentStream(
            file, offsets
        ), "mjpeg" if self.syntax == uid.JPEGBaseline8Bit else None

    def seek_fragments(self, file: BinaryIO) -> None:
        file.seek(self.pixel_offset)
        encaps.parse_basic_offsets(file)

    def _has_self_describing_jpeg(self) -> bool:
        """Many writers put YCbCr under an RGB header. A marker or chroma subsampling shows it."""
        with translate_dicom_errors(self.path), self.path.open("rb") as file:
            stream, _ = self.open_stream(file)
            image = JpegImagePlugin.JpegImageFile(io.BytesIO(stream.read(2**20)))
        sampling_factors = {(horizontal, vertical) for _, horizontal, vertical, _ in image.layer}
        has_marker = "jfif" in image.info or "adobe_transform" in image.info
        return has_marker or len(sampling_factors) > 1

    def _read_frame_rate(self) -> float:
        milliseconds = float(self.tags.get("FrameTime") or 0)
        rate = self.tags.get("CineRate") or self.tags.get("RecommendedDisplayFrameRate")
        return 1000 / milliseconds if milliseconds > 0 else float(rate or DEFAULT_FRAME_RATE)

    def _read_frame_times(self) -> list[float] | None:
        """Each value is the milliseconds since the previous frame, so the first is unused."""
        if "FrameTimeVector" not in self.tags or self.tags["FrameTimeVector"].VM < 2:
            return None
        intervals = [float(value) / 1000 for value in self.tags.FrameTimeVector[1:]]
        return [0, *accumulate(intervals)] if min(intervals) > 0 else None

    def _read_pixel_aspect(self) -> float:
        for keyword in ("PixelAspectRatio", "PixelSpacing"):
            if keyword in self.tags and self.tags[keyword].VM == 2:
                vertical, horizontal = (float(value or 0) for value in self.tags[keyword].value)
                if 0 < vertical / 10 <= horizontal <= vertical * 10:
                    return horizontal / vertical
        return 1

    def get_frame_time(self, index: int) -> float:
        """Frames past the end of `frame_times` follow at `frame_rate`."""
        times = self.frame_times or [0]
        listed_index = min(index, len(times) - 1)
        return times[listed_index] + (index - listed_index) / self.frame_rate


class _FragmentStream(io.RawIOBase):
    """The concatenated contents of DICOM fragments, as one seekable file."""

    def __init__(self, file: BinaryIO, offsets: list[int]) -> None:
        self._file = file
        self._position = 0
        self._starts = [offset + _ITEM_HEADER_SIZE for offset in offsets]
        lengths = []
        for start in self._starts:
            file.seek(start - 4)
            lengths.append(int.from_bytes(file.read(4), "little"))
        self._bounds = [0, *accumulate(lengths)]

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._bounds[-1])[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        index = bisect_right(self._bounds, self._position) - 1
        if not 0 <= index < len(self._starts):
            return b""
        self._file.seek(self._starts[index] + self._position - self._bounds[index])
        content = self._file.read(min(size, self._bounds[index + 1] - self._position))
        self._position += len(content)
        return content

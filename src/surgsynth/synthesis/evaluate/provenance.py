"""The provenance that synthetic frames record in a manifest or in their metadata."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from surgsynth.core.types import Frame
from surgsynth.io.video import is_output_video, is_video


class SetProvenance(NamedTuple):
    real_pixel_frames: list[Frame]
    undertrained: bool
    """Whether an undertrained model generated any of the frames."""

    def format_warnings(self, set_name: str, frame_count: int) -> list[str]:
        warnings = []
        if self.real_pixel_frames:
            warnings.append(
                f"{set_name}: {len(self.real_pixel_frames)} of {frame_count} frames contain pixels "
                "of real footage, whether or not they are near copies. Treat them as patient data."
            )
        if self.undertrained:
            warnings.append(f"{set_name}: the frames come from an undertrained model.")
        return warnings


def read_provenance(frames: Sequence[Frame]) -> SetProvenance:
    read_flags = cache(_read_flags)
    real_pixel_frames = [
        frame
        for frame in frames
        if (frame.origin and frame.origin.real_pixels) or "real_pixels" in read_flags(frame.path)
    ]
    undertrained = any("undertrained" in read_flags(frame.path) for frame in frames)
    return SetProvenance(real_pixel_frames, undertrained)


def _read_flags(path: Path) -> set[str]:
    """Return the flags that are true. They are the only record in `translate`'s output."""
    if is_video(path):
        return {"real_pixels"} if is_output_video(path) else set()
    with Image.open(path) as image:
        return {flag for flag in ("real_pixels", "undertrained") if image.info.get(flag) == "true"}

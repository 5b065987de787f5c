"""PNG output, with the provenance of a synthetic frame in its text chunks."""

from collections.abc import Mapping
from pathlib import Path

from surgsynth.core.types import ImageArray, SyntheticOrigin
from surgsynth.io.png import encode_png

_COPY_CHECKED_DESCRIPTION = (
    "Synthetic image. It was compared with every training frame, and no near copy was found. "
    "It is not anonymised data."
)
_UNCHECKED_DESCRIPTION = (
    "Synthetic image. It was not checked for near copies, and may reproduce a training frame. "
    "Treat it as patient data."
)
_REAL_PIXELS_DESCRIPTION = (
    "Synthetic image, made from the pixels of real footage, which it still shows. "
    "Treat it as patient data if that footage is."
)


def write_image(
    path: Path,
    image: ImageArray,
    origin: SyntheticOrigin | None = None,
    class_name: str | None = None,
    model_flags: Mapping[str, bool] | None = None,
) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encode_png_with_origin(image, origin, class_name, model_flags))


def encode_png_with_origin(
    image: ImageArray,
    origin: SyntheticOrigin | None,
    class_name: str | None = None,
    model_flags: Mapping[str, bool] | None = None,
) -> bytes:
    """Encode a PNG. With an `origin`, it identifies itself as synthetic without its manifest."""
    return encode_png(image, format_provenance(origin, class_name, model_flags) if origin else {})


def format_provenance(
    origin: SyntheticOrigin,
    class_name: str | None = None,
    model_flags: Mapping[str, bool] | None = None,
) -> dict[str, str]:
    """Return the PNG text chunks. `model_flags` are properties of the model that made the image."""
    flags = {
        "synthetic": True,
        "real_pixels": origin.real_pixels,
        "copy_checked": origin.copy_checked,
        **(model_flags or {}),
    }
    return {
        "Software": "surgsynth",
        "Description": _describe_origin(origin),
        **{name: str(value).lower() for name, value in flags.items()},
        "model": origin.model,
        "seed": str(origin.seed),
        "truncation": str(origin.truncation),
    } | ({"class": class_name} if class_name else {})


def _describe_origin(origin: SyntheticOrigin) -> str:
    if origin.real_pixels:
        return _REAL_PIXELS_DESCRIPTION
    return _COPY_CHECKED_DESCRIPTION if origin.copy_checked else _UNCHECKED_DESCRIPTION

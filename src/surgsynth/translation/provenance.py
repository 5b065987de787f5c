"""The marks by which a translated image or video identifies itself as synthetic."""

from surgsynth.core.types import ImageArray, SyntheticOrigin
from surgsynth.io.image_writer import encode_png_with_origin
from surgsynth.models.spec import ModelHeader

VIDEO_COMMENT = (
    "Synthetic: real footage, restyled by surgsynth. It still shows that footage. "
    "Treat it as patient data if that footage is."
)


def format_video_comment(header: ModelHeader) -> str:
    return VIDEO_COMMENT + (" The model is undertrained." if header.undertrained else "")


def encode_synthetic_png(image: ImageArray, header: ModelHeader) -> bytes:
    origin = SyntheticOrigin(header.digest, seed=0, real_pixels=True)
    return encode_png_with_origin(image, origin, model_flags=header.get_output_flags())

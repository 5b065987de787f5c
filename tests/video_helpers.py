"""Test videos, encoded directly with FFmpeg so that they do not depend on the package's writer."""

from fractions import Fraction
from functools import cache

import av
import numpy as np
import pydicom
from pydicom import encaps

from surgsynth.core.size import Size
from surgsynth.data.procedural.scene import Scene

BIT_COUNT = 10
TISSUE_COLOR = (200, 60, 50)


def make_numbered_image(number, size=(160, 96)):
    """Encode `number` in binary in the top half of a tissue-colored image."""
    width, height = size
    image = np.full((height, width, 3), TISSUE_COLOR, np.uint8)
    bits = number >> (np.arange(width) * BIT_COUNT // width) & 1
    image[: height // 2] = (50 + 160 * bits)[:, None]
    return image


def read_image_number(image):
    height, width, _ = image.shape
    cells = image[height // 4, ((np.arange(BIT_COUNT) + 0.5) * width / BIT_COUNT).astype(int)].mean(
        -1
    )
    return int((cells > 128) @ (1 << np.arange(BIT_COUNT)))


@cache
def render_scene(index, patient=0, size=(160, 120)):
    """Render the procedural scene at intervals long enough that no two frames are duplicates."""
    return Scene(patient, Size(*size)).render_frame(0.9 * index)


def encode_video(
    path,
    frames,
    codec="libx264",
    *,
    rate=25,
    times=None,
    pix_fmt="yuv420p",
    options=None,
    muxer=None,
    tags=None,
    orientation=None,
    audio=False,
    **codec_attributes,
):
    path.parent.mkdir(parents=True, exist_ok=True)
    time_base = Fraction(1, 1000 if times else rate)
    with av.open(path, "w", options=muxer or {}) as container:
        container.metadata.update(tags or {})
        stream = container.add_stream(codec, rate, options or {})
        height, width, _ = frames[0].shape
        codec_attributes |= {
            "width": width,
            "height": height,
            "pix_fmt": pix_fmt,
            "time_base": time_base,
        }
        codec_attributes |= {} if codec.startswith("libx26") else {"bit_rate": 4_000_000}
        for name, value in codec_attributes.items():
            setattr(stream.codec_context, name, value)
        if orientation:
            stream.set_display_rotation(orientation[0], hflip=orientation[1])
        audio_stream = container.add_stream("aac", 8000, layout="mono") if audio else None
        colorspace = {1: "ITU709", 9: "BT2020"}.get(codec_attributes.get("colorspace"), "ITU601")
        for index, image in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image)).reformat(
                format=pix_fmt,
                dst_colorspace=colorspace,
                dst_color_range=codec_attributes.get("color_range", 2 if "yuvj" in pix_fmt else 1),
            )
            frame.pts = round(times[index] * 1000) if times else index
            frame.time_base = time_base
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
        if audio_stream:
            silence = np.zeros((1, 8000 * (len(frames) // rate + 2)), np.float32)
            samples = av.AudioFrame.from_ndarray(silence, "fltp", "mono")
            samples.sample_rate = 8000
            samples.pts = 0
            container.mux([*audio_stream.encode(samples), *audio_stream.encode(None)])
    return path


def encode_beep_video(path, codec, times, beep_time, audio_start=0, rate=44100, layout="mono"):
    """Write numbered frames at `times`, and audio that is silent except for a 0.1 s beep.

    Times are those of the container. The container and the audio stream have the tag SECRET.
    """
    with av.open(path, "w") as container:
        video = container.add_stream("libx264", 25, {"bf": "0"}, width=160, height=96)
        video.codec_context.time_base = Fraction(1, 25)
        audio = container.add_stream(codec, rate, layout=layout)
        container.metadata["title"] = "SECRET"
        audio.metadata.update(title="SECRET", handler_name="SECRET")
        seconds = audio_start + np.arange(round((times[-1] + 1 - audio_start) * rate)) / rate
        wave = (seconds - beep_time >= 0) * (seconds - beep_time < 0.1) * np.sin(4000 * seconds) / 2
        samples = av.AudioFrame.from_ndarray(wave[None].astype(np.float32), "fltp", "mono")
        samples.sample_rate = rate
        samples.time_base = Fraction(1, rate)
        samples.pts = round(audio_start * rate)
        packets = [*audio.encode(samples), *audio.encode(None)]
        for index, time in enumerate(times):
            frame = av.VideoFrame.from_ndarray(make_numbered_image(index))
            frame.pts = round(25 * time)
            packets += video.encode(frame)
        packets += video.encode(None)
        container.mux(sorted(packets, key=lambda packet: packet.dts * packet.time_base))
    return path


def write_numbered_video(path, count=80, codec="libx264", **options):
    return encode_video(
        path, [make_numbered_image(number) for number in range(count)], codec, **options
    )


def wrap_in_dicom(path, fragments, syntax, **tags):
    dataset = pydicom.Dataset()
    dataset.file_meta = pydicom.FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.SOPClassUID = pydicom.uid.VideoEndoscopicImageStorage
    dataset.SOPInstanceUID = "1.2.3"
    dataset.PatientName = "SECRET^NAME"
    dataset.update(tags)
    if syntax.is_encapsulated:
        dataset.PixelData = encaps.encapsulate(fragments, has_bot=False)
        dataset["PixelData"].is_undefined_length = True
    else:
        dataset.PixelData = b"".join(fragments)
    dataset.save_as(path, enforce_file_format=True)
    return path

import io

import av
import numpy as np
import pydicom
import pytest
from PIL import Image
from pydicom import pixels, uid

from surgsynth import DataError, open_dataset
from surgsynth.io.video.reader import VideoReader
from tests.video_helpers import (
    TISSUE_COLOR,
    make_numbered_image,
    read_image_number,
    wrap_in_dicom,
    write_numbered_video,
)

FRAMES = [make_numbered_image(index) for index in range(4)]


def write_dicom(path, fragments, syntax=uid.ExplicitVRLittleEndian, color="RGB", bits=8, **tags):
    is_single_channel = color.startswith(("MONO", "PALETTE"))
    image_tags = {
        "Rows": 96,
        "Columns": 160,
        "NumberOfFrames": len(fragments),
        "PhotometricInterpretation": color,
        "SamplesPerPixel": 1 if is_single_channel else 3,
        "PlanarConfiguration": 0,
        "BitsAllocated": 8 if bits <= 8 else 16,
        "BitsStored": bits,
        "HighBit": bits - 1,
        "PixelRepresentation": 0,
    }
    return wrap_in_dicom(path, list(map(bytes, fragments)), syntax, **image_tags | tags)


def encode_image(image, format_name="JPEG", **options):
    buffer = io.BytesIO()
    image.save(buffer, format_name, **options)
    return buffer.getvalue()


def strip_jfif(jpeg):
    return jpeg[:2] + jpeg[4 + int.from_bytes(jpeg[4:6]) :]


def encode_with_ffmpeg(image, codec, pixel_format):
    encoder = av.CodecContext.create(codec, "w")
    encoder.width = 160
    encoder.height = 96
    encoder.pix_fmt = pixel_format
    frame = av.VideoFrame.from_ndarray(image, pixel_format)
    return b"".join(map(bytes, [*encoder.encode(frame), *encoder.encode(None)]))


def read_images(path):
    return [frame.load_views()[0].image for frame in VideoReader(path).iter_frames()]


def assert_frames_decode(path, frame_count=4):
    images = read_images(path)
    assert list(map(read_image_number, images)) == list(range(frame_count))
    assert images[-1][-10, 80].tolist() == pytest.approx(TISSUE_COLOR, abs=3)


JPEG_ENCODERS = {
    "rgb-unmarked": lambda image: strip_jfif(
        encode_image(Image.frombytes("YCbCr", image.size, image.tobytes()), subsampling=0)
    ),
    "rgb-adobe": lambda image: encode_image(image, keep_rgb=True),
    "ycbcr-jfif": lambda image: encode_image(image, subsampling=0),
    "ycbcr-unmarked-subsampled": lambda image: strip_jfif(encode_image(image, subsampling=1)),
}


@pytest.mark.parametrize("name", JPEG_ENCODERS)
def test_jpeg_under_an_rgb_header_has_correct_colors(tmp_path, name):
    fragments = [JPEG_ENCODERS[name](Image.fromarray(frame)) for frame in FRAMES]
    assert_frames_decode(write_dicom(tmp_path / "a.dcm", fragments, uid.JPEGBaseline8Bit))


@pytest.mark.parametrize(
    ("convert", "options"),
    [
        (np.asarray, {}),
        (np.asarray, {"syntax": uid.ImplicitVRLittleEndian}),
        (np.asarray, {"syntax": uid.DeflatedExplicitVRLittleEndian}),
        (lambda frame: frame.transpose(2, 0, 1).copy(), {"PlanarConfiguration": 1}),
        (lambda frame: frame.astype("<u2") * 16, {"bits": 12}),
        (lambda frame: pixels.convert_color_space(frame, "RGB", "YBR_FULL"), {"color": "YBR_FULL"}),
        (
            lambda frame: encode_image(Image.fromarray(frame), "JPEG2000", no_jp2=True),
            {"syntax": uid.JPEG2000Lossless},
        ),
        (
            lambda frame: encode_with_ffmpeg(frame, "jpegls", "rgb24"),
            {"syntax": uid.JPEGLSLossless},
        ),
    ],
    ids=["explicit", "implicit", "deflated", "planar", "12-bit", "ybr", "jpeg-2000", "jpeg-ls"],
)
def test_color_encodings_decode_to_rgb(tmp_path, convert, options):
    assert_frames_decode(write_dicom(tmp_path / "a.dcm", list(map(convert, FRAMES)), **options))


def test_palette_is_applied(tmp_path):
    colors, indices = np.unique(np.reshape(FRAMES, (-1, 3)), axis=0, return_inverse=True)
    tags = {}
    for name, channel in zip(("Red", "Green", "Blue"), colors.T, strict=True):
        tags[f"{name}PaletteColorLookupTableDescriptor"] = [len(colors), 0, 16]
        tags[f"{name}PaletteColorLookupTableData"] = (channel.astype("<u2") * 257).tobytes()
    fragments = list(indices.astype(np.uint8).reshape(4, -1))
    assert_frames_decode(write_dicom(tmp_path / "a.dcm", fragments, color="PALETTE COLOR", **tags))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"color": "MONOCHROME2"}, 64),
        ({"color": "MONOCHROME1"}, 191),
        ({"color": "MONOCHROME2", "WindowCenter": 1024, "WindowWidth": 400}, 128),
    ],
)
def test_single_grayscale_frame_is_scaled_to_8_bits(tmp_path, options, expected):
    path = write_dicom(tmp_path / "a.dcm", [np.full((96, 160), 1024, "<u2")], bits=12, **options)
    assert [image[0, 0].tolist() for image in read_images(path)] == [[expected] * 3]


def test_bare_dataset_with_no_suffix_is_found(tmp_path):
    dataset = pydicom.dcmread(write_dicom(tmp_path / "IM1", FRAMES, uid.ImplicitVRLittleEndian))
    dataset.preamble = None
    dataset.file_meta = pydicom.FileMetaDataset()
    dataset.save_as(tmp_path / "IM1")
    assert len(open_dataset(tmp_path).frames) == 4
    assert_frames_decode(tmp_path / "IM1")


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.RLELossless])
def test_truncated_file_gives_its_complete_frames(tmp_path, syntax):
    path = write_dicom(tmp_path / "a.dcm", FRAMES)
    if syntax.is_compressed:
        dataset = pydicom.dcmread(path)
        dataset.compress(syntax, encoding_plugin="pydicom")
        dataset.save_as(path)
    assert_frames_decode(path)
    path.write_bytes(path.read_bytes()[:-100])
    assert_frames_decode(path, 3)
    video = VideoReader(path)
    list(video.iter_frames())
    assert video.warnings == [f"{path} is truncated: it holds 3 of 4 frames."]


@pytest.mark.parametrize(
    "syntax", [uid.ExplicitVRLittleEndian, uid.JPEGBaseline8Bit, uid.MPEG4HP41], ids=str
)
def test_frame_time_vector_and_pixel_aspect_ratio_are_applied(tmp_path, syntax):
    fragments = {
        uid.ExplicitVRLittleEndian: FRAMES,
        uid.JPEGBaseline8Bit: [encode_image(Image.fromarray(frame)) for frame in FRAMES],
        uid.MPEG4HP41: [write_numbered_video(tmp_path / "a.mp4", 4).read_bytes()],
    }[syntax]
    tags = {"FrameTimeVector": [0, 100, 1000, 2000], "PixelAspectRatio": [2, 3]}
    path = write_dicom(tmp_path / "a.dcm", fragments, syntax, NumberOfFrames=4, **tags)
    frames = list(VideoReader(path).iter_frames(every=1))
    images = [frame.load_views()[0].image for frame in frames]
    assert [frame.time for frame in frames] == [0, 1.1, 3.1]
    assert list(map(read_image_number, images)) == [0, 2, 3]
    assert images[0].shape == (96, 240, 3)
    assert np.array_equal(VideoReader(path).read_frame(1.1).load_images()[0], images[1])


def test_dicom_without_pixel_data_is_rejected(tmp_path):
    dataset = pydicom.dcmread(write_dicom(tmp_path / "a.dcm", FRAMES))
    del dataset.PixelData
    dataset.save_as(tmp_path / "a.dcm")
    with pytest.raises(DataError, match=r"a\.dcm is not a readable DICOM.*no pixel data"):
        read_images(tmp_path / "a.dcm")

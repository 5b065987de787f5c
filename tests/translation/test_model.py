"""`Translator`, through `surgsynth.load_model`."""

import numpy as np
import pytest
from PIL import Image

import surgsynth
from surgsynth import DataError, ParameterError
from surgsynth.core.size import Size
from surgsynth.data.procedural.scene import Scene
from surgsynth.io.images import read_image
from tests.helpers import save_frames, write_untrained_model

FRAME = Scene(9, Size(101, 67)).render_frame(2, "phantom")
SURGERY = Scene(4, Size(96, 64)).render_frame(1).left


@pytest.fixture(scope="module", params=["fast", "cross-domain", "cyclegan"])
def translator(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.safetensors"
    return surgsynth.load_model(write_untrained_model(path, "translation", request.param))


@pytest.mark.parametrize("has_options", [False, True])
def test_arrays_equal_the_translate_commands_pngs(tmp_path, translator, has_options):
    left = save_frames(tmp_path / "a", [FRAME.left]) / "000.png"
    right = save_frames(tmp_path / "b", [FRAME.right]) / "000.png"
    options = {"size": 64} if has_options else {}
    if has_options and translator.network.accepts_reference:
        options["reference"] = save_frames(tmp_path / "reference", [SURGERY]) / "000.png"
    surgsynth.translate(translator.path, left, tmp_path / "mono.png", **options)
    surgsynth.translate(translator.path, left, tmp_path / "pair.png", right=right, **options)

    configured = translator.with_options(**options)
    output = configured.translate(FRAME.left)
    assert (output.shape, output.dtype) == (FRAME.left.shape, np.uint8)
    assert np.array_equal(output, read_image(tmp_path / "mono.png"))
    pair = configured.translate_pair(FRAME.left, FRAME.right)
    assert np.array_equal(np.hstack(pair), read_image(tmp_path / "pair.png"))
    assert np.array_equal(output, translator.translate(FRAME.left)) != has_options


@pytest.mark.filterwarnings("error")
def test_all_input_forms_give_one_output_and_are_not_modified(tmp_path, translator):
    image = FRAME.left.copy()
    read_only = image.copy()
    read_only.flags.writeable = False
    negative_stride = image[..., ::-1].copy()[..., ::-1]
    path = save_frames(tmp_path / "input", [image]) / "000.png"
    forms = [read_only, negative_stride, np.asfortranarray(image), Image.fromarray(image), path]
    expected = translator.translate(image)
    for form in [*forms, str(path)]:
        assert np.array_equal(translator.translate(form), expected)
    if translator.network.accepts_reference:
        expected = translator.with_options(reference=image).translate(image)
        for form in forms:
            assert np.array_equal(
                translator.with_options(reference=form).translate(image), expected
            )
    assert np.array_equal(image, FRAME.left)


def test_tiny_image_is_translated_and_extreme_aspect_ratio_raises(translator):
    assert translator.translate(np.zeros((1, 1, 3), np.uint8)).shape == (1, 1, 3)
    with pytest.raises(ParameterError, match="`size=40` gives 40x0"):
        translator.translate(np.zeros((3, 500, 3), np.uint8))


def test_invalid_inputs_raise_with_the_expected_and_actual_values(tmp_path, translator):
    with pytest.raises(ParameterError, match=r"`image` must be an RGB uint8.*float64"):
        translator.translate(FRAME.left / 255)
    with pytest.raises(ParameterError, match=r"`right` must be.*shape is \(67, 101\)"):
        translator.translate_pair(FRAME.left, FRAME.right[..., 0])
    with pytest.raises(ParameterError, match=r"same shape.*\(67, 101, 3\) and \(66, 101, 3\)"):
        translator.translate_pair(FRAME.left, FRAME.right[1:])
    with pytest.raises(DataError, match=r"missing\.png"):
        translator.translate(tmp_path / "missing.png")
    with pytest.raises(ParameterError, match="`reference`"):
        translator.with_options(reference=SURGERY[..., 0])
    with pytest.raises(ParameterError, match="`size`"):
        translator.with_options(size="large")

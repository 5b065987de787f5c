import json
import shutil
import signal
import subprocess

import av
import numpy as np
import pytest
from PIL import Image

import surgsynth
from surgsynth import OutputError, SurgsynthError
from surgsynth.core.size import Size
from surgsynth.core.stereo import LAYOUTS, MONO, View
from surgsynth.data.procedural.scene import Scene
from surgsynth.io.images import read_image
from surgsynth.io.video.reader import VideoReader
from tests.helpers import (
    COMMAND_PREFIX,
    invoke_command,
    read_tree,
    save_frames,
    wait_until,
    write_image,
    write_untrained_model,
)
from tests.video_helpers import encode_video

FRAME = Scene(9, Size(96, 64)).render_frame(2, "phantom")
STEREO_LAYOUTS = [layout for layout in LAYOUTS if layout != MONO]


def read_views(path):
    """Return [frames, views, height, width, 3]."""
    return np.array([frame.load_images() for frame in VideoReader(path).iter_frames()], int)


def list_files(directory):
    return sorted(path.relative_to(directory).as_posix() for path in directory.rglob("[!.]*.*"))


def test_video_keeps_timestamps_size_and_layout_and_is_marked_synthetic(
    tmp_path, translator_run, footage
):
    path = tmp_path / "clip.mp4"
    result = invoke_command("translate", translator_run, footage.clip, "--out", path, "--json")
    assert json.loads(result.stdout)["frames"] == len(footage.times), result.stderr
    assert [frame.time for frame in VideoReader(path).iter_frames()] == pytest.approx(footage.times)
    inputs = read_views(footage.clip)
    outputs = read_views(path)
    assert inputs.shape == outputs.shape
    assert np.abs(inputs - outputs).mean() > 15
    with av.open(path) as container:
        assert "Synthetic" in container.metadata["comment"]


@pytest.fixture(scope="module")
def near_identity_model(tmp_path_factory, footage):
    run = tmp_path_factory.mktemp("near_identity")
    return surgsynth.train_translation(footage.pairs, footage.surgery, run, steps=1).model


@pytest.mark.parametrize("layout", STEREO_LAYOUTS, ids=lambda layout: layout.name)
def test_each_layout_is_written_and_read(tmp_path, near_identity_model, layout):
    expected = np.array([FRAME.left, FRAME.right // 2])
    clip = encode_video(tmp_path / "in.mp4", [np.hstack(expected)], options={"crf": "1"})
    options = {"stereo": "side-by-side", "out_stereo": layout.name}
    surgsynth.translate(near_identity_model, clip, tmp_path / "a.mkv", **options)
    save_frames(tmp_path / "in", [layout.join_views([View(expected[1]), View(expected[0])]).image])
    options = {"stereo": layout.name, "swap_eyes": True, "out_stereo": "separate"}
    surgsynth.translate(near_identity_model, tmp_path / "in", tmp_path / "b", **options)
    images = [read_image(tmp_path / "b" / view / "000.png") for view in ("left", "right")]
    for actual in (read_views(tmp_path / "a.mkv")[0], np.array(images, int)):
        assert np.abs(actual - expected).mean() < 4


def test_separate_videos_are_written_and_read(tmp_path, translator_run, footage):
    surgsynth.translate(translator_run, footage.clip, tmp_path / "a.mp4", out_stereo="separate")
    assert list_files(tmp_path) == ["a_left.mp4", "a_right.mp4"]
    left, right = sorted(tmp_path.glob("*.mp4"))
    surgsynth.translate(translator_run, left, tmp_path / "b.mp4", right=right)
    assert read_views(tmp_path / "b.mp4").shape == (12, 2, 64, 96, 3)


def test_images_keep_their_stems_subdirectories_and_sizes(tmp_path, translator_run, footage):
    sizes = {"a.jpg": (33, 51), "case 2/a.1.bmp": (300, 100), "case 2/b.PNG": (96, 64)}
    for name, size in sizes.items():
        write_image(tmp_path / "in" / name, size)
    surgsynth.translate(translator_run, tmp_path / "in", tmp_path / "out")
    assert list_files(tmp_path / "out") == ["a.png", "case 2/a.1.png", "case 2/b.png"]
    for name, size in zip(list_files(tmp_path / "out"), sizes.values(), strict=True):
        with Image.open(tmp_path / "out" / name) as image:
            assert (image.size, image.text["synthetic"]) == (size, "true")

    surgsynth.translate(translator_run, footage.pairs, tmp_path / "pairs")
    assert list_files(tmp_path / "pairs") == list_files(footage.pairs)
    surgsynth.translate(translator_run, footage.pairs, tmp_path / "anaglyph", out_stereo="anaglyph")
    assert list_files(tmp_path / "anaglyph") == list_files(footage.pairs / "left")


def test_detail_finer_than_the_input_size_is_preserved(tmp_path, translator_run):
    image = Scene(9, Size(768, 512)).render_frame(2, "phantom").left.astype(int)
    image[:, 400] += [0, 40, 40]
    surgsynth.translate(translator_run, save_frames(tmp_path / "in", [image]), tmp_path / "out")
    columns = read_image(tmp_path / "out/000.png")[:200, 399:402, 1].mean(0)
    assert 30 < columns[1] - columns[[0, 2]].mean() < 80  # the gain and highlights scale the 40


def test_brighter_reference_gives_brighter_output(tmp_path, translator_run, footage):
    image = read_image(footage.surgery / "000.png")
    references = save_frames(tmp_path / "references", [image, image * 1.6])
    source = footage.pairs / "left/000.png"
    intensities = []
    for reference in sorted(references.iterdir()):
        surgsynth.translate(translator_run, source, tmp_path / reference.name, reference=reference)
        intensities.append(read_image(tmp_path / reference.name).mean())
    assert intensities[1] > intensities[0] + 2


def test_invalid_arguments_raise_and_write_nothing(tmp_path, near_identity_model, footage):
    generator = write_untrained_model(tmp_path / "generator.safetensors", "synthesis", "fast")
    odd_width = write_image(tmp_path / "odd.png", (41, 20))
    wide = encode_video(tmp_path / "wide.mp4", 3 * [np.zeros((32, 96, 3), np.uint8)])
    mono = encode_video(tmp_path / "mono.mp4", 3 * [FRAME.left])
    existing = shutil.copy(footage.clip, tmp_path / "existing.mp4")
    initial_files = read_tree(tmp_path)
    with pytest.raises(SurgsynthError, match="synthesis model, not a translation"):
        surgsynth.translate(generator, mono, tmp_path / "a.mp4")
    for message, source, name, options in [
        ("odd.png.*41x20 frame cannot be side-by", odd_width, "a.png", {"stereo": "side-by-side"}),
        ("differ in shape: 96x64 and 96x32", mono, "a.mp4", {"right": wide}),
        ("has one view, but `out_stereo='rows'`", mono, "a.mp4", {"out_stereo": "rows"}),
        ("not one video", footage.pairs, "a.mp4", {}),
        ("must end in", mono, "a.avi", {}),
        ("exists", existing, "existing.mp4", {}),
        ("`reference` must be one frame", mono, "a.mp4", {"reference": footage.surgery}),
    ]:
        with pytest.raises(SurgsynthError, match=message):
            surgsynth.translate(near_identity_model, source, tmp_path / name, **options)
        assert read_tree(tmp_path) == initial_files


def test_killed_process_leaves_no_output_and_releases_its_lock(tmp_path, translator_run):
    clip = encode_video(tmp_path / "long.mp4", 3000 * [FRAME.left])
    output = tmp_path / "out/a.mp4"
    command = [*COMMAND_PREFIX, "translate", translator_run, clip, "--out", output]
    with subprocess.Popen(command) as process:
        wait_until(lambda: any(output.parent.glob("*.partial")), process)
        with pytest.raises(OutputError, match="Another surgsynth command"):
            surgsynth.translate(translator_run, clip, output)
        process.send_signal(signal.SIGKILL)
    assert not output.exists()
    surgsynth.translate(translator_run, encode_video(tmp_path / "short.mp4", [FRAME.left]), output)
    assert list(output.parent.iterdir()) == [output]


def test_outputs_declare_real_pixels_and_an_undertrained_model(tmp_path, footage):
    model = write_untrained_model(tmp_path / "model.safetensors", "translation", "cyclegan")
    inputs = [write_image(tmp_path / "frame.png"), footage.clip]
    result = surgsynth.translate(model, inputs, tmp_path / "out")
    assert result.undertrained
    assert "undertrained" in result.summary()
    with Image.open(result.out / "frame.png") as image:
        flags = [image.text[name] for name in ("real_pixels", "undertrained", "copy_checked")]
        assert flags == ["true", "true", "false"]
        assert "pixels of real footage" in image.text["Description"]
    with av.open(result.out / "clip.mp4") as container:
        assert "real footage" in container.metadata["comment"]
        assert "undertrained" in container.metadata["comment"]

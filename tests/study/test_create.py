import json
import math
import subprocess
import sys
from collections import Counter

import av
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from surgsynth import DataError, ParameterError, SurgsynthError, create_study, open_dataset
from surgsynth.study.manifest import Item, Study
from surgsynth.study.randomization import generate_order
from tests.helpers import read_tree, run_command, write_tree
from tests.video_helpers import encode_video, make_numbered_image, read_image_number


def test_command_writes_all_items_in_one_format_without_metadata(tmp_path, sources):
    options = [f"--{name}={path}" for name, path in sources.microscope.items()]
    process = run_command("study", "create", *options, "--readers=3", "--out", tmp_path, "--json")
    result = json.loads(process.stdout)
    tokens = [reader.token for reader in Study.from_directory(tmp_path).readers]
    assert result["items"] == {"synthetic": 3, "real": 3}
    assert result["links"] == [f"http://127.0.0.1:8700/read/{token}" for token in tokens]
    for path in (tmp_path / "media").iterdir():
        with Image.open(path) as image:
            assert (image.format, image.size, image.text) == ("PNG", (64, 48), {})


def test_study_functions_do_not_import_torch(tmp_path, sources):
    script = """if True:
        import sys
        from surgsynth import create_study, import_answers, report_study, serve_study
        report_study(create_study(sys.argv[1], sys.argv[2], real=sys.argv[1]).out)
        assert "torch" not in sys.modules
    """
    command = [sys.executable, "-c", script, sources.microscope["synthetic"], tmp_path]
    subprocess.run(command, check=True)


def test_seed_determines_the_orders_but_not_the_tokens(tmp_path, sources):
    def create_readers(name, seed):
        create_study(out=tmp_path / name, seed=seed, readers=2, **sources.stereo)
        return Study.from_directory(tmp_path / name).readers

    first = create_readers("first", 1)
    same_seed = create_readers("same_seed", 1)
    other_seed = create_readers("other_seed", 2)
    assert [reader.order for reader in first] == [reader.order for reader in same_seed]
    assert len({tuple(reader.order) for reader in first + other_seed}) == 8
    assert len({reader.token for reader in first + same_seed}) == 8


@given(st.integers(1, 60), st.integers(1, 60), st.integers(0, 99))
def test_sources_are_balanced_in_every_prefix_of_an_order(synthetic_count, real_count, seed):
    items = [Item(source=source, scene="") for source in synthetic_count * "s" + real_count * "r"]
    order = generate_order(items, False, seed, 0)
    assert sorted(order) == list(range(len(items)))
    for length in range(len(order)):
        count = sum(index < synthetic_count for index in order[:length])
        assert abs(count - length * synthetic_count / len(order)) <= 7


@given(st.integers(2, 4), st.integers(1, 20), st.integers(0, 99))
def test_paired_orders_are_counterbalanced(method_count, scene_count, seed):
    items = [
        Item(source=f"{method}", scene=f"{scene}")
        for method in range(method_count)
        for scene in range(scene_count)
    ]
    orders = [generate_order(items, True, seed, reader) for reader in range(method_count)]
    first_indices = [index for order in orders for index in order[::method_count]]
    assert sorted(first_indices) == list(range(len(items)))
    for order in orders:
        first_counts = Counter(items[index].source for index in order[::method_count])
        assert max(first_counts.values()) <= math.ceil(scene_count / method_count)
        assert len({items[index].scene for index in order[:method_count]}) == 1


def test_clips_share_one_frame_rate_size_and_duration(tmp_path):
    images = [make_numbered_image(index) for index in range(25)]
    clip_5fps = encode_video(
        tmp_path / "a.mp4", images[:8], times=[index / 5 for index in range(8)]
    )
    large_images = [image.repeat(2, 0).repeat(2, 1) for image in images]
    create_study(clip_5fps, tmp_path / "study", real=encode_video(tmp_path / "b.mkv", large_images))
    formats = set()
    frame_indices = []
    for path in sorted((tmp_path / "study/media").iterdir()):
        with av.open(path) as clip:
            video = clip.streams.video[0]
            width = video.codec_context.width
            formats.add((width, video.frames, video.average_rate, str(clip.metadata)))
            decoded = [frame.to_ndarray(format="rgb24") for frame in clip.decode(video)]
            frame_indices.append(list(map(read_image_number, decoded)))
    assert len(formats) == 1
    assert frame_indices == [[index // 5 for index in range(25)], list(range(25))]


def test_answer_key_is_derived_from_boxes(tmp_path, scene_data):
    frames = {frame.path.stem: frame for frame in open_dataset(scene_data).split("val")}
    real = write_tree(tmp_path / "real", {"classes.txt": "Left_tip\nright_tip"})
    expected = {}
    for stem, frame in frames.items():
        label = "0 .5 .5 .1 .1" if frame.boxes else ""
        write_tree(real, {f"{stem}.png": frame.path.read_bytes(), f"{stem}.txt": label})
        expected[stem] = {"left-hand tool": "Yes" if frame.boxes else "No"}
    create_study(scene_data / "images/test", tmp_path / "study", real=real)
    items = Study.from_directory(tmp_path / "study").items
    assert {item.scene: item.key for item in items if item.source == "real"} == expected


def test_custom_protocol_assigns_questions_by_group(tmp_path, sources):
    text = """
    Title: Sutures
    Groups: [nurses, surgeons]
    Questions:
      - {name: knots, text: How many knots, kind: choice, choices: [1, 2, more], groups: [surgeons]}
      - {name: sharp, text: How sharp, kind: scale, points: 7}
    """
    protocol = write_tree(tmp_path, {"custom.yaml": text}) / "custom.yaml"
    options = {"protocol": protocol, "readers": "Nurses=1, surgeons=2", "items": 2}
    result = create_study(out=tmp_path / "study", **sources.microscope, **options)
    study = Study.from_directory(result.out)
    assert (result.readers, len(study.items)) == (["nurses-1", "surgeons-1", "surgeons-2"], 4)
    assert f"surgeons-2  {result.links[2]}" in result.summary()
    option_counts = [
        [len(question.options) for question in study.get_questions(reader, 0)]
        for reader in study.readers
    ]
    assert option_counts == [[7], [3, 7], [3, 7]]


def test_invalid_arguments_raise_and_write_nothing(tmp_path, sources):
    clip = encode_video(tmp_path / "a.mp4", 3 * [make_numbered_image(0)])
    write_tree(tmp_path, {"key.csv": "scene,phase\nelsewhere,Ring", "other/x.png": None})
    question = {"name": "q", "text": "Well?"}
    stereo = sources.stereo
    method_path = stereo["synthetic"]["ours"]
    for error_class, message, options in [
        (ParameterError, "`real` has 0 items", {"real": None}),
        (DataError, "clip among images", {"real": clip}),
        (ParameterError, "from 1 to 1000, not 0", {"readers": 0}),
        (ParameterError, "The groups are: reader", {"readers": "experts=2"}),
        (ParameterError, "microscope, stereo or a config file", {"protocol": "unknown"}),
        (ParameterError, "duplicated", {"protocol": {"questions": [question, question]}}),
        (
            ParameterError,
            "questions.0.kinds",
            {"protocol": {"questions": [question | {"kinds": 1}]}},
        ),
        (ParameterError, "unique names", {"synthetic": {"real": clip}}),
        (ParameterError, "needs two views", stereo | {"stereo": None}),
        (ParameterError, "two or more", stereo | {"synthetic": method_path}),
        (DataError, "same name in all", stereo | {"synthetic": [method_path, tmp_path / "other"]}),
        (DataError, "no answer for any scene", stereo | {"key": tmp_path / "key.csv"}),
    ]:
        with pytest.raises(error_class, match=message):
            create_study(out=tmp_path / "study", **sources.microscope | options)
        assert not (tmp_path / "study").exists()


def test_existing_study_is_not_overwritten(study, sources):
    expected = read_tree(study)
    with pytest.raises(SurgsynthError, match="not empty"):
        create_study(out=study, **sources.microscope)
    assert read_tree(study) == expected

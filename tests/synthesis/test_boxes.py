import numpy as np
import pytest
import torch

from surgsynth import SurgsynthError, evaluate_detection, generate, open_dataset, train_synthesis
from surgsynth.core.size import Size
from surgsynth.errors import ParameterError
from surgsynth.synthesis.methods.latent_diffusion.box_embedding import BoxEmbedding
from surgsynth.synthesis.methods.latent_diffusion.grid import Grid, Windows
from tests.helpers import SMALL_CONFIG, invoke_command, write_tree, write_untrained_model


@pytest.fixture(scope="module")
def boxes_run(tmp_path_factory, boxed_data):
    run = tmp_path_factory.mktemp("boxes")
    config = {"width": 32, "batch": 2, "reviews": 1}
    train_synthesis(boxed_data, run, condition="boxes", steps=150, config=config)
    return run


@pytest.fixture
def untrained_model(tmp_path):
    box_classes = ["left_tip", "right_tip"]
    return write_untrained_model(tmp_path / "model", "synthesis", "fast", box_classes=box_classes)


def stack_boxes(dataset):
    return np.array([box[1:] for frame in open_dataset(dataset).frames for box in frame.boxes])


def test_detector_finds_tips_at_the_boxes_of_held_out_layouts(
    tmp_path, boxes_run, boxed_data, detector_run
):
    layouts = boxed_data / "images/test"
    result = invoke_command("generate", boxes_run, "--layouts", layouts, "--out", tmp_path)
    assert result.exit_code == 0
    assert stack_boxes(tmp_path) == pytest.approx(stack_boxes(layouts), abs=1e-5)
    map50 = evaluate_detection(detector_run, tmp_path).map50
    paths = sorted((tmp_path / "labels").glob("0*.txt"))
    shuffled_labels = np.roll([path.read_text() for path in paths], 11)
    for path, text in zip(paths, shuffled_labels, strict=True):
        path.write_text(text)
    assert map50 > 0.1 + 2 * evaluate_detection(detector_run, tmp_path).map50


@pytest.mark.usefixtures("detector_run")  # selects the xdist worker that trains `boxes_run`
def test_sampled_layouts_are_new_and_reproducible(tmp_path, boxes_run, boxed_data):
    generated = generate(boxes_run, tmp_path / "all", count=20).out
    assert open_dataset(generated).classes == ("left_tip", "right_tip")
    assert np.abs(stack_boxes(generated)[:, None] - stack_boxes(boxed_data)).max(-1).min() > 1e-4
    generate(boxes_run, tmp_path / "one", seeds=[7])
    for file in ("images/000007.png", "labels/000007.txt"):
        assert (tmp_path / "one" / file).read_bytes() == (generated / file).read_bytes()


def test_label_files_use_the_model_classes_unless_they_list_classes(tmp_path, untrained_model):
    def generate_class_names(layouts, **options):
        out = layouts.with_suffix(".out")
        generate(untrained_model, out, layouts=layouts, keep_copies=True, **options)
        return sorted([box.name for box in frame.boxes] for frame in open_dataset(out).frames)

    files = {"a.txt": "1 .5 .5 .1 .1\r\n", "B.TXT": ""}
    assert generate_class_names(write_tree(tmp_path / "unlisted", files)) == [[], ["right_tip"]]
    listed = write_tree(tmp_path / "listed", files | {"classes.txt": "right_tip\nleft_tip"})
    assert generate_class_names(listed, count=4) == [[], [], ["left_tip"], ["left_tip"]]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.txt": "0 .5 .5 .1 .1", "classes.txt": "hook"}, "differ from the model's: it has hook"),
        ({"a.txt": "2 .5 .5 .1 .1"}, "line 1: class 2 is not one of the 2"),
        ({"a.txt": "0 .5 .5 .1 .1\n" * 65}, "65 boxes. The limit is 64"),
        ({"a.png": None}, "contains no labels"),
    ],
)
def test_invalid_layouts_raise(tmp_path, untrained_model, files, message):
    with pytest.raises(SurgsynthError, match=message):
        generate(untrained_model, tmp_path / "out", layouts=write_tree(tmp_path / "layouts", files))
    assert not list((tmp_path / "out").glob("[!.]*"))


def test_box_conditioning_requires_boxes_and_layouts_require_it(tmp_path, plain_run, scene_data):
    data = write_tree(tmp_path / "data", {f"{index}.png": None for index in range(5)})
    with pytest.raises(SurgsynthError, match="has no boxes"):
        train_synthesis(data, tmp_path / "run", condition="boxes", steps=1, config=SMALL_CONFIG)
    with pytest.raises(ParameterError, match="train with `condition='boxes'`"):
        generate(plain_run, tmp_path / "out", layouts=scene_data)


def test_box_embedding_commutes_with_window_cropping():
    torch.manual_seed(0)
    grid = Grid.from_size(Size(500, 300))
    embedding = BoxEmbedding(2, 3)
    torch.nn.init.normal_(embedding.weight)
    boxes = torch.tensor(8 * [[[1, 0.7, 0.2, 0.8, 0.4], [-1, 0, 0, 1, 1]]])
    windows = Windows.sample(grid, 8).shift_to_boxes(boxes)
    zeros = torch.zeros(8, 3, 4 * grid.rows, 4 * grid.columns)
    expected = windows.crop(embedding(zeros, boxes))
    actual = embedding(windows.crop(zeros), windows.rescale_boxes(boxes))
    assert torch.allclose(actual, expected, atol=1e-3)
    assert expected.std() > 1

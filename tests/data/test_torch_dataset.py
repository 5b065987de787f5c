import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, DataLoader
from torchvision import tv_tensors
from torchvision.models.detection import ssdlite320_mobilenet_v3_large
from torchvision.transforms import v2

from surgsynth import DataError, FrameDataset, ParameterError
from surgsynth.core.size import Size
from surgsynth.core.types import Box, Dataset, Frame
from tests.helpers import write_tree
from tests.video_helpers import read_image_number, write_numbered_video

TIP = Box("tip", 0.25, 0.25, 0.5, 0.75)
NEEDLE = Box("needle", 0.5, 0.5, 1, 1)


@pytest.fixture
def dataset(tmp_path):
    """Training frames with one box, two boxes, only an ignored region and no labels."""
    image = np.zeros((32, 64, 3), np.uint8)
    image[8:24, 16:32, 0] = 255
    Image.fromarray(image).save(tmp_path / "a.png")
    frame = Frame(tmp_path / "a.png", Size(64, 32))
    frames = (
        replace(frame, boxes=(TIP,)),
        replace(frame, boxes=(TIP, NEEDLE)),
        replace(frame, boxes=(), ignored_boxes=(TIP,)),
        frame,
        replace(frame, boxes=(NEEDLE,), split="val"),
    )
    return Dataset(tmp_path, frames, classes=("tip", "needle"))


def test_items_follow_torchvision_conventions(dataset):
    items = FrameDataset(dataset)
    image, target = items[1]
    assert isinstance(image, tv_tensors.Image)
    assert (image.shape, image.dtype) == ((3, 32, 64), torch.float32)
    assert image[:, 10, 20].tolist() == [1, 0, 0]
    boxes = target["boxes"]
    assert (boxes.format, boxes.canvas_size) == (tv_tensors.BoundingBoxFormat.XYXY, (32, 64))
    assert boxes.tolist() == [[16, 8, 32, 24], [32, 16, 64, 32]]
    assert (boxes.dtype, target["labels"].dtype) == (torch.float32, torch.int64)
    assert target["labels"].tolist() == [1, 2]
    assert items.class_names == ["__background__", "tip", "needle"]
    assert FrameDataset(dataset, split="val")[0][1]["labels"].tolist() == [2]


def test_unlabelled_frames_are_skipped_and_ignored_regions_are_not_boxes(dataset, caplog):
    shapes = [target["boxes"].shape for _, target in FrameDataset(dataset)]
    assert shapes == [(1, 4), (2, 4), (0, 4)]
    assert "Skipped 1 unlabelled frames" in caplog.text
    assert len(FrameDataset(dataset, split=None)) == 4


def test_unlabelled_stereo_images_have_no_boxes_key(tmp_path):
    items = FrameDataset(write_tree(tmp_path, {"left/a.png": None, "right/a.png": None}))
    assert [target for _, target in items] == [{}, {}]


@pytest.mark.parametrize(("size", "shape"), [(32, (16, 32)), ("32x48", (48, 32)), (None, (32, 64))])
def test_boxes_follow_resizing_and_transforms(dataset, size, shape):
    image, target = FrameDataset(dataset, size=size, transform=v2.RandomHorizontalFlip(1))[0]
    assert image.shape[1:] == target["boxes"].canvas_size == shape
    rows, columns = np.nonzero(image[0].numpy())
    extent = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    assert target["boxes"].tolist() == [extent]
    assert extent[0] == shape[1] / 2


@pytest.mark.parametrize(
    ("arguments", "error_type", "message"),
    [
        ({"split": "valid"}, ParameterError, "`split` must be .* not 'valid'"),
        ({"split": "test"}, DataError, "has no test split"),
        ({"size": (32, 32)}, ParameterError, r"`size` must be N or WxH.*\(32, 32\)"),
        ({"transform": [v2.Identity()]}, ParameterError, "`transform` must be callable, not list"),
    ],
)
def test_invalid_arguments_are_rejected(dataset, arguments, error_type, message):
    with pytest.raises(error_type, match=message):
        FrameDataset(dataset, **arguments)


def test_ambiguous_labels_are_rejected(dataset):
    with pytest.raises(DataError, match="ambiguous"):
        FrameDataset(replace(dataset, label_error="The labels are ambiguous."))


def test_images_and_video_load_in_a_spawned_worker(dataset, tmp_path):
    video = FrameDataset(write_numbered_video(tmp_path / "a.mp4", 12))
    video[0]  # reading in the parent process must not prevent pickling
    loader = DataLoader(
        ConcatDataset([video, FrameDataset(dataset)]),
        batch_sampler=[[11, 0, 5], [12, 13, 14]],
        collate_fn=FrameDataset.collate_fn,
        num_workers=1,
        multiprocessing_context="spawn",
    )
    (images, video_targets), (_, targets) = loader
    numbers = [read_image_number(255 * image.permute(1, 2, 0).numpy()) for image in images]
    assert numbers == [11, 0, 5]
    assert video_targets == [{}] * 3
    assert [len(target["boxes"]) for target in targets] == [1, 2, 0]
    assert targets[0]["boxes"].canvas_size == (32, 64)


def test_torchvision_detector_trains_for_one_step(dataset):
    items = FrameDataset(dataset, transform=v2.SanitizeBoundingBoxes())
    model = ssdlite320_mobilenet_v3_large(weights_backbone=None, num_classes=len(items.class_names))
    model.transform.fixed_size = (64, 64)
    ((images, targets),) = DataLoader(items, batch_size=3, collate_fn=items.collate_fn)
    parameter = next(model.parameters())
    initial_value = parameter.detach().clone()
    loss = sum(model(images, targets).values())
    loss.backward()
    torch.optim.SGD(model.parameters(), lr=0.01).step()
    assert loss.isfinite()
    assert not torch.equal(parameter, initial_value)


def test_images_load_without_pyav(dataset):
    script = (
        "import sys; sys.modules['av'] = None\n"
        "from surgsynth import open_dataset\n"
        "from surgsynth.data.sources import StereoOptions, find_sources\n"
        "open_dataset(sys.argv[1])[0].load_image()\n"
        "next(find_sources(sys.argv[1:], StereoOptions()).sources[0].iter_frames()).load_images()"
    )
    subprocess.run([sys.executable, "-c", script, dataset.root], check=True)

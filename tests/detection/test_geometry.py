import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.ops import complete_box_iou

from surgsynth.core.geometry import resize_image
from surgsynth.core.size import Size
from surgsynth.core.types import Box
from surgsynth.detection.augmentation import Sample, augment_sample
from surgsynth.detection.box_ops import compute_ciou, convert_to_xyxy
from surgsynth.detection.config import DetectionConfig
from surgsynth.detection.letterbox import (
    letterbox_boxes,
    letterbox_image,
    resize_fast,
    unletterbox_boxes,
)

LENGTHS = st.integers(10, 100).map(lambda length: 4 * length)


def compute_bounding_box(mask):
    rows, columns = np.nonzero(mask)
    return [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]


@given(LENGTHS, LENGTHS)
def test_letterboxed_box_matches_the_image_and_round_trips(width, height):
    image_size = Size(width, height)
    input_size = Size(160, 96)
    box = Box("tip", 0.25, 0.5, 0.75, 1)
    image = np.zeros((height, width, 3), np.uint8)
    image[height // 2 :, width // 4 : 3 * width // 4] = 255
    boxes = letterbox_boxes([box], image_size, input_size)
    mask = letterbox_image(image, input_size)[..., 0] > 128
    assert boxes[0] == pytest.approx(compute_bounding_box(mask), abs=1)
    restored_boxes = unletterbox_boxes(boxes, image_size, input_size)
    assert restored_boxes[0] / (2 * image_size) == pytest.approx(box[1:], abs=1e-5)


@pytest.mark.parametrize("height", [100, 480, 720, 960, 1028, 1080, 1116, 2160])
def test_fast_resize_equals_area_interpolation_within_rounding(height, monkeypatch):
    monkeypatch.setattr(cv2, "getNumThreads", lambda: 1)
    image = np.random.default_rng(0).integers(0, 256, (height, height // 4, 3), np.uint8)
    image[: height // 2] = 255  # the largest sums must not overflow
    errors = cv2.absdiff(resize_fast(image, Size(36, 144)), resize_image(image, Size(36, 144)))
    assert errors.max() <= 1
    assert errors.mean() < 0.005  # only exact ties round differently


@pytest.mark.parametrize("seed", range(20))
def test_augmented_boxes_track_their_objects_and_are_not_flipped(seed):
    y, x = np.mgrid[:120, :160] + 0.5
    image = np.zeros((120, 160, 3), np.uint8)
    image[np.hypot((x - 60) / 14, (y - 50) / 6) < 1, 0] = 255
    image[np.hypot((x - 100) / 6, (y - 70) / 10) < 1, 2] = 255
    boxes = np.array([[46, 44, 74, 56], [94, 60, 106, 80]], np.float32)
    torch.manual_seed(seed)
    config = DetectionConfig(degrees=30, saturation=0, brightness=0)
    sample = augment_sample(Sample(image, boxes, np.array([0, 1])), config)
    assert sample.class_ids.tolist() == [0, 1]
    assert sample.boxes_xyxy[0, 0] < sample.boxes_xyxy[1, 0]
    for box, channel in zip(sample.boxes_xyxy, (0, 2), strict=True):
        assert box == pytest.approx(compute_bounding_box(sample.image[..., channel] > 127), abs=1.3)


def test_ciou_equals_torchvision_and_is_finite_for_an_empty_box():
    torch.manual_seed(0)
    first, second = convert_to_xyxy(torch.rand(2, 50, 2), torch.rand(2, 50, 2) + 0.1)
    expected = complete_box_iou(first, second).diagonal()
    assert torch.allclose(compute_ciou(first, second), expected, atol=1e-5)
    empty_box = torch.zeros(1, 4, requires_grad=True)
    compute_ciou(empty_box, second[:1]).sum().backward()
    assert empty_box.grad.isfinite().all()

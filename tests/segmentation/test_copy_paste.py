import cmath

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from surgsynth.core.size import Size
from surgsynth.core.types import Box
from surgsynth.data.tensor_cache import TensorCache
from surgsynth.segmentation.blending import Canvas
from surgsynth.segmentation.copy_paste import CopyPasteAugmenter, create_cutouts
from surgsynth.segmentation.cutouts import Transform
from surgsynth.segmentation.erasing import InstrumentEraser
from surgsynth.segmentation.grabcut import segment_with_grabcut
from surgsynth.segmentation.masks import SegmentedFrame, compute_convex_fov_mask, crop_to_box
from surgsynth.segmentation.poses import PoseRules
from surgsynth.segmentation.shaft import estimate_shaft_direction

SIZE = Size(160, 120)
TIP_LENGTH = 24
SHAFT_COLOR = (200, 200, 205)


def render_tissue(seed=0, size=SIZE):
    noise = np.random.default_rng(seed).normal(0, 12, (size.height, size.width, 3))
    return (cv2.GaussianBlur(noise, (0, 0), 1) + np.array([170, 70, 70])).astype(np.uint8)


def render_frame(*tools, seed=0):
    """Each tool is (tip, degrees, class name): a gray shaft, with a box around its green tip."""
    image = render_tissue(seed)
    boxes = []
    masks = []
    for tip, degrees, class_name in tools:
        layer = np.zeros_like(image)
        direction = cmath.exp(1j * np.radians(degrees))
        for length, color in ((2000, SHAFT_COLOR), (TIP_LENGTH, (30, 220, 30))):
            ends = [(round(z.real), round(z.imag)) for z in (tip, tip + length * direction)]
            cv2.line(layer, *ends, color, 5)
        masks.append(layer.any(2).view(np.uint8))
        boxes.append(Box(class_name, *find_tip_bounds(layer).tolist()))
        image[layer.any(2)] = layer[layer.any(2)]
    return SegmentedFrame(image, tuple(boxes), tuple(masks))


def compute_tip_mask(image):
    return image[..., 1].astype(float) - image[..., 0] > 50


def find_tip_bounds(image):
    x, y, width, height = cv2.boundingRect(compute_tip_mask(image).astype(np.uint8))
    return np.array([x, y, x + width, y + height]) / (2 * image.shape[1::-1])


def infer_rules(frames):
    return PoseRules.from_data([frame.boxes for frame in frames], create_cutouts(frames))


def make_augmenter(frames):
    images = TensorCache(torch.from_numpy(frame.image) for frame in frames)
    layouts = [frame.boxes for frame in frames]
    return CopyPasteAugmenter(frames, infer_rules(frames), images, layouts)


def render_two_hands(count=8, names=("a", "b")):
    return [
        render_frame((50 + 30j + 6j * index, 180, names[0]), (110 + 80j - 4j * index, 0, names[1]))
        for index in range(count)
    ]


@given(st.floats(0, 360))
def test_grabcut_segments_a_shaft_in_any_direction(degrees):
    image, boxes, (expected_mask,) = render_frame((80 + 60j, degrees, "probe"))
    direction = estimate_shaft_direction(image, compute_convex_fov_mask(image), boxes[0])
    assert abs(cmath.phase(direction / cmath.exp(1j * np.radians(degrees)))) < np.radians(11)
    (mask,) = segment_with_grabcut(image, boxes).masks
    assert mask[expected_mask > 0].mean() > 0.8
    assert mask.sum() < 2.5 * expected_mask.sum()


@given(st.floats(0, 360), st.floats(-3.2, 3.2), st.floats(-0.2, 0.3), st.booleans())
def test_pasted_tool_is_opaque_has_a_tight_box_and_reaches_the_boundary(
    degrees, rotation, log_scale, is_mirrored
):
    (cutout,) = create_cutouts([render_frame((70 + 55j, degrees, "probe"))])
    canvas = Canvas(render_tissue(1), (), [])
    transform = Transform(cmath.exp(complex(log_scale, rotation)), 85 + 62j, is_mirrored)
    assert canvas.paste_cutout(cutout, transform, np.ones(3))
    assert np.abs((canvas.boxes[0][1:] - find_tip_bounds(canvas.image)) * (2 * SIZE)).max() < 4
    shaft_mask = canvas.image[..., 2] > 130
    assert shaft_mask.sum() > shaft_mask[1:-1, 1:-1].sum()
    assert np.median(canvas.image[shaft_mask], axis=0) == pytest.approx(SHAFT_COLOR, abs=10)


def test_pasted_tool_occludes_no_tip_and_stays_in_the_field_of_view():
    fov_mask = cv2.circle(np.zeros(SIZE[::-1], np.uint8), (80, 60), 65, 1, -1)
    frames = []
    for index in range(6):
        image, boxes, (mask,) = render_frame((60 + 8 * index + 60j, 60 * index, f"tool{index}"))
        frames.append(SegmentedFrame(image * fov_mask[..., None], boxes, (mask & fov_mask,)))
    composites = list(map(make_augmenter(frames), range(40)))
    assert np.mean([len(composite.boxes) for composite in composites]) > 2
    for image, boxes, _, source_indices in composites:
        assert len(boxes) == 1 + len(source_indices)
        assert all(crop_to_box(compute_tip_mask(image), box).mean() > 0.1 for box in boxes)
        assert not image[cv2.dilate(fov_mask, np.ones((11, 11))) == 0].any()


def test_rare_classes_are_pasted_as_often_as_common_ones():
    frames = [render_frame((50 + 40j, 180, "common"), (50 + 90j, 170, "common")) for _ in range(9)]
    frames.append(render_frame((110 + 40j, 0, "rare"), (110 + 90j, 10, "rare")))
    augmenter = make_augmenter(frames)
    pasted_boxes = [box for seed in range(80) for box in augmenter(seed).boxes[2:]]
    assert 0.35 < np.mean([box.name == "rare" for box in pasted_boxes]) < 0.65
    assert np.array_equal(augmenter(3).image, make_augmenter(frames)(3).image)


def test_two_hands_are_replaced_and_keep_their_count_and_sides():
    frames = render_two_hands()
    composites = list(map(make_augmenter(frames), range(40)))
    assert np.mean([len(composite.boxes) for composite in composites]) > 1.8
    for image, boxes, _, _ in composites:
        assert len({box.name for box in boxes}) == len(boxes)
        assert all((box.x1 > 0.5) == (box.name == "b") for box in boxes)
        unlabelled_tips = compute_tip_mask(image)
        for box in boxes:
            crop_to_box(unlabelled_tips, box)[:] = False
        assert unlabelled_tips.sum() < 20


@pytest.mark.parametrize(
    ("frames", "mirrored", "rotated"),
    [
        (render_two_hands(), [], []),
        ([render_frame((80 + 60j, 70 * index, "a")) for index in range(5)], ["a"], ["a"]),
        ([render_frame((80 + 60j, 3 * index, "a")) for index in range(5)], ["a"], []),
        ([render_frame((80 + 60j, 70 * index, "tip_L")) for index in range(5)], [], []),
    ],
)
def test_pose_rules_follow_the_data(frames, mirrored, rotated):
    rules = infer_rules(frames)
    assert (rules.mirrored, rules.rotated) == (mirrored, rotated)


def test_eraser_restores_a_fixed_background_from_other_frames():
    erased = InstrumentEraser(render_two_hands()).erase_instruments(0)
    assert np.array_equal(erased, render_tissue())


@pytest.mark.parametrize("box_xyxy", [(0, 0, 1, 1), (0.5, 0.5, 0.5001, 0.5001), (0.99, 0, 1, 1)])
@pytest.mark.parametrize(
    "image", [render_tissue(), 0 * render_tissue(), render_tissue(size=Size(600, 16))]
)
def test_degenerate_frames_and_boxes_give_valid_labels(image, box_xyxy):
    frames = [segment_with_grabcut(image, boxes) for boxes in [(Box("probe", *box_xyxy),), ()]]
    augmenter = make_augmenter(frames)
    for seed in range(6):
        boxes = augmenter(seed).boxes
        assert all(0 <= x1 < x2 <= 1 and 0 <= y1 < y2 <= 1 for _, x1, y1, x2, y2 in boxes)

import copy

import pytest
import torch
from torch import nn

from surgsynth.core.size import Size
from surgsynth.detection.data import Batch
from surgsynth.detection.methods.yolov5n.anchors import fit_anchors, match_anchors
from surgsynth.detection.methods.yolov5n.config import YoloConfig
from surgsynth.detection.methods.yolov5n.loss import compute_yolo_losses
from surgsynth.detection.methods.yolov5n.network import ANCHORS, YoloNetwork
from surgsynth.detection.methods.yolov5n.optimizer import AccumulatingSGD
from surgsynth.models.spec import ModelSpec


def build_network(class_count):
    classes = dict.fromkeys(map(str, range(class_count)), 1)
    spec = ModelSpec(
        task="detection", method="yolov5n", size=Size(64, 64), seed=0, classes=classes, config={}
    )
    return YoloNetwork(spec, YoloConfig())


@pytest.mark.parametrize(("class_count", "expected"), [(2, 1_766_623), (80, 1_872_157)])
def test_parameter_count_equals_the_published_one(class_count, expected):
    parameters = build_network(class_count).parameters()
    assert sum(parameter.numel() for parameter in parameters) == expected


def test_box_is_assigned_to_its_cell_and_two_neighbors_for_each_matching_anchor():
    network = build_network(2)
    images = torch.zeros(2, 3, 64, 64)
    levels = [
        (boxes.detach().requires_grad_(), logits.detach())
        for boxes, logits in network.forward_raw(images)
    ]
    # The box is 6 x 6 px, and its center is at cell coordinates x = 2.25, y = 4.75.
    boxes = torch.tensor([[[0, 0, 1, 1]], [[15, 35, 21, 41]]]).float()
    batch = Batch(images, boxes, torch.tensor([[-1], [1]]))
    sum(compute_yolo_losses(levels, network.anchors, batch).values()).backward()
    matches = levels[0][0].grad.any(-1).nonzero().tolist()
    assert matches == [[1, 4, 1, 0], [1, 4, 2, 0], [1, 5, 2, 0]]
    assert levels[1][0].grad is None


def test_network_overfits_one_batch():
    torch.manual_seed(0)
    network = build_network(2)
    images = torch.full((2, 3, 64, 64), -1.0)
    images[0, 0, 8:28, 30:46] = 1
    images[1, 2, 34:50, 6:36] = 1
    target_boxes = torch.tensor([[[30, 8, 46, 28]], [[6, 34, 36, 50]]]).float()
    batch = Batch(images, target_boxes, torch.tensor([[0], [1]]))
    optimizer = torch.optim.Adam(network.parameters(), 3e-3)
    for _ in range(120):
        losses = compute_yolo_losses(network.forward_raw(images), network.anchors, batch)
        sum(losses.values()).backward()
        optimizer.step()
        optimizer.zero_grad()
    boxes, scores = network(images)
    best_indices = scores.flatten(1).argmax(1)
    assert (best_indices % 2).tolist() == [0, 1]
    assert torch.allclose(boxes[[0, 1], best_indices // 2], target_boxes[:, 0], atol=3)


def test_anchors_are_refitted_only_if_boxes_match_none():
    anchors = torch.tensor(ANCHORS).float()
    thin_box_wh = torch.tensor([[2.0, 90], [2, 150], [100, 2]])
    assert fit_anchors(anchors, torch.tensor([[20.0, 12]])).equal(anchors)
    assert match_anchors(thin_box_wh, fit_anchors(anchors, thin_box_wh).view(-1, 2)).any(1).all()


def test_four_batches_after_warmup_equal_one_step_of_torch_sgd():
    torch.manual_seed(0)
    layer = nn.Linear(3, 2)
    optimizer = AccumulatingSGD(layer, YoloConfig(batch=16), warmup_steps=1)
    optimizer.state[layer.weight]["batches"] = torch.ones(())
    reference = copy.deepcopy(layer)
    groups = [{"params": reference.weight, "weight_decay": 0.0005}, {"params": reference.bias}]
    reference_optimizer = torch.optim.SGD(groups, 0.01, 0.937, nesterov=True)
    for batches in torch.randn(5, 4, 16, 3):
        for batch in batches:
            layer(batch).square().mean().backward()
            reference(batch).square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()
        reference_optimizer.step()
        reference_optimizer.zero_grad()
    assert optimizer.update_count == 5
    assert all(map(torch.allclose, layer.parameters(), reference.parameters()))

import pytest
import torch
from torch.nn import functional as F

from surgsynth import open_dataset
from surgsynth.core.size import Size
from surgsynth.data.tensor_cache import TensorCache
from surgsynth.data.transforms import images_to_tensor
from surgsynth.synthesis.data import TrainingData
from surgsynth.synthesis.validation import Validator

CPU = torch.device("cpu")


class StubGenerator:
    """Returns fixed images, indexed by seed."""

    def __init__(self, images):
        self.frames = images_to_tensor(images, CPU)

    def sample_layout(self, seed):
        return ()

    def generate_batches(self, seeds, conditions):
        yield self.frames[torch.tensor(seeds, dtype=torch.long) % len(self.frames)]


def test_validation_detects_memorization_and_mode_collapse(scene_data):
    dataset = open_dataset(scene_data)
    train, val, test = (
        TensorCache.from_frames(dataset.split(split), Size(64, 48))
        for split in ("train", "val", "test")
    )
    data = TrainingData(train, torch.zeros(len(train), dtype=torch.long), len(train) * [()], val)
    validator = Validator(data, lambda frames: F.pixel_unshuffle(frames, 2), CPU)
    test_images = next(test.iter_batches(64))

    novel = validator(StubGenerator(test_images))
    memorized = validator(StubGenerator(next(train.iter_batches(64))))
    collapsed = validator(StubGenerator(test_images[:1]))
    assert novel.metrics == pytest.approx({"novelty": 1, "diversity": 1}, abs=0.25)
    assert memorized.metrics["novelty"] == 0
    assert collapsed.metrics["diversity"] == pytest.approx(0, abs=1e-5)
    assert novel.score < memorized.score


def test_diversity_of_a_rare_class_uses_extra_samples():
    modes = torch.tensor([0, 255], dtype=torch.uint8).view(2, 1, 1, 1).expand(2, 8, 8, 3)
    classes = torch.tensor([0] * 58 + [1] * 6)
    data = TrainingData(TensorCache(modes.repeat(32, 1, 1, 1)), classes, 64 * [()], TensorCache([]))
    generator = StubGenerator(modes[[0, 1] * 29 + [0] * 6])  # class 1 first gets only one mode
    assert Validator(data, None, CPU)(generator).metrics["diversity"] > 0.8

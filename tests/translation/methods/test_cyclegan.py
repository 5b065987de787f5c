import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import surgsynth
from surgsynth.core.size import Size
from surgsynth.data.tensor_cache import TensorCache
from surgsynth.models.spec import ModelSpec
from surgsynth.runtime.device import Runtime
from surgsynth.training.method import Step
from surgsynth.translation.data import Domain, DomainPair
from surgsynth.translation.methods.cyclegan.augmentation import augment_views
from surgsynth.translation.methods.cyclegan.config import CycleGanConfig
from surgsynth.translation.methods.cyclegan.image_pool import ImagePool
from surgsynth.translation.methods.cyclegan.method import CycleGanMethod
from surgsynth.translation.methods.cyclegan.modules import Discriminator
from surgsynth.translation.methods.cyclegan.network import CycleGanNetwork
from tests.helpers import have_equal_tensors

TINY_CONFIG = CycleGanConfig(width=4, blocks=1, history=2)


def create_spec(method="cross-domain"):
    return ModelSpec(task="translation", method=method, size=(32, 32), seed=0, config={})


def create_domain(*intensities):
    """Return a domain of one frame, whose views are identified by their uniform intensities."""
    images = TensorCache(torch.full((40, 40, 3), value, dtype=torch.uint8) for value in intensities)
    return Domain(images, [tuple(range(len(intensities)))])


def test_networks_match_engelhardt_et_al():
    network = CycleGanNetwork(create_spec(), CycleGanConfig())
    assert round(sum(parameter.numel() for parameter in network.parameters()) / 1e6, 1) == 9.0
    assert Discriminator(4)(torch.zeros(2, 3, 64, 96)).shape == (2, 1, 1, 1)


def test_right_view_is_conditioned_on_the_generated_left_view():
    network = CycleGanNetwork(create_spec(), TINY_CONFIG)
    left, right, style = torch.randn(3, 1, 3, 32, 32)
    outputs = network(torch.cat([left, right]), style)
    assert torch.allclose(outputs[:1], network.generator(torch.cat([left, style], 1)))
    assert torch.allclose(outputs[1:], network.generator(torch.cat([right, outputs[:1]], 1)))


@pytest.mark.parametrize(
    ("name", "progress", "expected"),
    [("cross-domain", 0.2, [20]), ("cross-domain", 0.8, [60, 120]), ("cyclegan", 0.8, [60])],
)
def test_each_stage_samples_from_its_domains(name, progress, expected):
    mono = DomainPair(create_domain(20), create_domain(250))
    main = DomainPair(create_domain(60, 120), create_domain(200))
    runtime = Runtime.create("cpu", "float32")
    method = CycleGanMethod(create_spec(name), TINY_CONFIG, [mono, main], runtime)
    batches = []
    method.network.register_forward_pre_hook(lambda _, inputs: batches.append(inputs[0]))
    assert method.phases[0].compute_losses(Step(0, progress)).keys() == {"adversarial", "cycle"}
    intensities = sorted((127.5 * (batches[0].mean((1, 2, 3)) + 1)).tolist())
    assert intensities == pytest.approx(expected, rel=0.11)


@given(st.integers(0, 2**32 - 1))
def test_augmentation_preserves_disparity_sign_and_uses_one_gain(seed):
    views = torch.full((2, 3, 50, 100), -0.5)
    views[0, ..., 52:56] = 0.5
    views[1, ..., 42:46] = 0.5
    torch.manual_seed(seed)
    left, right = augment_views(views, Size(80, 40))[:, 0, 20]
    assert 6 <= left.argmax() - right.argmax() <= 12
    assert left.min().isclose(right.min())


def test_full_image_pool_returns_earlier_fakes_half_the_time():
    torch.manual_seed(0)
    pool = ImagePool(50, Size(1, 1))
    fakes = torch.linspace(-1, 1, 250)
    outputs = torch.cat([pool(fake.expand(1, 3, 1, 1))[:, 0, 0, 0] for fake in fakes])
    assert outputs[:50].equal(fakes[:50])
    assert 0.4 < (outputs[50:] < fakes[50:]).float().mean() < 0.6
    assert (outputs <= fakes).all()


@pytest.mark.parametrize("method", ["cross-domain", "cyclegan"])
def test_default_budget_is_the_epochs_and_training_is_deterministic(tmp_path, footage, method):
    config = TINY_CONFIG.model_dump() | {"mono_epochs": 1, "stereo_epochs": 1, "reviews": 2}
    for run in "ab":
        result = surgsynth.train_translation(
            footage.pairs, footage.pairs, tmp_path / run, method=method, config=config, device="cpu"
        )
    assert result.steps == 2 * len(list((footage.pairs / "left").iterdir()))
    assert have_equal_tensors(*(tmp_path / run / "checkpoint.safetensors" for run in "ab"))
    assert surgsynth.translate(tmp_path / "a", footage.clip, tmp_path / "out.mp4").frames == 12

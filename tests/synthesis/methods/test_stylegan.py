import math
from contextlib import nullcontext

import numpy as np
import pytest
import torch

from surgsynth import load_model, train_synthesis
from surgsynth.core.size import Size
from surgsynth.data.tensor_cache import TensorCache
from surgsynth.errors import ParameterError
from surgsynth.models.model import read_model
from surgsynth.models.spec import ModelSpec
from surgsynth.runtime.device import Runtime
from surgsynth.synthesis.data import TrainingData
from surgsynth.synthesis.methods.stylegan import method as method_module
from surgsynth.synthesis.methods.stylegan import resampling
from surgsynth.synthesis.methods.stylegan.config import AdaConfig, StyleGanConfig
from surgsynth.synthesis.methods.stylegan.discriminator import Discriminator
from surgsynth.synthesis.methods.stylegan.generator import Generator
from surgsynth.synthesis.methods.stylegan.method import StyleGanMethod
from surgsynth.synthesis.network import Condition
from surgsynth.training.checkpoint import TrainingState
from surgsynth.training.method import Step
from surgsynth.training.step_runner import StepRunner
from tests.helpers import have_equal_tensors, save_frames

TINY_CONFIG = {"width": 8, "batch": 4, "reviews": 1}
CPU = Runtime.create("cpu", "float32")
requires_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="Requires CUDA.")


def create_spec(size, class_names=()):
    classes = dict.fromkeys(class_names, 1)
    return ModelSpec(task="synthesis", method="ada", size=size, seed=0, classes=classes, config={})


def create_method(size=(32, 32), runtime=CPU, **config):
    frames = TensorCache(torch.randint(256, (4, *size[::-1], 3), dtype=torch.uint8))
    data = TrainingData(frames, torch.tensor([0, 1, 0, 1]), [], TensorCache([]))
    spec = create_spec(Size(*size), "ab")
    return StyleGanMethod(spec, AdaConfig(**TINY_CONFIG | config), data, runtime)


def iter_kernel_gradients(method):
    """Yield, for each phase, the gradients of its 3x3 kernels."""
    for phase in method.phases:
        phase.load_static_inputs()
        with method.runtime.autocast():
            loss = sum(phase.compute_losses(Step(0, 0)).values())
        kernels = [parameter for parameter in phase.parameters() if parameter.shape[2:] == (3, 3)]
        yield torch.autograd.grad(loss, kernels)


def flatten_tensors(tensors):
    return torch.cat([tensor.flatten() for tensor in tensors])


def remove_compile_thresholds(monkeypatch):
    monkeypatch.setattr(method_module, "MIN_COMPILED_ACTIVATIONS", 0)
    monkeypatch.setattr(resampling, "MIN_COMPILED_ELEMENTS", 0)


@pytest.fixture(autouse=True)
def fixed_seed():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    ("base", "expected"), [(16384, (23_191_522, 24_001_089)), (32768, (28_458_402, 28_864_129))]
)
def test_networks_have_the_published_parameter_counts(base, expected):
    config = StyleGanConfig(channel_base=base)
    with torch.device("meta"):
        generator = Generator(create_spec(Size(256, 256)), config)
        networks = generator, Discriminator(generator.shapes, 0, config)
    assert tuple(sum(map(torch.numel, network.parameters())) for network in networks) == expected


@pytest.mark.parametrize(
    ("size", "precision"), [((32, 32), "float32"), ((75, 41), "float32"), ((33, 64), "bfloat16")]
)
def test_every_phase_has_finite_nonzero_gradients_at_any_size(size, precision):
    method = create_method(size, Runtime.create("cpu", precision), p=0.8)
    assert [phase.interval for phase in method.phases] == [1, 4, 1, 16]
    for gradients in iter_kernel_gradients(method):
        assert all(0 < gradient.abs().sum() < math.inf for gradient in gradients)
    assert next(method.network.generate_batches([0], [Condition(1)])).shape == (1, 3, *size[::-1])


def test_zero_weights_remove_the_penalty_phases():
    method = create_method(path_weight=0, r1_gamma=0)
    assert [phase.name for phase in method.phases] == ["generator", "discriminator"]


@requires_cuda
def test_cuda_graph_losses_match_eager_losses():
    def iter_losses(use_cuda_graphs):
        torch.manual_seed(0)
        runtime = Runtime.create("cuda", "float32")
        method = create_method((40, 32), runtime, p=0.5, learning_rate=1e-4)
        step_runner = StepRunner(TrainingState(method), runtime, use_cuda_graphs)
        for index in (0, 1, 4, 16, 17, 32, 36, 48):
            torch.manual_seed(index)
            values = step_runner(Step(index, 0))
            yield from (value for name, value in values.items() if name.endswith(" loss"))

    assert list(iter_losses(True)) == pytest.approx(list(iter_losses(False)), rel=0.02)


@requires_cuda
def test_compiled_gradients_match_eager_gradients(monkeypatch):
    def compute_gradients(use_compile):
        torch.manual_seed(0)
        runtime = Runtime.create("cuda", "float32")
        method = create_method((40, 32), runtime, p=0.5, compile=use_compile)
        return list(map(flatten_tensors, iter_kernel_gradients(method)))

    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    remove_compile_thresholds(monkeypatch)
    for compiled, eager in zip(compute_gradients(True), compute_gradients(False), strict=True):
        assert (compiled - eager).norm() < 0.01 * eager.norm()


@pytest.mark.parametrize("use_compile", [False, True])
def test_compile_setting_controls_every_use_of_the_compiler(monkeypatch, use_compile):
    probed_devices = []
    compiled_names = set()

    def record_probe(device):
        probed_devices.append(device)
        return True

    def record_compile(function, **options):
        compiled_names.add(getattr(function, "__name__", type(function).__name__))
        return function

    remove_compile_thresholds(monkeypatch)
    monkeypatch.setattr(torch, "compile", record_compile)
    monkeypatch.setattr(method_module, "can_compile", record_probe)  # it also calls the compiler
    monkeypatch.setattr(resampling, "can_compile", record_probe)
    monkeypatch.setattr(resampling, "_compile_stencil", resampling._compile_stencil.__wrapped__)
    method = create_method(compile=use_compile)
    StepRunner(TrainingState(method), CPU, use_cuda_graphs=False)(Step(0, 0))
    expected = {"synthesize", "Discriminator", "_apply_stencil"} if use_compile else set()
    assert (compiled_names, bool(probed_devices)) == (expected, use_compile)


def test_traced_networks_match_eager_networks():
    method = create_method((40, 27))
    noise = torch.randn(4, *method.network.noise_shape)
    classes = torch.tensor([0, 1, 1, 0])
    parameters = [*method.network.parameters(), *method.discriminator.parameters()]

    def compute_logits():
        return method.discriminator(method.network(noise, classes, None), classes)

    def append_gradients(logits):
        return flatten_tensors([logits, *torch.autograd.grad(logits.sum(), parameters)])

    traced = append_gradients(torch.compile(compute_logits, backend="eager", fullgraph=True)())
    assert (traced - append_gradients(compute_logits())).norm() < 1e-4 * traced.norm()


def test_micro_batches_contain_whole_groups():
    assert create_method(batch=24).micro_batch_size == 24
    assert create_method(batch=24, at_once=11).micro_batch_size == 8
    assert create_method(batch=24, at_once=20).micro_batch_size == 12
    assert {phase.accumulation_steps for phase in create_method(batch=24, at_once=1).phases} == {6}
    with pytest.raises(ParameterError, match="multiple of 8"):
        create_method(runtime=Runtime(CPU.device, CPU.dtype, world_size=2))


def test_presets_match_table_s1_and_can_be_overridden():
    def read_values(**overrides):
        config = StyleGanConfig.read(overrides, StyleGanConfig.presets["cpu"])
        return config.width, config.batch, config.learning_rate, config.group, config.mirror

    assert StyleGanConfig.read({"preset": "paper"}) == StyleGanConfig()
    assert read_values(preset="Knotting-Conditional") == (512, 32, 0.002, 4, False)
    assert read_values(preset="go_around_conditional", width=64) == (64, 32, 0.001, 8, False)
    assert read_values(preset="neurosurgery") == (512, 32, 0.001, 4, True)
    with pytest.raises(ParameterError, match="presets are: paper"):
        read_values(preset="x")
    with pytest.raises(ParameterError, match="multiple of group"):
        read_values(batch=6)


def test_resumed_run_equals_uninterrupted_run_including_p(tmp_path, scene_data):
    config = TINY_CONFIG | {"target": 0.01, "adaptation_kimg": 0.1, "mirror": True}
    options = {"method": "ada", "size": 32, "config": config, "device": "cpu"}
    data = scene_data / "images/train"
    uninterrupted = train_synthesis(data, tmp_path / "uninterrupted", steps=18, **options)
    for steps in (6, 18):
        resumed = train_synthesis(data, tmp_path / "resumed", steps=steps, **options)
    assert have_equal_tensors(uninterrupted.model, resumed.model)
    assert resumed.figures["p"] == uninterrupted.figures["p"] > 0


def test_class_conditioning_learns_the_color_of_each_class(tmp_path):
    for name, color in [("red", [200, 40, 40]), ("blue", [40, 40, 200])]:
        images = torch.tensor(color) + 10 * torch.randn(8, 16, 16, 3)
        save_frames(tmp_path / "data" / name, images.numpy())
    config = TINY_CONFIG | {"width": 16, "batch": 8, "learning_rate": 0.01}
    options = {"method": "diffaugment", "condition": "class", "config": config}
    train_synthesis(tmp_path / "data", tmp_path / "run", steps=120, **options)
    generator = load_model(tmp_path / "run")
    for name, sign in [("red", 1), ("blue", -1)]:
        images = np.stack([sample.image for sample in generator.generate(8, category=name)])
        assert len(images) == 8
        assert sign * (images[..., 0].mean() - images[..., 2].mean()) > 60


@pytest.mark.parametrize("method", ["fast", "diffaugment", "ada"])
def test_fine_tuning_inherits_weights_and_can_add_classes(tmp_path, scene_data, method):
    parent_run = tmp_path / "parent"
    parent_data = scene_data / "images/val"
    config = TINY_CONFIG | {"width": 16, "learning_rate": 1e-4}
    train_synthesis(parent_data, parent_run, method=method, size=32, steps=1, config=config)
    options = {"method": method, "start_from": parent_run, "steps": 1, "seed": 1}
    train_synthesis(scene_data, tmp_path / "child", condition="class", **options)
    parent_weights, parent = read_model(parent_run, "synthesis")
    child_weights, child = read_model(tmp_path / "child", "synthesis")
    keys = [key for key, tensor in parent_weights.items() if tensor.shape[2:] == (3, 3)]
    parent_kernels = flatten_tensors(parent_weights[key] for key in keys)
    child_kernels = flatten_tensors(child_weights[key] for key in keys)
    assert parent_kernels.std() > 20 * (child_kernels - parent_kernels).abs().max()
    assert (child.spec.parent, child.spec.size) == (parent.digest, parent.spec.size)
    assert set(child.training_digests) > set(parent.training_digests)
    with pytest.raises(ParameterError, match="another shape"):
        train_synthesis(scene_data, tmp_path / "wider", config={"width": 32}, **options)
    options["start_from"] = parent_run / "model.safetensors"
    with pytest.raises(ParameterError, match="checkpoint") if method == "fast" else nullcontext():
        train_synthesis(parent_data, tmp_path / "from_file", **options)


def test_box_conditioning_is_unsupported(tmp_path, scene_data):
    with pytest.raises(ParameterError, match="`method='ada'` does not support `condition='boxes'`"):
        train_synthesis(scene_data, tmp_path, method="ada", condition="boxes")

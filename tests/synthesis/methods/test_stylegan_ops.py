import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.nn import functional as F

from surgsynth.nn import winograd
from surgsynth.runtime.device import Runtime
from surgsynth.synthesis.methods.stylegan import diffaugment
from surgsynth.synthesis.methods.stylegan.ada import MAX_PROBABILITY, Ada, warp_frames
from surgsynth.synthesis.methods.stylegan.config import AdaConfig
from surgsynth.synthesis.methods.stylegan.ops import (
    SAME,
    ConvOptions,
    activate_,
    convolve,
    sample_grid,
)
from surgsynth.synthesis.methods.stylegan.resampling import blur, downsample_2x, upsample_2x

CPU = Runtime.create("cpu", "float32")


@pytest.fixture(autouse=True)
def fixed_seed():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    ("options", "shape"),
    [
        (SAME, (2, 48, 24, 28)),
        (SAME._replace(transposed=True), (1, 48, 68, 72)),
        (SAME, (2, 48, 5, 3)),
        (ConvOptions(stride=2), (2, 48, 9, 7)),
        (ConvOptions(stride=2, transposed=True), (2, 48, 4, 3)),
    ],
)
def test_convolution_and_its_gradient_penalty_match_pytorch(monkeypatch, options, shape):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX2")
    x = torch.randn(shape).contiguous(memory_format=torch.channels_last).requires_grad_()
    weight = torch.randn((48, 56, 3, 3) if options.transposed else (56, 48, 3, 3)) / 20
    builtin = F.conv_transpose2d if options.transposed else F.conv2d
    weight.requires_grad_()
    assert winograd.is_applicable(x, weight) == (shape[2] > 9)

    def compute_derivatives(output):
        (gradient,) = torch.autograd.grad(output.tanh().sum(), x, create_graph=True)
        return output, gradient, *torch.autograd.grad(gradient.square().sum(), [x, weight])

    expected_tensors = compute_derivatives(builtin(x, weight, None, *options[:2]))
    actual_tensors = compute_derivatives(convolve(x, weight, options))
    for actual, expected in zip(actual_tensors, expected_tensors, strict=True):
        assert (actual - expected).norm() < 1e-4 * expected.norm()


def test_resampling_matches_the_published_filter_and_has_second_derivatives():
    x = torch.randn(1, 1, 3, 5, dtype=torch.float64, requires_grad=True)
    taps = torch.tensor([1, 3, 3, 1], dtype=torch.float64) / 4
    expected = F.conv_transpose2d(x, torch.outer(taps, taps)[None, None], stride=2, padding=1)
    assert torch.allclose(upsample_2x(x, use_compile=False), expected)

    def apply_filters(x):
        x = upsample_2x(x, use_compile=False).square()
        return blur(downsample_2x(x, use_compile=False), padding=2, use_compile=False)

    assert gradcheck(apply_filters, x)
    assert gradgradcheck(apply_filters, x)


def test_activation_and_grid_sampling_have_second_derivatives():
    x = (200 * torch.randn(1, 2, 5, 4, dtype=torch.float64)).requires_grad_()
    grid = torch.rand(1, 3, 3, 2, dtype=torch.float64) * 2 - 1
    assert torch.equal(activate_(x.clone()), F.leaky_relu(x, 0.2).clamp(-256, 256))

    def compute_gradient(x):
        output = sample_grid(activate_(x.clone()), grid)
        return torch.autograd.grad(output.square().sum(), x, create_graph=True)

    assert gradcheck(compute_gradient, x)


def test_warp_is_exact_for_integer_shifts_and_reflects_at_edges():
    frames = torch.randn(1, 3, 20, 24)
    assert torch.allclose(warp_frames(frames, torch.eye(3)[None]), frames, atol=1e-4)
    smooth = F.interpolate(torch.randn(1, 3, 3, 3), (20, 24), mode="bicubic")
    shifted = warp_frames(smooth, torch.tensor([[[1.0, 0, 9], [0, 1, 0], [0, 0, 1]]]))
    assert torch.allclose(shifted[..., :15], smooth[..., 9:], atol=1e-3)
    assert (shifted[..., 15:] - smooth.flip(3)[..., 1:10]).abs().mean() < 0.05


def test_ada_applies_each_transform_with_probability_p():
    frames = torch.rand(1, 3, 16, 16).expand(400, -1, -1, -1)
    for p in (0, 0.05, 0.8):
        changes = (Ada(AdaConfig(p=p), CPU)(frames) - frames).abs().amax((1, 2, 3))
        # Of 13 transforms, the two rotations share one `p`, and three can sample the identity.
        unchanged_fraction = (1 - p) ** 9 * (1 - p / 2) ** 2 * (1 - 0.75 * p)
        assert float((changes < 1e-3).float().mean()) == pytest.approx(unchanged_fraction, abs=0.06)


def test_adaptive_p_follows_the_real_logits_within_its_bounds():
    augment = Ada(AdaConfig(batch=100, adaptation_kimg=4), CPU)

    def adapt_p(step_count, logits):
        for step in range(step_count):
            augment.record_logits(torch.tensor(logits))
            augment.update_probability(step)
        return augment.get_metrics()["p"]

    assert adapt_p(8, [2.0, 1.0]) == pytest.approx(0.2)
    assert adapt_p(80, [2.0, 1.0]) == pytest.approx(MAX_PROBABILITY)
    assert adapt_p(80, [2.0, 1.0, -1.0]) == 0


def test_diffaugment_translates_by_an_eighth_and_cuts_out_half_the_size():
    ones = torch.ones(300, 1, 32, 48)
    shifted = diffaugment._apply_translation(ones)
    assert (shifted.amax(3).sum(2).min(), shifted.amax(2).sum(2).min()) == (28, 42)
    cutout_areas = (1 - diffaugment._apply_cutout(ones)).sum((1, 2, 3))
    assert 8 * 12 <= cutout_areas.min() < cutout_areas.max() == 16 * 24

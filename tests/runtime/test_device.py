"""Device selection, and the process-wide state that the Python API must not change."""

import ctypes
import platform
import sys
from unittest.mock import Mock

import pytest
import torch

from surgsynth import SurgsynthError, cli
from surgsynth.runtime import device as device_module
from surgsynth.runtime.device import Runtime


@pytest.fixture
def unsupported_gpu(monkeypatch):
    create_ones = torch.ones

    def create_ones_or_fail(*shape, device):
        if device.type == "cuda":
            raise torch.AcceleratorError("CUDA error: no kernel image is available\nMore text")
        return create_ones(*shape, device=device)

    monkeypatch.setattr(torch, "ones", create_ones_or_fail)
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("cuda"))
    monkeypatch.setattr(torch.accelerator, "device_count", lambda: 1)
    device_module._select_default_device.cache_clear()
    yield
    device_module._select_default_device.cache_clear()


def test_auto_falls_back_to_cpu_with_one_note(unsupported_gpu, caplog):
    assert [Runtime.create("auto").device.type for _ in range(2)] == ["cpu", "cpu"]
    (note,) = caplog.messages
    assert "no kernel image is available). Using the CPU" in note


def test_explicit_unsupported_gpu_raises(unsupported_gpu):
    with pytest.raises(SurgsynthError, match=r"no kernel image.*`device='cpu'`"):
        Runtime.create("cuda")


def test_only_the_command_line_calls_mallopt(monkeypatch):
    libc = Mock()
    monkeypatch.setattr(ctypes, "CDLL", lambda _: libc)
    monkeypatch.setattr(platform, "libc_ver", lambda: ("glibc", "2.40"))
    Runtime.create("cpu")
    assert not libc.mallopt.called
    monkeypatch.setattr(sys, "argv", ["surgsynth", "--help"])
    with pytest.raises(SystemExit):
        cli.main()
    assert libc.mallopt.call_count == 2

"""The demo's minimum step count and its log. `test_package.py` runs the whole demo."""

import logging
from functools import partial

import pytest

import surgsynth
from surgsynth.demo_pipeline.context import DemoContext
from surgsynth.models.model import read_model_header
from tests.helpers import ROOT, set_min_steps


@pytest.mark.parametrize("minutes", [1e-6, 0.06])
def test_short_budget_is_replaced_by_the_minimum_steps(tmp_path, monkeypatch, caplog, minutes):
    """The first budget ends during setup, and the second after one step."""
    set_min_steps(monkeypatch, "detection", "fast", 4)
    train = partial(surgsynth.train_detection, ROOT / "tests/stored/dataset-2", size=32)
    result = DemoContext(tmp_path, minutes, 0, "cpu").train_model(train, "detection", "detector", 1)
    assert (result.resumed_from, result.steps, result.undertrained) == (0, 4, False)
    assert read_model_header(result.run).step == 4
    assert caplog.messages == [
        "Training the detection model.",
        "The time budget allowed too few steps. Retraining for 4 steps.",
    ]
    assert logging.getLogger("surgsynth").isEnabledFor(logging.INFO)

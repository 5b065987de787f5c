import json

import cv2
import numpy as np
import pytest

import surgsynth
from surgsynth import ParameterError
from surgsynth.core.size import Size
from surgsynth.data.procedural.scene import Scene
from tests.helpers import find_steel, invoke_command, save_frames, write_untrained_model

IMAGE_METRICS = ["structure", "edge_contrast", "instrument_change"]
STEREO_METRICS = {"warp_error", "colour_gap", "disparity_change"}


def test_stereo_video_gets_all_metrics_for_the_model_and_controls(
    tmp_path, translator_run, footage
):
    options = "--frames=6", "--out", tmp_path, "--json"
    process = invoke_command("evaluate", "translation", translator_run, footage.clip, *options)
    assert process.exit_code == 0, process.stderr
    result = json.loads(process.stdout)
    metrics = result["figures"]
    assert list(metrics) == ["translated", "colour transfer", "untouched"]
    for values in metrics.values():
        assert values.keys() == {"frechet_distance", "flicker", *IMAGE_METRICS, *STEREO_METRICS}
    translated = metrics["translated"]
    untouched = metrics["untouched"]
    assert untouched["structure"] == pytest.approx(1, abs=1e-3)
    assert untouched["disparity_change"] == pytest.approx(0, abs=1e-3)
    assert translated["structure"] > 0.7
    assert (
        result["gap_closed"] == 1 - translated["frechet_distance"] / untouched["frechet_distance"]
    )
    page = (tmp_path / "report.html").read_text("utf-8")
    assert page.count("The worst frames by") == 6
    assert "training target" in page


def test_unavailable_metrics_are_omitted_with_a_note(translator_run, footage):
    model = translator_run / "model.safetensors"
    result = surgsynth.evaluate_translation(model, footage.pairs / "left", frames=3)
    assert (result.n, result.gap_closed) == (3, None)
    assert {name: list(values) for name, values in result.figures.items()} == {
        "translated": IMAGE_METRICS[:2],
        "untouched": IMAGE_METRICS[:2],
    }
    for word in ("`real`", "two views", "needs video", "`masks`"):
        assert word in " ".join(result.notes)
    assert "<th>Structure</th>" in result._repr_html_()
    with pytest.raises(ParameterError, match="`frames`"):
        surgsynth.evaluate_translation(model, footage.clip, frames=0)


def test_undertrained_model_is_reported(tmp_path, footage):
    model = write_untrained_model(tmp_path / "model.safetensors", "translation", "cyclegan")
    result = surgsynth.evaluate_translation(model, footage.clip, frames=2, out=tmp_path / "report")
    assert result.undertrained
    assert "undertrained: it has 0 training steps" in result.notes[0]
    assert result.notes[0] in (tmp_path / "report/report.html").read_text("utf-8")


def fade_instruments(image):
    background = cv2.inpaint(image, cv2.dilate(find_steel(image), None), 3, cv2.INPAINT_TELEA)
    return cv2.addWeighted(image, 0.2, background, 0.8, 0)


def tint_tissue(image):
    tinted = cv2.add(image, (15, -8, 0, 0))
    return np.where(find_steel(image)[..., None], image, tinted)


@pytest.mark.parametrize("has_masks", [True, False])
def test_planted_ghosting_is_detected_and_a_change_of_tissue_is_not(
    tmp_path, monkeypatch, detector_run, has_masks
):
    images = [Scene(seed, Size(256, 192)).render_frame(2).left for seed in range(6)]
    frames = save_frames(tmp_path / "frames", images)
    masks = save_frames(tmp_path / "masks", map(find_steel, images)) if has_masks else None
    model = write_untrained_model(tmp_path / "model.safetensors", "translation", "fast")

    def evaluate(transform):
        monkeypatch.setattr(
            surgsynth.Translator, "translate_views", lambda _, views: list(map(transform, views))
        )
        return surgsynth.evaluate_translation(
            model, frames, masks=masks, detector=detector_run, size=256, frames=10
        ).figures["translated"]

    ghosted, tinted = map(evaluate, (fade_instruments, tint_tissue))
    assert ghosted["instrument_change"] > 20 > 8 > tinted["instrument_change"]
    assert ghosted["edge_contrast"] < 0.8 < 0.95 < tinted["edge_contrast"]
    assert ghosted["detector_recall"] < 0.5 < 0.8 < tinted["detector_recall"]

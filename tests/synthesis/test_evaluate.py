import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageFilter
from scipy.stats import sem
from torch_fidelity.feature_extractor_inceptionv3 import (
    URL_INCEPTION_V3,
    FeatureExtractorInceptionV3,
)

from surgsynth import SurgsynthError, evaluate_images, open_dataset, translate
from surgsynth.core.size import Size
from surgsynth.core.types import SyntheticOrigin
from surgsynth.data.digests import compute_file_digest
from surgsynth.data.procedural.scene import Scene
from surgsynth.io.images import read_image
from surgsynth.io.manifest import ManifestEntry, write_manifest
from surgsynth.metrics.distribution_distances import (
    compute_frechet_distance,
    compute_kernel_distance,
)
from surgsynth.metrics.feature_extractors import Dinov2Extractor, InceptionExtractor
from surgsynth.reports.html import Section, write_report
from surgsynth.runtime.device import Runtime
from tests.helpers import (
    invoke_command,
    save_frames,
    write_image,
    write_tree,
    write_untrained_model,
)


def test_blurred_frames_score_far_above_the_baseline(tmp_path, scene_data):
    blurred = tmp_path / "blurred"
    blurred.mkdir()
    for path in scene_data.glob("images/val/*"):
        Image.open(path).filter(ImageFilter.GaussianBlur(3)).save(blurred / path.name)
    result = evaluate_images(scene_data, blurred, out=tmp_path / "report")
    assert (result.reference, result.size) == ("the test split", (64, 48))
    assert (result.synthetic.n, result.floor.n, result.floor.n_reference) == (8, 8, 12)
    assert result.synthetic.frechet_distance > 2 * result.floor.frechet_distance > 0
    assert result.synthetic.kernel_distance > 5 * abs(result.floor.kernel_distance)
    page = (tmp_path / "report/report.html").read_text("utf-8")
    for text in (page, result.summary(), result._repr_html_()):
        assert f"{result.synthetic.frechet_distance:.0f}" in text


def test_baseline_without_splits_uses_two_disjoint_halves(scene_data):
    frames = scene_data / "images/val"
    result = evaluate_images(frames, frames)
    assert result.synthetic.frechet_distance == pytest.approx(0, abs=1e-3)
    assert result.floor.frechet_distance > 10
    for distances in (result.floor, result.synthetic_at_floor_n):
        assert (distances.n, distances.n_reference) == (4, 4)


def test_too_few_frames_or_a_missing_split_raises(tmp_path, scene_data):
    single_frame = write_tree(tmp_path, {"a.png": None})
    with pytest.raises(SurgsynthError, match="Too few synthetic frames"):
        evaluate_images(scene_data, single_frame)
    with pytest.raises(SurgsynthError, match="Too few real frames"):
        evaluate_images(single_frame, scene_data)
    with pytest.raises(SurgsynthError, match="has no val split"):
        evaluate_images(single_frame, scene_data, split="val")


def test_report_escapes_html(tmp_path):
    name = "<script>alert(1)</script>"
    write_report(tmp_path / "r.html", name, [Section(name, name, [[name], [name]])])
    page = (tmp_path / "r.html").read_text("utf-8")
    assert "<script" not in page
    assert page.count("&lt;script&gt;") == 6


def test_transformed_copies_are_reported_for_each_set(tmp_path, scene_data):
    frames = open_dataset(scene_data).frames
    novel_images = [
        Scene(patient, Size(64, 48)).render_frame(3).left for patient in range(100, 108)
    ]
    originals = [frame.path for frame in frames if frame.boxes and frame.split == "train"][5:7]
    first, second = map(read_image, originals)
    copies = [np.roll(first, (3, -4), (0, 1)), 0.7 * second[:, ::-1] + 20]
    sets = (
        save_frames(tmp_path / "novel", novel_images),
        save_frames(tmp_path / "memorized", copies + novel_images),
    )
    invocation = invoke_command(
        "evaluate", "images", scene_data, *sets, "--out", tmp_path / "out", "--json"
    )
    result = json.loads(invocation.stdout)
    assert result["near_copies"] == [str(sets[1] / f"00{index}.png") for index in (0, 1)]
    novel, memorized = result["sets"]
    original_digests = [copy["of"] for copy in memorized["audit"]["near_copies"]]
    assert original_digests == list(map(compute_file_digest, originals))
    assert f"{memorized['name']} is {sets[1]}." in invocation.stderr
    assert (memorized["distances"]["n"], memorized["at_floor_n"]["n"]) == (10, 8)
    assert memorized["distances"]["margins"]["coverage"] >= 0
    assert not novel["distances"]["margins"]
    training = np.stack([read_image(path).mean(2) for path in scene_data.glob("images/train/*")])
    distances = [
        np.sort(abs(training - frame.mean(2)).mean((1, 2)))[:3].mean() for frame in novel_images
    ]
    expected = {
        "n": 8,
        "mean": np.mean(distances),
        "sd": np.std(distances, ddof=1),
        "se": sem(distances),
    }
    assert novel["audit"]["neighbours"] == pytest.approx(expected)
    page = (tmp_path / "out/report.html").read_text("utf-8")
    assert page.count(f">{compute_file_digest(sets[1] / '000.png')}: a near copy") == 1
    assert "Margins need 10" in page


def test_features_are_cached_by_content_and_a_damaged_cache_is_ignored(
    tmp_path, scene_data, monkeypatch
):
    monkeypatch.setenv("SURGSYNTH_CACHE", str(tmp_path / "cache"))
    frames = shutil.copytree(scene_data / "images/val", tmp_path / "frames")
    extracted_images = []
    extract_features = Dinov2Extractor.extract_features

    def record_images(extractor, images):
        images = list(images)
        extracted_images.extend(images)
        return extract_features(extractor, images)

    monkeypatch.setattr(Dinov2Extractor, "extract_features", record_images)
    first = evaluate_images(frames, frames)
    assert (evaluate_images(frames, frames), len(extracted_images)) == (first, 8)
    write_image(min(frames.iterdir()), (64, 48))
    changed = evaluate_images(frames, frames).floor
    assert (changed != first.floor, len(extracted_images)) == (True, 9)
    next((tmp_path / "cache").glob("*.sqlite")).write_text("damaged")
    recomputed = evaluate_images(frames, frames).floor
    assert recomputed.frechet_distance == pytest.approx(changed.frechet_distance, rel=1e-4)


def test_fid_matches_torch_fidelity_with_random_weights(tmp_path, monkeypatch):
    torch.manual_seed(0)
    with monkeypatch.context() as patch:
        patch.setattr(torch, "load", lambda *_, **__: {})
        patch.setattr(FeatureExtractorInceptionV3, "load_state_dict", lambda *_: None)
        network = FeatureExtractorInceptionV3("inception", ["2048"], "none")
    for parameter in network.parameters():
        if parameter.ndim == 4:
            torch.nn.init.kaiming_normal_(parameter)
    weights = tmp_path / "inception.pth"
    torch.save(network.state_dict(), weights)
    noise = np.random.default_rng(0).integers(256, size=(2, 4, 24, 32, 3), dtype=np.uint8)
    sets = {"real": noise[0], "fake": noise[1] // 2}
    directories = [save_frames(tmp_path / name, images) for name, images in sets.items()]
    result = evaluate_images(*directories, inception=weights)
    real, fake = (
        network(torch.from_numpy(images).permute(0, 3, 1, 2))[0] for images in sets.values()
    )
    assert result.synthetic.fid == pytest.approx(compute_frechet_distance(fake, real), rel=1e-3)
    assert result.synthetic.kid == pytest.approx(compute_kernel_distance(fake, real), rel=1e-3)
    assert result.synthetic.precision is None
    assert "coverage need 6 frames" in result.notes[0]
    assert "not the published Inception-2015 file" in result.notes[-1]

    torch.save({"code": Path()}, weights)
    with pytest.raises(SurgsynthError, match="does not hold the weights"):
        evaluate_images(tmp_path / "real", tmp_path / "fake", inception=weights)


def test_cached_inception_weights_are_verified(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.hub, "get_dir", lambda: tmp_path)
    write_tree(tmp_path, {f"checkpoints/{Path(URL_INCEPTION_V3).name}": "truncated"})
    with pytest.raises(SurgsynthError, match="expected 6726825d0af5f729"):
        InceptionExtractor(Runtime.create("cpu"))


def test_real_pixels_are_reported_from_manifests_and_png_metadata(tmp_path, scene_data):
    real = scene_data / "images/val"
    model = write_untrained_model(tmp_path / "model.safetensors", "translation", "cyclegan")
    translated = translate(model, sorted(real.iterdir())[:2], tmp_path / "translated").out
    mixed = tmp_path / "mixed"
    paths = [write_image(mixed / f"images/{seed}.png", seed=seed) for seed in range(3)]
    origin = SyntheticOrigin("grafting", 0, real_pixels=True)
    write_manifest(mixed, [ManifestEntry(file="images/0.png", synthetic=True, origin=origin)])

    result = evaluate_images(real, [translated, mixed], out=tmp_path / "report")
    assert result.real_pixel_files == [*sorted(translated.glob("*.png")), paths[0]]
    copy_counts = [row[-1] for row in result.build_memorization_table()[1:3]]
    assert copy_counts == ["all have real pixels", "0; 1 have real pixels"]
    page = (tmp_path / "report/report.html").read_text("utf-8")
    assert "Synthetic 1: 2 of 2 frames contain pixels of real footage" in page
    assert "Synthetic 1: the frames come from an undertrained model" in page
    assert "Synthetic 2: 1 of 3 frames contain pixels of real footage" in page

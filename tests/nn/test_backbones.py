import shutil

import pytest
import timm
import torch

from surgsynth import ResourceError
from surgsynth.nn.backbones import RESNET, Backbone, find_weights
from surgsynth.utils.weights import WEIGHTS_DIRECTORY_VARIABLE


def test_backbone_with_folded_batch_norms_matches_timm():
    reference = timm.create_model(
        RESNET, pretrained=True, pretrained_cfg_overlay={"file": str(find_weights(RESNET))}
    ).eval()
    images = torch.rand(2, 3, 64, 64, generator=torch.Generator().manual_seed(0))
    mean = torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1)
    std = torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1)
    expected = reference((images - mean) / std)
    assert torch.allclose(Backbone(RESNET)(2 * images - 1), expected, atol=1e-3)


def test_weights_directory_is_used_and_missing_or_corrupt_files_raise(tmp_path, monkeypatch):
    published_path = find_weights(RESNET)
    path = tmp_path / RESNET / "model.safetensors"
    monkeypatch.setenv(WEIGHTS_DIRECTORY_VARIABLE, str(tmp_path))
    with pytest.raises(ResourceError, match=f"Download https://huggingface.co/timm/.*{path}"):
        Backbone(RESNET)
    path.parent.mkdir()
    path.write_text("<html>Sign in</html>")
    with pytest.raises(ResourceError, match="does not hold the weights"):
        Backbone(RESNET)
    shutil.copy(published_path, path)
    assert Backbone(RESNET)(torch.zeros(1, 3, 32, 32)).shape == (1, 1000)

"""Feature extractors for evaluation. No method may train against one, or select a model by it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from itertools import batched
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from surgsynth.core.types import ImageArray
from surgsynth.data.transforms import images_to_tensor
from surgsynth.errors import ResourceError, format_error
from surgsynth.nn.backbones import (
    DINOV2,
    Backbone,
    convert_linears_to_convolutions,
    find_weights,
    fold_batch_norms,
)
from surgsynth.runtime.device import Runtime
from surgsynth.utils.filesystem import PathLike
from surgsynth.utils.weights import verify_sha256

DINOV2_INPUT_SIZE = 224
BATCH_SIZE = 8
INCEPTION_SHA256 = "6726825d0af5f729cebd5821db510b11b1cfad8faad88a03f1befd49fb9129b2"


class FeatureExtractor(ABC):
    """Runs in float32 without TF32, so that metrics do not depend on the hardware."""

    weights_path: Path

    @torch.inference_mode()
    def extract_features(self, images: Iterable[ImageArray]) -> Tensor:
        """Return [n, dimensions] on the CPU."""
        features = []
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            for batch in batched(images, BATCH_SIZE):
                features.append(self._extract_batch(list(batch)).to("cpu", copy=True))
        return torch.cat(features)

    @abstractmethod
    def _extract_batch(self, batch: list[ImageArray]) -> Tensor: ...


class Dinov2Extractor(FeatureExtractor):
    """The class token of DINOv2 ViT-S/14 (Oquab et al., 2023)."""

    def __init__(self, runtime: Runtime) -> None:
        self._device = runtime.device
        self.weights_path = find_weights(DINOV2)
        with runtime.fork_rng():
            network = Backbone(DINOV2, img_size=DINOV2_INPUT_SIZE, num_classes=0)
        if runtime.device.type == "cpu" and torch.backends.mkl.is_available():
            convert_linears_to_convolutions(network)
        self._network = runtime.move_to_device(network)

    def _extract_batch(self, batch: list[ImageArray]) -> Tensor:
        size = (DINOV2_INPUT_SIZE, DINOV2_INPUT_SIZE)
        resized = [Image.fromarray(image).resize(size, Image.Resampling.BICUBIC) for image in batch]
        return self._network(images_to_tensor(torch.from_numpy(np.array(resized)), self._device))


class InceptionExtractor(FeatureExtractor):
    """The Inception-2015 features that define FID. The network resizes its input itself."""

    def __init__(self, runtime: Runtime, weights: PathLike | None = None) -> None:
        from torch_fidelity.feature_extractor_inceptionv3 import (
            URL_INCEPTION_V3,
            FeatureExtractorInceptionV3,
        )

        self._device = runtime.device
        self.weights_path = _fetch_inception(URL_INCEPTION_V3) if weights is None else Path(weights)
        if not self.weights_path.is_file():
            raise ResourceError(f"The `inception` weights file {self.weights_path} does not exist.")
        try:
            # torch-fidelity would unpickle arbitrary code, so reject such a file first.
            torch.load(self.weights_path, "cpu", weights_only=True)
            with runtime.fork_rng():
                network = FeatureExtractorInceptionV3("inception", ["2048"], str(self.weights_path))
        except Exception as error:  # the errors for an unrelated file share no base class
            raise ResourceError(
                f"{self.weights_path} does not hold the weights of Inception-2015 "
                f"({type(error).__name__}). Replace it with {URL_INCEPTION_V3}"
            ) from error
        fold_batch_norms(network)
        self._network = runtime.move_to_device(network)

    def _extract_batch(self, batch: list[ImageArray]) -> Tensor:
        images = torch.from_numpy(np.stack(batch)).to(self._device)
        return self._network(images.permute(0, 3, 1, 2))[0]


def _fetch_inception(url: str) -> Path:
    """Download the weights into torch-fidelity's own cache, unless they are there already."""
    path = Path(torch.hub.get_dir(), "checkpoints", url.rpartition("/")[2])
    if not path.is_file():
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            torch.hub.download_url_to_file(url, str(path), INCEPTION_SHA256)
        except (OSError, RuntimeError) as error:
            raise ResourceError(
                f"Inception's weights could not be fetched ({format_error(error)}). On a machine "
                f"with internet access, download {url} and pass it as `inception`."
            ) from error
    return verify_sha256(path, INCEPTION_SHA256, "Inception-2015", url)

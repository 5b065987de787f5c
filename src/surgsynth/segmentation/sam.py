"""SAM 2.1 (Ravi et al., 2024): masks from point and box prompts."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file
from torch import Tensor
from torchvision.transforms.functional import normalize

from surgsynth.core.geometry import get_image_size, resize_image
from surgsynth.core.size import Size
from surgsynth.core.types import ImageArray
from surgsynth.nn.backbones import convert_linears_to_convolutions
from surgsynth.runtime.device import Runtime
from surgsynth.utils.weights import PinnedWeights, fetch_weights

SAM2_WEIGHTS = PinnedWeights(
    "facebook/sam2.1-hiera-tiny",
    revision="de431c4043854a71d8101e17995dfe596bf101a5",
    sha256="48c14467e5cf9e51870511feb72c89688e82dd74523142c0538b663e193ac2a7",
)
INPUT_SIZE = 512
"""Half of the size that SAM 2 was trained at, for speed on a CPU."""
IMAGENET_MEAN = [0.485, 0.456, 0.406]
IMAGENET_STD = [0.229, 0.224, 0.225]


class ImageEmbedding(NamedTuple):
    features: list[Tensor]
    size: Size


class MaskPredictions(NamedTuple):
    """Three alternative masks for each prompt."""

    logits: NDArray[np.float32]
    """[masks, INPUT_SIZE / 4, INPUT_SIZE / 4], over the whole image. Positive inside the mask."""
    ious: NDArray[np.float32]
    """[masks]: the model's estimate of each mask's IoU with the true one."""


class Sam2:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._model = _load_model().to(runtime.device)
        if runtime.device.type == "cpu":
            convert_linears_to_convolutions(self._model)

    @torch.inference_mode()
    def encode_image(self, image: ImageArray) -> ImageEmbedding:
        resized = torch.from_numpy(resize_image(image, Size(INPUT_SIZE, INPUT_SIZE)))
        images = resized.to(self._runtime.device).permute(2, 0, 1)[None] / 255
        features = self._model.get_image_embeddings(normalize(images, IMAGENET_MEAN, IMAGENET_STD))
        return ImageEmbedding(features, get_image_size(image))

    @torch.inference_mode()
    def predict_masks(
        self,
        embedding: ImageEmbedding,
        boxes_xyxy: np.ndarray | None = None,
        points: np.ndarray | None = None,
    ) -> MaskPredictions:
        """Prompt with [prompts, 4] boxes and [prompts, points, 2] foreground points, in pixels."""

        def scale_points(values: np.ndarray) -> Tensor:
            scaled = values.reshape(-1, 2) * INPUT_SIZE / embedding.size
            tensor = torch.tensor(scaled, dtype=torch.float32, device=self._runtime.device)
            return tensor.view(1, *values.shape)

        output = self._model(
            image_embeddings=embedding.features,
            input_boxes=None if boxes_xyxy is None else scale_points(boxes_xyxy),
            input_points=None if points is None else scale_points(points),
        )
        logits = output.pred_masks.flatten(0, 2)
        return MaskPredictions(logits.cpu().numpy(), output.iou_scores.flatten().cpu().numpy())


def _load_model() -> Any:
    from transformers import Sam2Config, Sam2Model  # the import takes seconds

    weights = load_file(fetch_weights(SAM2_WEIGHTS))
    feature_sizes = [2 * [INPUT_SIZE // stride] for stride in (4, 8, 16)]
    # The defaults of `Sam2Config` are those of hiera-tiny.
    config = Sam2Config(
        vision_config={"backbone_feature_sizes": feature_sizes},
        prompt_encoder_config={"image_size": INPUT_SIZE},
    )
    model: Any = Sam2Model(config)
    # The file also holds the video model's memory modules.
    model.load_state_dict({name: weights[name] for name in model.state_dict()})
    return model.eval()

"""The base class of detection networks, and the confidence thresholds that they share."""

from torch import Tensor, nn

from surgsynth.models.spec import ModelSpec

DEFAULT_CONFIDENCE = 0.25
AP_CONFIDENCE_THRESHOLD = 0.001
"""The minimum confidence of a detection that counts towards average precision."""


class DetectorNetwork(nn.Module):
    """A network that scores a fixed set of candidate boxes. It is built as `cls(spec, config)`.

    Attributes:
        spec: The input size and classes.
        class_names: The name of each class id.
        nms_iou_threshold: The default IoU threshold for per-class non-maximum suppression.
        use_box_voting: Whether each box that survives NMS is replaced by the score-weighted mean
            of the candidates whose IoU with it exceeds `nms_iou_threshold`.
        class_parameters: The parameters whose first axis is `anchor_count` groups, each of which
            ends in one row per class. Fine-tuning onto other classes needs them.
        anchor_count: The number of candidates for each cell of a feature map.
    """

    nms_iou_threshold = 0.5
    use_box_voting = False
    class_parameters: tuple[str, ...] = ()
    anchor_count = 1

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.spec = spec
        self.class_names = list(spec.classes)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Predict candidates, before non-maximum suppression.

        Args:
            images: Letterboxed RGB images of shape [batch, 3, height, width], in [-1, 1].

        Returns:
            Boxes as x1, y1, x2, y2 in pixels, of shape [batch, candidates, 4], and scores in
            [0, 1], of shape [batch, candidates, classes].
        """
        raise NotImplementedError

"""The base class of the networks that translation methods train."""

from typing import ClassVar, NamedTuple

from torch import Tensor, nn

from surgsynth.core.size import Size
from surgsynth.models.spec import ModelSpec


class Edit(NamedTuple):
    """What a network changes in [N, 3, H, W] views, in their units of [-1, 1].

    Attributes:
        residual: [N, 3, H, W], to add to the views.
        highlights: [N, 1, H, W], whose positive part is added too, or None.
        matte: [N, 1, H, W], 1 on instruments and 0 on tissue, or None. The others include it.
    """

    residual: Tensor
    highlights: Tensor | None = None
    matte: Tensor | None = None

    def apply(self, views: Tensor) -> Tensor:
        """Return the translated views, unclamped."""
        outputs = views + self.residual
        return outputs if self.highlights is None else outputs + self.highlights.relu()


class TranslatorNetwork(nn.Module):
    """A generator that maps views and a style to translated views.

    Attributes:
        stride: The input's width and height must be multiples of this.
        preserves_detail: If true, the residual (output minus input) is upsampled and added to the
            full-size image. If false, the output is upsampled.
        use_autocast: Whether inference runs in the runtime's precision, rather than float32.
        is_per_view: Whether the output for a view is independent of the other view.
        accepts_reference: Whether the output depends on the style.
        training_size: `spec.size`, rounded down to multiples of `stride`.
        mean_style: The default style, with a batch dimension of 1. Training sets it.
    """

    stride: ClassVar[int]
    preserves_detail: ClassVar[bool]
    use_autocast: ClassVar[bool] = True
    is_per_view: bool = True
    accepts_reference: bool = True
    mean_style: Tensor

    def __init__(self, spec: ModelSpec, mean_style: Tensor) -> None:
        super().__init__()
        self.training_size = Size(*(length - length % self.stride for length in spec.size))
        self.register_buffer("mean_style", mean_style)

    def round_size(self, size: Size) -> Size:
        """Return the nearest size whose width and height are at least two whole strides."""
        return Size(*(self.stride * max(2, round(length / self.stride)) for length in size))

    def compute_style(self, images: Tensor) -> Tensor:
        """Return the style of each target-domain image, from [N, 3, H, W] in [-1, 1]."""
        raise NotImplementedError

    def predict_edit(self, views: Tensor, style: Tensor) -> Edit:
        """Return what `forward` changes. The arguments are the same."""
        return Edit(self(views, style).float() - views)

    def forward(self, views: Tensor, style: Tensor) -> Tensor:
        """Translate one image, or a left and a right view.

        Args:
            views: [N, 3, H, W] in [-1, 1].
            style: `mean_style`, or a result of `compute_style`.

        Returns:
            [N, 3, H, W]. Callers clamp it to [-1, 1].
        """
        raise NotImplementedError

"""`Translator`: inference on images and stereo pairs of any size."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from copy import copy
from pathlib import Path
from typing import Self, cast

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from surgsynth.core.geometry import get_image_size, resize_image
from surgsynth.core.lazy_frame import LazyFrame
from surgsynth.core.size import Size, resolve_input_size
from surgsynth.core.types import ImageArray
from surgsynth.core.yuv import AnyImage, YuvImage
from surgsynth.data.sources import StereoOptions, find_sources
from surgsynth.data.transforms import images_to_tensor, tensor_to_images
from surgsynth.errors import ParameterError
from surgsynth.io.image_input import ImageInput, load_image_input
from surgsynth.io.images import resize_and_center_crop
from surgsynth.models.model import Model
from surgsynth.runtime.device import Runtime, divide_threads
from surgsynth.translation.compositing import Layers, blend_images, convert_yuv_tensor
from surgsynth.translation.network import Edit, TranslatorNetwork
from surgsynth.utils.filesystem import PathLike

TranslateFunction = Callable[[Sequence[ImageArray]], list[ImageArray]]
TranslateImages = Callable[["Translator", Sequence[AnyImage]], Sequence[AnyImage]]


class Translator(Model[TranslatorNetwork]):
    """A trained model that makes images of a phantom look like surgery.

    `load_model` returns one. It keeps no state between frames, and is thread-safe.
    """

    task = "translation"

    def __init__(self, path: PathLike, runtime: Runtime) -> None:
        super().__init__(path, runtime)
        self._size: int | str = max(self.spec.size)
        self._style = self.network.mean_style
        self._strength = 1.0
        self._resizes_on_device = runtime.device.type == "cuda"

    def with_options(
        self,
        *,
        reference: ImageInput | None = None,
        size: int | str | None = None,
        strength: float | None = None,
    ) -> Self:
        """Return a translator with other options, which shares this one's network.

        The style is computed here, once. An argument that is None keeps its current value.

        Args:
            reference: A frame of surgery that sets the style: an RGB `uint8` array of shape
                [height, width, 3], a PIL image, or a path. The initial style is the mean style of
                the training target.
            size: The network's input size: the longer side in pixels, or "WxH". Initially it is
                the longer side of the training size. It does not change the output's size.
            strength: From 0, which returns the input, to 1, the initial value.

        Raises:
            ParameterError: An argument is invalid, or the method takes no reference.
        """
        translator = copy(self)
        if size:
            resolve_input_size(size, [self.spec.size])  # raises if it is invalid
            translator._size = size
        if strength is not None:
            if not 0 <= strength <= 1:
                raise ParameterError(f"`strength` must be from 0 to 1, not {strength}.")
            translator._strength = strength
        if reference is not None:
            translator._style = self._compute_style(reference)
        return translator

    def translate(self, image: ImageInput) -> ImageArray:
        """Translate one image.

        Args:
            image: An RGB `uint8` array of shape [height, width, 3], a PIL image, or a path.

        Returns:
            A new RGB `uint8` array of the input's size, [height, width, 3].

        Raises:
            ParameterError: `image` has another type, shape or dtype, or its shorter side would
                be under 16 pixels at the network's input size.
            DataError: `image` is a path that is not a readable image.
        """
        return self.translate_views([load_image_input(image)])[0]

    def translate_pair(self, left: ImageInput, right: ImageInput) -> tuple[ImageArray, ImageArray]:
        """Translate a stereo pair.

        Args:
            left: The left view, in any form that `translate` accepts.
            right: The right view, of the same size.

        Returns:
            The left and the right view, as new RGB `uint8` arrays of shape [height, width, 3].

        Raises:
            ParameterError: A view has another type, shape or dtype, or their sizes differ.
            DataError: A view is a path that is not a readable image.
        """
        left = load_image_input(left, "left")
        right = load_image_input(right, "right")
        if left.shape != right.shape:
            raise ParameterError(
                f"`left` and `right` must have the same shape, but they have {left.shape} and "
                f"{right.shape}."
            )
        translated = self.translate_views([left, right])
        return translated[0], translated[1]

    def translate_views(self, views: Sequence[ImageArray]) -> list[ImageArray]:
        """Translate one view or two of one size, as [height, width, 3] arrays, without checks."""
        with torch.inference_mode():
            # PyTorch requires writable arrays without negative strides.
            images = [torch.from_numpy(np.require(view, None, ["C", "W"]))[None] for view in views]
            if self._resizes_on_device:  # on the CPU, resizing would take longer than the network
                images = [image.to(self.runtime.device).float() for image in images]
            inputs = self._downsample_images(images, get_image_size(views[0]))
            edit = self._predict_edit(inputs)
            if not self.network.preserves_detail:
                outputs = tensor_to_images(edit.apply(inputs))
                return [
                    blend_images(*pair, self._strength) for pair in zip(views, outputs, strict=True)
                ]
            layers = Layers.from_edit(inputs, edit, self._strength)
            if self._resizes_on_device:
                full_size = images_to_tensor(torch.cat(images), self.runtime.device)
                return tensor_to_images(layers.composite(full_size))
            return [layers.quantize(index).composite_rgb(view) for index, view in enumerate(views)]

    @torch.inference_mode()
    def predict_matte(self, image: ImageInput) -> ImageArray:
        """Return where the model keeps the pixels of `image`, which is as for `translate`.

        Returns:
            A `uint8` array of shape [height, width]: 255 on instruments, needles and sutures, and
            0 on what becomes tissue. It is all 0 if the model has no matte.
        """
        array = load_image_input(image)
        size = get_image_size(array)
        edit = self._predict_edit(self._downsample_images([torch.tensor(array)[None]], size))
        if edit.matte is None:
            return np.zeros(array.shape[:2], np.uint8)
        [matte] = tensor_to_images(2 * edit.matte - 1)
        return resize_image(matte[..., 0], size)

    def get_input_size(self, image_size: Size) -> Size:
        """Return the size that an image is resized to, before rounding to the network's stride."""
        return resolve_input_size(self._size, [image_size])

    @torch.inference_mode()
    def _translate_yuv_views(self, views: Sequence[YuvImage]) -> list[YuvImage]:
        """Convert to RGB only at the network's size. The network must preserve detail."""
        size = get_image_size(views[0].y)
        chroma_size = get_image_size(views[0].u)
        is_large = np.greater_equal(chroma_size, self.get_input_size(size)).all()
        merged_size = chroma_size if is_large else size
        images = [
            torch.from_numpy(cv2.merge([resize_image(plane, merged_size) for plane in view]))[None]
            for view in views
        ]
        yuv = self._downsample_images(images, size)
        inputs = convert_yuv_tensor(yuv)
        layers = Layers.from_edit(inputs, self._predict_edit(inputs), self._strength)
        layers = layers.convert_to_yuv(yuv[:, :1])
        return [layers.quantize(index).composite_yuv(view) for index, view in enumerate(views)]

    def _downsample_images(self, images: Sequence[Tensor], view_size: Size) -> Tensor:
        """Map images of shape [1, height, width, 3] to the network's [N, 3, H, W] in [-1, 1]."""
        width, height = self.network.round_size(self.get_input_size(view_size))
        resized = [  # OpenCV's antialiased resizing takes five times as long
            F.interpolate(
                image.permute(0, 3, 1, 2), (height, width), mode="bicubic", antialias=True
            )
            for image in images
        ]
        planes = torch.cat(resized).clamp_(0, 255).contiguous()  # with 3 channels, NCHW is faster
        return images_to_tensor(planes.permute(0, 2, 3, 1), self.runtime.device)

    def _predict_edit(self, inputs: Tensor) -> Edit:
        with self.runtime.autocast() if self.network.use_autocast else nullcontext():
            return self.network.predict_edit(inputs, self._style)

    @torch.inference_mode()
    def _compute_style(self, reference: ImageInput) -> Tensor:
        if not self.network.accepts_reference:
            raise ParameterError(f"A {self.spec.method} model has one style, so omit `reference`.")
        image = resize_and_center_crop(_load_reference(reference), self.spec.size)
        batch = images_to_tensor(torch.tensor(image)[None], self.runtime.device)
        return self.network.compute_style(batch)


def load_views(translator: Translator, frame: LazyFrame) -> Sequence[AnyImage]:
    """Return the views of `frame` in the format that `translator` is the fastest for."""
    yuv_views = frame.load_yuv_views() if translator.network.preserves_detail else []
    return yuv_views or frame.load_images()


def translate_images(translator: Translator, views: Sequence[AnyImage]) -> Sequence[AnyImage]:
    """Translate the result of `load_views`, and keep its format."""
    if isinstance(views[0], YuvImage):
        return translator._translate_yuv_views(cast(Sequence[YuvImage], views))
    return translator.translate_views(cast(Sequence[ImageArray], views))


@contextmanager
def minimize_latency() -> Iterator[TranslateImages]:
    """Yield a `translate_images` that runs independent views on separate CPU cores."""
    thread_count = torch.get_num_threads()

    def translate_in_parallel(translator: Translator, views: Sequence[AnyImage]) -> list[AnyImage]:
        is_divisible = translator.runtime.device.type == "cpu" and translator.network.is_per_view
        batches = [[view] for view in views] if is_divisible else [views]

        def translate_batch(batch: Sequence[AnyImage]) -> Sequence[AnyImage]:
            torch.set_num_threads(max(1, thread_count // len(batches)))  # of this thread
            return translate_images(translator, batch)

        return [view for batch in pool.map(translate_batch, batches) for view in batch]

    with divide_threads(1), ThreadPoolExecutor(2) as pool:  # restores the default thread count
        yield translate_in_parallel


def _load_reference(reference: ImageInput) -> ImageArray:
    """A path may also be a video, whose first frame is used."""
    if not isinstance(reference, str | os.PathLike):
        return load_image_input(reference, "reference")
    if Path(reference).is_dir():
        raise ParameterError(f"`reference` must be one frame, but {reference} is a directory.")
    source = find_sources([reference], StereoOptions()).require_readable().sources[0]
    return next(source.iter_frames()).load_images()[0]

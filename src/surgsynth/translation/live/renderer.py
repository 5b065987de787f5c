"""Translation of a live source's latest frame, with the settings that all pages share."""

import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from surgsynth.core.lazy_frame import LazyFrame
from surgsynth.core.size import Size
from surgsynth.core.yuv import AnyImage, get_view_size
from surgsynth.errors import ParameterError, ResourceError
from surgsynth.io.video.capture import READ_TIMEOUT_SECONDS
from surgsynth.translation.live.capture_threads import LiveSource
from surgsynth.translation.live.transport import choose_reduced_size, reduce_view
from surgsynth.translation.model import TranslateImages, Translator, load_views

POLL_SECONDS = 0.1
FRAME_TIMEOUT_SECONDS = 1.0
"""Without a new frame for this long, the page shows an error, since a frozen image misleads."""
SHARING_SECONDS = 0.03
"""A frame that was finished this recently is given to a second client, instead of a newer one."""


class Look(NamedTuple):
    name: str
    translator: Translator


@dataclass
class LiveFrame:
    """A captured frame, and the translations of its views that have been requested, by index.

    If `views` are smaller than `source_size`, `display_size` is what they were reduced for.
    """

    number: int
    source_frame: LazyFrame
    source_size: Size
    display_size: Size | None
    views: Sequence[AnyImage]
    translator: Translator
    translated_views: dict[int, AnyImage] = field(default_factory=dict)
    finish_time: float = 0

    @property
    def capture_time(self) -> float:
        return self.source_frame.time or 0


class Renderer:
    """Translates on request only, because frames that are never displayed would add latency.

    It is thread-safe.
    """

    def __init__(
        self, source: LiveSource, translate: TranslateImages, looks: Sequence[Look], strength: float
    ) -> None:
        self.looks = looks
        self.look_index = 0
        self.strength = strength
        self._source = source
        self._translate = translate
        self._lock = threading.Lock()
        # Translate the first frame now, so that an invalid source or layout raises in the caller.
        deadline = time.monotonic() + 3 * READ_TIMEOUT_SECONDS
        while not (frame := self._load_frame(1, None, POLL_SECONDS)):
            if source.last_error or time.monotonic() > deadline:
                raise source.last_error or ResourceError("The source has not sent a frame.")
        self.latest_frame = frame
        self.render_frame(after=0)

    def set_look(self, index: int) -> None:
        if not 0 <= index < len(self.looks):
            raise ParameterError(f"`look` must be from 0 to {len(self.looks) - 1}, not {index}.")
        self.look_index = index

    def render_frame(
        self, after: int, view_indices: Sequence[int] = (0, 1), display_size: Size | None = None
    ) -> LiveFrame:
        """Return a frame whose number is not `after`, with those of its views translated.

        `display_size` is the number of pixels that the client has for a view. None is full size.

        Raises:
            SurgsynthError: The source is lost, or has reconnected at an invalid size.
        """
        deadline = time.monotonic() + FRAME_TIMEOUT_SECONDS
        with self._lock:
            frame = self.latest_frame
            if time.monotonic() - frame.finish_time > SHARING_SECONDS:
                frame = self._load_frame(frame.number + 1, display_size, 0) or frame
            while frame.number == after or frame.display_size not in (None, display_size):
                if next_frame := self._load_frame(frame.number + 1, display_size, POLL_SECONDS):
                    frame = next_frame
                elif time.monotonic() > deadline:
                    raise ResourceError(str(self._source.last_error or "The source has stalled."))
            self._translate_views(frame, view_indices)
            self.latest_frame = frame
            return frame

    def _load_frame(
        self, number: int, display_size: Size | None, timeout: float
    ) -> LiveFrame | None:
        source_frame = self._source.wait_for_frame(timeout)
        if not source_frame:
            return None
        translator = self.looks[self.look_index].translator.with_options(strength=self.strength)
        views = load_views(translator, source_frame)
        size = get_view_size(views[0])
        input_size = translator.get_input_size(size)
        reduced_size = choose_reduced_size(size, [display_size or size, input_size])
        if reduced_size == size:
            return LiveFrame(number, source_frame, size, None, views, translator)
        views = [reduce_view(view, reduced_size) for view in views]
        translator = translator.with_options(size=str(input_size))  # the aspect ratio may change
        return LiveFrame(number, source_frame, size, display_size, views, translator)

    def _translate_views(self, frame: LiveFrame, view_indices: Sequence[int]) -> None:
        if view_indices and not frame.translator.network.is_per_view:
            view_indices = (0, 1)
        indices = [
            index
            for index in view_indices
            if index < len(frame.views) and index not in frame.translated_views
        ]
        if indices:
            outputs = self._translate(frame.translator, [frame.views[index] for index in indices])
            frame.translated_views.update(zip(indices, outputs, strict=True))
            frame.finish_time = time.monotonic()

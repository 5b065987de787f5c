"""The `surgsynth live` command."""

import os
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from surgsynth.data.sources import StereoOptions
from surgsynth.errors import OutputError
from surgsynth.io.image_input import ImageInput
from surgsynth.reports.result import Result
from surgsynth.runtime.device import Runtime
from surgsynth.translation.live.capture_threads import LiveSource
from surgsynth.translation.live.renderer import Look, Renderer
from surgsynth.translation.live.routes import LiveRoutes
from surgsynth.translation.model import Translator, minimize_latency
from surgsynth.utils.filesystem import PathLike
from surgsynth.web.server import LOOPBACK, Listener

DEFAULT_PORT = 8600


@dataclass(frozen=True)
class LiveServer(Result):
    """The running server that `live` yields.

    Attributes:
        url: The address of the page.
    """

    url: str

    def get_summary_parts(self) -> list[str]:
        """Return the instruction to open the page."""
        return [f"Open {self.url} in a browser."]


@contextmanager
def live(
    run: PathLike,
    source: PathLike | int,
    *,
    stereo: str | None = None,
    right: PathLike | int | None = None,
    right_offset: float = 0,
    swap_eyes: bool = False,
    capture: Mapping[str, str] | None = None,
    reference: ImageInput | Sequence[ImageInput] | None = None,
    size: int | str | None = None,
    strength: float = 1,
    out: PathLike = "recordings",
    host: str = LOOPBACK,
    port: int = DEFAULT_PORT,
    device: str = "auto",
) -> Iterator[LiveServer]:
    """Serve a translated camera, stream or video on a web page, until the `with` block ends.

    Args:
        run: A translation run directory or model file.
        source: A camera's index or device, a stream's URL, or a video file.
        stereo: The stereo layout of `source`, such as "side-by-side".
        right: A separate source for the right view.
        right_offset: The time offset of `right` in seconds, if both are files.
        swap_eyes: Whether to swap the left and right views.
        capture: FFmpeg input options for a camera or stream, such as "video_size".
        reference: A frame of surgery that sets the style, or a list of them. The page offers
            each as a look, and the mean style. It starts with the first.
        size: The network's input size: the longer side in pixels, or "WxH".
        strength: The initial strength, from 0, which shows the input, to 1.
        out: The directory of snapshots and recordings. It is created when the first is saved.
        host: The address to listen on. Unless it is loopback, the URL contains a secret token.
        port: The port to listen on, or 0 for any free port.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".

    Yields:
        The server, with the page's `url`.
    """
    right_name = None if right is None else str(right)
    stereo_options = StereoOptions.from_arguments(stereo, right_name, right_offset, swap_eyes)
    output_directory = Path(out)
    if output_directory.is_file():
        raise OutputError(f"{out} is a file. Choose a directory for `out`.")
    listener = Listener(host, port)
    with closing(listener.socket):
        runtime = Runtime.create(device)
        translator = Translator(run, runtime).with_options(size=size, strength=strength)
        looks = _create_looks(translator, reference)
        base_path = "/" if listener.is_loopback else f"/{secrets.token_urlsafe(16)}/"
        with (
            LiveSource(str(source), stereo_options, right_name, capture or {}) as live_source,
            minimize_latency() as translate,
            closing(
                LiveRoutes(Renderer(live_source, translate, looks, strength), output_directory)
            ) as routes,
            listener.serve_routes(routes.create_routes(base_path)),
        ):
            yield LiveServer(listener.base_url + base_path)


def _create_looks(
    translator: Translator, references: ImageInput | Sequence[ImageInput] | None
) -> list[Look]:
    """Return a look for each reference, followed by the mean style."""
    if not isinstance(references, list | tuple):
        references = [] if references is None else [cast(ImageInput, references)]
    looks = [
        Look(
            Path(reference).stem if isinstance(reference, str | os.PathLike) else f"Look {number}",
            translator.with_options(reference=reference),
        )
        for number, reference in enumerate(references, 1)
    ]
    return [*looks, Look("Default", translator)]

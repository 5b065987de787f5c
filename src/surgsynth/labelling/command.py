"""The `label` command: a local page for drawing boxes, with proposals."""

import secrets
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

from starlette.routing import Mount

from surgsynth.detection.model import Detector
from surgsynth.errors import ParameterError, format_items
from surgsynth.io.annotations.class_names import split_class_names
from surgsynth.labelling.results import LabellingPage
from surgsynth.labelling.routes import create_routes
from surgsynth.labelling.session import Session
from surgsynth.labelling.store import open_store
from surgsynth.runtime.device import Runtime
from surgsynth.utils.filesystem import PathLike
from surgsynth.utils.logging import get_logger
from surgsynth.utils.seeds import check_seed
from surgsynth.web.server import LOOPBACK, Listener

logger = get_logger(__name__)


@contextmanager
def label(
    dataset: PathLike,
    *,
    classes: Sequence[str] = (),
    model: PathLike | None = None,
    host: str = LOOPBACK,
    port: int = 8800,
    device: str = "auto",
    seed: int = 0,
) -> Iterator[LabellingPage]:
    """Serve a page for drawing boxes, on a background thread, for the duration of a `with` block.

    A detector learns from the confirmed training frames, proposes boxes and chooses the next
    frame. Each edit is saved in the dataset's label files before the page shows it as saved.

    Args:
        dataset: A prepared dataset, any other directory of images, or a dataset's `data.yaml`.
        classes: Class names to append to the dataset's. The page can add them too.
        model: A detection run or model file, which proposes boxes from the first frame until the
            background detector makes fewer errors. A dataset without classes gets its classes.
        host: The address to listen on. Any but a loopback address exposes the frames to the
            network, without encryption, behind a secret link.
        port: The TCP port, from 0 to 65535. 0 selects a free port.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".
        seed: The seed of the background detector's training.

    Yields:
        The page's link, and the frame counts.

    Raises:
        DataError: `dataset` has no images, or has an unreadable file.
        ParameterError: A class name is invalid, or `model` shares no class with `dataset`.
        OutputError: Another `label` command has `dataset` open.
        ResourceError: The address cannot be bound.
    """
    check_seed(seed)
    runtime = Runtime.create(device)
    listener = Listener(host, port)
    with closing(listener.socket):
        detector = None if model is None else Detector(model, runtime)
        with open_store(dataset) as store:
            for note in store.notes:
                logger.info(note)
            class_names = split_class_names(classes)
            if detector:
                class_names = _match_model_classes(detector, [*store.classes, *class_names])
            store.add_classes(class_names)

            session = Session(store, detector, runtime.device)
            prefix = "" if listener.is_loopback else f"/{secrets.token_hex(16)}"
            routes = [Mount(prefix, routes=create_routes(session))]
            with listener.serve_routes(routes), session.learn_in_background(seed):
                yield LabellingPage(
                    link=f"{listener.base_url}{prefix}/",
                    dataset=store.root,
                    classes=store.classes,
                    frames=len(store.frames),
                    labelled=store.get_statuses().count("confirmed"),
                    read_only=store.list_editable().count(False),
                )
            if draft_count := store.get_statuses().count("draft"):
                logger.warning(
                    f"{draft_count} frames have boxes that are saved but not confirmed, and may "
                    "be incomplete. Run label again before you train: it shows them first."
                )


def _match_model_classes(detector: Detector, class_names: list[str]) -> list[str]:
    if class_names and set(class_names).isdisjoint(detector.class_names):
        raise ParameterError(
            f"`model` detects {format_items(detector.class_names)}, but the dataset's classes are "
            f"{format_items(class_names)}. Add one of the model's with `classes`, or omit `model`."
        )
    return class_names or detector.class_names

"""The HTTP interface of the labelling page. Every change is a PUT, which no other site can send."""

from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Annotated, Any, Self

from pydantic import BaseModel, Field, ValidationError, model_validator
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from surgsynth.core.types import Box, Boxes
from surgsynth.errors import ParameterError, SurgsynthError, format_error
from surgsynth.io.images import read_image_header
from surgsynth.io.png import encode_png
from surgsynth.labelling.session import Session
from surgsynth.labelling.store import ConflictError, Status
from surgsynth.utils.logging import get_logger
from surgsynth.web.server import read_body, serve_static_file

logger = get_logger(__name__)

MAX_BOX_COUNT = 1000
MIN_BOX_FRACTION = 1e-5
"""A label file would round a narrower box to zero area."""
_BROWSER_MEDIA_TYPES = {".png": "image/png", ".jpg": "image/jpeg", ".jpeg": "image/jpeg"}

_Fraction = Annotated[float, Field(ge=0, le=1)]


class _Box(BaseModel):
    name: str
    x1: _Fraction
    y1: _Fraction
    x2: _Fraction
    y2: _Fraction

    @model_validator(mode="after")
    def _check_area(self) -> Self:
        if min(self.x2 - self.x1, self.y2 - self.y1) < MIN_BOX_FRACTION:
            raise ValueError("x2 must exceed x1, and y2 must exceed y1")
        return self


class _FrameEdit(BaseModel):
    version: str
    status: Status
    boxes: list[_Box] = Field(max_length=MAX_BOX_COUNT)


class _NewClasses(BaseModel):
    names: list[str] = Field(max_length=100)


def create_routes(session: Session) -> list[Route]:
    api = _Api(session)
    frame_path = "/frames/{index:int}"
    return [
        Route("/", lambda request: serve_static_file("label.html")),
        Route("/progress", _wrap_handler(api.get_progress)),
        Route("/classes", _wrap_handler(api.add_classes), methods=["PUT"]),
        Route("/next", _wrap_handler(api.offer_next_frame), methods=["PUT"]),
        Route(frame_path, _wrap_handler(api.get_frame)),
        Route(frame_path, _wrap_handler(api.save_frame), methods=["PUT"]),
        Route(f"{frame_path}/image", _wrap_handler(api.get_image)),
        Route(f"{frame_path}/proposals", _wrap_handler(api.get_proposals)),
    ]


class _Api:
    """Each handler takes the request and its body, and returns a response or a JSON value."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._store = session.store

    def get_progress(self, request: Request, body: bytes) -> object:
        session = self._session
        statuses = self._store.get_statuses()
        training_count, held_out_count = session.count_confirmed(statuses)
        snapshot = session.learner.snapshot
        return {
            "title": self._store.root.name,
            "classes": self._store.classes,
            "frameCount": len(statuses),
            "statusCounts": Counter(statuses),
            "firstSkipped": statuses.index("skipped") if "skipped" in statuses else None,
            "trainingCount": training_count,
            "heldOutCount": held_out_count,
            "heldOutTarget": session.get_held_out_target(),
            "detector": {
                "revision": snapshot.revision,
                "hasFailed": session.has_learner_failed,
                "canPropose": snapshot.can_propose,
                "isInitial": snapshot.uses_initial_detector,
                "trainingCount": snapshot.training_count,
                "score": snapshot.score and snapshot.score._asdict(),
            },
        }

    def add_classes(self, request: Request, body: bytes) -> object:
        self._store.add_classes(_NewClasses.model_validate_json(body).names)
        return self.get_progress(request, body)

    def offer_next_frame(self, request: Request, body: bytes) -> object:
        index = self._session.choose_next_frame("held-out" in request.query_params)
        return None if index is None else self._describe_frame(index)

    def get_frame(self, request: Request, body: bytes) -> object:
        return self._describe_frame(self._get_index(request))

    def save_frame(self, request: Request, body: bytes) -> object:
        index = self._get_index(request)
        edit = _FrameEdit.model_validate_json(body)
        boxes = tuple(Box(**box.model_dump()) for box in edit.boxes)
        state = self._session.save_frame(index, edit.version, edit.status, boxes)
        return {"version": state.version}

    def get_image(self, request: Request, body: bytes) -> Response:
        frame = self._store.frames[self._get_index(request)]
        media_type = _BROWSER_MEDIA_TYPES.get(frame.path.suffix.lower())
        if media_type and read_image_header(frame.path).orientation == 1:
            return Response(frame.path.read_bytes(), media_type=media_type)
        return Response(encode_png(frame.load_image()), media_type="image/png")

    def get_proposals(self, request: Request, body: bytes) -> object:
        return _describe_boxes(self._session.propose_boxes(self._get_index(request)))

    def _get_index(self, request: Request) -> int:
        index = request.path_params["index"]
        if index >= len(self._store.frames):
            raise HTTPException(404, "The dataset has no such frame.")
        return index

    def _describe_frame(self, index: int) -> object:
        frame, status, version, read_only_reason = self._store.read_frame(index)
        is_by_person = status in ("draft", "confirmed")
        return {
            "index": index,
            "name": self._store.names[index],
            "isHeldOut": frame.split != "train",
            "status": status,
            "version": version,
            "readOnlyReason": read_only_reason,
            "boxes": _describe_boxes(frame.boxes if is_by_person else ()),
            "ignoredBoxes": _describe_boxes(frame.ignored_boxes),
            "proposals": _describe_boxes(self._session.propose_boxes(index, may_wait=False)),
        }


def _describe_boxes(boxes: Boxes | None) -> list[dict[str, Any]] | None:
    return None if boxes is None else [box._asdict() for box in boxes]


def _wrap_handler(
    handler: Callable[[Request, bytes], object],
) -> Callable[[Request], Awaitable[Response]]:
    """Run `handler` on a worker thread, and convert its result and its errors to responses."""

    async def handle_request(request: Request) -> Response:
        try:
            result = await run_in_threadpool(handler, request, await read_body(request))
        except ConflictError as error:
            raise HTTPException(409, str(error)) from None
        except (ValidationError, ParameterError) as error:
            raise HTTPException(400, format_error(error)) from None
        except (SurgsynthError, OSError) as error:
            logger.warning("%s", error)
            raise HTTPException(500, str(error)) from error
        return result if isinstance(result, Response) else JSONResponse(result)

    return handle_request

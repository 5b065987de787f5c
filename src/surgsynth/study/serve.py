"""`surgsynth study serve`. A token gives access to one reader's items, by position only."""

import re
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime

from pydantic import BaseModel, Field, TypeAdapter, ValidationError
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.routing import Route

from surgsynth.errors import StoredFileError
from surgsynth.reports.result import Result, Table
from surgsynth.study.answer_store import Answer, AnswerStore, format_timestamp
from surgsynth.study.manifest import DEFAULT_PORT, WARM_UP, Reader, Study
from surgsynth.study.progress import ProgressLog
from surgsynth.study.protocol import MAX_TEXT_LENGTH, StereoMode
from surgsynth.utils.filesystem import PathLike
from surgsynth.utils.logging import get_logger
from surgsynth.web.server import LOOPBACK, Listener, read_body, serve_static_file

logger = get_logger(__name__)

CLOCK_TOLERANCE_MS = 2000
_ANSWER_VALUES = TypeAdapter(dict[str, str])
_UNKNOWN_LINK = "This link matches no reader. Check that it is complete, or request it again."


@dataclass(frozen=True)
class ServedStudy(Result):
    """A study that is being served.

    Attributes:
        readers: The reader names.
        links: The secret URL of each reader, in the order of `readers`.
    """

    readers: list[str]
    links: list[str]

    def get_summary_parts(self) -> list[str | Table]:
        """Return the table of links."""
        link_table = [("Reader", "Link"), *zip(self.readers, self.links, strict=True)]
        return [link_table, "Send each link only to its reader."]


@contextmanager
def serve_study(
    study: PathLike, *, host: str = LOOPBACK, port: int = DEFAULT_PORT
) -> Iterator[ServedStudy]:
    """Serve a study on a background thread, for the duration of a `with` block.

    Args:
        study: The directory that `create_study` wrote. Answers are saved in it.
        host: The address to listen on. Any but a loopback address exposes the study to the
            network, without encryption.
        port: The TCP port, from 0 to 65535. 0 selects a free port.

    Yields:
        Each reader's link.

    Raises:
        StoredFileError: A file of the study is missing or damaged.
        ResourceError: The address cannot be bound.
    """
    handler = _StudyHandler(study)
    routes = [
        Route("/read/{token}/state", handler.get_state),
        Route("/read/{token}/items/{position:int}", handler.get_media),
        Route("/read/{token}/answers/{position:int}", handler.save_answers, methods=["PUT"]),
        Route("/{path:path}", handler.get_page),
    ]
    listener = Listener(host, port)
    readers = handler.study.readers
    with closing(listener.socket), listener.serve_routes(routes):
        links = [reader.build_link(listener.base_url) for reader in readers]
        yield ServedStudy([reader.name for reader in readers], links)


class _AnswerContext(BaseModel):
    """The query parameters of an answer. Times are the page's estimates of server time, in ms."""

    wall_time: float | None = Field(None, ge=0)
    """From the device's wall clock, which counts sleep but can be set."""
    monotonic_time: float = Field(0, ge=0)
    """From its monotonic clock, which may stop during sleep: a lower bound."""
    mode: StereoMode | None = None
    swapped: bool = False

    def resolve_time(self) -> str:
        now = _get_time_ms()
        estimate = now if self.wall_time is None else max(self.wall_time, self.monotonic_time)
        if estimate > now + CLOCK_TOLERANCE_MS:  # the device's wall clock was set forward
            estimate = self.monotonic_time
        return format_timestamp(datetime.fromtimestamp(min(estimate, now) / 1000, UTC))

    def format_view(self) -> str | None:
        return f"{self.mode}, eyes swapped" if self.mode and self.swapped else self.mode


class _StudyHandler:
    def __init__(self, directory: PathLike) -> None:
        self.study = Study.from_directory(directory)
        self._directory = directory
        self._store = AnswerStore(directory)
        self._readers = {reader.token: reader for reader in self.study.readers}
        self._progress = ProgressLog(self.study, self._store.read_answers())
        for item_index in range(len(self.study.items)):
            path = self.study.get_media_path(directory, item_index)
            if not path.is_file():
                raise StoredFileError(f"{path} is missing. Restore it from a backup of the study.")

    def get_page(self, request: Request) -> Response:
        """Serve the page. A mistyped path that contains a valid token redirects to it."""
        path = "/" + request.path_params["path"]
        for token in re.findall(r"(?=([0-9a-f]{32}))", path.lower()):
            if token in self._readers:
                link = self._readers[token].build_link("")
                return serve_static_file("study.html") if path == link else RedirectResponse(link)
        raise HTTPException(404, _UNKNOWN_LINK)

    def get_state(self, request: Request) -> Response:
        study = self.study
        reader = self._get_reader(request)
        values: dict[int, dict[str, str]] = defaultdict(dict)
        with _translate_storage_errors():
            for answer in self._store.read_answers(reader.name):
                values[answer.item_index][answer.question] = answer.value
        public_fields = {"name", "text", "kind", "ends"}
        state = {
            **study.protocol.model_dump(include={"title", "instructions", "view"}),
            "reader": reader.name,
            "isStereo": study.is_stereo,
            "maxTextLength": MAX_TEXT_LENGTH,
            "questions": [
                question.model_dump(include=public_fields) | {"options": question.options}
                for question in study.get_questions(reader, reader.order[-1])
            ],
            "items": [
                {
                    "isWarmUp": study.items[index].source == WARM_UP,
                    "questionNames": [
                        question.name for question in study.get_questions(reader, index)
                    ],
                    "answers": values[index],
                }
                for index in reader.order
            ],
        }
        return JSONResponse(state, headers=_get_clock_header())

    def get_media(self, request: Request) -> Response:
        """Avoid FileResponse, whose Last-Modified header would reveal the order of the sources."""
        path = self.study.get_media_path(self._directory, self._get_item_index(request))
        with _translate_storage_errors():
            content = path.read_bytes()
        return Response(content, media_type="video/mp4" if self.study.has_clips else "image/png")

    async def save_answers(self, request: Request) -> Response:
        """Respond with 204, or with the stored values of the questions that were answered later."""
        reader = self._get_reader(request)
        item_index = self._get_item_index(request)
        try:
            values = _ANSWER_VALUES.validate_json(await read_body(request))
            context = _AnswerContext.model_validate(dict(request.query_params))
        except ValidationError:
            raise HTTPException(400, "Expected a JSON object of answers by question.") from None
        questions = {
            question.name: question for question in self.study.get_questions(reader, item_index)
        }
        for name, value in values.items():
            if name not in questions or not questions[name].is_valid_answer(value):
                raise HTTPException(400, "The question or the answer is invalid for this item.")
        timestamp = context.resolve_time()
        answers = [
            Answer(reader.name, item_index, name, value, time=timestamp, view=context.format_view())
            for name, value in values.items()
        ]
        with _translate_storage_errors():
            superseded = await run_in_threadpool(self._store.save_answers, answers)
        self._progress.record_answers(reader, item_index, answers)
        if not superseded:
            return Response(status_code=204, headers=_get_clock_header())
        stored = {answer.question: value for answer, value in superseded.items()}
        return JSONResponse(stored, headers=_get_clock_header())

    def _get_reader(self, request: Request) -> Reader:
        token = request.path_params["token"]
        if token not in self._readers:
            raise HTTPException(404, _UNKNOWN_LINK)
        return self._readers[token]

    def _get_item_index(self, request: Request) -> int:
        order = self._get_reader(request).order
        position = request.path_params["position"]
        if not 1 <= position <= len(order):
            raise HTTPException(404)
        return order[position - 1]


@contextmanager
def _translate_storage_errors() -> Iterator[None]:
    """Log a storage error and respond with 503. The response must not contain a path."""
    try:
        yield
    except (StoredFileError, OSError) as error:
        logger.warning("%s", error)
        raise HTTPException(503, "Storage error. Tell the study's organizer.") from error


def _get_time_ms() -> int:
    return time.time_ns() // 10**6


def _get_clock_header() -> dict[str, str]:
    return {"Server-Time": str(_get_time_ms())}

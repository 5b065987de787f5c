"""The HTTP interface of the live page."""

import json
import threading
import time
from collections.abc import Mapping
from pathlib import Path

from pydantic import BaseModel, Field, ValidationError
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route

from surgsynth.core.size import Size
from surgsynth.errors import SurgsynthError, format_error
from surgsynth.translation.live.recorder import Recording, save_snapshot
from surgsynth.translation.live.renderer import Renderer
from surgsynth.translation.live.transport import encode_jpeg
from surgsynth.utils.concurrency import map_with_prefetch
from surgsynth.web.server import serve_static_file


class FrameQuery(BaseModel):
    after: int = 0
    """The number of the frame that the page shows."""
    translated: bool = True
    view: int | None = Field(None, ge=0, le=1)
    """The only view of a stereo source that the page shows."""
    width: int | None = None
    height: int | None = None
    """The pixels that the page has for a view. Without them, views have their full size."""


class Command(BaseModel, extra="forbid"):
    strength: float | None = Field(None, ge=0, le=1)
    look: int | None = None
    record: bool | None = None
    snapshot: bool = False


class LiveRoutes:
    def __init__(self, renderer: Renderer, output_directory: Path) -> None:
        self._renderer = renderer
        self._output_directory = output_directory
        self._recording: Recording | None = None
        self._lock = threading.Lock()

    def create_routes(self, base_path: str) -> list[Route]:
        return [
            Route(base_path, lambda request: serve_static_file("live.html")),
            Route(f"{base_path}frame", self._serve_frame),
            Route(f"{base_path}command", self._serve_command, methods=["POST"]),
        ]

    def close(self) -> None:
        """Finish the recording."""
        self._run_command(Command(record=False))

    def _serve_frame(self, request: Request) -> Response:
        """Respond with a JPEG of each view of the next frame, or with status 202 and a message."""
        try:
            query = FrameQuery.model_validate(dict(request.query_params))
        except ValidationError as error:
            return PlainTextResponse(format_error(error), 400)
        is_stereo = len(self._renderer.latest_frame.views) == 2
        indices = [query.view] if is_stereo and query.view is not None else [0, 1]
        display_size = None
        # A page shares the full-size frames of a recording, which halves the work.
        if query.width and query.height and not self._get_active_recording():
            display_size = Size(query.width, query.height)
        try:
            frame = self._renderer.render_frame(
                query.after, indices if query.translated else [], display_size
            )
        except SurgsynthError as error:
            headers = {"State": json.dumps(self._get_state())}
            return PlainTextResponse(f"No frame. {error} Retrying.", 202, headers)
        views = frame.translated_views if query.translated else dict(enumerate(frame.views))
        jpegs = list(map_with_prefetch(encode_jpeg, (views[i] for i in indices if i in views)))
        headers = {
            "Frame-Number": str(frame.number),
            "Frame-Age": f"{1000 * (time.monotonic() - frame.capture_time):.1f}",
            "Left-Length": str(len(jpegs[0])),
            "View-Size": str(frame.source_size),
            "State": json.dumps(self._get_state()),
        }
        return Response(b"".join(jpegs), headers=headers, media_type="application/octet-stream")

    async def _serve_command(self, request: Request) -> Response:
        """Respond with the new state, and a message that names any saved files."""
        # Another website cannot send this type without a CORS preflight, which is never granted.
        if request.headers.get("Content-Type") != "application/json":
            return PlainTextResponse("Content-Type must be application/json.", 415)
        try:
            command = Command.model_validate_json(await request.body())
        except ValidationError as error:
            return PlainTextResponse(format_error(error), 400)
        try:
            paths = await run_in_threadpool(self._run_command, command)
            message = f"Saved {paths[0]} and {paths[1].name}." if paths else ""
        except SurgsynthError as error:
            message = str(error)
        return JSONResponse({"state": self._get_state(), "message": message})

    def _run_command(self, command: Command) -> list[Path]:
        """Return the paths of the files that it completed."""
        if command.look is not None:
            self._renderer.set_look(command.look)
        if command.strength is not None:
            self._renderer.strength = command.strength
        with self._lock:
            recording = self._get_active_recording()
            if command.snapshot:
                return save_snapshot(self._renderer.latest_frame, self._output_directory)
            if command.record and not recording:
                self._recording = Recording(self._renderer, self._output_directory)
            if command.record is False and recording:
                recording.stop()
                return [] if recording.error else recording.paths
        return []

    def _get_active_recording(self) -> Recording | None:
        return self._recording if self._recording and self._recording.is_active else None

    def _get_state(self) -> Mapping[str, object]:
        recording = self._get_active_recording()
        error = self._recording and self._recording.error
        return {
            "isStereo": len(self._renderer.latest_frame.views) == 2,
            "looks": [look.name for look in self._renderer.looks],
            "look": self._renderer.look_index,
            "strength": self._renderer.strength,
            "recordingSeconds": recording and time.monotonic() - recording.start_time,
            "recordingError": error and f"The recording has stopped. {error}",
        }

"""The web server of `label`, `live` and `study serve`. By default it listens on loopback."""

import ipaddress
import socket
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import FileResponse
from starlette.routing import BaseRoute, Route

from surgsynth.errors import ParameterError, ResourceError

LOOPBACK = "127.0.0.1"
MAX_BODY_BYTES = 2**20
_STATIC_DIRECTORY = Path(__file__).with_name("static")
# Not from `mimetypes`: the Windows registry may map .js to text/plain, which browsers do not run.
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_STATIC_FILES = {
    path.name: path for path in _STATIC_DIRECTORY.iterdir() if path.suffix in _MEDIA_TYPES
}
_SECURITY_HEADERS = [
    (
        "Content-Security-Policy",
        "default-src 'self'; img-src 'self' data:; media-src blob:; frame-ancestors 'none'",
    ),
    ("Cross-Origin-Resource-Policy", "same-origin"),
    ("Cache-Control", "no-store"),
    ("Referrer-Policy", "no-referrer"),
]


def serve_static_file(name: str) -> FileResponse:
    path = _STATIC_FILES.get(name)
    if path is None:
        raise HTTPException(404)
    return FileResponse(path, media_type=_MEDIA_TYPES[path.suffix])


async def read_body(request: Request) -> bytes:
    """Return the request's body, or respond with 413 if it exceeds `MAX_BODY_BYTES`."""
    body = b""
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            raise HTTPException(413)
    return body


class Listener:
    """A listening socket. Create it before slow initialization, so that binding fails early."""

    def __init__(self, host: str, port: int) -> None:
        if not 0 <= port < 2**16:
            raise ParameterError(f"`port` must be from 0 to {2**16 - 1}, not {port}.")
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            self.socket = socket.create_server((host, port), family=family)
        except OSError as error:
            raise ResourceError(
                f"Cannot listen on {host}, port {port} ({error.strerror}). "
                "Choose another `port` or `host`."
            ) from error
        # Connections inherit this option. Without it, a short response waits 40 ms for an ACK.
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        address, port, *_ = self.socket.getsockname()
        bound_address = ipaddress.ip_address(address)
        self.is_loopback = bound_address.is_loopback
        hostname = socket.gethostname() if bound_address.is_unspecified else host
        self._url_host = f"[{hostname}]" if ":" in hostname else hostname
        self.base_url = f"http://{self._url_host}:{port}"

    @contextmanager
    def serve_routes(self, routes: Sequence[BaseRoute]) -> Iterator[None]:
        """Serve `routes` and the static files on a background thread until the context exits."""
        # The Host check prevents DNS rebinding, by which any website could read the pages.
        allowed_hosts = [self._url_host, "localhost"] if self.is_loopback else ["*"]
        static_route = Route(
            "/static/{name}", lambda request: serve_static_file(**request.path_params)
        )
        app = Starlette(
            routes=[static_route, *routes],
            middleware=[Middleware(TrustedHostMiddleware, allowed_hosts=allowed_hosts)],
        )
        config = uvicorn.Config(
            app,
            headers=_SECURITY_HEADERS,
            log_config=None,
            access_log=False,
            timeout_graceful_shutdown=2,
        )
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([self.socket],), daemon=True)
        thread.start()
        try:
            yield
        finally:
            server.should_exit = True
            thread.join()

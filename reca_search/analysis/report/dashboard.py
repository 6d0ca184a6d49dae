"""Serves Optuna's dashboard for a study folder, on loopback only."""

from collections.abc import Callable, Iterable
from socketserver import ThreadingMixIn
from typing import Any
from urllib.parse import urlsplit
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server

import optuna_dashboard

from reca_search.errors import InputError
from reca_search.store.folder import StudyFolder
from reca_search.store.optuna_view import connect

HOST = "127.0.0.1"


class _Server(ThreadingMixIn, WSGIServer):
    daemon_threads = True


class _QuietHandler(WSGIRequestHandler):
    def log_message(self, *_: Any) -> None:
        """The page polls, which would fill the terminal."""


def serve(folder: StudyFolder, port: int, announce: Callable[[str], None]) -> None:
    """Serve until interrupted. Port 0 takes any free one."""
    if not folder.database.exists():
        raise InputError(f"{folder.path} has no trials yet")
    dashboard = optuna_dashboard.wsgi(connect(folder.database))

    def read_only(request: dict[str, Any], respond: Callable[..., Any]) -> Iterable[bytes]:
        # The dashboard can delete a study or end its trials, but only the driver may write.
        # A foreign host name is a web page that has pointed its own name at loopback.
        local = urlsplit(f"//{request.get('HTTP_HOST', '')}").hostname in (HOST, "localhost")
        if local and request["REQUEST_METHOD"] in ("GET", "HEAD"):
            return dashboard(request, respond)
        respond("403 Forbidden", [("Content-Type", "application/json")])
        return [b'{"reason": "This dashboard is read-only, and answers only as localhost."}']

    try:
        server = make_server(HOST, port, read_only, _Server, _QuietHandler)
    except OSError as error:
        raise InputError(f"port {port}: {error.strerror}; choose another with --port") from None
    with server:
        announce(f"http://{HOST}:{server.server_port}/dashboard/studies/1")
        server.serve_forever()

"""Serves Optuna's dashboard for a study folder, on loopback only."""

from collections.abc import Callable, Iterable
from functools import lru_cache
from pathlib import Path
from socketserver import ThreadingMixIn
from typing import Any
from urllib.parse import urlsplit
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server

import optuna
import optuna_dashboard

from reca_search.errors import InputError
from reca_search.store.opening import open_folder
from reca_search.store.optuna_view import OptunaView

HOST = "127.0.0.1"


class _Server(ThreadingMixIn, WSGIServer):
    daemon_threads = True


class _QuietHandler(WSGIRequestHandler):
    def log_message(self, *_: Any) -> None:
        """The page polls, which would fill the terminal."""


@lru_cache(maxsize=1)
def _dashboard(path: Path, version: object) -> Any:
    """Optuna's dashboard over the run records as they stand. A reader never opens optuna.db."""
    folder, storage = open_folder(path), optuna.storages.InMemoryStorage()
    # In a database a study's id is 1, and the dashboard's addresses should be the same here.
    storage.delete_study(storage.create_new_study([optuna.study.StudyDirection.NOT_SET]))
    OptunaView(storage, folder.read_manifest(), folder.read_trials())
    return optuna_dashboard.wsgi(storage)


def _current(path: Path) -> Any:
    # A record is replaced whenever it changes, which touches its folder.
    changed = max(each.stat().st_mtime_ns for each in (path, *path.glob("trials/*")))
    return _dashboard(path, changed)


def serve(path: Path, port: int, announce: Callable[[str], None]) -> None:
    """Serve until interrupted. Port 0 takes any free one."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    _current(path)

    def read_only(request: dict[str, Any], respond: Callable[..., Any]) -> Iterable[bytes]:
        # The dashboard can delete a study or end its trials, which would only seem to work.
        # A foreign host name is a web page that has pointed its own name at loopback.
        local = urlsplit(f"//{request.get('HTTP_HOST', '')}").hostname in (HOST, "localhost")
        if local and request["REQUEST_METHOD"] in ("GET", "HEAD"):
            return _current(path)(request, respond)
        respond("403 Forbidden", [("Content-Type", "application/json")])
        return [b'{"reason": "This dashboard is read-only, and answers only as localhost."}']

    try:
        server = make_server(HOST, port, read_only, _Server, _QuietHandler)
    except OSError as error:
        raise InputError(f"port {port}: {error.strerror}; choose another with --port") from None
    with server:
        announce(f"http://{HOST}:{server.server_port}/dashboard/studies/1")
        server.serve_forever()

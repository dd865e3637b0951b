"""optuna-dashboard on the storage. It has no login, so by default it can only be read."""

from collections.abc import Callable, Iterable
from typing import Any
from urllib.parse import urlsplit

import optuna_dashboard
import waitress

from fl_core.errors import InputError
from hpo.storage.database import Database

App = Callable[[dict[str, Any], Callable[..., Any]], Iterable[bytes]]
LOOPBACK = ("127.0.0.1", "localhost", "::1")


def guarded(app: App, writable: bool, local: bool) -> App:
    def guard(environ: dict[str, Any], respond: Callable[..., Any]) -> Iterable[bytes]:
        # A web page can reach loopback under its own name, by making that name point here.
        if local and urlsplit(f"//{environ.get('HTTP_HOST', '')}").hostname not in LOOPBACK:
            reason = "open this dashboard as localhost"
        elif not writable and environ["REQUEST_METHOD"] not in ("GET", "HEAD"):
            reason = "this dashboard is read-only; use `hpo delete`, or start it with --writable"
        else:
            return app(environ, respond)
        respond("403 Forbidden", [("Content-Type", "application/json")])
        return [f'{{"reason": "{reason}"}}'.encode()]

    return guard


def server(database: Database, host: str, port: int, writable: bool) -> Any:
    """A bound server; call its `run`."""
    app = guarded(optuna_dashboard.wsgi(database.optuna()), writable, host in LOOPBACK)
    try:
        return waitress.create_server(app, host=host, port=port, threads=8)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot listen on {host}:{port} ({error}); try another --port") from None

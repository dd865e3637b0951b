"""A worker's lease. It covers all the points that the worker holds, and a thread renews it."""

import contextlib
import os
import socket
import tempfile
import threading
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, Self

import sqlalchemy as sa
from filelock import FileLock, Timeout

from fl_core.errors import InputError
from hpo.storage import schema
from hpo.storage.database import Database, StorageError

table = schema.workers


class Pace(NamedTuple):
    """A worker's own report; see the columns of `schema.workers`."""

    scenario: str
    done: float = 0.0
    left: float = 0.0
    rate: float = 0.0


def _lock_file(worker: str) -> Path:
    """Held for as long as the worker's process lives. Only this host can see it."""
    return Path(tempfile.gettempdir()) / f"fl-hpo-{uuid.UUID(worker).hex}.lock"


def _has_died_here(worker: str) -> bool:
    try:
        if not _lock_file(worker).exists():
            return False
        with FileLock(_lock_file(worker), timeout=0):
            pass
        _lock_file(worker).unlink(missing_ok=True)
    except (Timeout, OSError, ValueError):
        return False
    return True


def live(connection: sa.Connection, database: Database) -> list[Any]:
    query = (
        sa.select(table).where(table.c.expires > database.now).order_by(table.c.host, table.c.pid)
    )
    return list(connection.execute(query))


def bury(connection: sa.Connection, database: Database, expired: bool) -> None:
    """Remove the workers whose process is known to be gone and, if asked, those that expired."""
    here = connection.scalars(sa.select(table.c.id).where(table.c.host == socket.gethostname()))
    dead: sa.ColumnElement[bool] = table.c.id.in_([w for w in list(here) if _has_died_here(w)])
    connection.execute(
        table.delete().where(dead | (table.c.expires < database.now) if expired else dead)
    )


class Lease:
    def __init__(self, database: Database, seconds: float, device: str, pace: Callable[[], Pace]):
        self.id, self._database, self._seconds, self._pace = (
            uuid.uuid4().hex,
            database,
            seconds,
            pace,
        )
        self._identity = {"host": socket.gethostname(), "pid": os.getpid(), "device": device}
        self.interval = min(2.0, seconds / 6)
        self.neighbours = 0  # other live workers on this host's CPU
        self._foreign: dict[str, float] = {}  # other hosts' leases, as first seen
        self._renewed = self._unbroken_since = time.monotonic()
        self._alive = FileLock(_lock_file(self.id))
        self._ending = threading.Event()
        self._thread = threading.Thread(target=self._keep_renewing, daemon=True)
        database.frozen_after = max(seconds, 10)

    def __enter__(self) -> Self:
        while self._database.sqlite and not self._database.transact(self._enter_alone):
            time.sleep(self.interval)
        with contextlib.suppress(OSError):  # without the file, others wait for the lease instead
            self._alive.acquire()
        self._database.transact(self.renew)
        self._thread.start()
        return self

    def _enter_alone(self, connection: sa.Connection) -> bool:
        """A lease from another host is a stale one in a copied file, unless it is being renewed."""
        host = self._identity["host"]
        foreign = [worker for worker in live(connection, self._database) if worker.host != host]
        for worker in foreign:
            if self._foreign.setdefault(worker.id, worker.expires) != worker.expires:
                raise InputError(
                    f"{self._database.address} is in use on the host {worker.host}, and SQLite is "
                    "not safe across hosts. Give all workers one PostgreSQL database: --storage "
                    "postgresql://USER@HOST/DATABASE (see docs/workers.md)"
                )
        if not foreign:
            self.renew(connection)
        return not foreign

    def renew(self, connection: sa.Connection) -> None:
        """A worker that was taken for dead comes back, without the points that it has lost."""
        values = self._pace()._asdict() | {"expires": self._database.now + self._seconds}
        if not connection.execute(
            table.update().where(table.c.id == self.id).values(values)
        ).rowcount:
            connection.execute(table.insert().values(id=self.id, **self._identity, **values))
        others = [w for w in live(connection, self._database) if w.id != self.id and w.left]
        self.neighbours = sum((w.host, w.device) == (self._identity["host"], "cpu") for w in others)

    def _keep_renewing(self) -> None:
        while not self._ending.wait(self.interval):
            with contextlib.suppress(StorageError):  # the worker meets the same error, and says so
                self._database.transact(self.renew)
                if time.monotonic() > self._renewed + self._seconds / 2:
                    self._unbroken_since = time.monotonic()
                self._renewed = time.monotonic()

    @property
    def may_judge(self) -> bool:
        """After an outage all leases have expired, so first give the others time to renew."""
        now = time.monotonic()
        settled = now > self._unbroken_since + 1 + 2 * self.interval
        return settled and now < self._renewed + self._seconds / 2

    def __exit__(self, *error: object) -> None:
        self._ending.set()
        self._database.giving_up.set()
        self._thread.join(5)
        with contextlib.suppress(StorageError):
            self._database.transact(
                lambda c: c.execute(table.delete().where(table.c.id == self.id))
            )
            self._alive.release()
            _lock_file(self.id).unlink(missing_ok=True)

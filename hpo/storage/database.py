"""Transactions on SQLite or PostgreSQL that wait out an outage."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any, Literal, TypeVar

import sqlalchemy as sa
import tenacity
from filelock import FileLock
from sqlalchemy.exc import DBAPIError, OperationalError

from fl_core.errors import InputError
from hpo.storage import schema
from hpo.storage.address import Address

if TYPE_CHECKING:
    from optuna.storages import RDBStorage

T = TypeVar("T")
Mode = Literal["read", "write", "exclusive"]
log = logging.getLogger("hpo")

_LOCK = 0x666C68706F  # PostgreSQL's advisory lock: "flhpo"
_QUIET_SECONDS = 5


class StorageError(RuntimeError):
    """The database failed in a way that waiting will not mend."""


class DiskFull(StorageError):
    pass


class Database:
    """Every change of a point's state is made in an `exclusive` transaction, one at a time.

    They are short, and that is far simpler to trust than row locks, which SQLite lacks. SQLite
    keeps its rollback journal: the file alone is then the whole database, on any file system.
    """

    def __init__(self, storage: "str | Address | None", create: bool = True) -> None:
        self.address = storage if isinstance(storage, Address) else Address.parse(storage)
        self.giving_up = threading.Event()  # set it to stop waiting for the database
        self.frozen_after = 30.0  # seconds until PostgreSQL ends a client's idle transaction
        self._complained = 0.0
        file = self.address.file
        self.sqlite = file is not None
        if file and not create and not file.exists():  # reading leaves no file behind
            self.engine = sa.create_engine("sqlite://", poolclass=sa.StaticPool)
            schema.metadata.create_all(self.engine)
            return
        if file and not file.parent.is_dir():
            raise InputError(f"--storage: the folder {file.parent} does not exist")
        self.engine = sa.create_engine(self.address.url, **self.address.engine_options)
        self._connect()
        self._prepare()

    def _connect(self) -> None:
        """A wrong address is the user's to mend; a server that is starting is worth a wait."""

        def starting(error: BaseException) -> bool:
            signs = "the database system is", "too many clients", "closed the connection"
            return any(sign in str(error) for sign in signs)

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(starting),
            wait=tenacity.wait_fixed(0.5),
            stop=tenacity.stop_after_delay(60),
            reraise=True,
        )
        try:
            retrying(self.engine.connect).close()
        except DBAPIError as error:
            raise InputError(
                f"cannot open the database {self.address}: {_reason(error)}; check --storage or "
                "HPO_STORAGE, and the password"
            ) from None

    def _prepare(self) -> None:
        def version(connection: sa.Connection) -> int | None:
            if not sa.inspect(connection).has_table(schema.formats.name):
                return None
            return connection.scalar(sa.select(schema.formats.c.version))

        def create(connection: sa.Connection) -> None:
            if version(connection) is None:
                if not self.sqlite:
                    self.optuna().engine.dispose()
                schema.metadata.create_all(connection)
                connection.execute(schema.formats.insert().values(version=schema.VERSION))

        if (found := self.transact(version, "read")) is None:
            # Optuna makes its tables on its own connection, which SQLite's lock would shut out.
            with FileLock(f"{self.address.file}.lock") if self.sqlite else nullcontext():
                if self.sqlite:
                    self._retrying(self._create_sqlite)
                self.transact(create)
        elif found != schema.VERSION:
            raise InputError(f"{self.address} has format {found}, which needs a newer fl-hpo")

    def _create_sqlite(self) -> None:
        with self.engine.connect() as connection:  # deleted checkpoints give their space back
            connection.exec_driver_sql("PRAGMA auto_vacuum = FULL")
        self.optuna().engine.dispose()

    def optuna(self) -> "RDBStorage":
        """The same database, for Optuna's own code."""
        import optuna

        url = self.address.url.render_as_string().replace("{", "{{").replace("}", "}}")
        options: dict[str, Any] = self.address.engine_options
        if self.sqlite:
            options["connect_args"] = {"timeout": 60}
        return optuna.storages.RDBStorage(url, options)

    def transact(self, work: Callable[[sa.Connection], T], mode: Mode = "exclusive") -> T:
        """`work` may run again after it has been committed, if the answer was lost."""

        def attempt() -> T:
            with self.engine.begin() as connection:
                self._begin(connection, mode)
                return work(connection)

        return self._retrying(attempt)

    def _begin(self, connection: sa.Connection, mode: Mode) -> None:
        if self.sqlite:
            connection.exec_driver_sql("BEGIN" if mode == "read" else "BEGIN IMMEDIATE")
        elif mode != "read":
            limit = str(round(1000 * self.frozen_after))
            timeout = sa.func.set_config("idle_in_transaction_session_timeout", limit, True)
            connection.execute(sa.select(timeout))
            if mode == "exclusive":
                self.lock(connection)

    def lock(self, connection: sa.Connection) -> None:
        """Make a `write` transaction exclusive from here on."""
        if not self.sqlite:
            connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_LOCK)))

    def _retrying(self, attempt: Callable[[], T]) -> T:
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(_passing),
            wait=tenacity.wait_random_exponential(0.05, max=1),
            stop=lambda state: self.giving_up.is_set() and state.attempt_number >= 3,
            before_sleep=self._complain,
            reraise=True,
        )
        try:
            return retrying(attempt)
        except DBAPIError as error:
            if _code(error).startswith(("SQLITE_FULL", "SQLITE_IOERR", "53100")):
                raise DiskFull(
                    f"the disk of {self.address} is full or cannot be written ({_reason(error)}); "
                    "make room and run the same command again"
                ) from None
            if _code(error) == "SQLITE_NOTADB":
                raise InputError(f"--storage: {self.address} is not an SQLite database") from None
            raise StorageError(f"the database {self.address} failed: {_reason(error)}") from None

    def _complain(self, state: tenacity.RetryCallState) -> None:
        error = state.outcome.exception() if state.outcome else None
        waited = (state.seconds_since_start or 0) > _QUIET_SECONDS
        if isinstance(error, DBAPIError) and waited and time.monotonic() > self._complained + 60:
            self._complained = time.monotonic()
            log.warning("Waiting for the database %s: %s", self.address, _reason(error))

    @property
    def now(self) -> sa.ColumnElement[float]:
        """The database's clock, in epoch seconds; hosts' clocks may disagree."""
        if self.sqlite:
            return (sa.func.julianday("now") - 2440587.5) * 86400.0
        return sa.cast(sa.extract("epoch", sa.func.clock_timestamp()), sa.Double)

    def close(self) -> None:
        self.engine.dispose()


def _code(error: DBAPIError) -> str:
    return (
        getattr(error.orig, "sqlite_errorname", None) or getattr(error.orig, "sqlstate", "") or ""
    )


def _passing(error: BaseException) -> bool:
    """A lock, a lost connection, a restart or a deadlock."""
    if not isinstance(error, DBAPIError):
        return False
    code = _code(error)
    no_connection = error.connection_invalidated or (
        isinstance(error, OperationalError) and not code
    )
    passing = ("SQLITE_BUSY", "SQLITE_LOCKED", "08", "57P", "53300", "40", "25P03")
    return no_connection or code.startswith(passing)


def _reason(error: DBAPIError) -> str:
    return next(iter(str(error.orig).strip().splitlines()), type(error.orig).__name__)

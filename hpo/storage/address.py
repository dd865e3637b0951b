"""The `--storage` URL. Its password is taken out at once, so that nothing can print it."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from fl_core.errors import InputError

_FORMS = "use sqlite:///FILE or postgresql://USER@HOST/DATABASE"


@dataclass(frozen=True)
class Address:
    url: URL
    password: str | None = field(repr=False)

    @classmethod
    def parse(cls, storage: str | None) -> "Address":
        text = storage or os.environ.get("HPO_STORAGE") or "sqlite:///hpo.db"
        try:
            url = make_url(text)
        except (ArgumentError, ValueError):
            raise InputError(f"--storage is not a database URL; {_FORMS}") from None
        if url.get_backend_name() == "sqlite":
            if url.database in (None, "", ":memory:"):
                raise InputError("--storage needs a file, such as sqlite:///hpo.db")
            file = Path(url.database or "").expanduser().absolute()
            return cls(URL.create("sqlite", database=str(file)), None)
        if url.get_backend_name() not in ("postgresql", "postgres"):
            raise InputError(f"--storage names a database that is not supported; {_FORMS}")
        if text.partition("?password=")[0].count("@") > 1 or (not url.username and "@" in text):
            raise InputError("--storage has an @ in its password; write %40, or use PGPASSWORD")
        password = url.password or url.query.get("password")
        bare = URL.create(
            "postgresql+psycopg", url.username, None, url.host, url.port, url.database
        )
        query = {key: value for key, value in url.query.items() if key != "password"}
        return cls(bare.update_query_dict(query), str(password) if password else None)

    @property
    def file(self) -> Path | None:
        """SQLite's file."""
        return Path(self.url.database or "") if self.url.drivername == "sqlite" else None

    @property
    def engine_options(self) -> dict[str, object]:
        if self.file:
            return {"connect_args": {"timeout": 2}, "hide_parameters": True}
        # Keepalives end a connection whose server vanished without closing it.
        arguments = {"connect_timeout": 10, "keepalives_idle": 30, "tcp_user_timeout": 60_000}
        secret = {"password": self.password} if self.password else {}
        return {"connect_args": arguments | secret, "hide_parameters": True, "pool_pre_ping": True}

    def __str__(self) -> str:
        return str(self.file or self.url.set(drivername="postgresql", query={}))

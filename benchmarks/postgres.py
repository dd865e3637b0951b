"""A private PostgreSQL server on loopback, for the tests and the soak."""

import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import quote

import psycopg

PASSWORD = "s3cr{e}t/p@ss"


def _programs() -> Path | None:
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")) or [shutil.which("initdb")]
    return Path(found[-1]).resolve().parent if found[-1] else None


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Server:
    installed = staticmethod(lambda: _programs() is not None)

    def __init__(self, parent: str | None = None) -> None:
        self.folder, self.port = Path(tempfile.mkdtemp(dir=parent)), free_port()
        self._user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root

    def _run(self, program: str, *arguments: str) -> None:
        command = [_programs() / program, "-D", self.folder / "data", *arguments]
        quiet = {"stdout": subprocess.DEVNULL, "stdin": subprocess.DEVNULL}
        subprocess.run(command, check=True, user=self._user, cwd=self.folder, **quiet)

    def __enter__(self) -> "Server":
        (self.folder / "password").write_text(PASSWORD)
        if self._user:
            shutil.chown(self.folder, self._user)
        self._run(
            "initdb", "-U", "hpo", "-A", "scram-sha-256", "--pwfile=password", "-E", "UTF8", "-N"
        )
        self.start()
        return self

    def start(self) -> None:
        options = f"-p {self.port} -h 127.0.0.1 -k '' -N 300"
        self._run("pg_ctl", "start", "-w", "-l", "log", "-o", options)

    def crash(self) -> None:
        self._run("pg_ctl", "stop", "-w", "-m", "immediate")

    def database(self, name: str) -> str:
        """The URL of a new, empty database."""
        url = f"postgresql://hpo:{quote(PASSWORD, safe='')}@127.0.0.1:{self.port}"
        with psycopg.connect(f"{url}/postgres", autocommit=True) as connection:
            connection.execute(
                psycopg.sql.SQL("CREATE DATABASE {}").format(psycopg.sql.Identifier(name))
            )
        return f"{url}/{name}"

    def __exit__(self, *error: object) -> None:
        self.crash()
        shutil.rmtree(self.folder)

"""Running `hpo` in this process, or as a real one."""

import contextlib
import io
import json
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import tomli_w

from hpo.cli import main

ROOT = Path(__file__).parent.parent
HPO = [sys.executable, "-m", "hpo"]


class Ran(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)


def hpo(*arguments, stdin=""):
    out, err = io.StringIO(), io.StringIO()
    with (
        mock.patch.multiple(sys, argv=["hpo", *map(str, arguments)], stdin=io.StringIO(stdin)),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        try:
            main()
        except SystemExit as exit:
            return Ran(exit.code, out.getvalue(), err.getvalue())


def ok(*arguments):
    ran = hpo(*arguments)
    assert ran.code == 0, ran.err
    return ran.out


def trials(*arguments, study="s.toml"):
    return hpo("trials", "--study", study, "--format", "json", *arguments).json


def spawn(*arguments, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([*HPO, *map(str, arguments)], **pipes | options)


def write(settings, name="s.toml", **more):
    table = {key: value for key, value in (settings | more).items() if value is not None}
    Path(name).write_text(tomli_w.dumps(table))
    return name


def until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return value

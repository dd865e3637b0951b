"""Fetching a named data set into the data folder, once however many workers ask."""

import sys
import tarfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from pathlib import Path

from filelock import FileLock

from fl_core.errors import InputError, summary


@contextmanager
def fetching(folder: Path) -> Iterator[None]:
    """Hold the folder's lock, and turn a failed download or checksum into advice."""
    try:
        with ExitStack() as stack, redirect_stdout(sys.stderr):
            with suppress(OSError):  # a read-only folder may still hold a complete copy
                stack.enter_context(FileLock(folder / ".lock"))
            yield
    except (OSError, RuntimeError, EOFError, tarfile.TarError) as error:
        raise InputError(
            f"there is no intact copy in {folder}, and the download failed ({summary(error)}); "
            "point --data-dir at a copy, or give a file with --set data.path=..."
        ) from None

"""Progress on standard error: a bar on a terminal, and plain lines elsewhere."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import BarColumn, TaskProgressColumn, TextColumn
from rich.progress import Progress as Bar

from hpo.report.formats import number
from hpo.storage.database import StorageError
from hpo.storage.progress import Progress

log = logging.getLogger("hpo")
DAY = 86_400
_SETTLING_SECONDS = 15  # before an estimate is worth a warning


def duration(seconds: float) -> str:
    for unit, size, least in (("days", DAY, 2), ("h", 3600, 1.5), ("min", 60, 1.5)):
        if seconds >= least * size:
            return f"{seconds / size:,.{1 if seconds < 20 * size else 0}f} {unit}"
    return f"{seconds:.0f} s"


def summary(progress: Progress) -> str:
    parts = [f"{progress.ended}/{progress.trials} trials"]
    parts += [
        f"{progress.states[s]} {s}" for s in ("running", "diverged", "failed") if progress.states[s]
    ]
    if progress.best is not None:
        parts.append(f"best {number(progress.best)}")
    if progress.seconds_left and progress.ended < progress.trials:
        parts.append(f"{duration(progress.seconds_left)} left")
    return ", ".join(parts)


@contextlib.contextmanager
def showing(name: str, read: Callable[[], Progress], advice: str) -> Iterator[None]:
    """Show `read()` while the block runs. `advice` is for a study that will take days."""
    console, ended = Console(stderr=True), threading.Event()
    text = TextColumn("{task.description}", markup=False)
    bar = Bar(BarColumn(), TaskProgressColumn(), text, console=console, transient=True)
    task = bar.add_task(name, total=1)

    def watch() -> None:
        start, line_due, warned = time.monotonic(), 2.0, False
        while not ended.wait(1):
            with contextlib.suppress(StorageError):
                progress, elapsed = read(), time.monotonic() - start
                bar.update(task, completed=progress.share, description=summary(progress))
                if not console.is_terminal and elapsed >= line_due:
                    console.out(
                        f"{name}: {progress.share:.1%}, {summary(progress)}", highlight=False
                    )
                    line_due = elapsed + min(60, max(3, elapsed / 4))
                left = progress.seconds_left or 0
                if not warned and elapsed > _SETTLING_SECONDS and left > DAY:
                    log.warning("At this pace the study takes about %s. %s", duration(left), advice)
                    warned = True

    with bar if console.is_terminal else contextlib.nullcontext():
        threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            ended.set()

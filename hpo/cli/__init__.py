"""The `hpo` command. Each command imports what it needs when it runs, so that --help is quick."""

import logging
import os
import sys

import typer

from hpo.cli import reading, setup, training

app = typer.Typer(
    name="hpo",
    help="Tune federated learning: both learning rates, their schedules, or any other setting.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    *(setup.studies, setup.init, training.plan, training.run, reading.status, reading.trials),
    *(training.confirm, reading.report, training.train, reading.dashboard, setup.delete),
):
    app.command()(command)


class _Stderr(logging.Handler):
    """Writes to whatever standard error is now, which a progress bar replaces while it shows."""

    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr, flush=True)


def _hide_storage() -> None:
    """Move a URL that may hold a password from the arguments, which `ps` shows, to HPO_STORAGE."""
    for position, argument in enumerate(sys.argv):
        flag, equals, url = argument.partition("=")
        if flag == "--storage" and (equals or sys.argv[position + 1 :]):
            url = url if equals else sys.argv[position + 1]
            if not url.startswith("sqlite:"):
                from setproctitle import setproctitle

                os.environ["HPO_STORAGE"] = url
                del sys.argv[position : position + (1 if equals else 2)]
                setproctitle(" ".join(["hpo", *sys.argv[1:]]))
            return


@app.callback()
def _spin_less_if_busy(context: typer.Context) -> None:
    # Between kernels OpenMP's threads spin. That gains a tenth on idle cores, and costs three
    # times the time on busy ones. It has to be chosen before torch loads, and changes no result.
    if context.invoked_subcommand in ("plan", "run", "confirm", "train"):
        import psutil

        busy = "GOMP_SPINCOUNT" not in os.environ and sum(psutil.cpu_percent(0.05, True)) > 50
        os.environ.setdefault("GOMP_SPINCOUNT", "1000" if busy else "10000")


def main() -> None:
    _hide_storage()
    sys.path.append(os.curdir)  # "package.module:object" finds what `python` would
    for name in ("hpo", "fl_core"):
        logging.getLogger(name).handlers = [_Stderr()]
    try:
        app()
    except Exception as error:
        from fl_core.errors import InputError
        from hpo.storage.database import StorageError

        if not isinstance(error, InputError | StorageError | OSError):
            raise
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)

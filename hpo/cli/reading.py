"""Commands that only read the database. None of them imports torch."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from hpo.cli import options
from hpo.cli.output import print_json


def status(
    study: Annotated[str | None, options.STUDY] = None,
    overrides: options.Set = None,
    name: options.Name = None,
    storage: options.Storage = None,
) -> None:
    """Show progress, live workers, time left and the best score so far."""
    from hpo.report.meter import summary
    from hpo.storage import scenarios
    from hpo.storage.database import Database
    from hpo.storage.progress import progress

    database = Database(storage, create=False)
    stored = scenarios.names(database)
    names = [s.name for s in options.load(study, overrides, name).scenarios] if study else stored
    if not names:
        print(f"{database.address} holds no study yet.")
    for scenario in names:
        now = progress(database, [scenario])
        state = f"{now.share:.0%}, {summary(now)}" if scenario in stored else "not started"
        print(f"{scenario}: {state}")
        for w in now.workers:
            print(f"  worker {w.host} pid {w.pid} on {w.device}: {w.rate:.3g} rounds/s")
        if not now.workers and now.ended < now.trials:
            print("  no live worker; `hpo run` resumes it")


def trials(
    study: options.Study,
    format: Annotated[str, options.one_of("The form of the rows.", "csv", "json")] = "csv",
    overrides: options.Set = None,
    name: options.Name = None,
    storage: options.Storage = None,
) -> None:
    """Print one row for each trial."""
    from fl_core.errors import unknown
    from hpo.report import formats, tables
    from hpo.tuning import results

    if format.lower() not in ("csv", "json"):
        raise unknown("format", format, ("csv", "json"))
    records = results(options.load(study, overrides, name), storage).records
    if format.lower() == "json":
        print_json(tables.trial_rows(records))
    else:
        sys.stdout.write(formats.as_csv(tables.trials(records)))


def report(
    study: options.Study,
    out: Annotated[Path, typer.Option(help="The folder for index.html and its files.")] = Path(
        "report"
    ),
    overrides: options.Set = None,
    name: options.Name = None,
    storage: options.Storage = None,
) -> None:
    """Write one offline HTML page, with its figures and tables as files."""
    from hpo.report.page import write
    from hpo.storage.database import Database

    print(write(options.load(study, overrides, name), Database(storage, create=False), out))


def dashboard(
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8080,
    host: Annotated[str, typer.Option(help="Beyond loopback, anyone can read it.")] = "127.0.0.1",
    writable: Annotated[bool, typer.Option("--writable", help="Allow edits and deletes.")] = False,
    storage: options.Storage = None,
) -> None:
    """Serve optuna-dashboard on the database."""
    from hpo.dashboard import server
    from hpo.storage.database import Database

    bound = server(Database(storage), host, port, writable)
    print(f"http://{host}:{getattr(bound, 'effective_port', port)}/", flush=True)
    bound.run()

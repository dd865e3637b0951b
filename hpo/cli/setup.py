"""Commands that list, start and remove studies."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from hpo.cli import options
from hpo.cli.output import print_table


def studies() -> None:
    """List the bundled studies."""
    from hpo.study.file import bundled, read

    rows = [(name, read(path)["description"]) for name, path in bundled().items()]
    print_table(("study", "description"), rows)


def init(
    file: Annotated[Path, typer.Argument(help="The study file to write.")],
    source: Annotated[
        str | None, typer.Option("--from", help="A bundled study to copy instead.")
    ] = None,
) -> None:
    """Write a commented study file to start from."""
    from fl_core.errors import InputError
    from hpo.study.file import locate

    template = locate(source) if source else Path(__file__).with_name("template.toml")
    try:
        with file.open("x", encoding="utf-8") as new:
            new.write(template.read_text("utf-8"))
    except OSError as error:
        raise InputError(f"{file} cannot be written: {error.strerror}") from None
    print(f"Wrote {file}. Edit it, then: hpo plan --study {file}")


def delete(
    study: options.Study,
    overrides: options.Set = None,
    name: options.Name = None,
    storage: options.Storage = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
) -> None:
    """Remove a study's trials, reruns and checkpoints from the database."""
    from fl_core.errors import InputError
    from hpo.storage import leases, scenarios
    from hpo.storage.database import Database
    from hpo.storage.progress import progress

    loaded, database = options.load(study, overrides, name), Database(storage, create=False)
    records = [record for record in scenarios.read(database, loaded) if record.definition]
    if not records:
        raise InputError(f'{database.address} holds no study "{loaded.scenarios[0].name}"')
    database.transact(lambda connection: leases.bury(connection, database, expired=False))
    if workers := progress(database, [record.scenario.name for record in records]).workers:
        hosts = ", ".join(f"{worker.host} (pid {worker.pid})" for worker in workers)
        raise InputError(f"the study is being worked on by {hosts}; stop its workers first")
    for record in records:
        ended = sum(point.ended for point in record.points)
        print(f"{record.scenario.name}: {ended} finished trials and reruns", file=sys.stderr)
    if not yes:
        typer.confirm(f"Delete from {database.address}?", abort=True, err=True)
    scenarios.delete(database, records)
    print(f"Deleted {', '.join(record.scenario.name for record in records)}.")

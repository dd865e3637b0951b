"""Commands that train."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hpo.cli import options
from hpo.cli.output import print_json, print_table

if TYPE_CHECKING:
    from hpo.tuning import Outcome


@contextmanager
def _resumable() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        print("Stopped. The same command goes on from here.", file=sys.stderr)
        raise typer.Exit(1) from None


def _fail_on_crashes(outcome: "Outcome") -> None:
    failed = [p for record in outcome.records for p in record.points if p.state == "failed"]
    if failed:
        print(
            f"error: {len(failed)} trials failed; the same command tries them again. Trial "
            f"{failed[0].number}: {failed[0].error}",
            file=sys.stderr,
        )
        raise typer.Exit(1)


def run(
    study: options.Study,
    sampler: Annotated[
        str, options.one_of("How to search.", "grid", "tpe", "random", "budget")
    ] = "grid",
    trials: options.Trials = None,
    share: options.Share = None,
    sampler_seed: Annotated[int, typer.Option(help="Varies the search, not the training.")] = 0,
    workers: options.Workers = None,
    overrides: options.Set = None,
    name: options.Name = None,
    storage: options.Storage = None,
    data_dir: options.DataDir = None,
    device: options.Device = "auto",
    engine: options.Engine = "auto",
    precision: options.Precision = "auto",
    pack: Annotated[int | None, typer.Option(help="The most trials to train together.")] = None,
    lease: Annotated[
        float, typer.Option(help="Seconds until a silent worker counts as dead.")
    ] = 30,
    checkpoint_every: Annotated[float, typer.Option(help="Seconds between checkpoints.")] = 60,
    quiet: options.Quiet = False,
) -> None:
    """Tune a study and print the winner. Run it again to resume, or elsewhere to join."""
    from hpo import tuning
    from hpo.report.winners import announcement

    with _resumable():
        outcome = tuning.run(
            options.load(study, overrides, name), sampler, storage, trials,
            sampler_seed=sampler_seed, share=share, workers=workers, pack=pack, lease=lease,
            checkpoint_every=checkpoint_every, quiet=quiet, data_dir=data_dir, device=device,
            engine=engine, precision=precision,
        )  # fmt: skip
    for record in outcome.records:
        print(*announcement(record), sep="\n")
    _fail_on_crashes(outcome)


def confirm(
    study: options.Study,
    top: Annotated[int, typer.Option(help="How many leaders to rerun.")] = 10,
    seeds: Annotated[int, typer.Option(help="New seeds for each of them.")] = 5,
    json: options.Json = False,
    workers: options.Workers = None,
    overrides: options.Set = None,
    name: options.Name = None,
    storage: options.Storage = None,
    data_dir: options.DataDir = None,
    device: options.Device = "auto",
    engine: options.Engine = "auto",
    precision: options.Precision = "auto",
    quiet: options.Quiet = False,
) -> None:
    """Rerun the leaders on new seeds, and give the winner's test score with a 95% interval."""
    from hpo import tuning
    from hpo.report import tables
    from hpo.report.winners import announcement, as_json

    with _resumable():
        outcome = tuning.confirm(
            options.load(study, overrides, name), storage, top=top, seeds=seeds, workers=workers,
            quiet=quiet, data_dir=data_dir, device=device, engine=engine, precision=precision,
        )  # fmt: skip
    pairs = [(r, won) for r, won in zip(outcome.records, outcome.winners, strict=True) if won]
    if json:
        found = [as_json(record.scenario, won) for record, won in pairs]
        print_json(found if len(outcome.records) > 1 else found[0])
    for record, won in pairs if not json else ():
        print(*announcement(record), "", sep="\n")
        table = tables.confirmed(won)
        print_table(table.header, table.cells())
    _fail_on_crashes(outcome)


def plan(
    study: options.Study,
    trials: options.Trials = None,
    share: options.Share = None,
    json: options.Json = False,
    overrides: options.Set = None,
    name: options.Name = None,
    storage: Annotated[str | None, typer.Option(hidden=True)] = None,
    data_dir: options.DataDir = None,
    device: options.Device = "auto",
    engine: options.Engine = "auto",
    precision: options.Precision = "auto",
) -> None:
    """Check a study, time a few rounds, and print what each sampler would cost."""
    from dataclasses import asdict

    from fl_core.compute import Compute
    from hpo import planning
    from hpo.report.meter import duration

    compute = Compute(device, engine, precision, data_dir)
    found = planning.plan(options.load(study, overrides, name), compute, trials, share)
    if json:
        return print_json(asdict(found))
    print(found.summary)
    rows = [
        (
            c.sampler,
            f"{c.trials:,}",
            f"{c.rounds:,}",
            duration(c.seconds),
            f"{c.memory_gib:.1f} GiB",
        )
        for c in found.costs
    ]
    print_table(("sampler", "trials", "rounds", "time", "memory"), rows)
    print(*found.notes, sep="\n")
    return None


def train(
    study: options.Study,
    best: Annotated[bool, typer.Option("--best", help="Take the study's winner.")] = False,
    save: Annotated[
        Path | None, typer.Option(help="Write a state_dict here, and its preprocessing as .json.")
    ] = None,
    json: options.Json = False,
    overrides: options.Set = None,
    name: options.Name = None,
    storage: options.Storage = None,
    data_dir: options.DataDir = None,
    device: options.Device = "auto",
    engine: options.Engine = "auto",
    precision: options.Precision = "auto",
    quiet: options.Quiet = False,
) -> None:
    """Train one run, without storing a trial."""
    from fl_core.compute import Compute
    from hpo import single
    from hpo.report.formats import number

    loaded, compute = (
        options.load(study, overrides, name),
        Compute(device, engine, precision, data_dir),
    )
    result, params = single.train(loaded, compute, best, storage, save, quiet)
    if json:
        print_json({"params": params, **result.as_json()})
    elif result.state == "diverged":
        print(f"diverged in round {result.rounds_trained}; try smaller learning rates")
    else:
        example = loaded.scenario.example
        test = f", test {number(result.test_score)}" if example.select_on != "test" else ""
        print(f"{example.select_on} {example.metric.name} {number(result.score)}{test}")
    if save and result.state == "diverged":
        print(f"error: the run diverged, so {save} was not written", file=sys.stderr)
        raise typer.Exit(1)

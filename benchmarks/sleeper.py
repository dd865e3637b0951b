"""A worker whose training is a timed sleep, for testing and timing the database side alone.

python -m benchmarks.sleeper --storage URL [--points 490] [--seconds 0.5] ...
"""

import argparse
import contextlib
import hashlib
import json
import multiprocessing
import os
import time
from types import SimpleNamespace

import optuna
import sqlalchemy as sa

import hpo
from fl_core.runs import Mark, Result, Snapshot, curve_rounds
from hpo import search, team
from hpo.storage import scenarios
from hpo.storage.database import Database
from hpo.worker import Timing, Worker

ROUNDS = 20


def study(points: int = 490) -> hpo.Study:
    axis = {"low": 1e-3, "high": 1, "log": True, "points": points // 7}
    pairs = ["con-con", "con-exp", "exp-con", "exp-exp", "con-lin", "lin-con", "lin-lin"]
    fixed = {"data": "digits", "model": "mlp", "rounds": ROUNDS}
    return hpo.load(fixed | {"search": {"client_lr": axis, "schedules": pairs}}, name="sleep")


def identity(settings) -> str:
    return hashlib.md5(f"{settings.client_lr}{settings.schedules}".encode()).hexdigest()


def score(settings) -> float:
    return int(identity(settings)[:4], 16) / 1000


class Sleeping:
    """Stands in for `Training`. A checkpoint of another run, or a torn one, is an error."""

    def __init__(self, jobs, pulse, options):
        self._jobs, self._pulse, self._options, self._rounds = jobs, pulse, options, {}
        for index, job in enumerate(jobs):
            run, r = json.loads(job.checkpoint) if job.checkpoint else (identity(job.settings), 0)
            assert run == identity(job.settings)
            self._rounds[index] = r

    @property
    def unfinished(self):
        return bool(self._rounds)

    def rounds_done(self):
        return dict(self._rounds)

    def advance(self):
        time.sleep(self._options.seconds * len(self._rounds) / ROUNDS)
        self._pulse(len(self._rounds))
        if any(score(self._jobs[i].settings) == self._options.poison for i in self._rounds):
            os._exit(9)
        rounds = {index: r + 1 for index, r in self._rounds.items()}
        self._rounds = {index: r for index, r in rounds.items() if r < ROUNDS}
        return {i: {ROUNDS: self._result(i)} for i in rounds if i not in self._rounds}

    def _result(self, index):
        value = score(self._jobs[index].settings)
        curve = tuple(Mark(r, value, 1.0, 1.0, 1.0) for r in curve_rounds(ROUNDS))
        return Result("complete", ROUNDS, value, value, True, curve, "sleep", "none", "none")

    def snapshots(self):
        for index, r in self._rounds.items():
            data = json.dumps([identity(self._jobs[index].settings), r]).encode()
            yield Snapshot(index, r, (), data)


def parser() -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("--storage")
    flags.add_argument("--points", type=int, default=490)
    flags.add_argument("--seconds", type=float, default=0.0, help="of one trial")
    flags.add_argument("--pack", type=int, default=4)
    flags.add_argument("--lease", type=float, default=30)
    flags.add_argument("--checkpoint-every", type=float, default=60)
    flags.add_argument("--sampler", default="grid")
    flags.add_argument("--trials", type=int)
    flags.add_argument("--poison", type=float, help="the score of a trial that kills its worker")
    return flags


def work(options: argparse.Namespace, ready=lambda: None) -> None:
    """`ready` is called once everything is set up, before the first claim."""
    simulator = SimpleNamespace(
        machine=SimpleNamespace(device="none"),
        check=lambda _: None,
        kind=lambda _: 0,
        horizon=lambda _: None,
        pack_size=lambda _: options.pack,
        identity=identity,
        training=lambda jobs, pulse: Sleeping(jobs, pulse, options),
    )
    loaded = study(options.points)
    sampler = search.sampler(options.sampler, loaded.scenario, options.trials, 0, None)
    worker = Worker(loaded, [sampler], simulator, Timing(options.lease, options.checkpoint_every))
    with contextlib.closing(Database(options.storage)) as database:
        scenarios.enter(database, loaded, lambda _: {})
        worker.begin(database)
        ready()
        with team.stopping_on_signals(worker):
            worker.work(database)


def start(storage: str, *flags: object, before=lambda: None, ready=lambda: None):
    """A worker process, forked so that it starts at once."""

    def main():
        before()
        with contextlib.suppress(KeyboardInterrupt):
            work(parser().parse_args(["--storage", storage, *map(str, flags)]), ready)

    process = multiprocessing.get_context("fork").Process(target=main, daemon=True)
    process.start()
    return process


def audit(storage: str, points: int) -> list[str]:
    """What is wrong with a finished grid, as plain Optuna and our own tables show it."""
    loaded = study(points)
    with contextlib.closing(Database(storage)) as database:
        plain = database.optuna()
        trials = optuna.load_study(study_name="sleep", storage=plain).trials
        plain.engine.dispose()
        left = database.transact(
            lambda c: c.scalar(sa.text("SELECT count(*) FROM hpo_checkpoints"))
        )
        ours = scenarios.read(database, loaded)[0].points
    want = {
        tuple(p.values()): score(loaded.scenario.settings(p)) for p in loaded.scenario.space.grid()
    }
    done = [t for t in trials if t.state.name == "COMPLETE"]
    got = [((t.params["client_lr"], t.params["schedules"]), round(t.value, 6)) for t in done]
    checks = {
        "a point is missing, repeated or has another's score": sorted(got) == sorted(want.items()),
        "a trial was left running": not any(t.state.name == "RUNNING" for t in trials),
        "trial numbers repeat": [t.number for t in trials] == list(range(len(trials))),
        "our table disagrees": sorted(p.number for p in ours) == [t.number for t in done],
        "checkpoints were left": left == 0,
    }
    return [fault for fault, holds in checks.items() if not holds]


if __name__ == "__main__":
    work(parser().parse_args())

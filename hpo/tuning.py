"""`hpo.run` and `hpo.confirm`: work on a study until it is done, and say what won."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from fl_core.compute import Compute
from fl_core.errors import InputError, within
from hpo import search, team
from hpo.report import meter
from hpo.report.winners import Winner, winner
from hpo.search.confirm import MAX_SEEDS, Confirm
from hpo.storage import scenarios
from hpo.storage.address import Address
from hpo.storage.database import Database
from hpo.storage.points import Point, ranked
from hpo.storage.progress import progress
from hpo.storage.queue import Sampler
from hpo.storage.scenarios import Record
from hpo.study.study import Study
from hpo.worker import Timing, Worker


@dataclass(frozen=True)
class Outcome:
    """A study as it is stored, with one record for each scenario."""

    study: Study
    records: list[Record]

    @property
    def winners(self) -> list[Winner | None]:
        """For each scenario; None where no trial has finished without diverging."""
        return [winner(record) for record in self.records]

    @property
    def best(self) -> Winner | None:
        """The winner; of a comparison, the winner with the best score."""
        sign = self.study.scenarios[0].sign
        return max(filter(None, self.winners), key=lambda w: sign * (w.score or 0), default=None)

    @property
    def trials(self) -> list[Point]:
        return [trial for record in self.records for trial in record.trials]


def results(study: Study, storage: str | None = None) -> Outcome:
    """What is stored, without training anything."""
    with contextlib.closing(Database(storage, create=False)) as database:
        return Outcome(study, scenarios.read(database, study))


def run(
    study: Study,
    sampler: str = "grid",
    storage: str | None = None,
    trials: int | None = None,
    *,
    sampler_seed: int = 0,
    share: float | None = None,
    **options: Any,
) -> Outcome:
    """Like `hpo run`. `options` are its other flags, such as `workers`, `device` and `quiet`."""
    with within(study.source):
        samplers = [
            search.sampler(sampler, s, trials, sampler_seed, share) for s in study.scenarios
        ]
    given = {
        "sampler": sampler.lower(),
        "trials": trials,
        "share": share,
        "sampler-seed": sampler_seed,
    }
    _work(study, samplers, storage, [f"--{k}={v}" for k, v in given.items() if v], **options)
    return results(study, storage)


def confirm(
    study: Study, storage: str | None = None, *, top: int = 10, seeds: int = 5, **options: Any
) -> Outcome:
    """Like `hpo confirm`. The winners then carry their `confirmation`."""
    if top < 1 or not 2 <= seeds <= MAX_SEEDS:
        raise InputError(f"--top must be 1 or more, and --seeds from 2 to {MAX_SEEDS}")
    plans = []
    for record in results(study, storage).records:
        distinct = {(p.run, p.rounds): p.params for p in ranked(record.scenario, record.points)}
        if not distinct:
            raise InputError(f'"{record.scenario.name}" has no finished trial; `hpo run` it first')
        leaders = list(distinct.values())[:top]
        for params in leaders:
            if params.keys() != record.scenario.space.axes.keys():
                raise InputError(f"{study.source}: [search] has other axes now; `hpo run` it first")
            record.scenario.settings(params)
        plans.append(Confirm(record.scenario, leaders, seeds))
    _work(study, plans, storage, [], **options)

    def note(connection: Any) -> None:
        for scenario, plan in zip(study.scenarios, plans, strict=True):
            confirmed = {"leaders": plan.leaders, "seeds": seeds}
            scenarios.note(connection, scenario.name, confirmed=confirmed)

    with contextlib.closing(Database(storage)) as database:
        database.transact(note)
    return results(study, storage)


def _work(
    study: Study,
    samplers: Sequence[Sampler],
    storage: str | None,
    flags: list[str],
    *,
    workers: int | None = None,
    lease: float = Timing.lease,
    checkpoint_every: float = Timing.checkpoint_every,
    pack: int | None = None,
    quiet: bool = False,
    **compute: Any,
) -> None:
    address = Address.parse(storage)
    computes = team.seats(Compute(**compute), workers)
    timing = Timing(lease, checkpoint_every, pack, len(computes))
    from fl_core.objective import Simulator

    simulator = Simulator(computes[0])
    with within(study.source):
        worker = Worker(study, samplers, simulator, timing)
    with contextlib.ExitStack() as stack:
        database = stack.enter_context(contextlib.closing(Database(address)))
        with within(study.source):
            scenarios.enter(database, study, simulator.fingerprints)
            worker.begin(database)
        if flags:
            scenarios.remember(database, study, flags)
        stack.enter_context(team.stopping_on_signals(worker))
        goals = {order.scenario.name: order.goal for order in worker.orders}

        def read() -> Any:
            return progress(database, list(goals), samplers[0].kinds, goals)

        if not quiet:
            advice = _advice(samplers[0].name, simulator.machine.gpu)
            stack.enter_context(meter.showing(study.name, read, advice))
        if (now := read()).ended < now.trials:
            stack.enter_context(
                team.helpers(study, samplers, computes[1:], address, timing, worker)
            )
        worker.work(database)


def _advice(sampler: str, gpu: bool) -> str:
    ways = ["--sampler budget spends 5% of the grid's rounds"] if sampler == "grid" else []
    ways += ["--set rounds=N shortens each run", "more workers can join with the same --storage"]
    ways += [] if gpu else ["a GPU helps most"]
    return f"To shorten it: {'; '.join(ways)}. Ctrl-C loses nothing."

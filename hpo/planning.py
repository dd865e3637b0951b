"""`hpo plan`: what each sampler would cost on this device, before anything is spent."""

import time
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import psutil

from fl_core.compute import Compute
from fl_core.errors import InputError, within
from fl_core.settings import Settings
from hpo import search
from hpo.search.budget import Budget
from hpo.search.grid import Grid
from hpo.search.sampled import Sampled
from hpo.study.study import Scenario, Study
from hpo.worker import pack_size

if TYPE_CHECKING:
    from fl_core.objective import Simulator
    from fl_core.timing import Pace

_TIMING_SECONDS = 1.5  # for each kind of run and size of pack
_MAX_KINDS = 12  # of runs that are timed; further kinds are taken to be like the last
_DATABASE_SECONDS = 0.7  # to import Optuna and make its tables
_PACK_SECONDS = 0.04  # to claim and record one

Packs = Counter[tuple[Hashable, int, int]]  # by kind of run, trials in the pack, and rounds


@dataclass(frozen=True)
class Cost:
    sampler: str
    trials: int
    rounds: int  # trained; a run that answers several points counts once
    seconds: float
    memory_gib: float


@dataclass(frozen=True)
class Plan:
    summary: str
    costs: list[Cost]
    notes: list[str]


class _Clock:
    """Times each kind of run in its smallest and largest pack. Between them, time is linear."""

    def __init__(self, simulator: "Simulator") -> None:
        self._simulator = simulator
        self.examples: dict[Hashable, Settings] = {}
        self._paces: dict[Hashable, dict[int, Pace]] = {}

    def kind(self, settings: Settings) -> Hashable:
        kind = self._simulator.kind(settings)
        if kind not in self.examples and len(self.examples) >= _MAX_KINDS:
            return next(reversed(self.examples))
        self.examples.setdefault(kind, settings)
        return kind

    def measure(self, packs: Packs) -> None:
        from fl_core.timing import pace

        for kind, settings in self.examples.items():
            sizes = sorted({size for of, size, _ in packs if of == kind})
            timed = {sizes[0], sizes[len(sizes) // 2], sizes[-1]} if sizes else set()
            self._paces[kind] = {
                n: pace(self._simulator, settings, n, _TIMING_SECONDS) for n in sorted(timed)
            }

    def seconds(self, packs: Packs) -> float:
        import numpy as np

        total, warmed = 0.0, set()
        for (kind, size, rounds), count in packs.items():
            sizes, paces = list(self._paces[kind]), self._paces[kind].values()
            total += count * (
                np.interp(size, sizes, [p.seconds(rounds) for p in paces]) + _PACK_SECONDS
            )
            if (kind, size) not in warmed:
                total += np.interp(size, sizes, [p.warm_up for p in paces])
                warmed.add((kind, size))
        return float(total)


def plan(
    study: Study, compute: Compute, trials: int | None = None, share: float | None = None
) -> Plan:
    from fl_core.objective import Simulator
    from fl_core.timing import memory

    simulator, notes = Simulator(compute), []
    with within(study.source):
        sizes = {scenario: pack_size(scenario, simulator) for scenario in study.scenarios}
        search.sampler("tpe", study.scenarios[0], trials, 0, None)
    start_up = time.time() - psutil.Process().create_time() + _DATABASE_SECONDS
    clock, work = _Clock(simulator), {}
    for name in search.SAMPLERS:
        try:
            work[name] = _work(name, sizes, trials, share, simulator, clock)
        except InputError as error:
            notes.append(f"{name}: {error}")
    clock.measure(sum((packs for _, packs in work.values()), Packs()))
    gib = memory(simulator) / 2**30
    costs = [
        Cost(
            name,
            count,
            sum(n * size * r for (_, size, r), n in packs.items()),
            start_up + clock.seconds(packs),
            gib,
        )
        for name, (count, packs) in work.items()
    ]
    engine = simulator.task(study.scenarios[-1].example).engine
    summary = (
        f"{study.name} on {simulator.machine.name}: {engine.name} engine, packs of up to "
        f"{max(sizes.values())} trials" + f", {len(sizes)} scenarios" * (len(sizes) > 1)
    )
    return Plan(
        summary,
        costs,
        [*notes, "Times are for one worker from the start; diverged trials shorten them."],
    )


def _work(
    name: str, sizes: dict[Scenario, int], trials: int | None, share: float | None,
    simulator: "Simulator", clock: _Clock,
) -> tuple[int, Packs]:  # fmt: skip
    """A sampler's trials, and the packs that it trains them in."""
    count, packs, paid = 0, Packs(), set()
    for scenario in sorted(sizes, key=lambda scenario: -scenario.example.rounds):
        options = (None, 0, share) if name == "budget" else (trials, 0, None)
        sampler, batches = search.sampler(name, scenario, *options), Packs()
        if isinstance(sampler, Grid):
            runs = [proposal.settings(scenario) for proposal in sampler.propose([], 0)]
            count, new = count + len(runs), Counter[tuple[Hashable, int]]()
            for settings in sorted(runs, key=lambda settings: -settings.rounds):
                if (identity := simulator.identity(settings)) not in paid:
                    paid.add(identity)
                    new[clock.kind(settings), settings.rounds] += 1
            batches.update((kind, size, rounds) for (kind, rounds), size in new.items())
        elif isinstance(sampler, Sampled | Budget):
            count += sum(size for size, _ in sampler.batches())
            batches.update((clock.kind(scenario.example), *batch) for batch in sampler.batches())
        for (kind, size, rounds), times in batches.items():
            whole, rest = divmod(size, sizes[scenario])
            packs += Packs({(kind, sizes[scenario], rounds): whole * times})
            packs += Packs({(kind, rest, rounds): times if rest else 0})
    return count, packs

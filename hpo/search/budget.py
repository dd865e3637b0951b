"""A share of the grid's rounds, spent on short whole runs and then on a few full ones.

Short runs whose schedules decay over their own length rank points well. Stopping long runs early
does not, because it kills the schedules that win late.
"""

import math
from collections.abc import Sequence

import numpy as np

from fl_core.errors import InputError
from hpo.search.surrogate import Runs, Surrogate
from hpo.storage.points import SEARCH, Point, Proposal
from hpo.storage.queue import Goal
from hpo.study.labels import assignments
from hpo.study.study import Scenario

MAX_GRID = 20_000
_MAX_RUNS = 400  # on one rung
_FULL_SHARE = 0.8  # of the allowance; a middle rung did no better than more full runs
_SHORTER = 15  # times
_PACKS = 3, 7  # of the short rung, and of the full one


class Budget:
    name, kinds, adaptive = "budget", SEARCH, True
    limit: int | None = None

    def __init__(self, scenario: Scenario, share: float, seed: int) -> None:
        space, rounds = scenario.space, scenario.example.rounds
        if not 0 < share <= 1:
            raise InputError("--share must be above 0 and at most 1, such as 0.05")
        if "rounds" in space.axes:
            raise InputError("--sampler budget needs a fixed budget; put rounds under [compare]")
        if space.size > MAX_GRID:
            raise InputError(f"--sampler budget takes grids of up to {MAX_GRID:,} points")
        if share * space.size < 1:
            raise InputError(
                f"{share:.0%} of {space.size} points is less than one full run; use --sampler "
                "grid, or a larger --share"
            )
        self._scenario, self._seed, self._grid = scenario, seed, space.grid()
        self._places = {assignments(params): i for i, params in enumerate(self._grid)}
        self._surrogate = Surrogate(space, self._grid)
        self._runs = _allot(int(share * space.size * rounds), rounds, min(space.size, _MAX_RUNS))

    def batches(self) -> list[tuple[int, int]]:
        """The trials and rounds of each proposal."""
        return [(size, rounds) for rounds in self._runs for size in self._packs(rounds)]

    def _packs(self, rounds: int) -> list[int]:
        count = _PACKS[rounds == max(self._runs)]
        return [len(pack) for pack in np.array_split(range(self._runs[rounds]), count) if len(pack)]

    def _spent(self, history: Sequence[Point], rounds: int) -> int:
        return sum(point.sampler == self.name and point.rounds == rounds for point in history)

    def _rung(self, history: Sequence[Point], rounds: int) -> Runs:
        """Other samplers' finished runs on the grid count as knowledge, and cost nothing."""
        places = (
            (self._places.get(assignments(p.params)), p) for p in history if p.rounds == rounds
        )
        scores = {place: point.score for place, point in places if place is not None}
        signed = self._scenario.sign * np.array(list(scores.values()), float)
        return Runs(list(scores), signed)

    def _missing(self, history: Sequence[Point]) -> dict[int, int]:
        untried = {r: len(self._grid) - len(self._rung(history, r).tried) for r in self._runs}
        if not untried[max(self._runs)]:
            return {}
        left = {r: min(untried[r], n - self._spent(history, r)) for r, n in self._runs.items()}
        return {rounds: count for rounds, count in left.items() if count > 0}

    def goal(self, history: Sequence[Point]) -> Goal:
        missing = self._missing(history)
        rounds = sum(p.rounds for p in history) + sum(r * n for r, n in missing.items())
        return Goal(len(history) + sum(missing.values()), rounds)

    def propose(self, history: Sequence[Point], wanted: int) -> list[Proposal]:
        """A whole pack, once all earlier ones have ended, so any team gets the same points."""
        if any(point.sampler == self.name and not point.ended for point in history):
            return []
        if not (missing := self._missing(history)):
            return []
        rounds, ended = min(missing), [point for point in history if point.ended]
        spent = self._spent(history, rounds)
        count = next(end for end in np.cumsum(self._packs(rounds)) if end > spent) - spent
        rng = np.random.default_rng([self._seed % 2**63, rounds, spent])
        length = min(self._runs)
        if rounds < max(self._runs):
            chosen = self._surrogate.next_short(self._rung(ended, length), count, rng)
            return [Proposal(self._grid[i], "short", rounds) for i in chosen]
        short = self._rung(ended if length < rounds else [], length)
        chosen = self._surrogate.next_full(
            short, self._rung(ended, rounds), rounds / length, count, rng
        )
        return [Proposal(self._grid[i]) for i in chosen]


def _allot(allowance: int, rounds: int, most: int) -> dict[int, int]:
    """How many runs of each length, shortest first."""
    full, length = (
        max(1, math.floor(_FULL_SHARE * allowance / rounds)),
        max(2, round(rounds / _SHORTER)),
    )
    short = min(most, (allowance - full * rounds) // length) if length < rounds else 0
    full = min(most, (allowance - short * length) // rounds)
    return ({length: short} if short else {}) | {rounds: full}

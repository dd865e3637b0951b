"""Rerunning the leaders on new seeds: some to pick the winner, and others to measure it.

The run that scores high on validation by luck tends to score high on the test set by the same
luck. So the winner's interval comes from seeds that had no part in picking it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from hpo.storage.points import Kind, Point, Proposal
from hpo.storage.queue import Goal
from hpo.study.labels import Params, assignments
from hpo.study.study import Scenario

MAX_SEEDS = 1000


@dataclass(frozen=True)
class Standing:
    """A leader's runs, one for each seed."""

    params: Params
    runs: list[Point]

    @property
    def lost(self) -> int:
        return sum(run.score is None for run in self.runs)

    @property
    def mean(self) -> float | None:
        scores = [run.score for run in self.runs if run.score is not None]
        return fmean(scores) if scores else None


class Confirm:
    name, adaptive = "confirm", True
    limit: int | None = None
    kinds: tuple[Kind, ...] = ("confirm",)

    def __init__(self, scenario: Scenario, leaders: list[Params], seeds: int) -> None:
        self._scenario, self.leaders = scenario, leaders
        first = scenario.example.seed % 2**62 + 1
        self.picking_seeds = range(first, first + seeds)
        self.measuring_seeds = range(first + MAX_SEEDS, first + MAX_SEEDS + seeds)

    def goal(self, history: Sequence[Point]) -> Goal:
        missing = self.propose(history, 0)
        if self.standings(history) is None:
            missing += [Proposal(self.leaders[0])] * len(self.measuring_seeds)
        rounds = sum(self._scenario.settings(p.params).rounds for p in missing)
        return Goal(len(history) + len(missing), rounds + sum(p.rounds for p in history))

    def propose(self, history: Sequence[Point], wanted: int) -> list[Proposal]:
        needed = [(params, seed) for seed in self.picking_seeds for params in self.leaders]
        if standings := self.standings(history):
            needed += [(standings[0].params, seed) for seed in self.measuring_seeds]
        known = _by_key(history)
        return [
            Proposal(params, "confirm", seed=seed)
            for params, seed in needed
            if (assignments(params), seed) not in known
        ]

    def runs(self, history: Sequence[Point], params: Params, seeds: range) -> Standing | None:
        """None until all have ended."""
        known = _by_key(history)
        runs = [known.get((assignments(params), seed)) for seed in seeds]
        ended = [run for run in runs if run and run.ended]
        return Standing(params, ended) if len(ended) == len(runs) else None

    def standings(self, history: Sequence[Point]) -> list[Standing] | None:
        """The leaders by fewest diverged seeds, then by mean score; None until all have ended."""
        found = [self.runs(history, params, self.picking_seeds) for params in self.leaders]
        if not all(found):
            return None
        sign = self._scenario.sign
        return sorted(filter(None, found), key=lambda s: (s.lost, -sign * (s.mean or 0)))


def _by_key(history: Sequence[Point]) -> dict[tuple[str, int | None], Point]:
    return {(assignments(p.params), p.seed): p for p in history if p.kind == "confirm"}

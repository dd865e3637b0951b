"""Every point of the grid, in a shuffled order, so that an unfinished grid is a fair sample."""

import random
from collections.abc import Sequence

from hpo.storage.points import SEARCH, Point, Proposal
from hpo.storage.queue import Goal
from hpo.study.labels import assignments
from hpo.study.study import Scenario


class Grid:
    name, kinds, adaptive = "grid", SEARCH, False

    def __init__(self, scenario: Scenario, limit: int | None, seed: int) -> None:
        self.limit, self._rounds = limit, scenario.example.rounds
        self.points = scenario.space.grid()
        random.Random(seed).shuffle(self.points)

    def goal(self, history: Sequence[Point]) -> Goal:
        begun = [point for point in history if point.number is not None]
        missing = self.propose(begun, 0)
        rounds = sum(int(p.params.get("rounds", self._rounds)) for p in missing)
        return Goal(len(begun) + len(missing), rounds + sum(p.rounds for p in begun))

    def propose(self, history: Sequence[Point], wanted: int) -> list[Proposal]:
        full = [point for point in history if point.kind == "full"]
        known = {assignments(point.params) for point in full}
        missing = [Proposal(params) for params in self.points if assignments(params) not in known]
        return missing if self.limit is None else missing[: max(0, self.limit - len(full))]

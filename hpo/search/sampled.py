"""Optuna's TPE and random samplers, asked for a pack at a time."""

import math
from collections.abc import Sequence

import optuna
from optuna.trial import TrialState, create_trial

from hpo.storage.points import SEARCH, Point, Proposal
from hpo.storage.queue import Goal
from hpo.study.space import distribution
from hpo.study.study import Scenario

_STARTUP = 10  # TPE's random trials
_BATCHES = 8  # the least number of times that TPE looks at the results after those


class Sampled:
    kinds, adaptive = SEARCH, True

    def __init__(self, name: str, scenario: Scenario, limit: int, seed: int) -> None:
        self.name, self._scenario, self._seed = name, scenario, seed
        self._trials = limit if scenario.space.axes else 1
        self.limit: int | None = self._trials
        self._distributions = {k: distribution(a) for k, a in scenario.space.as_json().items()}

    def goal(self, history: Sequence[Point]) -> Goal:
        missing = max(0, self._trials - sum(point.kind == "full" for point in history))
        rounds = missing * self._scenario.example.rounds + sum(p.rounds for p in history)
        return Goal(len(history) + missing, rounds)

    def batches(self) -> list[tuple[int, int]]:
        """The trials and rounds of each proposal, where the device sets no limit."""
        sizes: list[int] = []
        while left := self._trials - sum(sizes):
            sizes.append(min(left, self._largest_pack(sum(sizes))))
        return [(size, self._scenario.example.rounds) for size in sizes]

    def _largest_pack(self, begun: int) -> int:
        """A pack is chosen blind to its own results, so TPE's packs are kept small."""
        if self.name == "random":
            return self._trials
        return max(_STARTUP - begun, math.ceil((self._trials - _STARTUP) / _BATCHES), 2)

    def propose(self, history: Sequence[Point], wanted: int) -> list[Proposal]:
        full = [point for point in history if point.kind == "full"]
        wanted = min(wanted, self._trials - len(full), self._largest_pack(len(full)))
        if wanted <= 0:
            return []
        study = self._study(full)
        return [Proposal(study.ask(self._distributions).params) for _ in range(wanted)]

    def _study(self, full: list[Point]) -> optuna.Study:
        """The history, in memory. Its length is in the seed, so no two asks draw alike."""
        seed = hash((self._seed, len(full))) % 2**32
        sampler: optuna.samplers.BaseSampler = optuna.samplers.RandomSampler(seed)
        if self.name == "tpe":
            sampler = optuna.samplers.TPESampler(n_startup_trials=_STARTUP, seed=seed)
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        study = optuna.create_study(direction=self._scenario.direction, sampler=sampler)
        optuna.logging.set_verbosity(verbosity)
        for point in full if self.name == "tpe" else ():
            if point.state != "failed" and self._scenario.space.contains(point.params):
                value = self._scenario.worst if point.score is None else point.score
                study.add_trial(
                    create_trial(
                        state=TrialState.COMPLETE if point.ended else TrialState.RUNNING,
                        value=value if point.ended else None,
                        params=point.params,
                        distributions=self._distributions,
                    )
                )
        return study

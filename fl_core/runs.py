"""What goes into training and what comes out. Loads without torch."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from fl_core.settings import Settings

SCORED_ROUNDS = 10
_CURVE_POINTS = 20

# Called from any thread, many times a round, with the work just done in rounds of one trial.
# A KeyboardInterrupt raised in it abandons the round and leaves the trials as they were.
Pulse = Callable[[float], None]


class Mark(NamedTuple):
    """The state of a run after `round` rounds. The rates are those used in that round."""

    round: int
    score: float
    loss: float
    server_lr: float
    client_lr: float


@dataclass(frozen=True)
class Result:
    """`score` is on the selection split. A diverged run has no scores."""

    state: Literal["complete", "diverged"]
    rounds_trained: int
    score: float | None
    test_score: float | None
    successful: bool  # beat random guessing, where the metric defines that
    curve: tuple[Mark, ...]
    engine: str
    precision: str
    device: str
    weights: dict[str, Any] | None = field(default=None, repr=False, compare=False)

    def as_json(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "weights"}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Result":
        return replace(cls(**stored), curve=tuple(Mark(*mark) for mark in stored["curve"]))


Results = dict[int, Result]  # of one run, by budget


@dataclass(frozen=True)
class Job:
    """A run to train, with the shorter budgets that it should answer on its way."""

    settings: Settings
    shorter: tuple[int, ...] = ()
    checkpoint: bytes | None = field(default=None, repr=False)
    keep_weights: bool = False

    @property
    def budgets(self) -> tuple[int, ...]:
        return (*self.shorter, self.settings.rounds)


class Snapshot(NamedTuple):
    """An unfinished job after `round` rounds. `checkpoint` resumes it."""

    job: int
    round: int
    curve: tuple[Mark, ...]
    checkpoint: bytes


def scored_rounds(budget: int) -> range:
    """The rounds, counted from 1, whose mean is the score."""
    return range(max(1, budget - SCORED_ROUNDS + 1), budget + 1)


def curve_rounds(budget: int) -> list[int]:
    """The rounds after which the selection split is evaluated."""
    last = scored_rounds(budget)
    stride = max(SCORED_ROUNDS, budget // _CURVE_POINTS)
    return [*range(stride, last.start, stride), *last]

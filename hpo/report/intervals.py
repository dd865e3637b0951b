"""What the reruns of `hpo confirm` show."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import NamedTuple

from hpo.search.confirm import Confirm, Standing
from hpo.storage.points import Point
from hpo.study.labels import Params


class Interval(NamedTuple):
    mean: float
    low: float
    high: float


def interval(values: Sequence[float]) -> Interval | None:
    """Student's 95% interval for the mean. It takes two values."""
    from scipy.special import stdtrit

    if len(values) < 2:
        return None
    mean = fmean(values)
    margin = float(stdtrit(len(values) - 1, 0.975)) * stdev(values) / math.sqrt(len(values))
    return Interval(mean, mean - margin, mean + margin)


@dataclass(frozen=True)
class Leader:
    params: Params
    score: float | None  # the mean over the seeds that did not diverge
    diverged: int
    gap: Interval | None  # the winner's score minus this one's, seed by seed
    tied: bool  # it cannot be told apart from the winner


@dataclass(frozen=True)
class Confirmation:
    """`leaders[0]` is the winner. `test` is from other seeds than those that picked it."""

    seeds: int
    leaders: list[Leader]
    test: Interval | None
    test_diverged: int


def confirmation(plan: Confirm, history: Sequence[Point]) -> Confirmation | None:
    """None until all reruns have ended."""
    standings = plan.standings(history)
    measured = standings and plan.runs(history, standings[0].params, plan.measuring_seeds)
    if not standings or not measured:
        return None
    tests = [run.test_score for run in measured.runs if run.test_score is not None]
    leaders = [_leader(standing, standings[0]) for standing in standings]
    return Confirmation(len(measured.runs), leaders, interval(tests), measured.lost)


def _leader(standing: Standing, winner: Standing) -> Leader:
    if standing is winner:
        return Leader(standing.params, standing.mean, standing.lost, None, False)
    pairs = zip(winner.runs, standing.runs, strict=True)
    gap = interval(
        [a.score - b.score for a, b in pairs if a.score is not None and b.score is not None]
    )
    tied = standing.lost == winner.lost and (gap is None or gap.low <= 0 <= gap.high)
    return Leader(standing.params, standing.mean, standing.lost, gap, tied)

"""Gaussian processes over the grid, which carry what short runs showed up to longer ones.

Each rung's merit is the rung below's, rescaled, plus a smooth difference. A few dozen scores are
too few to fit length scales to, so they are fixed; the search benchmark is flat around them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fl_core import keys
from hpo.study.labels import Params
from hpo.study.space import Space

_NAME = 0.3  # two schedules or other names are √2 times this far apart; a decade of a rate is 1
_AXIS = 2.0  # the length of any other numeric axis
_DRIFT = 0.2  # decades by which the best client rate falls when the rounds grow tenfold
_CARRIED = 0.5  # of a rung's spread, how much the rung below predicts
_NOISE = 0.05, 0.3  # on the first rung, and on later ones, whose runs are all good


@dataclass(frozen=True)
class Rung:
    """The runs of one length: positions in the grid, and scores. NaN has diverged."""

    share: float  # of the full budget's rounds
    tried: list[int]
    scores: np.ndarray  # higher is better


class Surrogate:
    def __init__(self, space: Space, grid: Sequence[Params]) -> None:
        columns, rates = [(np.zeros(len(grid)), 0.0)], []
        for key, axis in space.axes.items():
            values: list[Any] = [params[key] for params in grid]
            if key in ("server_lr", "client_lr"):
                rates.append((np.log10(values), _DRIFT * (key == "client_lr")))
            elif any(isinstance(value, str | bool) for value in axis.grid):
                sides = zip(*map(keys.sides, values), strict=True) if key == "schedules" else [values]
                names = [np.array([v == n for v in side]) for side in sides for n in dict.fromkeys(side)]
                columns += [(_NAME * name, 0.0) for name in names]
            else:
                places = np.unique(values, return_inverse=True)[1]
                columns.append((_AXIS * places / max(1, places.max()), 0.0))
        if len(rates) == 2:  # good settings lie along a ridge where the rates' product is constant
            rates.append((rates[0][0] + rates[1][0], _DRIFT))
        self._features = np.stack([column for column, _ in columns + rates], 1)
        self._drift = np.array([drift for _, drift in columns + rates])

    def _likeness(self, share: float, rows: Sequence[int], their_share: float) -> np.ndarray:
        """Matérn 5/2, between all points at one length and some points at another."""
        a = self._features + self._drift * math.log10(share / their_share)
        b = self._features[list(rows)]
        r = np.sqrt(5 * ((a * a).sum(1)[:, None] + (b * b).sum(1) - 2 * a @ b.T).clip(min=0))
        return (1 + r + r * r / 3) * np.exp(-r)

    def _merit(self, rungs: Sequence[Rung], share: float) -> np.ndarray:
        """The last rung's expected merit, for runs of length `share`."""
        if not rungs:
            return np.zeros(len(self._features))
        *below, rung = rungs
        prior = self._merit(below, share)
        if not rung.tried:
            return 2 * prior
        known = self._merit(below, rung.share)[rung.tried]
        gain = _CARRIED / max(known.std(), 0.5)
        likeness = self._likeness(rung.share, rung.tried, rung.share)[rung.tried]
        likeness += _NOISE[bool(below)] * np.eye(len(known))
        weights = np.linalg.solve(likeness, _merits(rung.scores) - gain * (known - known.mean()))
        return gain * (prior - known.mean()) + self._likeness(share, rung.tried, rung.share) @ weights

    def choose(self, rungs: Sequence[Rung], count: int, rng: np.random.Generator) -> list[int]:
        """Untried points for the last rung, by expected merit plus one standard deviation.

        Each choice lowers the uncertainty around it, which spreads a pack out.
        """
        rung, merit = rungs[-1], self._merit(rungs, rungs[-1].share)
        merit += rng.normal(0, 1e-3 if merit.any() else 0.2, len(merit))
        chosen, variance = list(rung.tried), np.ones(len(merit))
        factors = np.zeros((min(len(chosen) + count, len(merit)), len(merit)))
        for step in range(len(factors)):
            if step == len(chosen):
                chosen.append(int((merit + np.sqrt(variance.clip(min=0))).argmax()))
            point = chosen[step]
            shared = self._likeness(1, [point], 1)[:, 0] - factors[:step, point] @ factors[:step]
            factors[step] = shared / math.sqrt(variance[point] + _NOISE[len(rungs) > 1])
            variance -= factors[step] ** 2
            merit[point] = -math.inf
        return chosen[len(rung.tried) :]


def _merits(scores: np.ndarray) -> np.ndarray:
    """Standardised, on a scale that spreads the best scores out and bunches the hopeless ones."""
    finite = np.isfinite(scores)
    if not finite.any():
        return np.full(len(scores), -1.0)
    gaps = np.nanmax(scores) - scores
    gaps[~finite] = 2 * np.nanmax(gaps) + 1e-9
    unit = max(float(np.quantile(gaps, 0.25)), float(gaps[gaps > 0].min(initial=math.inf)))
    merits = -np.log1p((gaps / unit).clip(max=30))
    return (merits - merits.mean()) / (merits.std() + 1e-9)

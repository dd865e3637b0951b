"""Gaussian processes over the grid, which carry what short runs showed over to full ones.

A full run's merit is a short run's at a larger client rate, rescaled, plus a smooth difference.
How much larger depends on the task, so several drifts are weighed by how well each explains the
full runs so far. A few dozen scores are too few to fit length scales to, so those are fixed.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fl_core import keys
from hpo.study.labels import Params
from hpo.study.space import Space

_NAME = 0.3  # two schedules or other names are √2 times this far apart; a decade of a rate is 1
_AXIS = 2.0  # the length of any other numeric axis
_DRIFTS = 0.0, 0.3, 0.6, 0.9  # decades by which the best client rate falls for tenfold rounds
_CARRIED = 0.5  # of the full runs' spread, how much the short ones predict
_SHORT_NOISE, _FULL_NOISE = 0.05, 0.3  # the full runs are all good, so more of it is luck


class Runs(NamedTuple):
    """Positions in the grid, and their scores. Higher is better, and NaN has diverged."""

    tried: list[int]
    scores: np.ndarray


class Surrogate:
    def __init__(self, space: Space, grid: Sequence[Params]) -> None:
        columns, rates = [(np.zeros(len(grid)), 0.0)], []
        for key, axis in space.axes.items():
            values: list[Any] = [params[key] for params in grid]
            if key in ("server_lr", "client_lr"):
                rates.append((np.log10(values), float(key == "client_lr")))
            elif any(isinstance(value, str | bool) for value in axis.grid):
                sides = (
                    zip(*map(keys.sides, values), strict=True) if key == "schedules" else [values]
                )
                names = [
                    np.array([v == n for v in side]) for side in sides for n in dict.fromkeys(side)
                ]
                columns += [(_NAME * name, 0.0) for name in names]
            else:
                places = np.unique(values, return_inverse=True)[1]
                columns.append((_AXIS * places / max(1, places.max()), 0.0))
        if len(rates) == 2:  # good settings lie along a ridge where the rates' product is constant
            rates.append((rates[0][0] + rates[1][0], 1.0))
        self._features = np.stack([column for column, _ in columns + rates], 1)
        self._drifting = np.array([drifts for _, drifts in columns + rates])

    def _likeness(self, rows: Sequence[int], shift: float = 0.0) -> np.ndarray:
        """Matérn 5/2 between all points, with their client rates `shift` decades up, and some."""
        a = self._features + shift * self._drifting
        b = self._features[list(rows)]
        r = np.sqrt(5 * ((a * a).sum(1)[:, None] + (b * b).sum(1) - 2 * a @ b.T).clip(min=0))
        return (1 + r + r * r / 3) * np.exp(-r)

    def _solve(self, runs: Runs, noise: float, values: np.ndarray) -> np.ndarray:
        likeness = self._likeness(runs.tried)[runs.tried]
        return np.linalg.solve(likeness + noise * np.eye(len(likeness)), values)

    def _from_short(self, short: Runs, shift: float) -> np.ndarray:
        weights = self._solve(short, _SHORT_NOISE, _merits(short.scores))
        return self._likeness(short.tried, shift) @ weights

    def next_short(self, short: Runs, count: int, rng: np.random.Generator) -> list[int]:
        return self._choose(self._from_short(short, 0), short.tried, _SHORT_NOISE, count, rng)

    def next_full(
        self, short: Runs, full: Runs, longer: float, count: int, rng: np.random.Generator
    ) -> list[int]:
        """Full runs are `longer` times as long as the short ones."""
        priors = np.stack([self._from_short(short, d * math.log10(longer)) for d in _DRIFTS], 1)
        merit = 2 * priors.mean(1)
        if full.tried:
            known = priors[full.tried]
            priors = _CARRIED * (priors - known.mean(0)) / known.std(0).clip(min=0.5)
            misses = _merits(full.scores)[:, None] - priors[full.tried]
            weights = self._solve(full, _FULL_NOISE, misses)
            fits = -0.5 * (misses * weights).sum(0)
            odds = np.exp(fits - fits.max())
            merit = (priors + self._likeness(full.tried) @ weights) @ odds / odds.sum()
        return self._choose(merit, full.tried, _FULL_NOISE, count, rng)

    def _choose(
        self,
        merit: np.ndarray,
        tried: list[int],
        noise: float,
        count: int,
        rng: np.random.Generator,
    ) -> list[int]:
        """Untried points, by expected merit plus one standard deviation.

        Each choice lowers the uncertainty around it, which spreads a pack out.
        """
        merit = merit + rng.normal(0, 1e-3 if merit.any() else 0.2, len(merit))
        chosen, variance = list(tried), np.ones(len(merit))
        factors = np.zeros((min(len(chosen) + count, len(merit)), len(merit)))
        for step in range(len(factors)):
            if step == len(chosen):
                chosen.append(int((merit + np.sqrt(variance.clip(min=0))).argmax()))
            point = chosen[step]
            shared = self._likeness([point])[:, 0] - factors[:step, point] @ factors[:step]
            factors[step] = shared / math.sqrt(variance[point] + noise)
            variance -= factors[step] ** 2
            merit[point] = -math.inf
        return chosen[len(tried) :]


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

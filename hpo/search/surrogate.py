"""A Gaussian process over the grid, which carries what short runs showed up to longer ones."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fl_core import keys
from hpo.study.labels import Params
from hpo.study.space import Axis, Range, Space

_RATES = ("server_lr", "client_lr")
# Distances at which scores stop being alike.
P = dict(rate=1.0, prod=1.0, other=0.5, name=0.4, shift=0.3, noise=0.05, keep=0.7, explore=1.0, q=0.25, rho=1.0)


def features(space: Space, grid: Sequence[Params], share_of_rounds: float = 1.0) -> np.ndarray:
    """[points, features], scaled so that scores decorrelate over a distance of one."""
    columns, rates = [np.zeros(len(grid))], []
    for key, axis in space.axes.items():
        values = [params[key] for params in grid]
        if key == "schedules":
            for side in zip(*map(keys.sides, values), strict=True):
                columns += _indicators(side)
        elif any(isinstance(value, str | bool) for value in axis.grid):
            columns += _indicators(values)
        elif key in _RATES:
            rates.append(np.log10(values) + P["shift"] * math.log10(share_of_rounds) * (key == "client_lr"))
        else:
            columns.append(_places(axis, values) / P["other"])
    columns += [rate / P["rate"] for rate in rates]
    if len(rates) == 2:  # good settings lie along a ridge where the rates' product is constant
        columns.append(sum(rates) / P["prod"])
    return np.stack(columns, 1)


def _indicators(values: Sequence[object]) -> list[np.ndarray]:
    return [P["name"] * np.array([v == name for v in values]) for name in dict.fromkeys(values)]


def _places(axis: Axis, values: Sequence[object]) -> np.ndarray:
    order = {value: i / max(1, len(axis.grid) - 1) for i, value in enumerate(sorted(axis.grid))}
    return np.array([order[value] for value in values])


def _kernel(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Matérn 5/2."""
    squares = (a * a).sum(1)[:, None] + (b * b).sum(1) - 2 * a @ b.T
    r = np.sqrt(5 * squares.clip(min=0))
    return (1 + r + r * r / 3) * np.exp(-r)


def merits(scores: np.ndarray) -> np.ndarray:
    """Scores (higher is better, NaN if diverged) on a scale that spreads the best ones out."""
    finite = np.isfinite(scores)
    if not finite.any():
        return np.zeros(len(scores))
    gaps = np.nanmax(scores) - scores
    gaps[~finite] = 2 * np.nanmax(gaps) + 1e-9
    unit = max(np.quantile(gaps, P["q"]), 1e-3 * gaps.max(), 1e-12)
    return -np.log1p((gaps / unit).clip(max=30))

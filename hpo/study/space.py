"""The search space: what `[search]` lets a sampler choose."""

import itertools
import math
import random
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import Field

from fl_core.errors import InputError, unknown
from fl_core.parts import is_path
from fl_core.settings import takes_whole_numbers
from fl_core.values import Real, Whole, checked
from hpo.study.labels import Label, Params, label

MAX_GRID = 100_000
RANGE_KEYS = ("log10", "low", "high", "log", "points")
_Points = Annotated[Whole, Field(ge=2, le=MAX_GRID)]
_Exponents = list[Annotated[Real, Field(ge=-30, le=30)]]
_MAX_CORNERS = 2000


@dataclass(frozen=True)
class Choices:
    key: str
    values: dict[Label, Any]  # by label

    @property
    def grid(self) -> tuple[Label, ...]:
        return tuple(self.values)

    @property
    def corners(self) -> tuple[Label, ...]:
        return self.grid

    def contains(self, value: Label) -> bool:
        return value in self.values

    def as_json(self) -> dict[str, Any]:
        return {"choices": list(self.values)}


@dataclass(frozen=True)
class Range:
    key: str
    low: float
    high: float
    log: bool
    whole: bool
    grid: tuple[Label, ...] = field(repr=False)  # empty if the file gives no points

    @property
    def corners(self) -> tuple[Label, ...]:
        return self.low, self.high

    def contains(self, value: Label) -> bool:
        return not isinstance(value, str) and self.low <= value <= self.high

    def as_json(self) -> dict[str, Any]:
        return {"low": self.low, "high": self.high, "log": self.log, "whole": self.whole}


Axis = Choices | Range


def parse_axis(key: str, spec: Any) -> Axis:
    if isinstance(spec, list | tuple):
        return choices(key, spec)
    if not isinstance(spec, Mapping):
        raise InputError(
            f"{key} = {spec!r} is not an axis; write a list, {{ log10 = [...] }}, or "
            "{ low = ..., high = ... }, or move it out of [search] to fix it"
        )
    spec = {name.lower(): value for name, value in spec.items()}
    for name in spec.keys() - RANGE_KEYS:
        raise unknown(f"key of the axis {key}:", name, RANGE_KEYS)
    if "log10" in spec:
        if len(spec) > 1:
            raise InputError(
                f"{key} has log10 beside {min(spec.keys() - {'log10'})}; keep one form"
            )
        values = [10.0**power for power in checked(f"{key}.log10", _Exponents, spec["log10"])]
        _refuse_empty(key, values)
        return _range(key, min(values), max(values), True, bool(takes_whole_numbers(key)), values)
    if not {"low", "high"} <= spec.keys():
        raise InputError(f"the range {key} needs both low and high")
    low, high = (checked(f"{key}.{end}", Real, spec[end]) for end in ("low", "high"))
    log = checked(f"{key}.log", bool, spec.get("log", False))
    if low >= high:
        raise InputError(f"{key} has low = {low:g}, which is not below high = {high:g}")
    if log and low <= 0:
        raise InputError(f"{key} is a log range, so low must be above zero, such as 1e-4")
    points = checked(f"{key}.points", _Points, spec["points"]) if "points" in spec else 0
    shares = [i / (points - 1) for i in range(1, points - 1)]
    inner = [low * (high / low) ** s if log else low + (high - low) * s for s in shares]
    values = [low, *(float(f"{value:.12g}") for value in inner), high] if points else []
    if (whole := takes_whole_numbers(key)) is None:
        whole = isinstance(spec["low"], int) and isinstance(spec["high"], int)
    return _range(key, low, high, log, whole, values)


def _range(key: str, low: float, high: float, log: bool, whole: bool, values: list[float]) -> Range:
    if whole:
        low, high, values = round(low), round(high), [round(value) for value in values]
    return Range(key, low, high, log, whole, tuple(dict.fromkeys(values)))


def choices(key: str, values: Any) -> Choices:
    _refuse_empty(key, values)
    by_label: dict[Label, Any] = {}
    for value in values:
        if (name := label(key, value)) in by_label:
            raise InputError(f'{key} lists "{name}" twice; give each value, or file, its own name')
        by_label[name] = value
    return Choices(key, by_label)


def _refuse_empty(key: str, values: Any) -> None:
    if not values:
        raise InputError(f"{key} is empty; list at least one value")


class Space:
    def __init__(self, axes: Mapping[str, Axis]) -> None:
        self.axes = dict(axes)
        self._on_grid = {key: set(axis.grid) for key, axis in axes.items()}

    @property
    def size(self) -> int:
        """The points of the grid, which must exist and be within the limit."""
        for axis in self.axes.values():
            if not axis.grid:
                raise InputError(
                    f"[search] {axis.key} is a range without points, so it has no grid; add "
                    "points = 7, or use --sampler tpe"
                )
        size = math.prod(len(axis.grid) for axis in self.axes.values())
        if size > MAX_GRID:
            raise InputError(
                f"the grid has {size:,} points and the limit is {MAX_GRID:,}; shorten the axes "
                "under [search], or use --sampler tpe"
            )
        return size

    def grid(self) -> list[Params]:
        combinations = itertools.product(*(axis.grid for axis in self.axes.values()))
        return [self._point(values) for values in itertools.islice(combinations, self.size)]

    def corners(self) -> list[Params]:
        """Every combination of choices and ends of ranges; of very many, a sample."""
        ends = [axis.corners for axis in self.axes.values()]
        if math.prod(map(len, ends)) <= _MAX_CORNERS:
            return [self._point(values) for values in itertools.product(*ends)]
        rng = random.Random(0)
        return [self._point(tuple(map(rng.choice, ends))) for _ in range(_MAX_CORNERS)]

    @property
    def first(self) -> Params:
        return {key: axis.corners[0] for key, axis in self.axes.items()}

    def singles(self) -> Iterator[Params]:
        """The first point, and each point that differs from it in one corner of one axis."""
        yield self.first
        for key, axis in self.axes.items():
            yield from (self.first | {key: value} for value in axis.corners[1:])

    def _point(self, values: tuple[Label, ...]) -> Params:
        return dict(zip(self.axes, values, strict=True))

    def contains(self, params: Params) -> bool:
        same = params.keys() == self.axes.keys()
        return same and all(axis.contains(params[key]) for key, axis in self.axes.items())

    def on_grid(self, params: Params) -> bool:
        return self.contains(params) and all(v in self._on_grid[k] for k, v in params.items())

    def values(self, params: Params) -> dict[str, Any]:
        """What stored labels stand for. Code and paths come from the study file or not at all."""
        return {key: self._value(key, name) for key, name in params.items()}

    def _value(self, key: str, name: Label) -> Any:
        if key not in self.axes:
            raise InputError(f"the stored trials search {key}, and the study file does not")
        axis = self.axes[key]
        if isinstance(axis, Choices) and name in axis.values:
            return axis.values[name]
        harmless = not key.startswith("data") and not is_path(key)
        if not isinstance(name, str) or (harmless and re.fullmatch(r"[\w-]+", name)):
            return name
        raise InputError(f'a stored trial has {key} = "{name}"; list it under [search] again')

    def as_json(self) -> dict[str, Any]:
        return {key: axis.as_json() for key, axis in self.axes.items()}


def distribution(axis: Mapping[str, Any]) -> Any:
    """Optuna's form of an axis that is given as JSON."""
    from optuna import distributions

    if "choices" in axis:
        return distributions.CategoricalDistribution(axis["choices"])
    kind = distributions.IntDistribution if axis["whole"] else distributions.FloatDistribution
    return kind(axis["low"], axis["high"], log=axis["log"])

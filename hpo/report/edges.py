"""A winner at the end of an axis may have a better neighbour outside the search space."""

import math
from collections.abc import Callable
from itertools import pairwise

from fl_core.errors import InputError
from hpo.study.labels import Params, brief
from hpo.study.space import Axis, Range
from hpo.study.study import Scenario

_NEAR = 0.03  # of the axis's length; TPE's points never lie exactly on an end


def edges(scenario: Scenario, params: Params) -> list[str]:
    """A sentence for each axis that should be wider, with the line to put under [search]."""
    notes = []
    for key, axis in scenario.space.axes.items():
        if key != "seed" and (found := _wider(axis, params.get(key))):
            end, beyond, spec = found
            allowed = [value for value in beyond if _possible(scenario, params, key, value)]
            if allowed:
                notes.append(
                    f"{key} = {brief(params[key])} is at the {end} end of its axis; try "
                    f"{key} = {spec(allowed)}"
                )
    return notes


def _possible(scenario: Scenario, params: Params, key: str, value: float) -> bool:
    try:
        scenario.settings(params | {key: value})
    except InputError:
        return False
    return True


def _wider(
    axis: Axis, value: object
) -> tuple[str, list[float], Callable[[list[float]], str]] | None:
    numbers = [v for v in axis.grid or axis.corners if not isinstance(v, str | bool)]
    if not isinstance(value, int | float) or len(numbers) < max(2, len(axis.grid)):
        return None
    ratios = [b / a for a, b in pairwise(sorted(numbers)) if a > 0]
    log = axis.log if isinstance(axis, Range) else min(numbers) > 0 and min(ratios) >= 1.9
    marks = sorted(math.log10(v) if log else v for v in numbers)
    if log and value <= 0:
        return None
    place = ((math.log10(value) if log else value) - marks[0]) / (marks[-1] - marks[0])
    inner = value in numbers and value not in (min(numbers), max(numbers))
    if inner or _NEAR < place < 1 - _NEAR:
        return None
    end, before = (marks[-1], marks[-2]) if place > 0.5 else (marks[0], marks[1])
    step = (end - before) / (1 if axis.grid else 4)
    beyond = [10 ** (end + i * step) if log else end + i * step for i in (1, 2)]
    whole = all(isinstance(v, int) for v in numbers)
    beyond = [round(v) if whole else float(f"{v:.12g}") for v in beyond]

    def spec(more: list[float]) -> str:
        values = sorted({*numbers, *more})
        if not axis.grid:
            return f"{{ low = {values[0]:.3g}, high = {values[-1]:.3g}, log = {brief(log)} }}"
        if isinstance(axis, Range) and log and not whole:
            return f"{{ log10 = [{', '.join(f'{math.log10(v):.10g}' for v in values)}] }}"
        return f"[{', '.join(f'{v:.12g}' for v in values)}]"

    return "upper" if place > 0.5 else "lower", beyond, spec

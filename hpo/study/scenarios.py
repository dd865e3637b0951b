"""From fixed, searched, compared and overridden settings to scenarios."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fl_core import keys, parts
from fl_core.errors import InputError, unknown
from fl_core.settings import NAMES
from hpo.study import tables
from hpo.study.labels import Label, Params, label, study_name
from hpo.study.space import Axis, Choices, Space, choices
from hpo.study.study import Scenario

MAX_SCENARIOS = 1000


@dataclass(frozen=True)
class Option:
    """One value of a compared key: what it fixes, and a search of its own if it has one."""

    fixed: dict[str, Any]
    search: dict[str, Axis] | None = None


@dataclass(frozen=True)
class Design:
    """A study file before `--set`."""

    fixed: dict[str, Any]
    search: dict[str, Axis]
    compare: dict[str, dict[Label, Option]]


def comparison(compare: Any, folder: Path) -> dict[str, dict[Label, Option]]:
    def has_variants(table: Mapping[str, Any]) -> bool:
        return all(isinstance(value, Mapping) for value in table.values())

    result: dict[str, dict[Label, Option]] = {}
    for key, spec in tables.dotted(tables.spelled(compare, "compare"), has_variants):
        if isinstance(spec, list | tuple):
            values = choices(key, [tables.anchored(key, value, folder) for value in spec]).values
            result[key] = {name: Option({key: value}) for name, value in values.items()}
        elif isinstance(spec, Mapping) and spec and has_variants(spec):
            if key in NAMES:
                raise InputError(f'"{key}" is a setting; give the set of variants another name')
            result[key] = {parts.spelling(k): _variant(k, v, folder) for k, v in spec.items()}
        else:
            raise InputError(f"{key} should be a list of values, or a table of named variants")
    if math.prod(map(len, result.values())) > MAX_SCENARIOS:
        raise InputError(f"there are more than {MAX_SCENARIOS:,} scenarios; compare fewer values")
    return result


def _variant(name: str, table: Any, folder: Path) -> Option:
    settings = tables.spelled(table, name)
    search = tables.axes(settings.pop("search"), folder) if "search" in settings else None
    return Option(tables.fixed(settings, folder), search)


def expand(stem: str, design: Design, overrides: Mapping[str, Any]) -> tuple[Scenario, ...]:
    """Overriding a compared key picks its scenarios; any other override applies to all."""
    for key in design.search.keys() & design.compare.keys():
        raise InputError(f"{key} is under both [search] and [compare]; keep one")
    compare, rest = dict(design.compare), {}
    for key, value in overrides.items():
        if key in compare:
            compare[key] = _picked(key, value, compare[key])
        else:
            rest[key] = tables.anchored(key, value, Path())
    compare = {key: options for key, options in compare.items() if not _covers(rest, key)}
    named = {k: label(k, v, files=False) for k, v in rest.items() if not parts.is_path(k)}
    scenarios = []
    for combination in itertools.product(*(options.items() for options in compare.values())):
        compared: Params = {key: name for key, (name, _) in zip(compare, combination, strict=True)}
        search = design.search
        for _, option in combination:
            search = search if option.search is None else option.search
        layers = (*(option.fixed for _, option in combination), rest)
        space = Space(_without(search, {k: v for layer in layers for k, v in layer.items()}))
        name = study_name(stem, named | compared)
        scenarios.append(Scenario(name, compared, (design.fixed, *layers), space))
    return tuple(scenarios)


def _picked(key: str, value: Any, options: dict[Label, Option]) -> dict[Label, Option]:
    if key.partition(".")[0] not in NAMES:
        if (variant := parts.spelling(str(value))) not in options:
            raise unknown(f"variant of {key}:", value, [str(name) for name in options])
        return {variant: options[variant]}
    value = tables.anchored(key, value, Path())
    for name in options:
        if name == label(key, value) or name == (value if isinstance(value, str) else None):
            return {name: options[name]}
    return {label(key, value): Option({key: value})}


def _covers(fixed: Mapping[str, Any], key: str) -> bool:
    """Whether `fixed` settles `key`, under that name or another."""
    setting, _, constant = key.partition(".")
    table = fixed.get(setting)
    return (
        key in fixed
        or keys.RIVALS.get(key) in fixed
        or (key in keys.SIDES and "schedules" in fixed)
        or (isinstance(table, Mapping) and constant in table)
    )


def _without(search: Mapping[str, Axis], fixed: Mapping[str, Any]) -> dict[str, Axis]:
    """The axes that are left once `fixed` is settled."""
    left = {key: axis for key, axis in search.items() if not _covers(fixed, key)}
    settled = [side for side in keys.SIDES if "name" in fixed.get(side, ())]
    if settled and isinstance(pairs := left.pop("schedules", None), Choices):
        for position, side in enumerate(keys.SIDES):
            if side not in settled:
                names = dict.fromkeys(keys.sides(pair)[position] for pair in pairs.grid)
                left[side] = choices(side, list(names))
    return left

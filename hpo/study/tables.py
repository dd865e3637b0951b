"""TOML tables as flat, checked dictionaries with absolute paths."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from fl_core import keys, parts
from fl_core.catalog import CATALOG
from fl_core.errors import InputError
from fl_core.settings import check_key
from hpo.study.space import RANGE_KEYS, Axis, parse_axis


def spelled(table: Any, what: str) -> dict[str, Any]:
    """A table with its keys in standard spelling."""
    if not isinstance(table, Mapping):
        raise InputError(f"{what} should be a table, such as [{what}] on a line of its own")
    result: dict[str, Any] = {}
    for key, value in table.items():
        if keys.spelling(key) in result:
            raise InputError(f'"{key}" is given twice, in different spellings')
        result[keys.spelling(key)] = value
    return result


def anchored(key: str, value: Any, folder: Path) -> Any:
    """A setting's value, with its relative paths taken from `folder`."""
    check_key(key)
    if key in CATALOG:
        if isinstance(value, list):
            raise InputError(f"{key} is a list; move it under [search] or [compare]")
        return parts.table(key, value, folder)
    return parts.anchored(value, folder) if parts.is_path(key) else value


def fixed(table: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    return {key: anchored(key, value, folder) for key, value in table.items()}


def dotted(table: Mapping[str, Any], is_leaf: Callable[[Any], bool]) -> Iterator[tuple[str, Any]]:
    """TOML reads `server.momentum = x` as a table in a table; this undoes that."""
    for key, value in table.items():
        if key in CATALOG and isinstance(value, Mapping) and value and not is_leaf(value):
            yield from ((f"{key}.{constant}", item) for constant, item in value.items())
        else:
            yield key, value


def axes(search: Any, folder: Path) -> dict[str, Axis]:
    def is_range(table: Mapping[str, Any]) -> bool:
        return any(key.lower() in RANGE_KEYS for key in table)

    result = {}
    for key, spec in dotted(spelled(search, "search"), is_range):
        check_key(key)
        listed = isinstance(spec, list | tuple)
        result[key] = parse_axis(key, [anchored(key, v, folder) for v in spec] if listed else spec)
    return result

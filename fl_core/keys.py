"""Changing a table of settings by key: dotted keys, and settings that stand for each other."""

from collections.abc import Mapping
from typing import Any

from fl_core import parts
from fl_core.catalog import CATALOG
from fl_core.errors import InputError

SIDES = ("server_schedule", "client_schedule")
RIVALS = {"local_steps": "local_epochs", "local_epochs": "local_steps"}


def spelling(key: str) -> str:
    """A key with its setting in lower case. A constant keeps its case for own code's sake."""
    setting, dot, constant = key.strip().partition(".")
    return setting.lower().replace("-", "_") + dot + constant


def merged(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """The layers as one table without dotted keys or `schedules`; later layers win.

    A dotted key is applied last, so it reaches whichever part the layers end up naming.
    """
    table: dict[str, Any] = {}
    constants = []
    for given in layers:
        layer = {spelling(key): value for key, value in given.items()}
        _refuse_rivals(layer)
        for key, value in sorted(layer.items(), key=lambda item: item[0] != "schedules"):
            setting, _, constant = key.partition(".")
            if constant:
                constants.append((setting, {constant: value}))
            elif key == "schedules":
                _set_schedules(table, value)
            elif key not in CATALOG:
                table.pop(RIVALS.get(key, ""), None)
                table[key] = value
            elif "name" in (part := parts.table(key, value)):
                table[key] = part
            else:
                constants.append((key, part))
    for setting, values in constants:
        table[setting] = table.get(setting, {}) | values if setting in CATALOG else values
    return table


def _refuse_rivals(layer: Mapping[str, Any]) -> None:
    if all(layer.get(key) is not None for key in RIVALS):
        raise InputError("local_steps and local_epochs are both given; keep one")
    for side, name in zip(SIDES, sides(layer.get("schedules", "-")), strict=True):
        if name and parts.table(side, layer.get(side, name)).get("name", name) != name:
            raise InputError(f"schedules and {side} name different schedules; keep one")


def sides(pair: Any) -> list[str]:
    """The server's and the clients' schedule in "SERVER-CLIENT"."""
    names = parts.spelling(pair).split("-") if isinstance(pair, str) else []
    if len(names) != 2:
        raise InputError(f'schedules = {pair!r} should be "SERVER-CLIENT", such as "con-lin"')
    return names


def _set_schedules(table: dict[str, Any], pair: Any) -> None:
    for side, name in zip(SIDES, sides(pair), strict=True):
        if table.get(side, {}).get("name") != name:  # the same schedule keeps its constants
            table[side] = {"name": name}

"""How a setting's value is spelled in names, tables and the database."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fl_core import parts
from fl_core.catalog import CATALOG

Label = str | int | float | bool
Params = dict[str, Label]
_MAX_NAME = 400  # Optuna's names hold 512 characters, and short runs add to them


def label(key: str, value: Any, files: bool = True) -> Label:
    """One spelling for all ways to write a value. Of a path it keeps at most the file's name."""
    if key in CATALOG:
        return _part(key, value, files)
    if parts.is_path(key):
        return Path(str(value)).name
    if isinstance(value, str):
        free_text = "." in key and not key.endswith(".name")
        return value if free_text else parts.spelling(value)
    return value if isinstance(value, int | float) else json.dumps(value, default=repr)


def _part(kind: str, value: Any, files: bool) -> str:
    constants = parts.table(kind, value)
    name = constants.pop("name", "")
    defaults = {}
    if found := parts.reference(name):
        name = f"{Path(found[0]).name}:{found[1]}" if files else found[1]
    elif not isinstance(name, str):
        name = getattr(name, "__name__", type(name).__name__)
    elif name in CATALOG[kind]:
        defaults = {key: default for key, (_, default) in CATALOG[kind][name].constants.items()}
    shown = {
        key: label(f"{kind}.{key}", item)
        for key, item in constants.items()
        if item != defaults.get(key) and (files or not parts.is_path(key))
    }
    return f"{name}({assignments(shown)})" if shown else name


def text(value: Label) -> str:
    """A label in a name or a command: exact, and alike for 1 and 1.0."""
    if isinstance(value, bool):
        return str(value).lower()
    return repr(value).removesuffix(".0") if isinstance(value, float) else str(value)


def brief(value: Any) -> str:
    """A label for people to read."""
    return f"{value:.4g}" if isinstance(value, float) else text(value)


def assignments(values: Mapping[str, Label]) -> str:
    return ",".join(f"{key}={text(value)}" for key, value in sorted(values.items()))


def described(params: Mapping[str, Label]) -> str:
    return ", ".join(f"{key} {brief(value)}" for key, value in params.items())


def study_name(stem: str, values: Mapping[str, Label]) -> str:
    name = f"{stem}[{assignments(values)}]" if values else stem
    if len(name) > _MAX_NAME:
        return f"{name[: _MAX_NAME - 20]}…{hashlib.sha256(name.encode()).hexdigest()[:16]}"
    return name

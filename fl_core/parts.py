"""A part: a name with constants, or a user's own code."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fl_core.catalog import BUILT_IN_ONLY, CATALOG
from fl_core.errors import InputError, unknown
from fl_core.values import checked

_REFERENCE = re.compile(r"(?P<home>.+\.py|[\w.]+):(?P<object>[A-Za-z_][\w.]*)")
_FORMATS = {".npz": "npz", ".csv": "csv", ".tsv": "csv", ".txt": "csv"}


@dataclass(frozen=True)
class Part:
    """`kind` is the setting. `target` is the code, or "home:object" that names it."""

    kind: str
    name: str
    constants: dict[str, Any]
    target: str | Callable[..., Any]
    own: bool

    def portable(self) -> dict[str, Any]:
        """Name and constants without paths, which differ between hosts."""
        return {"name": self.name} | {k: v for k, v in self.constants.items() if not is_path(k)}


def is_path(key: str) -> bool:
    """Whether a constant, or a dotted key that ends in one, holds a path."""
    return key.rpartition(".")[2].rpartition("_")[2] == "path"


def reference(name: Any) -> tuple[str, str] | None:
    """The file or module, and the object, of a name that refers to code."""
    match = _REFERENCE.fullmatch(name) if isinstance(name, str) else None
    return (match["home"], match["object"]) if match else None


def spelling(name: str) -> str:
    """A built-in name as the catalog spells it."""
    return name.strip().lower().replace("_", "-")


def table(kind: str, value: Any, folder: Path | None = None) -> dict[str, Any]:
    """Any way to write a part, as a table. Relative paths are taken from `folder`."""
    if isinstance(value, Part):
        return {"name": value.target if value.own else value.name, **value.constants}
    given = dict(value) if isinstance(value, Mapping) else {"name": value}
    given = {_constant_name(kind, given, key): item for key, item in given.items()}
    name = given.get("name")
    name = str(name) if isinstance(name, Path) else name
    if found := reference(name):
        if found[0].endswith(".py"):
            given["name"] = f"{anchored(found[0], folder)}:{found[1]}"
    elif isinstance(name, str):
        given["name"] = spelling(name)
        if kind == "data" and given["name"] not in CATALOG[kind]:
            given |= _data_file(name, folder)
    return {k: anchored(v, folder) if is_path(k) else v for k, v in given.items()}


def _constant_name(kind: str, given: Mapping[str, Any], key: str) -> str:
    """Letter case is ignored, except in the arguments of a user's own function."""
    name = next((v for k, v in given.items() if k.lower() == "name"), "")
    own = callable(name) or reference(name)
    return key if own and key.lower() != "name" else key.lower()


def anchored(path: Any, folder: Path | None) -> Any:
    """A path made absolute; whatever is not a path is left for the checks to report."""
    if not isinstance(path, str | Path):
        return path
    return str(((folder or Path()) / Path(path).expanduser()).absolute())


def _data_file(name: str, folder: Path | None) -> dict[str, Any]:
    suffix = Path(name).suffix.lower()
    if suffix in _FORMATS:
        return {"name": _FORMATS[suffix], "path": name}
    if "/" in name or Path(anchored(name, folder)).is_dir():
        return {"name": "images", "path": name}
    return {}


def parse(kind: str, value: Any) -> Part:
    """Check a part against the catalog, and fill in its defaults."""
    constants = table(kind, value)
    name = constants.pop("name", None)
    if callable(name) or reference(name):
        if kind in BUILT_IN_ONLY:
            raise InputError(f"{kind} takes no own code; choose from {', '.join(CATALOG[kind])}")
        short = name.rpartition(":")[2] if isinstance(name, str) else _name_of(name)
        return Part(kind, short, constants, name, own=True)
    if not isinstance(name, str):
        example = next(iter(CATALOG[kind]))
        raise InputError(f'{kind} needs a name, such as "{example}" or {{ name = "{example}" }}')
    if name not in CATALOG[kind]:
        raise unknown(kind, name, CATALOG[kind])
    entry = CATALOG[kind][name]
    for key in constants:
        if key not in entry.constants:
            raise unknown(f'constant of {kind} "{name}":', key, entry.constants)
    filled = {
        key: checked(f"{kind}.{key}", annotation, constants[key]) if key in constants else default
        for key, (annotation, default) in entry.constants.items()
    }
    if name in ("npz", "csv", "images") and not filled["path"]:
        raise InputError(f'data "{name}" needs a path: data = {{ name = "{name}", path = "..." }}')
    return Part(kind, name, filled, entry.target, own=False)


def _name_of(code: Callable[..., Any]) -> str:
    return getattr(code, "__name__", type(code).__name__)

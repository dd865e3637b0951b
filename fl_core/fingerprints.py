"""Digests of contents, never of paths: they tell whether two hosts run the same study."""

import ast
import functools
import hashlib
import inspect
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fl_core import code
from fl_core.data.source import Source
from fl_core.parts import Part, reference


def of(*values: Any) -> str:
    """A digest of JSON values and arrays."""
    text = json.dumps(values, sort_keys=True, default=_content)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _content(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        value = value.detach().cpu().numpy()
    if isinstance(value, np.ndarray):
        digest = hashlib.sha256(np.ascontiguousarray(value).data).hexdigest()
        return [value.shape, value.dtype.name, digest]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, torch.nn.Module):
        return [type(value), repr(value), value.state_dict()]
    if inspect.isfunction(value):
        return _function(value)
    if inspect.isclass(value):
        return [value.__name__, [v for v in vars(value).values() if inspect.isfunction(v)]]
    if isinstance(value, np.generic):
        return value.item()
    return repr(value).partition(" at 0x")[0]


def _function(function: Any) -> Any:
    """A function given as an object: its text, and the data that it refers to."""
    try:
        text = inspect.getsource(function)
    except OSError:  # typed at a prompt
        text = repr((function.__code__.co_code, function.__code__.co_names))
    scope = inspect.getclosurevars(function)
    plain = (int, float, str, tuple, np.ndarray, torch.Tensor)
    used = {k: v for k, v in {**scope.globals, **scope.nonlocals}.items() if isinstance(v, plain)}
    constants = [c for c in function.__code__.co_consts if isinstance(c, plain)]
    return [text, constants, used]


def of_data(source: Source) -> str:
    return of(source.train, source.validation, source.test, source.owners)


def of_code(part: Part) -> str:
    """A digest of a user's own part: its file, and the files beside it that it imports."""
    loaded = code.load(part)
    if (found := reference(part.target)) is None:
        return of(loaded)
    path = found[0] if found[0].endswith(".py") else inspect.getfile(sys.modules[found[0]])
    if not path.endswith(".py"):  # compiled code
        return of(loaded)
    return of(sorted(_sources(Path(path), {}).values()))


def _sources(path: Path, seen: dict[Path, str]) -> dict[Path, str]:
    """Each file's syntax tree as text, so that comments and line ends do not count."""
    tree = ast.parse(path.read_bytes())
    seen[path] = ast.unparse(tree)
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names = [f"{node.module or ''}.{alias.name}" for alias in node.names]
            names.append(node.module or "")
        else:
            continue
        for name in names:
            stem = path.parent.joinpath(*name.split("."))
            for file in (stem.with_name(f"{stem.name}.py"), stem / "__init__.py"):
                if name and file.is_file() and file not in seen:
                    _sources(file, seen)
    return seen

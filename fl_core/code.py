"""The code behind a part: loading it, calling it, and pointing at a user's failing line."""

import functools
import importlib
import inspect
import operator
import pkgutil
import sys
import sysconfig
import traceback
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from fl_core.errors import InputError, summary, unknown
from fl_core.parts import Part, reference

_LIBRARIES = [
    Path(__file__).parent,
    *(Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib", "scripts")),
]


def load(part: Part) -> Any:
    """The object that a part names."""
    found = reference(part.target)
    if found is None:
        return part.target
    home, name = found
    if not part.own:
        return _built_in(home, name)
    with blamed(f"{part.kind} could not be loaded"):
        module = _file(Path(home)) if home.endswith(".py") else importlib.import_module(home)
    try:
        return operator.attrgetter(name)(module)
    except AttributeError:
        public = [key for key, value in vars(module).items() if callable(value)]
        raise unknown(f"object in {home}:", name, public) from None


@functools.cache
def _built_in(home: str, name: str) -> Any:
    return pkgutil.resolve_name(f"{home}:{name}")


def reread() -> None:
    """Look at users' files again. Until then, editing one does not change what is running."""
    _file.cache_clear()


@functools.cache
def _file(path: Path) -> ModuleType:
    if not path.is_file():
        raise InputError(f"there is no file {path}")
    return _module(path, path.read_bytes())


@functools.cache
def _module(path: Path, source: bytes) -> ModuleType:
    """Run a file, once for each content. It may import the files beside it."""
    module = ModuleType(f"{path.stem}@{hash((path, source)):x}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    exec(compile(source, path, "exec"), vars(module))
    return module


@functools.lru_cache(maxsize=256)
def arguments(code: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(code).parameters


def call(code: Callable[..., Any], offered: Mapping[str, Any], constants: Mapping[str, Any]) -> Any:
    """Call `code` with its constants, and with whichever `offered` values it names."""
    return code(**{key: offered[key] for key in arguments(code) if key in offered} | {**constants})


def check_arguments(part: Part, offered: Collection[str]) -> None:
    """Refuse own code that lacks a constant given to it, or needs one that is not given."""
    if not callable(code := load(part)):
        raise InputError(f'{part.kind} "{part.name}" is not a function or a class')
    named = {k: p for k, p in arguments(code).items() if p.kind != p.VAR_POSITIONAL}
    if not any(p.kind == p.VAR_KEYWORD for p in named.values()):
        for key in part.constants.keys() - named.keys():
            raise unknown(f'constant of {part.kind} "{part.name}":', key, named)
    for key, p in named.items():
        if (
            p.default is p.empty
            and p.kind != p.VAR_KEYWORD
            and key not in (*offered, *part.constants)
        ):
            raise InputError(
                f'{part.kind} "{part.name}" needs "{key}"; give it as {part.kind}.{key}, or use '
                f"one of the arguments that are passed by name: {', '.join(offered)}"
            )


def explain(error: BaseException) -> str:
    """An exception in one line, followed by the innermost line of a user's own code in it."""
    if isinstance(error, SyntaxError):
        return f"{summary(error)}\n  {error.filename}:{error.lineno}: {(error.text or '').strip()}"
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        path = Path(frame.filename)
        if frame.line and not any(path.is_relative_to(library) for library in _LIBRARIES):
            return f"{summary(error)}\n  {path}:{frame.lineno}: {frame.line}"
    return summary(error)


@contextmanager
def blamed(what: str) -> Iterator[None]:
    """Report whatever the enclosed code raises as a mistake in the input."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{what}: {explain(error)}") from error

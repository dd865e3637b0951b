"""Mistakes in a user's input, and how they are worded."""

import difflib
from collections.abc import Collection, Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """A mistake in the input. The message says where, what, and the likely fix."""


def unknown(what: str, name: object, known: Collection[str]) -> InputError:
    """The error for a name that is not among `known`, with the nearest one that is."""
    if close := difflib.get_close_matches(str(name), known, n=1):
        advice = f'did you mean "{close[0]}"?'
    elif known:
        advice = "choose from " + ", ".join(list(known)[:30])
    else:
        advice = "there are none"
    return InputError(f'unknown {what} "{name}"; {advice}')


@contextmanager
def within(place: object) -> Iterator[None]:
    """Put the file or key that the enclosed code reads in front of its input errors."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from error.__cause__


def summary(error: BaseException) -> str:
    """An exception's type and the first line of its message."""
    return f"{type(error).__name__}: {next(iter(str(error).strip().splitlines()), '')}"

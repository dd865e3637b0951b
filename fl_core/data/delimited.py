"""A CSV file as people save it, read into a frame that is indexed by line number."""

import csv
import io
import re
import unicodedata
from pathlib import Path

import pandas as pd

from fl_core.data.source import check_size
from fl_core.errors import InputError, summary, unknown

_SEPARATORS = (",", ";", "\t", "|")
_TITLE_LINES = 50
_MISSING = ["", "?", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NAN", "NULL", "null"]
_READING_COST = 8  # bytes of memory for each byte of the file


def column_key(name: str) -> str:
    """Column names are compared without letter case and surrounding space."""
    return " ".join(unicodedata.normalize("NFC", name).split()).casefold()


def read(
    path: Path, label: str, sep: str | None, decimal: str | None, encoding: str
) -> pd.DataFrame:
    check_size(_READING_COST * path.stat().st_size)
    try:
        text = unicodedata.normalize("NFC", path.read_text(encoding).removeprefix("\ufeff"))
    except (UnicodeError, LookupError, OSError) as error:
        raise InputError(
            f"it cannot be read as UTF-8 or the given encoding ({summary(error)}); save it as "
            'UTF-8, or set data.encoding, such as "cp1252" or "utf-16"'
        ) from None
    lines = {n: line for n, line in enumerate(text.split("\n"), 1) if line.strip(' \t,;|"')}
    start, sep, names = _header(lines, label, (sep,) if sep else _SEPARATORS)
    rows = {number: line for number, line in lines.items() if number > start}
    if not rows:
        raise InputError(f"there are no rows below the header on line {start}")
    body = "\n".join(rows.values())
    try:
        frame = pd.read_csv(
            io.StringIO(body),
            sep=sep,
            header=None,
            decimal=decimal or _decimal(body, sep),
            skipinitialspace=True,
            keep_default_na=False,
            na_values=_MISSING,
            low_memory=False,
        )
    except pd.errors.ParserError as error:
        raise _ragged(rows, sep, len(names), error) from None
    if frame.iloc[:, len(names) :].notna().any(axis=None):
        raise _ragged(rows, sep, len(names), None)
    frame.index = list(rows)[: len(frame)]
    frame = _named(frame.reindex(columns=range(len(names))), names)
    return pd.DataFrame({name: _trimmed(column) for name, column in frame.items()})


def _decimal(body: str, sep: str) -> str:
    """Outside semicolon files, "1,234" may have a thousands separator, and decides nothing."""
    edge, thousands = re.escape(sep), "" if sep == ";" else r"(?![1-9]\d?\d?,\d{3}\b)"
    cell = rf'(^|{edge})[ "]*[-+]?{thousands}\d*,\d+([eE][-+]?\d+)?[ "]*({edge}|$)'
    return "," if sep != "," and "," in body and re.search(cell, body, re.MULTILINE) else "."


def _trimmed(column: pd.Series) -> pd.Series:
    """pandas recognises missing values and booleans only without space after them."""
    if pd.api.types.is_numeric_dtype(column):
        return column
    column = column.astype("string").str.strip()
    column = column.mask(column.isin(_MISSING))
    truths = pd.Series(column.unique(), dtype="string").str.lower().isin(["true", "false"]).all()
    return (column.str.lower() == "true").astype(bool) if truths else column


def _cells(line: str, sep: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line], delimiter=sep, skipinitialspace=True))]


def _header(lines: dict[int, str], label: str, seps: tuple[str, ...]) -> tuple[int, str, list[str]]:
    """The first line that names the label, and the separator under which it does."""
    if any(len(sep) != 1 for sep in seps):
        raise InputError('data.sep must be one character, such as ";" or "\\t"')
    widest: list[str] = []
    for number, line in list(lines.items())[:_TITLE_LINES]:
        for sep in sorted(seps, key=line.count, reverse=True):
            names = _cells(line[:100_000].replace("\0", ""), sep)
            if sum(map(bool, names)) > 1 and column_key(label) in map(column_key, names):
                return number, sep, names
            widest = max(widest, list(filter(None, names)), key=len)
    raise InputError(f"{unknown('label column', label, widest)} (set by data.label)")


def _ragged(rows: dict[int, str], sep: str, width: int, error: Exception | None) -> InputError:
    for number, line in rows.items():
        if (found := len(_cells(line, sep))) != width:
            return InputError(
                f"line {number} has {found} cells and the header has {width}; put quotes around "
                f"text or numbers that contain {sep!r}"
            )
    return InputError(f"it is not a well-formed table ({error})")


def _named(frame: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """Name the columns. Empty ones go, and so do the row numbers that pandas and R write."""
    kept: dict[str, int] = {}
    for position, name in enumerate(names):
        if column_key(name) in kept:
            raise InputError(f'two columns are named "{name}"; rename one')
        if name:
            kept[column_key(name)] = position
        elif frame[position].notna().any() and not (position == 0 and frame[0].is_unique):
            raise InputError(f"column {position + 1} has values but no name in the header")
    return frame[list(kept.values())].set_axis([names[p] for p in kept.values()], axis=1)

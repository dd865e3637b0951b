"""A user's table: one label column, perhaps a client column, and features."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fl_core.data import delimited
from fl_core.data.delimited import column_key
from fl_core.data.source import Source, check_size
from fl_core.data.splits import with_test_split
from fl_core.errors import InputError, unknown, within

MAX_CATEGORIES = 1000
_NUMBER_LIKE = r"[-+−(<>$€£ ]*[.,]?\d[\d.,'’\s\u00a0\u202f]*(?:[eE][-+]?\d+)?[ %)$€£]*"


def read(
    loss: str | None, *, path: str, label: str, client: str | None, test_path: str | None,
    drop: tuple[str, ...], categorical: tuple[str, ...], **dialect: Any,
) -> Source:  # fmt: skip
    """Numeric features are standardised later, and categorical ones become indicator columns."""

    def frame_of(file: str, optional: Iterable[str] = ()) -> pd.DataFrame:
        frame = delimited.read(Path(file), label, **dialect)
        present = [name for name in optional if column_key(name) in map(column_key, frame)]
        return frame.drop(columns=_columns(frame, present))

    train = frame_of(path)
    train = train.drop(columns=_columns(train, drop))
    (label,) = _columns(train, [label])
    sites = _columns(train, [client] if client else [])
    coded = _columns(train, categorical)
    frame = _clean(train, [*sites, *coded])
    owners = _codes(frame[sites[0]])[0] if sites else None
    frame = frame.drop(columns=sites)
    if test_path:
        with within(test_path):
            test = frame_of(test_path, [*drop, *sites])
            test = test[_columns(test, frame.columns)].set_axis(frame.columns, axis=1)
            frame = _together(frame, _clean(test, coded))

    y, names = _targets(frame.pop(label), loss)
    x, numeric, features = _features(frame, coded)
    if test_path:
        cut = len(train)
        source = Source((x[:cut], y[:cut]), (x[cut:], y[cut:]), owners=owners)
    else:
        source = with_test_split(x, y, owners)
    return replace(source, class_names=names, numeric=numeric, recipe={"features": features})


def _columns(frame: pd.DataFrame, names: Iterable[str]) -> list[str]:
    spelled = {column_key(name): name for name in frame.columns}
    for name in names:
        if column_key(name) not in spelled:
            raise unknown("column", name, list(frame.columns))
    return [spelled[column_key(name)] for name in names]


def _is_text(column: pd.Series) -> bool:
    return not pd.api.types.is_numeric_dtype(column)


def _clean(frame: pd.DataFrame, coded: list[str]) -> pd.DataFrame:
    """Refuse missing values, and numbers that would silently turn into categories."""
    for name, column in frame.items():
        missing = column.isna() if _is_text(column) else ~np.isfinite(column)
        if missing.any():
            raise InputError(
                f'line {missing.idxmax()}: "{name}" has a missing or infinite value '
                f"({missing.sum()} in all); fill them in, remove the rows, or list the column in "
                "data.drop"
            )
        if _is_text(column):
            sample = column.iloc[:: len(column) // 1000 + 1]
            if name not in coded and sample.str.fullmatch(_NUMBER_LIKE).mean() > 0.5:
                odd = pd.to_numeric(column, errors="coerce").isna()
                worst = ~column.str.fullmatch(_NUMBER_LIKE)
                line = (worst if worst.any() else odd).idxmax()
                raise InputError(
                    f'line {line}: "{name}" holds numbers, but "{column[line]}" is not a plain '
                    "one; correct it, set data.decimal, or list the column in data.categorical"
                )
    return frame


def _together(train: pd.DataFrame, test: pd.DataFrame) -> pd.DataFrame:
    for name in train:
        if _is_text(train[name]) != _is_text(test[name]):
            raise InputError(f'"{name}" holds text in one file and numbers in the other')
    return pd.concat([train, test])


def _codes(column: pd.Series) -> tuple[np.ndarray, list[Any]]:
    """A number for each value, and the distinct values in order."""
    values = column.unique().tolist()
    if _is_text(column):
        values.sort(key=str.casefold)
        for first, second in pairwise(values):
            if first.casefold() == second.casefold():
                raise InputError(
                    f'"{column.name}" has both "{first}" and "{second}"; spell them alike, or '
                    "give them different names"
                )
    else:
        values.sort()
    return pd.Index(values).get_indexer(column), values


def _targets(column: pd.Series, loss: str | None) -> tuple[np.ndarray, list[str] | None]:
    if loss == "mse" or (column.dtype.kind == "f" and (loss is None or (column % 1).any())):
        return column.to_numpy(str if _is_text(column) else np.float32), None
    codes, values = _codes(column)
    if len(values) > max(20, len(column) // 2):
        raise InputError(
            f'"{column.name}" has {len(values)} labels in {len(column)} rows; check data.label, or '
            'for regression set loss = "mse"'
        )
    return codes, [str(int(value) if isinstance(value, float) else value) for value in values]


def _features(
    frame: pd.DataFrame, coded: list[str]
) -> tuple[np.ndarray, np.ndarray, list[dict[str, Any]]]:
    """The inputs, which of their columns are numeric, and where each column came from."""
    features: list[dict[str, Any]] = []
    columns = []
    for name, column in frame.items():
        if not _is_text(column) and name not in coded:
            columns.append((len(features), column.to_numpy(np.float32)))
            features.append({"column": name})
            continue
        codes, values = _codes(column)
        if len(values) > min(MAX_CATEGORIES, max(20, len(column) // 2)):
            raise InputError(
                f'"{name}" has {len(values)} different values, too many for categories; if it is '
                f'an id, a date or free text, leave it out with data.drop = ["{name}"]'
            )
        columns.append((len(features) + codes, np.ones(1, np.float32)))
        features += [{"column": name, "equals": value} for value in values]
    if not features:
        raise InputError("no feature columns are left beside the label and the client")
    check_size(4 * len(frame) * len(features))
    x = np.zeros((len(frame), len(features)), np.float32)
    for positions, numbers in columns:
        x[np.arange(len(x)), positions] = numbers
    return x, np.array(["equals" not in feature for feature in features]), features

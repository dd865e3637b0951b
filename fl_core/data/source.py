"""A data set as it was read, and the checks that every data set passes."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fl_core.errors import InputError

MAX_BYTES = 8 * 2**30
MAX_CLASSES = 1_000_000

Samples = tuple[np.ndarray, np.ndarray]  # inputs and targets
Scale = tuple[tuple[float, ...], tuple[float, ...]]  # mean and standard deviation


@dataclass(frozen=True)
class Source:
    """Images are uint8, N×H×W×C. Targets are class numbers, or float32 for regression."""

    train: Samples
    test: Samples
    validation: Samples | None = None  # by default it is held out from `train`
    owners: np.ndarray | None = None  # a client id for each training sample
    class_names: list[str] | None = None
    pixel_scale: Scale | None = None  # by default it is measured on the training split
    augment: bool = False
    numeric: np.ndarray | None = None  # a table's columns that are to be standardised
    recipe: dict[str, Any] = field(default_factory=dict)  # how the inputs were made from files

    @property
    def regression(self) -> bool:
        return self.train[1].dtype.kind == "f"

    @property
    def outputs(self) -> int:
        """How many numbers the model gives for a sample or token."""
        return len(self.class_names) if self.class_names else self.train[1][0].size


def check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(
            f"the data takes {size / 2**30:.1f} GiB in memory and the limit is "
            f"{MAX_BYTES // 2**30} GiB; use a sample of it, or smaller images"
        )


def checked(source: Source, loss: str | None) -> Source:
    """Refuse what cannot be trained on, and bring the rest to standard types.

    `loss` is a built-in loss's name. Under an own loss (None), float targets mean regression.
    """
    given = {"train": source.train, "test": source.test, "validation": source.validation}
    splits = {name: _samples(name, *pair) for name, pair in given.items() if pair is not None}
    x_train, y_train = splits["train"]
    for name, (x, y) in splits.items():
        if (x.shape[1:], x.dtype, y.shape[1:]) != (
            x_train.shape[1:],
            x_train.dtype,
            y_train.shape[1:],
        ):
            raise InputError(
                f"{name} samples are {x.dtype} {x.shape[1:]} with targets {y.shape[1:]}, but train "
                f"samples are {x_train.dtype} {x_train.shape[1:]} with targets {y_train.shape[1:]}"
            )
    if source.owners is not None:
        if source.owners.shape != (len(x_train),):
            raise InputError(
                f"client_train has shape {source.owners.shape}, but needs one id for each of the "
                f"{len(x_train)} training samples"
            )
        _refuse_nan("client_train", source.owners)
    targets = {name: y for name, (_, y) in splits.items()}
    if loss == "mse" or (loss is None and y_train.dtype.kind == "f"):
        names = None
        if y_train.dtype.kind not in "fiub":
            raise InputError('loss "mse" needs numbers as targets, and these are text')
        targets = {name: y.astype(np.float32) for name, y in targets.items()}
    else:
        targets, names = _classes(targets, source.class_names)
    pairs: dict[str, Any] = {name: (x, targets[name]) for name, (x, _) in splits.items()}
    return replace(source, class_names=names, **pairs)


def _samples(split: str, x: np.ndarray, y: np.ndarray) -> Samples:
    if x.ndim == 0 or y.ndim == 0 or x.size == 0:
        raise InputError(f"the {split} split is empty")
    if len(x) != len(y):
        raise InputError(f"x_{split} has {len(x)} samples but y_{split} has {len(y)}")
    if x.dtype.kind not in "fiub":
        raise InputError(f"x_{split} holds {x.dtype}; inputs must be numbers")
    if x.dtype == np.uint8 and x.ndim in (3, 4):
        x = x.reshape(*x.shape[:3], -1)
        if x.shape[1] <= 4 < x.shape[3]:
            raise InputError(f"x_{split} is {x.shape}; uint8 images are N×H×W×C, channels last")
    else:
        with np.errstate(over="ignore"):
            x = x.astype(np.int64 if x.dtype.kind in "iu" else np.float32, copy=False)
    _refuse_nan(f"x_{split}", x)
    _refuse_nan(f"y_{split}", y)
    return x[:, None] if x.ndim == 1 else x, y[:, 0] if y.shape[1:] == (1,) else y


def _refuse_nan(name: str, values: np.ndarray) -> None:
    if values.dtype.kind == "f":
        bad = ~np.isfinite(values).reshape(len(values), -1).all(1)
        if bad.any():
            raise InputError(
                f"{name} has NaN or infinite values in {bad.sum()} samples, the first at index "
                f"{bad.argmax()}; fill them in or remove those samples"
            )


def _classes(
    targets: dict[str, np.ndarray], names: list[str] | None
) -> tuple[dict[str, np.ndarray], list[str]]:
    """Whole numbers from 0 are class numbers already. Other labels are numbered in order."""
    if any(y.dtype.kind == "f" and (y % 1).any() for y in targets.values()):
        raise InputError('the labels are not whole numbers; for regression set loss = "mse"')
    targets = {k: y.astype(np.int64 if y.dtype.kind in "fiub" else str) for k, y in targets.items()}
    known = np.unique(targets["train"])
    numbered = known.dtype.kind == "i" and 0 <= known[0] <= known[-1] < MAX_CLASSES
    if numbered and (names is None or len(names) <= known[-1]):
        top = max(y.max() for y in targets.values()) if targets["train"].ndim > 1 else known[-1]
        names = [str(number) for number in range(top + 1)]
    if numbered and names and targets["train"].ndim > 1:
        return targets, names  # sequences: a token may be missing from the training text
    if len(known) < 2:
        raise InputError("every training sample has the same label; two classes are the least")
    for split, y in targets.items():
        for label in np.setdiff1d(y, known)[:1]:
            shown = names[label] if numbered and names and 0 <= label < len(names) else label
            raise InputError(
                f'the label "{shown}" is in the {split} split but not in the training split; '
                "add training samples of it or remove it"
            )
    if numbered and names:
        return targets, names
    return {k: known.searchsorted(y) for k, y in targets.items()}, [str(label) for label in known]

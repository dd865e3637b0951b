"""Holding out test and validation samples."""

import numpy as np

from fl_core.data.source import Source
from fl_core.errors import InputError
from fl_core.streams import stream

TEST_SHARE = 0.2
VALIDATION_SHARE = 0.1


def strata(targets: np.ndarray) -> np.ndarray:
    """A class for each sample: its label, its decile in regression, or one for all sequences."""
    if targets.dtype.kind == "f":
        first = targets.reshape(len(targets), -1)[:, 0]
        return np.quantile(first, np.linspace(0.1, 0.9, 9)).searchsorted(first)
    return targets if targets.ndim == 1 else np.zeros(len(targets), np.int64)


def hold_out(
    targets: np.ndarray, share: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Kept and held rows, stratified. Every class keeps at least one sample."""
    classes = strata(targets)
    order = rng.permutation(len(classes))
    order = order[classes[order].argsort(kind="stable")]
    held = np.diff(np.floor(np.arange(len(order) + 1) * share + 0.5)) > 0
    _, first, sizes = np.unique(classes[order], return_index=True, return_counts=True)
    held[first[sizes == 1]] = False
    if not held.any():
        raise InputError(f"{len(order)} samples are too few to hold any out")
    return np.sort(order[~held]), np.sort(order[held])


def with_test_split(x: np.ndarray, y: np.ndarray, owners: np.ndarray | None) -> Source:
    """The test split ignores the seed, so that no run of a study ever trains on it."""
    kept, held = hold_out(y, TEST_SHARE, stream(0, "test"))
    return Source(
        (x[kept], y[kept]), (x[held], y[held]), owners=None if owners is None else owners[kept]
    )

"""PyTorch `Dataset`s from a user's function. Each sample is read once and kept."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from fl_core.data.source import Samples, Source, check_size
from fl_core.errors import InputError


def read(returned: Any) -> Source:
    """Takes (train, test) or (train, validation, test).

    A split is a Dataset of (input, target) pairs, or a list or dict of them, one for each client.
    """
    if not isinstance(returned, tuple | list) or len(returned) not in (2, 3):
        raise InputError(
            f"it returned a {type(returned).__name__}; return (train, test) or (train, validation, "
            "test), where train is a Dataset, or a list with one Dataset for each client"
        )
    splits = [_pieces(split) for split in returned]
    if not all(sum(map(len, pieces)) for pieces in splits):
        raise InputError("it returned an empty Dataset")
    first = next(piece for piece in splits[0] if len(piece))
    check_size(_array(first[0][0]).nbytes * sum(len(p) for pieces in splits for p in pieces))
    train, *validation, test = map(_samples, splits)
    sizes = [len(piece) for piece in splits[0]]
    return Source(
        train,
        test,
        validation[0] if validation else None,
        owners=np.arange(len(sizes)).repeat(sizes) if len(sizes) > 1 else None,
        class_names=[str(name) for name in getattr(first, "classes", ())] or None,
    )


def _pieces(split: Any) -> list[Any]:
    if isinstance(split, Mapping):
        return list(split.values())
    several = isinstance(split, list | tuple) and split and not isinstance(split[0], tuple)
    return list(split) if several else [split]


def _array(value: Any) -> np.ndarray:
    if not isinstance(value, torch.Tensor):
        return np.asarray(value)
    if value.dtype == torch.uint8 and value.ndim == 3 and value.shape[0] <= 4:
        value = value.permute(1, 2, 0)  # torchvision's images are C×H×W
    return value.detach().cpu().numpy()


def _samples(pieces: list[Any]) -> Samples:
    pairs = [tuple(map(_array, piece[i])) for piece in pieces for i in range(len(piece))]
    shapes = {tuple(array.shape for array in pair) for pair in pairs}
    if len(shapes) > 1 or len(pairs[0]) != 2:
        raise InputError(
            f"samples must be (input, target) pairs of one shape; found {sorted(shapes)[:2]}"
        )
    return np.stack([x for x, _ in pairs]), np.stack([y for _, y in pairs])

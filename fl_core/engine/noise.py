"""Dropout masks that depend on seed, round, client and step, and on nothing else.

A mask is a window into one long random sequence, at an offset that comes with the batch. It is
the same on every device and engine and in every pack, and costs a slice instead of a draw.
"""

import numpy as np
import torch
from torch import Tensor

from fl_core.streams import stream

_OFFSETS = 2**21
_STRIDE = 1_296_121  # between the masks of one forward pass; odd, near the golden ratio


class Noise:
    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._pools: dict[tuple[object, ...], Tensor] = {}

    def mask(self, like: Tensor, size: int, p: float, key: int | Tensor, index: int) -> Tensor:
        """`size` factors, 0 with probability p and else 1/(1 − p), for the index-th dropout."""
        pool = self._pool(1 << (_OFFSETS + size).bit_length(), p, like)
        offset = (key + index * _STRIDE) % _OFFSETS
        if isinstance(offset, int):
            return pool[offset : offset + size]
        return pool.unfold(0, size, 1)[offset[None]]

    def _pool(self, length: int, p: float, like: Tensor) -> Tensor:
        key = length, p, like.dtype, like.device
        if key not in self._pools:  # a longer pool starts with the shorter one
            uniform = stream(self._seed, "dropout").random(length, np.float32)
            factors = (uniform >= p) * np.float32(1 / (1 - p) if p < 1 else 0)
            self._pools[key] = torch.from_numpy(factors).to(like.device, like.dtype)
        return self._pools[key]

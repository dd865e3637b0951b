"""Products through oneDNN: MKL leaves AVX-512 unused on AMD processors, and is half as fast."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

_AVX512 = (
    torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
)
_LARGE = 12_000_000  # multiplications; below it, the copies to oneDNN's format cost too much


def _linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    large = input.is_cpu and input.ndim > 1 and input.numel() * len(weight) >= _LARGE
    if not large or input.dtype != torch.float32 or torch.is_autocast_enabled("cpu"):
        return F.linear(input, weight, bias)
    rows = input.flatten(0, -2).to_mkldnn()
    return F.linear(rows, weight, bias).to_dense().view(*input.shape[:-1], -1)


def wide_product(x: Tensor, weights: Tensor) -> Tensor:
    """x·Wᵀ for one batch and every lane's weights: [lanes, batch, outputs]."""
    if _AVX512 and x.is_cpu:  # as a convolution whose images are the weights, which copies nothing
        return F.conv2d(weights[:, :, None].permute(0, 3, 1, 2), x[..., None, None]).squeeze(3)
    return (weights.flatten(0, 1) @ x.T).unflatten(0, (len(weights), -1)).mT


PLAIN_RULES: dict[Callable[..., Any], Callable[..., Any]] = {F.linear: _linear} if _AVX512 else {}

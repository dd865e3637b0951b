"""Named tensors as slices of one vector, which is what the algorithms work on."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

Tensors = dict[str, Tensor]


class Layout:
    """Convolution kernels lie channels-last, so that no step has to reorder them."""

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        self.shapes = {name: tensor.shape for name, tensor in tensors.items()}
        self._sizes = [math.prod(shape) for shape in self.shapes.values()]
        self.size = sum(self._sizes)

    def views(self, flat: Tensor) -> Tensors:
        """[rows, size] as a [rows, *shape] view for each name."""
        pieces = flat.split(self._sizes, 1)
        return {name: self._shaped(name, p) for name, p in zip(self.shapes, pieces, strict=True)}

    def zeros(self, rows: int, device: torch.device) -> Tensors:
        """Like `views`, but each tensor is dense in memory."""
        return {
            name: self._shaped(name, torch.zeros(rows, size, device=device))
            for name, size in zip(self.shapes, self._sizes, strict=True)
        }

    def flatten(self, tensors: Mapping[str, Tensor], device: torch.device) -> Tensor:
        """One model's tensors as [1, size]."""
        flat = torch.empty(1, self.size, device=device)
        for name, view in self.views(flat).items():
            view.copy_(tensors[name].detach())
        return flat

    def _shaped(self, name: str, piece: Tensor) -> Tensor:
        shape = self.shapes[name]
        if len(shape) == 4:
            return piece.view(len(piece), shape[0], *shape[2:], shape[1]).permute(0, 1, 4, 2, 3)
        return piece.view(len(piece), *shape)

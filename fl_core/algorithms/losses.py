"""Losses of outputs [lanes, batch, ...], as one value for each sample: [lanes, batch]."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor


def cross_entropy(output: Tensor, target: Tensor) -> Tensor:
    """Classes are on the last axis. A sequence's loss is the mean over its tokens."""
    return _per_sample(token_losses(output, target))


def token_losses(output: Tensor, target: Tensor) -> Tensor:
    if output.stride(-1) != 1:  # class-major in memory: the softmax is vectorised over the batch
        return F.cross_entropy(output.movedim(-1, 1), target, reduction="none")
    flat = F.cross_entropy(output.flatten(0, -2), target.flatten(), reduction="none")
    return flat.view(target.shape)


def mse(output: Tensor, target: Tensor) -> Tensor:
    return _per_sample((output.reshape(target.shape) - target) ** 2)


def _per_sample(losses: Tensor) -> Tensor:
    return losses.flatten(2).mean(2) if losses.ndim > 2 else losses


def own(loss: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    """Adapt a user's `loss(output, target)`, which gives the batch's mean or its terms.

    A mean cannot be masked, so under padding it is taken sample by sample. That is wrong for a
    loss that weighs samples against each other; the start-up comparison then rules padding out.
    """

    def of_batch(output: Tensor, target: Tensor) -> Tensor:
        if target.is_floating_point() and output.numel() == target.numel():
            output = output.reshape(target.shape)  # [batch, 1] against [batch] would broadcast
        return loss(output, target).mean()

    def of_sample(output: Tensor, target: Tensor) -> Tensor:
        return of_batch(output[None], target[None])

    def of_lanes(output: Tensor, target: Tensor, padded: bool = False) -> Tensor:
        if padded:
            return torch.vmap(torch.vmap(of_sample))(output, target)
        if len(output) == 1:
            return of_batch(output[0], target[0]).view(1, 1)
        return torch.vmap(of_batch)(output, target)[:, None]

    return of_lanes

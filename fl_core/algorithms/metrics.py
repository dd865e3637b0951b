"""Scores of a model on a whole split."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from fl_core.algorithms.losses import mse, token_losses


@dataclass(frozen=True)
class Metric:
    """`keep` reduces outputs [trials, batch, ...] to what `score` needs of each sample.

    `score` gets that for the whole split, with the targets, and returns [trials]. A target
    below zero is padding. `chance` is the score of random guessing, from the class count.
    """

    keep: Callable[[Tensor, Tensor], Tensor]
    score: Callable[[Tensor, Tensor], Tensor]
    chance: Callable[[int], float] | None = None


def _hits(output: Tensor, target: Tensor) -> Tensor:
    return output.argmax(-1) == target


def _mean(kept: Tensor, target: Tensor) -> Tensor:
    return kept.flatten(1).sum(1, dtype=torch.float64) / (target >= 0).sum()


def _mean_recall(hits: Tensor, target: Tensor) -> Tensor:
    real = target >= 0
    sizes = target[real].bincount()
    share = 1 / sizes[target[real]].double()
    return 100 * (hits[:, real] * share).sum(1) / (sizes > 0).sum()


ACCURACY = Metric(_hits, lambda hits, y: 100 * _mean(hits, y), lambda classes: 100 / classes)
BALANCED_ACCURACY = Metric(_hits, _mean_recall, ACCURACY.chance)
PERPLEXITY = Metric(token_losses, lambda losses, y: _mean(losses, y).exp(), float)
MSE = Metric(mse, lambda errors, _: errors.double().mean(1))


def own(metric: Callable[[Tensor, Tensor], float]) -> Metric:
    """Adapt a user's `metric(output, target)`. It sees one trial's whole split, on the CPU."""

    def score(outputs: Tensor, target: Tensor) -> Tensor:
        if target.is_floating_point() and outputs[0].numel() == target.numel():
            outputs = outputs.reshape(-1, *target.shape)
        scores = [
            float(metric(output, target)) if output.isfinite().all() else torch.nan
            for output in outputs
        ]
        return torch.tensor(scores, dtype=torch.float64)

    return Metric(lambda output, _: output, score)

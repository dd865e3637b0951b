"""Client schedulers (Phinnemore et al.): the factor on the rate once `epoch` epochs are done.

Arguments have a lane axis. A scheduler returns its new state, with the factor as "scale".
"""

import math
from collections.abc import Callable
from typing import Any

from torch import Tensor

from fl_core.algorithms.schedules import PLATEAU_START, after_loss

Memory = dict[str, Tensor]


def staircase(epoch: Tensor, *, factor: Tensor, step: int) -> Memory:
    return {"scale": factor ** (epoch // step)}


def cosine(epoch: Tensor, epochs: int) -> Memory:
    return {"scale": (1 + (math.pi * epoch / epochs).cos()) / 2}


def plateau(loss: Tensor, state: Memory, *, factor: Tensor, patience: int) -> Memory:
    """`loss` is the mean training loss of the epoch that just ended."""
    return after_loss(loss, state, factor, patience)


class EpochClock:
    """Steps a scheduler in just the lanes that have ended an epoch, of `lengths` steps each."""

    def __init__(self, scheduler: Callable[[dict[str, Any]], Memory], lengths: Tensor) -> None:
        self._scheduler, self._lengths = scheduler, lengths
        self._state, self._loss_before = dict(PLATEAU_START), 0.0 * lengths

    def scale(self, steps: int, loss_sum: Tensor) -> Tensor:
        ended = steps % self._lengths == 0
        loss = (loss_sum - self._loss_before) / self._lengths
        new = self._scheduler({"epoch": steps // self._lengths, "loss": loss, "state": self._state})
        self._state |= {name: value.where(ended, self._state[name]) for name, value in new.items()}
        self._loss_before = loss_sum.where(ended, self._loss_before)
        return self._state["scale"]

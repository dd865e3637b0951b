"""Everything that a pack carries from round to round."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

_GROUPS = ("server", "controls", "previous")


@dataclass(frozen=True)
class State:
    """Every tensor has a leading trial axis, and no round changes one in place."""

    r: int  # rounds done
    weights: Tensor
    statistics: Tensor  # BatchNorm's, and other buffers that training changes
    schedules: Sequence[dict[str, dict[str, Any]]]  # each trial's, by side
    server: dict[str, Tensor] = field(default_factory=dict)
    controls: dict[str, Tensor] = field(default_factory=dict)  # SCAFFOLD's c, and c_i by client
    previous: dict[str, Tensor] = field(default_factory=dict)  # the last update, if it is needed

    def tensors(self) -> dict[str, Tensor]:
        named = {"weights": self.weights, "statistics": self.statistics}
        return named | {f"{g}/{k}": t for g in _GROUPS for k, t in getattr(self, g).items()}

    @classmethod
    def of(cls, r: int, schedules: Sequence[Any], tensors: Mapping[str, Tensor]) -> "State":
        """The inverse of `tensors`."""
        groups: dict[str, Any] = {group: {} for group in _GROUPS}
        for name, tensor in tensors.items():
            group, _, key = name.partition("/")
            if key:
                groups[group][key] = tensor
        return cls(r, tensors["weights"], tensors["statistics"], schedules, **groups)

    def map(self, change: Callable[[Tensor], Tensor], schedules: Sequence[Any]) -> "State":
        return State.of(self.r, schedules, {k: change(t) for k, t in self.tensors().items()})

    def select(self, rows: list[int]) -> "State":
        return self.map(lambda tensor: tensor[rows], [self.schedules[row] for row in rows])

    @classmethod
    def join(cls, states: Sequence["State"], device: torch.device) -> "State":
        """States of the same round, as one."""
        each = [state.tensors() for state in states]
        # Only packs with a trial that needs `previous` keep it; the others' trials ignore it.
        examples = {name: tensor for tensors in each for name, tensor in tensors.items()}
        joined = {
            name: torch.cat([t[name] if name in t else 0 * like for t in each]).to(device)
            for name, like in examples.items()
        }
        return cls.of(states[0].r, [s for state in states for s in state.schedules], joined)

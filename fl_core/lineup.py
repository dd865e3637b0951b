"""The settings of a pack's trials, with the numbers in which they differ as tensors."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from fl_core.parts import Part
from fl_core.settings import Settings

# Trials share a pack if they differ only in these, and in the float constants of `_BATCHED`.
_FREE = ("server_lr", "client_lr", "server_schedule", "client_schedule", "rounds", "horizon")
_BATCHED = ("server", "client", "client_scheduler", "correction")


def value_key(value: Any) -> Hashable:
    return (value.target, repr(value.constants)) if isinstance(value, Part) else value


def pack_key(settings: Settings) -> Hashable:
    key: list[Hashable] = []
    for name, value in settings.__dict__.items():
        if name in _BATCHED:
            fixed = {k: type(v) if type(v) is float else v for k, v in value.constants.items()}
            key.append((value.target, repr(fixed)))
        elif name not in (*_FREE, "clip_norm"):
            key.append(value_key(value))
    return (*key, settings.clip_norm > 0)


class Lineup:
    def __init__(self, trials: Sequence[Settings], device: torch.device) -> None:
        self.trials, self.shared, self._device = trials, trials[0], device
        # The server's floats are always tensors, so a rule acts alike whether they are searched.
        self.server = self._stacked([t.server.constants for t in trials], always=True)
        self.local = {
            **{k: self._stacked([getattr(t, k).constants for t in trials]) for k in _BATCHED[1:]},
            "clip": self._stacked([{"limit": t.clip_norm} for t in trials]),
        }
        # Equal for two lineups if their local steps differ only in the contents of tensors.
        values = [value for constants in self.local.values() for value in constants.values()]
        self.local_key = pack_key(self.shared), *(isinstance(v, Tensor) or (v,) for v in values)

    def _stacked(self, rows: list[Mapping[str, Any]], always: bool = False) -> dict[str, Any]:
        stacked = dict(rows[0])
        for name, first in rows[0].items():
            values = [row[name] for row in rows]
            if type(first) is float and (always or len(set(values)) > 1):
                stacked[name] = self.column(values)
        return stacked

    def column(self, values: Sequence[float]) -> Tensor:
        """One number for each trial, as [trials, 1]."""
        return torch.tensor(values, dtype=torch.float64).float()[:, None].to(self._device)

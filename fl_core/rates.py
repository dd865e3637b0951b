"""Each trial's two learning rates in a round."""

import copy
import math
from collections.abc import Mapping
from typing import Any

from fl_core import code
from fl_core.lineup import Lineup
from fl_core.settings import Settings

Memory = dict[str, dict[str, Any]]  # the state of a trial's schedules, by side


def names(settings: Settings, side: str) -> Mapping[str, Any]:
    """The arguments that a side's schedule asks for."""
    return code.arguments(code.load(getattr(settings, f"{side}_schedule")))


class Schedule:
    """One side of one trial."""

    def __init__(self, settings: Settings, side: str) -> None:
        part, self._side = getattr(settings, f"{side}_schedule"), side
        self._function, self._initial = code.load(part), getattr(settings, f"{side}_lr")
        fixed = {
            "horizon": settings.decay_rounds,
            "rate": self._initial,
            "momentum": settings.server.constants.get("momentum"),
        }
        self.names = names(settings, side).keys() - part.constants.keys()
        self._fixed = {k: v for k, v in fixed.items() if k in self.names} | part.constants

    def rate(self, memory: Memory, offered: Mapping[str, Any]) -> float:
        """A schedule with state gets a copy, which replaces its entry in `memory`."""
        given = {name: offered[name] for name in self.names if name in offered}
        if "state" in self.names:
            given["state"] = memory[self._side] = copy.deepcopy(memory.get(self._side, {}))
        return self._initial * float(self._function(**self._fixed, **given))


class Rates:
    def __init__(self, lineup: Lineup) -> None:
        self._clients = [Schedule(trial, "client") for trial in lineup.trials]
        self._servers = [Schedule(trial, "server") for trial in lineup.trials]
        self.signals = {name for schedule in self._servers for name in schedule.names}

    def client(self, r: int, memories: list[Memory]) -> list[float]:
        return [s.rate(m, {"r": r}) for s, m in zip(self._clients, memories, strict=True)]

    def server(
        self, r: int, memories: list[Memory], signals: list[dict[str, float]]
    ) -> list[float]:
        """NaN for a trial that has diverged, so that no schedule has to cope with that."""
        return [
            schedule.rate(memory, seen | {"r": r})
            if math.isfinite(sum(seen.values()))
            else math.nan
            for schedule, memory, seen in zip(self._servers, memories, signals, strict=True)
        ]

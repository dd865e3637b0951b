"""Timing a few rounds, to predict what runs will cost on this device."""

import contextlib
import time
from collections.abc import Callable
from dataclasses import dataclass

import psutil
import torch

from fl_core.data.federated import Split
from fl_core.evaluation import scores
from fl_core.objective import Simulator
from fl_core.runs import Job, curve_rounds, scored_rounds
from fl_core.settings import Settings

_ENDLESS = 1_000_000  # rounds; the first evaluation is far away


@dataclass(frozen=True)
class Pace:
    """Seconds for a whole pack."""

    warm_up: float
    round: float
    selection: float  # one evaluation
    test: float

    def seconds(self, rounds: int) -> float:
        """For one more pack, once warm."""
        evaluations = len(curve_rounds(rounds)) * self.selection
        return rounds * self.round + evaluations + len(scored_rounds(rounds)) * self.test


def pace(simulator: Simulator, settings: Settings, trials: int, seconds: float) -> Pace:
    """Train `trials` copies for about `seconds`. A slow round is timed by its first steps."""
    harmless = {"rounds": _ENDLESS, "client_lr": 1e-4, "server_lr": 1e-4}
    ticks: list[tuple[float, float]] = [(time.perf_counter(), 0.0)]

    def pulse(rounds: float) -> None:
        ticks.append((time.perf_counter(), ticks[-1][1] + rounds / trials))
        if ticks[-1][0] > ticks[0][0] + seconds and len(ticks) > 16:
            raise _Enough

    training = simulator.training([Job(settings.replace(harmless))] * trials, pulse)
    ends = []
    with contextlib.suppress(_Enough):
        while training.unfinished:
            for ended in training.advance().values():
                if isinstance(ended, Exception):
                    raise ended
            ends.append((time.perf_counter(), ticks[-1][1]))
    marks = ends if len(ends) >= 4 else ticks  # only a round's end has waited for a GPU
    (start, before), (stop, after) = marks[len(marks) // 3], marks[-1]
    each = (stop - start) / (after - before)
    task = simulator.task(settings)
    weights = task.network.initial_weights.repeat(trials, 1)
    statistics = task.network.initial_statistics.repeat(trials, 1)

    def evaluation(split: Split) -> float:
        def first(samples: int) -> None:
            part = Split(split.x[:samples], split.y[:samples])
            scores(task, weights, statistics, part, lambda _: None)

        with task.machine.working():
            return _extrapolated(first, len(split.y), seconds / 8)

    selection = evaluation(task.data.selection)
    test = 0.0 if task.data.selection is task.data.test else evaluation(task.data.test)
    return Pace(max(0.0, start - ticks[0][0] - before * each), each, selection, test)


class _Enough(KeyboardInterrupt):
    pass


def _extrapolated(run: Callable[[int], None], total: int, seconds: float) -> float:
    """The time of `run(total)`, from the first size that takes `seconds`."""
    size = 128
    while True:
        size, start = min(size, total), time.perf_counter()
        run(size)
        if (taken := time.perf_counter() - start) > seconds or size == total:
            return taken * total / size
        size *= 4


def memory(simulator: Simulator) -> int:
    """Bytes that training has taken so far: the GPU's, or else this process's."""
    if simulator.machine.gpu:
        return torch.cuda.max_memory_reserved(simulator.machine.device)
    return psutil.Process().memory_info().rss

"""Working through jobs, pack by pack and round by round, without losing one to another's fault."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from itertools import chain

import torch

from fl_core.checkpoints import Checkpoint
from fl_core.clients import Clients
from fl_core.engine import sizing
from fl_core.lineup import pack_key
from fl_core.pack import Pack, Trial
from fl_core.runs import Job, Pulse, Results, Snapshot
from fl_core.settings import Settings
from fl_core.task import Task

_VECTORS = 10  # model-sized: weights, update, the server's state before and after, temporaries


def pack_size(task: Task, settings: Settings) -> int:
    controls = len(task.data.sizes) + settings.per_round
    vectors = _VECTORS + (controls if settings.correction.name == "scaffold" else 0)
    return sizing.pack_size(task.engine, task.machine, task.width, settings.per_round, vectors)


class Training:
    """Call `advance` while `unfinished`. Jobs are known by their position in `jobs`."""

    def __init__(
        self, clients_for: Callable[[Settings], Clients], jobs: Sequence[Job], pulse: Pulse
    ):
        self._clients_for, self._pulse = clients_for, pulse
        groups = defaultdict(list)
        for trial in map(Trial, range(len(jobs)), jobs):
            groups[pack_key(trial.job.settings), trial.r].append(trial)
        self._waiting = deque(groups.values())
        self._pack: Pack | None = None
        self._share = 0.0  # of the running round

    @property
    def unfinished(self) -> bool:
        return bool(self._waiting or self._pack)

    def rounds_done(self) -> dict[int, float]:
        """How far each unfinished job is, the running round included. Any thread may ask."""
        done: dict[int, float] = {t.index: t.r for group in list(self._waiting) for t in group}
        if pack := self._pack:
            done |= dict.fromkeys((t.index for t in pack.trials), pack.state.r + self._share)
        return done

    def _note(self, share: float) -> None:
        self._share += share
        self._pulse(share * len(self._pack.trials) if self._pack else 0)

    def _current(self) -> Pack:
        if self._pack is None:
            trials = self._waiting[0]
            clients = self._clients_for(trials[0].job.settings)
            packs = -(-len(trials) // pack_size(clients.task, trials[0].job.settings))
            size = -(-len(trials) // packs)
            self._pack = Pack(clients, trials[:size], self._note)
            self._waiting.popleft()
            if trials[size:]:
                self._waiting.appendleft(trials[size:])
        return self._pack

    def advance(self) -> dict[int, Results | Exception]:
        """One round of the current pack. Returns what has ended: results, or a job's own error."""
        try:
            pack = self._current()
            with pack.task.machine.working():
                ended = pack.advance()
        except Exception as error:
            return self._after(error)
        finally:
            self._share = 0.0
        self._pack = pack if pack.trials else None
        return dict(ended)

    def _after(self, error: Exception) -> dict[int, Results | Exception]:
        """Halve the pack until it fits in memory, or until the trial at fault is alone."""
        if pack := self._pack:
            for row, trial in enumerate(pack.trials):
                trial.state = pack.own_state(row)
        trials, self._pack = pack.trials if pack else self._waiting.popleft(), None
        narrowed = pack and _out_of_memory(error) and pack.task.width > 1
        if pack and narrowed:  # later packs are smaller too, since their size follows the width
            lanes = len(trials) * trials[0].job.settings.per_round
            pack.task.width = max(1, min(pack.task.width, lanes) // 2)
        if len(trials) == 1 and not narrowed:
            return {trials[0].index: error}
        middle = len(trials) // 2
        self._waiting.extendleft(filter(None, [trials[middle:], trials[:middle]]))
        return {}

    def snapshots(self) -> Iterator[Snapshot]:
        """The state of every job that has begun and not ended."""
        pack = self._pack
        seated = ((t, pack.own_state(row)) for row, t in enumerate(pack.trials)) if pack else ()
        waiting = ((trial, trial.state) for group in self._waiting for trial in group)
        for trial, state in chain(seated, waiting):
            if state and state.r:
                curve = tuple(mark for mark, _ in trial.history.values())
                yield Snapshot(
                    trial.index, state.r, curve, Checkpoint(state, trial.history).as_bytes()
                )


def _out_of_memory(error: Exception) -> bool:
    known = isinstance(error, MemoryError | torch.OutOfMemoryError)
    return known or "can't allocate memory" in str(error)

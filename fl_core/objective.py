"""Parameters in, result out; one run or many at a time."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

from fl_core import code, fingerprints, rates
from fl_core import task as tasks
from fl_core.clients import Clients
from fl_core.compute import Compute
from fl_core.data.loading import load
from fl_core.data.source import Source
from fl_core.engine.machine import Machine
from fl_core.errors import InputError
from fl_core.lineup import pack_key, value_key
from fl_core.parts import Part
from fl_core.rehearsal import rehearse
from fl_core.runs import Job, Pulse, Result
from fl_core.settings import Settings
from fl_core.training import Training, pack_size


class Simulator:
    """Trains any settings on one device. It keeps the latest data set and model at hand."""

    def __init__(self, compute: Compute | None = None) -> None:
        code.reread()
        self.compute = compute or Compute()
        self.machine = Machine(self.compute)
        self._source: dict[Hashable, Source] = {}
        self._clients: dict[Hashable, Clients] = {}
        self._digests: dict[Hashable, str] = {}
        self._checked: set[Hashable] = set()

    def source(self, settings: Settings) -> Source:
        key = value_key(settings.data), value_key(settings.loss)
        if key not in self._source:
            self._source.clear()
            source = load(settings.data, settings.loss, self.compute.data_folder)
            if key in self._digests and self._digests[key] != fingerprints.of_data(source):
                raise InputError("the data has changed since the study started")
            self._source[key] = source
        return self._source[key]

    def task(self, settings: Settings) -> tasks.Task:
        return self._clients_for(settings).task

    def _clients_for(self, settings: Settings) -> Clients:
        key = tuple(value_key(getattr(settings, name)) for name in tasks.KEYS)
        if key not in self._clients:
            self._clients.clear()
            source = self.source(settings)
            with self.machine.working():
                task = tasks.Task(source, settings, self.machine, self.compute.engine)
            self._clients[key] = Clients(task)
        return self._clients[key]

    def check(self, settings: Settings) -> None:
        """Raise `InputError` for whatever would stop this run from starting."""
        key = pack_key(settings), settings.server_schedule.target, settings.client_schedule.target
        if key not in self._checked:
            task = self.task(settings)
            task.check_local_work(settings)
            rehearse(task, settings)
            self._checked.add(key)

    def pack_size(self, settings: Settings) -> int:
        """How many runs like this one fill the device."""
        return pack_size(self.task(settings), settings)

    def fingerprints(self, settings: Settings) -> dict[str, str]:
        """A digest of the data, and of each own part's code, by setting."""
        parts = [value for value in vars(settings).values() if isinstance(value, Part)]
        return {p.kind: self._digest(p, settings) for p in parts if p.own or p.kind == "data"}

    def _digest(self, part: Part, settings: Settings) -> str:
        data = part.kind == "data"
        key = (value_key(part), value_key(settings.loss)) if data else part.target
        if key not in self._digests:
            of_data = data and fingerprints.of_data(self.source(settings))
            self._digests[key] = of_data or fingerprints.of_code(part)
        return self._digests[key]

    def horizon(self, settings: Settings) -> int | None:
        """T, unless neither schedule looks at it."""
        decays = any("horizon" in rates.names(settings, side) for side in ("server", "client"))
        return settings.decay_rounds if decays else None

    def identity(self, settings: Settings) -> str:
        """Equal for two settings if the shorter run is the beginning of the longer one."""
        timeless = {"rounds": None, "horizon": self.horizon(settings)}
        return fingerprints.of(settings.portable() | timeless, self.fingerprints(settings))

    def kind(self, settings: Settings) -> Hashable:
        """Equal for two settings that can share a pack."""
        return pack_key(settings)

    def training(self, jobs: Sequence[Job], pulse: Pulse = lambda share: None) -> Training:
        return Training(self._clients_for, jobs, pulse)

    def run(self, jobs: Sequence[Job], pulse: Pulse = lambda share: None) -> list[Result]:
        """Train all jobs to their end."""
        for job in jobs:
            self.check(job.settings)
        training, results = self.training(jobs, pulse), {}
        while training.unfinished:
            for index, ended in training.advance().items():
                if isinstance(ended, Exception):
                    raise ended
                results[index] = ended[jobs[index].settings.rounds]
        return [results[index] for index in range(len(jobs))]


class Objective:
    """Runs `settings` with some of them changed. Keywords are the fields of `Compute`.

    >>> objective = Objective(Settings(data="digits", model="mlp", clients=20, rounds=5))
    >>> [result.state for result in objective.many([{"client_lr": 0.1}, {"client_lr": 1e9}])]
    ['complete', 'diverged']
    """

    def __init__(self, settings: Settings, **compute: Any) -> None:
        self.settings, self._simulator = settings, Simulator(Compute(**compute))

    def __call__(self, params: Mapping[str, Any] | None = None) -> Result:
        return self.many([params or {}])[0]

    def many(self, points: Iterable[Mapping[str, Any]]) -> list[Result]:
        """The result of each point. Points that differ only in numbers are trained together."""
        return self._simulator.run([Job(self.settings.replace(point)) for point in points])


def simulate(settings: Settings, **compute: Any) -> Result:
    """One run. Its result has the trained `weights`, a plain `state_dict`."""
    return Simulator(Compute(**compute)).run([Job(settings, keep_weights=True)])[0]

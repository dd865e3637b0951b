"""Claim a pack, train it, record it."""

import contextlib
import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

from fl_core.code import explain
from fl_core.errors import InputError
from fl_core.runs import Job, Results
from fl_core.settings import Settings
from hpo.storage import checkpoints, queue, unsaved
from hpo.storage.database import Database, DiskFull, StorageError
from hpo.storage.leases import Lease, Pace
from hpo.storage.ledger import Ledger
from hpo.storage.points import Point, Proposal
from hpo.storage.queue import Order, Sampler
from hpo.study.labels import described
from hpo.study.study import Scenario, Study

if TYPE_CHECKING:
    from fl_core.objective import Simulator
    from fl_core.training import Training

T = TypeVar("T")
log = logging.getLogger("hpo")
_CHECKPOINT_SHARE = 0.03  # of the time, at most


@dataclass(frozen=True)
class Timing:
    lease: float = 30.0  # seconds of silence after which a worker's points go to others
    checkpoint_every: float = 60.0
    pack: int | None = None  # trials; by default as many as fill the device
    team: int = 1  # the workers that were started together

    def __post_init__(self) -> None:
        if not (self.lease >= 1 and self.checkpoint_every >= 0):
            raise InputError("--lease must be 1 second or more, and --checkpoint-every 0 or more")
        if self.team < 1 or (self.pack is not None and self.pack < 1):
            raise InputError("--workers and --pack must be 1 or more")


def _by_kind(items: Sequence[T], kind: Callable[[T], Hashable]) -> list[T]:
    """In their order, except that those of one kind come together."""
    groups = defaultdict(list)
    for item in items:
        groups[kind(item)].append(item)
    return [item for group in groups.values() for item in group]


def pack_size(scenario: Scenario, simulator: "Simulator") -> int:
    """The pack that suits all corners of the search space. Finding it checks each of them."""
    sizes = []
    for settings in _by_kind(
        list(map(scenario.settings, scenario.space.corners())), simulator.kind
    ):
        simulator.check(settings)
        sizes.append(simulator.pack_size(settings))
    return min(sizes)


class Worker:
    """Set `stop`, from any thread or a signal handler, and it checkpoints and leaves."""

    def __init__(
        self, study: Study, samplers: Sequence[Sampler], simulator: "Simulator", timing: Timing
    ) -> None:
        self._study, self._simulator, self._timing = study, simulator, timing
        self.stop = threading.Event()
        pairs = zip(study.scenarios, samplers, strict=True)
        # Long runs first: on their way they answer the shorter budgets.
        self.orders = sorted(
            (self._order(*p) for p in pairs), key=lambda o: -o.scenario.example.rounds
        )
        self._budgets = set()
        for relative in study.relatives:
            with contextlib.suppress(InputError):  # --set may have made it impossible
                variations = map(relative.settings, relative.space.singles())
                self._budgets |= {(s.rounds, s.decay_rounds) for s in variations}
        self._scenario = self.orders[0].scenario.name
        self._current: tuple[Training, list[Point], dict[int, int]] | None = None
        self._rounds, self._since = 0.0, time.monotonic()

    def _order(self, scenario: Scenario, sampler: Sampler) -> Order:
        simulator = self._simulator
        pack = pack_size(scenario, simulator)

        def identify(proposals: Sequence[Proposal]) -> list[tuple[Proposal, str, int]]:
            runs = [(proposal, proposal.settings(scenario)) for proposal in proposals]
            runs.sort(key=lambda run: -run[1].rounds)
            runs = _by_kind(runs, lambda run: simulator.kind(run[1]))
            return [(proposal, simulator.identity(s), s.rounds) for proposal, s in runs]

        relatives = [relative.name for relative in self._study.relatives]
        return Order(scenario, sampler, min(pack, self._timing.pack or pack), relatives, identify)

    def begin(self, database: Database) -> None:
        for order in self.orders:
            queue.begin(database, order)

    def work(self, database: Database) -> None:
        """Return when no point is left, not even in another worker's hands."""
        database.giving_up = self.stop
        device = str(self._simulator.machine.device)
        with Lease(database, self._timing.lease, device, self._pace) as self._lease:
            self._ledger = Ledger(database, self._lease.id)
            self._since, orders, pause = time.monotonic(), list(self.orders), 0.0
            try:
                while orders:
                    self.stop.wait(pause)
                    self._pulse(0)
                    busy = any(self._step(database, order, orders) for order in list(orders))
                    pause = 0 if busy else min(2 * pause + 0.05, self._lease.interval / 2)
            except StorageError:
                if not self.stop.is_set():
                    raise
                raise KeyboardInterrupt from None
            finally:
                self.stop.set()
                with contextlib.suppress(StorageError):
                    self._ledger.release()

    def _step(self, database: Database, order: Order, orders: list[Order]) -> bool:
        self._scenario = order.scenario.name
        claim = database.transact(
            lambda c: queue.claim(c, order, self._lease, self._ledger, self._timing.team)
        )
        if not claim.unfinished:
            orders.remove(order)
        if kept := unsaved.find(claim.points):
            self._ledger.record(kept)
        for point in claim.points:
            if point.id in kept:
                unsaved.forget(point)
        if points := [point for point in claim.points if point.id not in kept]:
            self._train(database, order.scenario, points)
        return claim.progressed

    def _job(self, database: Database, scenario: Scenario, point: Point) -> Job:
        settings, saved = point.settings(scenario), None
        if point.checkpoint:
            saved = database.transact(lambda c: checkpoints.read(c, point), "read")
        return Job(settings, self._shorter(settings) if point.kind == "full" else (), saved)

    def _shorter(self, settings: Settings) -> tuple[int, ...]:
        """The budgets of related scenarios that this run passes with the same rates."""
        horizon = self._simulator.horizon(settings)
        passed = {r for r, t in self._budgets if r < settings.rounds and horizon in (None, t)}
        return tuple(sorted(passed))

    def _train(self, database: Database, scenario: Scenario, points: list[Point]) -> None:
        jobs = [self._job(database, scenario, point) for point in points]
        training = self._simulator.training(jobs, self._pulse)
        del jobs  # with their checkpoints
        self._current = training, points, {i: p.rounds_trained for i, p in enumerate(points)}
        held, due = len(points), time.monotonic() + self._timing.checkpoint_every
        try:
            while training.unfinished and held:
                self._simulator.machine.neighbours = self._lease.neighbours
                if ended := training.advance():
                    held = self._record({points[i].id: got for i, got in ended.items()}, points)
                if held and (started := time.monotonic()) >= due:
                    held = self._save()
                    pause = (time.monotonic() - started) / _CHECKPOINT_SHARE
                    every = self._timing.checkpoint_every
                    due = time.monotonic() + (every and max(every, pause))
        except KeyboardInterrupt:
            self.stop.set()
            with contextlib.suppress(StorageError):
                self._save()
            raise
        finally:
            self._current = None

    def _save(self) -> int:
        assert self._current is not None
        training, points, saved = self._current
        try:
            held = self._ledger.save(points, training.snapshots)
        except DiskFull as error:
            log.warning("No checkpoint was written: %s", error)
            return len(points)
        saved |= {job: int(r) for job, r in training.rounds_done().items()}
        return held

    def _record(self, ended: dict[int, "Results | Exception"], points: list[Point]) -> int:
        outcomes = {
            i: explain(got) if isinstance(got, Exception) else got for i, got in ended.items()
        }
        for point in points:
            if isinstance(error := outcomes.get(point.id), str):
                log.warning(
                    "Trial %s (%s) crashed: %s", point.number, described(point.params), error
                )
        while True:
            try:
                return self._ledger.record(outcomes)
            except StorageError as error:
                try:
                    for point in points:
                        if isinstance(results := outcomes.get(point.id), dict):
                            unsaved.keep(point, results)
                except OSError:  # nowhere to put them, so hold on to them
                    log.warning("Waiting with finished trials: %s", error)
                    if not self.stop.wait(10):
                        continue
                raise

    def _pulse(self, rounds: float) -> None:
        self._rounds += rounds
        if self.stop.is_set():
            raise KeyboardInterrupt

    def _pace(self) -> Pace:
        rate = self._rounds / max(time.monotonic() - self._since, 1e-3)
        if not (current := self._current):
            return Pace(self._scenario, rate=rate)
        training, points, saved = current
        reached = training.rounds_done()
        done = sum(max(0, r - saved[job]) for job, r in reached.items())
        left = sum(1 - r / points[job].rounds for job, r in reached.items())
        return Pace(self._scenario, done, left, rate)

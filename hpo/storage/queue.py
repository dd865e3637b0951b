"""Which points a worker trains next: each exactly once, and no run twice."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol

import sqlalchemy as sa

from fl_core.runs import Result
from hpo.storage import leases, points, scenarios, schema
from hpo.storage.database import Database
from hpo.storage.leases import Lease
from hpo.storage.ledger import Ledger
from hpo.storage.points import Kind, Point, Proposal
from hpo.study.labels import assignments
from hpo.study.study import Scenario

table = schema.points
Identified = tuple[Proposal, str, int]  # with its run's identity and its rounds


class Goal(NamedTuple):
    """What a sampler means to reach, counting all that the scenario has begun already."""

    trials: int
    rounds: int


class Sampler(Protocol):
    """A sampler has no memory but the stored points, so that any worker can go on from them."""

    name: str
    kinds: tuple[Kind, ...]
    adaptive: bool  # if not, it proposes all of its points at once
    limit: int | None  # on the scenario's trials at the full budget, from all samplers

    def goal(self, history: Sequence[Point]) -> Goal: ...

    def propose(self, history: Sequence[Point], wanted: int) -> list[Proposal]:
        """About `wanted` more points; none if it is done, or must wait for running ones."""


@dataclass
class Order:
    """One worker's work on one scenario."""

    scenario: Scenario
    sampler: Sampler
    pack: int
    relatives: Sequence[str]  # the scenarios whose runs may answer this one's points
    identify: Callable[[Sequence[Proposal]], list[Identified]]
    foreign: set[int] = field(default_factory=set)  # points of another worker's wider search
    goal: Goal = field(init=False)  # set by `begin`


class Claim(NamedTuple):
    points: list[Point]
    progressed: bool  # something changed, so that asking again at once makes sense
    unfinished: bool


def _history(connection: sa.Connection, order: Order) -> list[Point]:
    """Points that only wait for another sampler do not count."""
    stored = points.of_scenario(connection, order.scenario.name, order.sampler.kinds)
    return [
        point
        for point in stored
        if point.number is not None
        or (point.sampler == order.sampler.name and _accepts(order, point))
    ]


def _accepts(order: Order, point: Point) -> bool:
    space = order.scenario.space
    if point.sampler == "grid" and point.number is None:
        return space.on_grid(point.params)
    return point.kind == "confirm" or space.contains(point.params)


def _enqueue(connection: sa.Connection, order: Order, runs: Sequence[Identified]) -> None:
    common = {"scenario": order.scenario.name, "sampler": order.sampler.name, "state": "waiting"}
    rows = [
        common | {"kind": p.kind, "params": p.params, "seed": p.seed, "run": run, "rounds": rounds}
        for p, run, rounds in runs
    ]
    if rows:
        connection.execute(table.insert(), rows)


def begin(database: Database, order: Order) -> None:
    """Queue what the sampler knows in advance and the points that have failed."""
    name, sampler = order.scenario.name, order.sampler
    # Identifying a large grid takes too long for a transaction.
    ahead = [] if sampler.adaptive else order.identify(sampler.propose([], 0))
    runs = {assignments(run[0].params): run for run in ahead}

    def write(connection: sa.Connection) -> None:
        failed = (
            table.c.scenario == name,
            table.c.kind.in_(sampler.kinds),
            table.c.state == "failed",
        )
        fresh = {"state": "waiting", "trial_id": None, "crashes": 0, "rounds_trained": 0}
        connection.execute(table.update().where(*failed).values(fresh))
        history = _history(connection, order)
        order.goal = sampler.goal(history)
        if "full" in sampler.kinds:
            scenarios.note(connection, name, goal=order.goal)
        if not sampler.adaptive:
            missing = {assignments(proposal.params) for proposal in sampler.propose(history, 0)}
            _enqueue(connection, order, [run for key, run in runs.items() if key in missing])

    database.transact(write)


def claim(
    connection: sa.Connection, order: Order, lease: Lease, ledger: Ledger, team: int
) -> Claim:
    """Take a pack. `team` is the least number of workers that the work is shared between."""
    if held := ledger.held(connection):  # the last claim went through, but its answer was lost
        return Claim(held, True, True)
    name, sampler = order.scenario.name, order.sampler
    lease.renew(connection)
    leases.bury(connection, ledger.database, expired=lease.may_judge)
    ledger.free_orphans(connection, name)

    here = table.c.scenario == name, table.c.kind.in_(sampler.kinds)
    room = math.inf
    if sampler.limit is not None:
        room = sampler.limit - _count(
            connection, *here, table.c.kind == "full", table.c.number.is_not(None)
        )
    mine = table.c.number.is_not(None) | ((table.c.sampler == sampler.name) & sa.literal(room > 0))
    waiting = (*here, table.c.state == "waiting", mine, table.c.id.not_in(order.foreign))
    size = _fair_share(connection, order, ledger, team, waiting, room)
    other = table.alias()
    idle = ~sa.exists().where(
        other.c.run == table.c.run,
        other.c.worker.is_not(None),
        other.c.scenario.in_(order.relatives),
    )
    found = points.select(connection, *waiting, idle, limit=size)
    if not found and sampler.adaptive and room > 0:
        proposals = sampler.propose(_history(connection, order), size)
        _enqueue(connection, order, order.identify(proposals))
        size = _fair_share(connection, order, ledger, team, waiting, room)
        found = points.select(connection, *waiting, idle, limit=size)
    if not found:
        running = (*here, table.c.state == "running")
        unfinished = any(points.select(connection, *which, limit=1) for which in (waiting, running))
        return Claim([], False, unfinished)
    order.foreign |= {point.id for point in found if not _accepts(order, point)}
    pack = _pack([point for point in found if point.id not in order.foreign], room)
    return Claim(_start(connection, order, ledger, pack), True, True)


def _count(
    connection: sa.Connection, *conditions: sa.ColumnElement[bool], limit: int | None = None
) -> int:
    rows = sa.select(table.c.id).where(*conditions).limit(limit).subquery()
    return connection.scalar(sa.select(sa.func.count()).select_from(rows)) or 0


def _fair_share(
    connection: sa.Connection, order: Order, ledger: Ledger, team: int,
    waiting: tuple[sa.ColumnElement[bool], ...], room: float,
) -> int:  # fmt: skip
    """A full pack, or near the end so much that all workers finish together."""
    crew = [w for w in leases.live(connection, ledger.database) if w.scenario in order.relatives]
    team = max(team, len(crew))
    if team == 1:
        return order.pack
    left = _count(connection, *waiting, limit=order.pack * team)
    if order.sampler.adaptive and not left:
        left = order.pack * team
    busy = sum(worker.left for worker in crew if worker.id != ledger.worker)
    return max(1, min(order.pack, math.ceil((min(left, max(room, 1)) + busy) / team)))


def _pack(found: list[Point], room: float) -> list[Point]:
    """Of two points that are one run, the later waits for the earlier's answer."""
    pack: dict[str, Point] = {}
    cap = math.inf
    for point in found:
        new = point.number is None
        if len(pack) >= (cap := min(cap, point.cap or math.inf)):
            break
        if point.run not in pack and (room > 0 or not new):
            pack[point.run], room = point, room - new
    return list(pack.values())


def _start(
    connection: sa.Connection, order: Order, ledger: Ledger, pack: list[Point]
) -> list[Point]:
    """Begin the points' trials, end those whose result is known, and lease the others."""
    definition = scenarios.column(connection, order.scenario.name, "definition")
    started = ledger.mirror.start(connection, (p for p in pack if p.trial_id is None), definition)
    points.update(connection, started)
    numbered = {point.id: replace(point, **values) for point, values in started}
    pack = [numbered.get(point.id, point) for point in pack]
    known = sa.select(table.c.run, table.c.rounds, table.c.result, table.c.scenario).where(
        table.c.run.in_([point.run for point in pack]), table.c.result.is_not(None)
    )
    answers = {
        (row.run, row.rounds): row.result
        for row in connection.execute(known)
        if row.scenario in order.relatives
    }
    answered = [
        (p, Result.from_json(answers[p.run, p.rounds]))
        for p in pack
        if (p.run, p.rounds) in answers
    ]
    ledger.finish(connection, answered, spent=False)
    leased = [point for point in pack if (point.run, point.rounds) not in answers]
    points.update(connection, ((p, {"state": "running", "worker": ledger.worker}) for p in leased))
    return leased

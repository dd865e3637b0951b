"""What a worker writes about the points that it holds. A point that it has lost is left alone."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

import sqlalchemy as sa

from fl_core.runs import Result, Results, Snapshot
from hpo.storage import checkpoints, points, scenarios, schema
from hpo.storage.database import Database
from hpo.storage.mirror import Mirror
from hpo.storage.points import Point

MAX_CRASHES = 3
table = schema.points
_FREED = {"state": "waiting", "worker": None}


class Ledger:
    def __init__(self, database: Database, worker: str) -> None:
        self.database, self.worker = database, worker
        self.mirror = database.transact(Mirror, "read")

    def held(self, connection: sa.Connection) -> list[Point]:
        return points.select(connection, table.c.worker == self.worker)

    def record(self, ended: Mapping[int, Results | str]) -> int:
        """Store results or errors, by point id. Returns how many points the worker still holds."""

        def write(connection: sa.Connection) -> int:
            held = self.held(connection)
            outcomes = [(point, ended[point.id]) for point in held if point.id in ended]
            done = [(point, got) for point, got in outcomes if not isinstance(got, str)]
            self.finish(connection, [(point, got[point.rounds]) for point, got in done], spent=True)
            self._keep_spares(connection, done)
            for point, got in outcomes:
                if isinstance(got, str):
                    self._crashed(connection, point, got)
            return len(held) - len(outcomes)

        return self.database.transact(write)

    def finish(
        self, connection: sa.Connection, ended: Sequence[tuple[Point, Result]], spent: bool
    ) -> None:
        """End points of one scenario. Without `spent`, another point paid for their results."""
        if ended:
            points.update(connection, ((p, _columns(result, spent)) for p, result in ended))
            definition = scenarios.column(connection, ended[0][0].scenario, "definition")
            self.mirror.finish(connection, ended, definition)
            checkpoints.tidy(connection, [point.id for point, _ in ended])

    def _keep_spares(self, connection: sa.Connection, done: list[tuple[Point, Results]]) -> None:
        spares = [
            {"scenario": point.scenario, "kind": "spare", "sampler": point.sampler}
            | {"params": point.params, "rounds": budget, "run": point.run}
            | _columns(result, spent=False)
            for point, results in done
            for budget, result in results.items()
            if budget != point.rounds
        ]
        if spares:
            connection.execute(table.insert(), spares)

    def _crashed(self, connection: sa.Connection, point: Point, error: str) -> None:
        values = _FREED | {"crashes": point.crashes + 1, "error": error}
        if point.crashes + 1 >= MAX_CRASHES:
            values |= {"state": "failed", "checkpoint": None}
            self.mirror.fail(connection, point, error)
        points.update(connection, [(point, values)])
        checkpoints.tidy(connection, [point.id])

    def free_orphans(self, connection: sa.Connection, scenario: str) -> None:
        """Put the points of dead workers back in the queue.

        Any point of a pack may have killed its worker. From the second death without progress
        they come back in smaller packs, and only a death alone counts as a point's crash.
        """
        orphaned = table.c.worker.not_in(sa.select(schema.workers.c.id))
        query = sa.select(table.c.id, table.c.worker).where(
            table.c.scenario == scenario, table.c.state == "running", orphaned
        )
        packs = defaultdict(list)
        for id, worker in connection.execute(query):
            packs[worker].append(id)
        for ids in packs.values():
            pack = points.select(connection, table.c.id.in_(ids))
            if len(pack) == 1:
                self._crashed(connection, pack[0], "its worker died, perhaps for lack of memory")
            else:
                caps = ((p, math.ceil(len(pack) / (4 if p.cap else 1))) for p in pack)
                points.update(connection, ((point, _FREED | {"cap": cap}) for point, cap in caps))

    def save(self, held: Sequence[Point], snapshots: Callable[[], Iterable[Snapshot]]) -> int:
        """Replace the checkpoints of a pack, all or none. Returns how many points it holds."""

        def write(connection: sa.Connection) -> int:
            saved, curves = {}, {}
            for job, r, curve, data in snapshots():
                name = checkpoints.write(connection, held[job], data)
                # A point that makes progress is not what kills its workers.
                saved[held[job].id] = {
                    "checkpoint": name,
                    "rounds_trained": r,
                    "crashes": 0,
                    "cap": None,
                }
                curves[held[job].id] = curve
            self.database.lock(connection)  # only now: the chunks may have taken minutes
            mine = self.held(connection)
            moved = [
                p
                for p in mine
                if p.id in saved and saved[p.id]["rounds_trained"] != p.rounds_trained
            ]
            points.update(connection, ((point, saved[point.id]) for point in moved))
            self.mirror.draw(connection, {point.trial_id: curves[point.id] for point in moved})
            checkpoints.tidy(connection, list(saved))
            return len(mine)

        return self.database.transact(write, "write")

    def release(self) -> None:
        freeing = table.update().where(table.c.worker == self.worker).values(_FREED)
        self.database.transact(lambda connection: connection.execute(freeing))


def _columns(result: Result, spent: bool) -> dict[str, object]:
    return {
        "state": result.state,
        "worker": None,
        "error": None,
        "checkpoint": None,
        "rounds_trained": result.rounds_trained if spent else 0,
        "score": result.score,
        "test_score": result.test_score,
        "result": result.as_json(),
    }

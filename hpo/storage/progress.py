"""How far some scenarios are, over all workers."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from hpo.storage import leases, scenarios, schema
from hpo.storage.database import Database
from hpo.storage.points import ENDED, SEARCH
from hpo.storage.queue import Goal

table = schema.points


@dataclass(frozen=True)
class Progress:
    trials: int  # the goal
    states: Counter[str]  # of the trials that have begun
    rounds: float  # the goal; a diverged trial counts with its whole budget
    rounds_done: float
    workers: list[Any]
    best: float | None  # of the scenario being worked on: scores of others do not compare

    @property
    def ended(self) -> int:
        return sum(self.states[state] for state in ENDED)

    @property
    def share(self) -> float:
        return min(1.0, self.rounds_done / self.rounds) if self.rounds else 1.0

    @property
    def seconds_left(self) -> float | None:
        rate = sum(worker.rate for worker in self.workers)
        return (1 - self.share) * self.rounds / rate if rate else None


def progress(
    database: Database,
    names: Sequence[str],
    kinds: Collection[str] = SEARCH,
    goals: Mapping[str, Goal] | None = None,
) -> Progress:
    """By default the goals are those of the latest `hpo run`."""

    def read(connection: sa.Connection) -> Progress:
        sums = sa.func.sum(table.c.rounds), sa.func.sum(table.c.rounds_trained)
        begun = table.c.scenario.in_(names), table.c.kind.in_(kinds), table.c.number.is_not(None)
        query = sa.select(table.c.state, sa.func.count(), *sums).where(*begun)
        rows = connection.execute(query.group_by(table.c.state)).all()
        states = Counter({state: count for state, count, *_ in rows})
        stored = (goals[n] if goals else scenarios.column(connection, n, "goal") for n in names)
        aims = [Goal(*goal) for goal in stored if goal]
        workers = [w for w in leases.live(connection, database) if w.scenario in names]
        done = sum(budget if state in ENDED else trained for state, _, budget, trained in rows)
        return Progress(
            trials=max(sum(goal.trials for goal in aims), states.total()),
            states=states,
            rounds=max(sum(goal.rounds for goal in aims), sum(row[2] for row in rows)),
            rounds_done=done + sum(worker.done for worker in workers),
            workers=workers,
            best=_best(
                connection, names[0] if len(names) == 1 or not workers else workers[0].scenario
            ),
        )

    return database.transact(read, "read")


def _best(connection: sa.Connection, name: str) -> float | None:
    definition = scenarios.column(connection, name, "definition")
    best = sa.func.min if definition and definition["direction"] == "minimize" else sa.func.max
    query = sa.select(best(table.c.score)).where(table.c.scenario == name, table.c.kind == "full")
    return connection.scalar(query)

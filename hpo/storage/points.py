"""A point: one run that a sampler asked for, and what became of it."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, fields
from typing import Any, Literal

import sqlalchemy as sa

from fl_core.runs import Result
from fl_core.settings import Settings
from hpo.storage.schema import points as table
from hpo.study.labels import Params
from hpo.study.study import Scenario

Kind = Literal["full", "short", "confirm"]
SEARCH: tuple[Kind, ...] = ("full", "short")
ENDED = ("complete", "diverged", "failed")


@dataclass(frozen=True)
class Proposal:
    """Parameters to try: at the scenario's budget and seed, on fewer rounds, or on a new seed."""

    params: Params
    kind: Kind = "full"
    rounds: int | None = None
    seed: int | None = None

    def settings(self, scenario: Scenario) -> Settings:
        if self.kind == "confirm":
            return scenario.settings(self.params, seed=self.seed)
        settings = scenario.settings(self.params)
        if self.kind == "full" or not self.rounds:
            return settings
        # A short run is a whole run in small: its schedules decay as far as the long run's.
        horizon = max(1, round(settings.decay_rounds * self.rounds / settings.rounds))
        return settings.replace({"rounds": self.rounds, "horizon": horizon})


@dataclass(frozen=True, kw_only=True)
class Point(Proposal):
    id: int
    scenario: str
    sampler: str
    rounds: int
    run: str
    state: str
    number: int | None = None  # None until a worker has begun it
    trial_id: int | None = None
    crashes: int = 0
    cap: int | None = None
    error: str | None = None
    checkpoint: str | None = None
    rounds_trained: int = 0
    score: float | None = None
    test_score: float | None = None

    @property
    def ended(self) -> bool:
        return self.state in ENDED


def select(
    connection: sa.Connection, *conditions: sa.ColumnElement[bool], limit: int | None = None
) -> list[Point]:
    columns = [table.c[field.name] for field in fields(Point)]
    query = sa.select(*columns).where(*conditions).order_by(table.c.id).limit(limit)
    return [Point(**row) for row in connection.execute(query).mappings()]


def of_scenario(connection: sa.Connection, name: str, kinds: Collection[str]) -> list[Point]:
    return select(connection, table.c.scenario == name, table.c.kind.in_(kinds))


def results(connection: sa.Connection, name: str) -> dict[int, Result]:
    """The full results of a scenario's finished points, curves included, by id."""
    query = sa.select(table.c.id, table.c.result)
    rows = connection.execute(query.where(table.c.scenario == name, table.c.result.is_not(None)))
    return {id: Result.from_json(result) for id, result in rows}


def update(connection: sa.Connection, changes: Iterable[tuple[Point, dict[str, Any]]]) -> None:
    """Set the same columns of many points, each to its own values."""
    if rows := [{"point": point.id, **values} for point, values in changes]:
        connection.execute(table.update().where(table.c.id == sa.bindparam("point")), rows)


def ranked(scenario: Scenario, points: Iterable[Point]) -> list[Point]:
    """The complete runs at the full budget, best first. Of equals, the earlier trial leads."""
    complete = [point for point in points if point.kind == "full" and point.state == "complete"]
    return sorted(complete, key=lambda p: (-scenario.sign * (p.score or 0), p.number))

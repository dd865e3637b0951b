"""Entering a scenario into the database, reading it back, and deleting it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import sqlalchemy as sa

from fl_core.errors import InputError
from hpo.storage import points, schema
from hpo.storage.database import Database
from hpo.storage.definitions import Definition, Fingerprints, define, reconcile
from hpo.storage.mirror import Mirror, study_name
from hpo.storage.points import SEARCH, Point
from hpo.study.study import Scenario, Study

table = schema.scenarios


@dataclass(frozen=True)
class Record:
    """What is stored of a scenario. It is empty if the scenario has never run."""

    scenario: Scenario
    definition: Definition
    confirmed: dict[str, Any] | None
    commands: list[list[str]]
    points: list[Point]

    @property
    def trials(self) -> list[Point]:
        """The runs that samplers have begun, and those that wait and are still in the space."""
        return [
            point
            for point in self.points
            if point.kind in SEARCH
            and (point.number is not None or self.scenario.space.contains(point.params))
        ]


def column(connection: sa.Connection, name: str, which: str) -> Any:
    return connection.scalar(sa.select(table.c[which]).where(table.c.name == name))


def note(connection: sa.Connection, name: str, **values: Any) -> None:
    connection.execute(table.update().where(table.c.name == name).values(**values))


def read(database: Database, study: Study) -> list[Record]:
    def record(connection: sa.Connection, scenario: Scenario) -> Record:
        return Record(
            scenario,
            column(connection, scenario.name, "definition") or {},
            column(connection, scenario.name, "confirmed"),
            column(connection, scenario.name, "commands") or [],
            points.of_scenario(connection, scenario.name, (*SEARCH, "confirm")),
        )

    return database.transact(lambda c: [record(c, s) for s in study.scenarios], "read")


def remember(database: Database, study: Study, flags: list[str]) -> None:
    def write(connection: sa.Connection) -> None:
        for scenario in study.scenarios:
            if flags not in (commands := column(connection, scenario.name, "commands") or []):
                note(connection, scenario.name, commands=[*commands, flags])

    database.transact(write)


def names(database: Database) -> list[str]:
    query = sa.select(table.c.name).order_by(table.c.name)
    return database.transact(lambda connection: list(connection.scalars(query)), "read")


def agreed(
    database: Database, study: Study, scenario: Scenario, fingerprints: Fingerprints
) -> tuple[Definition | None, Definition, dict[str, Any]]:
    """The stored definition, its successor and the new axes' former values; or a refusal."""
    new = define(scenario, study.description, fingerprints)
    stored = database.transact(lambda c: column(c, scenario.name, "definition"), "read")
    return stored, *(reconcile(stored, new, scenario, fingerprints) if stored else (new, {}))


def enter(database: Database, study: Study, fingerprints: Fingerprints) -> None:
    """Store each scenario, or bring its search space up to date. A refusal changes nothing."""

    def write(connection: sa.Connection) -> bool:
        if any(column(connection, s.name, "definition") != old for s, (old, *_) in plans.items()):
            return False  # another worker came first
        mirror = Mirror(connection)
        for scenario, (stored, definition, added) in plans.items():
            if stored is None:
                _create(connection, mirror, scenario.name, definition)
            elif stored != definition:
                _update(connection, mirror, scenario.name, definition, added)
        return True

    while True:  # comparing may read data, which is too slow for a transaction
        plans = {s: agreed(database, study, s, fingerprints) for s in study.scenarios}
        if database.transact(write):
            return


def _create(connection: sa.Connection, mirror: Mirror, name: str, definition: Definition) -> None:
    if mirror.find(connection, name) is not None:
        raise InputError(f'an Optuna study "{name}" exists that fl-hpo did not make; use --name')
    connection.execute(table.insert().values(name=name, definition=definition))
    mirror.study(connection, name, definition)


def _update(
    connection: sa.Connection, mirror: Mirror, name: str, definition: Definition, added: Any
) -> None:
    earlier = points.of_scenario(connection, name, (*SEARCH, "confirm"))
    earlier = [replace(point, params=added | point.params) for point in earlier]
    points.update(connection, ((point, {"params": point.params}) for point in earlier))
    mirror.respell(connection, earlier, definition, added)
    mirror.describe(connection, mirror.study(connection, name, definition), definition)
    if plan := column(connection, name, "confirmed"):
        leaders = [added | params for params in plan["leaders"]]
        note(connection, name, confirmed=plan | {"leaders": leaders})
    note(connection, name, definition=definition)


def delete(database: Database, records: Sequence[Record]) -> None:
    doomed = [record.scenario.name for record in records]

    def remove(connection: sa.Connection) -> None:
        theirs = schema.points.c.scenario.in_(doomed)
        begun = points.select(connection, theirs, schema.points.c.number.is_not(None))
        Mirror(connection).delete(connection, {*doomed, *map(study_name, begun)})
        ids = sa.select(schema.points.c.id).where(theirs)
        connection.execute(schema.chunks.delete().where(schema.chunks.c.point.in_(ids)))
        connection.execute(schema.points.delete().where(theirs))
        connection.execute(table.delete().where(table.c.name.in_(doomed)))

    database.transact(remove)

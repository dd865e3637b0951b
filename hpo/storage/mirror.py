"""Points as ordinary Optuna trials, for the dashboard and for users' scripts.

Optuna's own calls commit one value at a time, at 1 to 4 ms each. Writing its tables directly
puts a whole pack into the transaction that changes its leases, so the two cannot disagree.
"""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from functools import cache
from typing import Any

import sqlalchemy as sa

from fl_core.errors import InputError
from fl_core.runs import Mark, Result
from hpo.storage import schema
from hpo.storage.definitions import Definition
from hpo.storage.points import Point
from hpo.study.space import distribution

_SCHEMA = 12  # Optuna's `version_info.schema_version`
_TRIAL_TABLES = (
    *("trial_params", "trial_values", "trial_intermediate_values"),
    *("trial_user_attributes", "trial_system_attributes", "trial_heartbeats"),
)
_STUDY_TABLES = (
    *("trials", "study_directions", "study_user_attributes", "study_system_attributes", "studies"),
)


def study_name(point: Point) -> str:
    """Short runs and reruns have studies of their own, so they are never ranked with full ones."""
    suffix = {"full": "", "short": f"/short={point.rounds}", "confirm": "/confirm"}
    return point.scenario + suffix[point.kind]


def _now() -> datetime:
    return datetime.now(UTC).replace(tzinfo=None)


class Mirror:
    def __init__(self, connection: sa.Connection) -> None:
        metadata = sa.MetaData()
        metadata.reflect(connection, only=[*_TRIAL_TABLES, *_STUDY_TABLES, "version_info"])
        self._tables = metadata.tables
        version = connection.scalar(sa.select(self._tables["version_info"].c.schema_version))
        if version != _SCHEMA:
            raise InputError(f"the database has Optuna's schema {version}; fl-hpo writes {_SCHEMA}")

    def _insert(self, connection: sa.Connection, table: str, rows: list[dict[str, Any]]) -> None:
        if rows:
            connection.execute(self._tables[table].insert(), rows)

    def _clear(self, connection: sa.Connection, table: str, column: str, ids: Any) -> None:
        target = self._tables[table]
        connection.execute(target.delete().where(target.c[column].in_(ids)))

    def find(self, connection: sa.Connection, name: str) -> int | None:
        studies = self._tables["studies"]
        query = sa.select(studies.c.study_id).where(studies.c.study_name == name)
        return connection.scalar(query.with_for_update())  # as Optuna does to number a trial

    def study(self, connection: sa.Connection, name: str, definition: Definition) -> int:
        """The study's id. It is made if it is not there."""
        if (found := self.find(connection, name)) is not None:
            return found
        self._insert(connection, "studies", [{"study_name": name}])
        study = self.study(connection, name, definition)
        direction = {
            "study_id": study,
            "direction": definition["direction"].upper(),
            "objective": 0,
        }
        self._insert(connection, "study_directions", [direction])
        self.describe(connection, study, definition)
        return study

    def describe(self, connection: sa.Connection, study: int, definition: Definition) -> None:
        shown = {"fl_hpo_format": schema.VERSION, **definition["shown"]}
        table = self._tables["study_user_attributes"]
        connection.execute(table.delete().where(table.c.study_id == study, table.c.key.in_(shown)))
        self._insert(connection, table.name, _attributes("study_id", study, shown))

    def start(
        self, connection: sa.Connection, points: Iterable[Point], definition: Definition
    ) -> list[tuple[Point, dict[str, Any]]]:
        """Make a running trial for each point, and return its `trial_id` and `number`."""
        trials, by_study, started = self._tables["trials"], defaultdict(list), []
        for point in points:
            by_study[study_name(point)].append(point)
        for name, group in by_study.items():
            study = self.study(connection, name, definition)
            first = connection.scalar(sa.select(sa.func.count()).where(trials.c.study_id == study))
            common = {"study_id": study, "state": "RUNNING", "datetime_start": _now()}
            rows = [common | {"number": (first or 0) + i} for i in range(len(group))]
            made = trials.insert().returning(trials.c.trial_id, trials.c.number)
            ids = sorted(connection.execute(made, rows).mappings(), key=lambda row: row["number"])
            started += [(point, dict(row)) for point, row in zip(group, ids, strict=True)]
        params = {values["trial_id"]: point.params for point, values in started}
        self._insert(connection, "trial_params", _params(params, definition))
        return started

    def respell(
        self, connection: sa.Connection, points: Iterable[Point], definition: Definition, added: Any
    ) -> None:
        """Store all parameters anew for a changed space: Optuna allows a name only one form."""
        from optuna.distributions import json_to_distribution

        trials, table = self._tables["trials"], self._tables["trial_params"]
        studies = [self.find(connection, name) for name in {study_name(point) for point in points}]
        theirs = sa.select(trials.c.trial_id).where(trials.c.study_id.in_(studies))
        params = {trial: dict(added) for trial in connection.scalars(theirs)}
        form = cache(json_to_distribution)
        for row in connection.execute(sa.select(table).where(table.c.trial_id.in_(theirs))):
            value = form(row.distribution_json).to_external_repr(row.param_value)
            params[row.trial_id][row.param_name] = value
        self._clear(connection, table.name, "trial_id", theirs)
        self._insert(connection, table.name, _params(params, definition))

    def draw(self, connection: sa.Connection, curves: Mapping[int | None, Sequence[Mark]]) -> None:
        """Replace the learning curves of trials, given by id."""
        self._clear(connection, "trial_intermediate_values", "trial_id", list(curves))
        finite = {"intermediate_value_type": "FINITE"}
        rows = [
            {"trial_id": trial, "step": mark.round, "intermediate_value": mark.score, **finite}
            for trial, curve in curves.items()
            for mark in curve
        ]
        self._insert(connection, "trial_intermediate_values", rows)

    def finish(
        self,
        connection: sa.Connection,
        ended: Sequence[tuple[Point, Result]],
        definition: Definition,
    ) -> None:
        """A diverged trial is complete, with the worst value and a flag, so that TPE avoids it."""
        values, attributes = [], []
        for point, result in ended:
            value = definition["worst"] if result.score is None else result.score
            values.append(
                {"trial_id": point.trial_id, "objective": 0, "value": value, "value_type": "FINITE"}
            )
            facts = {"diverged": result.score is None, "sampler": point.sampler}
            facts |= {} if point.seed is None else {"seed": point.seed}
            for name in ("test_score", "rounds_trained", "engine", "precision", "device"):
                facts[name] = getattr(result, name)
            attributes += _attributes("trial_id", point.trial_id, facts)
        self._insert(connection, "trial_values", values)
        self._close(connection, [point for point, _ in ended], "COMPLETE", attributes)
        self.draw(connection, {point.trial_id: result.curve for point, result in ended})
        for name in {study_name(point) for point, _ in ended}:
            self._break_ties(connection, name, definition)

    def fail(self, connection: sa.Connection, point: Point, error: str) -> None:
        self._close(
            connection, [point], "FAIL", _attributes("trial_id", point.trial_id, {"error": error})
        )

    def _close(
        self, connection: sa.Connection, points: list[Point], state: str, attributes: list[Any]
    ) -> None:
        trials = self._tables["trials"]
        closing = trials.update().where(trials.c.trial_id.in_([p.trial_id for p in points]))
        connection.execute(closing.values(state=state, datetime_complete=_now()))
        self._insert(connection, "trial_user_attributes", attributes)

    def _break_ties(self, connection: sa.Connection, name: str, definition: Definition) -> None:
        """Optuna's `best_trial` is any of the best. Move all but the first by one last bit."""
        trials, values = self._tables["trials"], self._tables["trial_values"]
        worse = -math.inf if definition["direction"] == "maximize" else math.inf
        of_study = (
            sa.select(values.c.trial_id, values.c.value)
            .join(trials, trials.c.trial_id == values.c.trial_id)
            .where(trials.c.study_id == self.find(connection, name), values.c.value.is_not(None))
        )
        order = values.c.value.desc() if worse < 0 else values.c.value
        (first, best), *rest = connection.execute(
            of_study.order_by(order, trials.c.number).limit(2)
        )
        if rest and rest[0].value == best != definition["worst"]:
            equal = of_study.with_only_columns(values.c.trial_id).where(values.c.value == best)
            later = values.update().where(values.c.trial_id.in_(equal), values.c.trial_id != first)
            connection.execute(later.values(value=math.nextafter(best, worse)))

    def delete(self, connection: sa.Connection, names: Iterable[str]) -> None:
        studies = [study for name in names if (study := self.find(connection, name)) is not None]
        trials = self._tables["trials"]
        theirs = sa.select(trials.c.trial_id).where(trials.c.study_id.in_(studies))
        for table in _TRIAL_TABLES:
            self._clear(connection, table, "trial_id", theirs)
        for table in _STUDY_TABLES:
            self._clear(connection, table, "study_id", studies)


def _attributes(column: str, id: int | None, values: Mapping[str, Any]) -> list[dict[str, Any]]:
    return [{column: id, "key": k, "value_json": json.dumps(v)} for k, v in values.items()]


def _params(
    by_trial: Mapping[Any, Mapping[str, Any]], definition: Definition
) -> list[dict[str, Any]]:
    from optuna.distributions import distribution_to_json

    forms = {key: distribution(axis) for key, axis in definition["space"].items()}
    texts = {key: distribution_to_json(form) for key, form in forms.items()}
    return [
        {
            "trial_id": trial,
            "param_name": key,
            "param_value": forms[key].to_internal_repr(value),
            "distribution_json": texts[key],
        }
        for trial, params in by_trial.items()
        for key, value in params.items()
    ]

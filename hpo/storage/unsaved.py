"""Results that the database could not take. They wait on this host for the next worker."""

import json
from collections.abc import Iterable
from pathlib import Path

import platformdirs

from fl_core.runs import Result, Results
from hpo.storage import schema
from hpo.storage.points import Point


def _file(point: Point) -> Path:
    name = f"{int(point.run, 16):x}-{point.rounds:d}.json"
    return platformdirs.user_state_path("fl-hpo") / "unsaved" / name


def keep(point: Point, results: Results) -> None:
    file, draft = _file(point), _file(point).with_suffix(".draft")
    file.parent.mkdir(parents=True, exist_ok=True)
    stored = {budget: result.as_json() for budget, result in results.items()}
    draft.write_text(json.dumps({"version": schema.VERSION, "results": stored}))
    draft.replace(file)


def find(points: Iterable[Point]) -> dict[int, Results]:
    """By point id."""
    kept = {p.id: json.loads(_file(p).read_text())["results"] for p in points if _file(p).exists()}
    return {id: {int(b): Result.from_json(r) for b, r in got.items()} for id, got in kept.items()}


def forget(point: Point) -> None:
    _file(point).unlink(missing_ok=True)

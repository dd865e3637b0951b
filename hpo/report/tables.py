"""The tables of `hpo trials`, `hpo confirm` and the report."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

from fl_core.runs import Result
from hpo.report.formats import Score, Table
from hpo.report.winners import Winner, span
from hpo.storage.points import Point, ranked
from hpo.storage.scenarios import Record

LEADERS = 10


def _score(value: float | None) -> Score | None:
    return None if value is None else Score(value)


def _keys(tables: Iterable[Mapping[str, Any]]) -> list[str]:
    return list(dict.fromkeys(key for table in tables for key in table))


def trial_rows(records: Sequence[Record]) -> list[dict[str, Any]]:
    """Short runs are numbered within their own Optuna study; a waiting point has no number."""
    return [
        {
            "scenario": record.scenario.compared,
            "number": point.number,
            "state": point.state,
            "params": point.params,
            "rounds": point.rounds,
            "rounds_trained": point.rounds_trained,
            "score": point.score,
            "test_score": point.test_score,
            "sampler": point.sampler,
            "error": point.error,
        }
        for record in records
        for point in record.trials
    ]


def trials(records: Sequence[Record]) -> Table:
    rows = trial_rows(records)
    compared = _keys(record.scenario.compared for record in records)
    searched = _keys(record.scenario.space.axes for record in records)
    rest = ["rounds", "rounds_trained", "score", "test_score", "sampler", "error"]
    header = list(dict.fromkeys([*compared, "number", "state", *searched, *rest]))
    cells = [[(row["scenario"] | row["params"] | row).get(key) for key in header] for row in rows]
    return Table("trials", "Every trial", header, cells)


def confirmed(won: Winner) -> Table:
    assert won.confirmation is not None
    keys, leaders = list(won.params), won.confirmation.leaders
    rows = [
        [
            *(leader.params[key] for key in keys),
            _score(leader.score),
            leader.diverged,
            span(leader.gap),
            "winner" if i == 0 else "cannot be told apart" if leader.tied else "behind",
        ]
        for i, leader in enumerate(leaders)
    ]
    header = [*keys, "mean score", "diverged", "winner minus it, 95%", "verdict"]
    caption = f"The leaders on the same {won.confirmation.seeds} new seeds"
    return Table("confirmed", caption, header, rows)


def _points(name: str, caption: str, points: Sequence[Point], first: str | None = None) -> Table:
    keys = sorted(_keys(point.params for point in points), key=lambda key: key != first)
    rows = [
        [*map(p.params.get, keys), p.number, _score(p.score), _score(p.test_score)] for p in points
    ]
    return Table(name, caption, [*keys, "trial", "score", "test score"], rows)


def leaders(record: Record) -> Table:
    return _points("leaders", "The best trials", ranked(record.scenario, record.points)[:LEADERS])


def grouping(record: Record) -> str | None:
    """The searched setting that splits the trials into panels: the schedules, or another name."""
    axes = record.scenario.space.axes
    named = [key for key, axis in axes.items() if any(isinstance(v, str) for v in axis.grid)]
    return "schedules" if "schedules" in axes else next(iter(named), None)


def groups(record: Record) -> dict[str, list[Point]]:
    """The finished runs at the full budget, by their value of `grouping`."""
    key, scenario = grouping(record), record.scenario
    found: dict[str, list[Point]] = defaultdict(list)
    found |= {str(value): [] for value in scenario.space.axes[key].grid} if key else {}
    for point in record.points:
        if point.kind == "full" and point.state in ("complete", "diverged"):
            found[str(point.params.get(key)) if key else scenario.example.schedules].append(point)
    return {name: points for name, points in found.items() if points}


def best_of_each(record: Record) -> Table:
    key, scenario = grouping(record), record.scenario
    best = [point for points in groups(record).values() for point in ranked(scenario, points)[:1]]
    return _points(
        "best-of-each", f"The best trial for each value of {key}", ranked(scenario, best), key
    )


def robustness(record: Record, results: Mapping[int, Result]) -> Table:
    rows = []
    for name, points in groups(record).items():
        best_first = ranked(record.scenario, points)
        scores = [p.score or 0.0 for p in best_first if results[p.id].successful]
        spread = (scores[-1], fmean(scores), scores[0]) if scores else (None, None, None)
        rows.append(
            [name, len(points), len(points) - len(best_first), len(scores), *map(_score, spread)]
        )
    header = [
        grouping(record) or "schedules",
        "tried",
        "diverged",
        "successful",
        "worst",
        "mean",
        "best",
    ]
    caption = "Robustness: the scores of the successful runs, which beat random guessing"
    return Table("robustness", caption, header, rows)


def contrast(records: Sequence[Record]) -> str | None:
    """The compared key that gains are taken along: the last one that varies, the budget aside."""
    keys = _keys(record.scenario.compared for record in records)
    varied = [k for k in keys if len({r.scenario.compared[k] for r in records}) > 1]
    return next(reversed([k for k in varied if k != "rounds"] or varied), None)


def comparison(records: Sequence[Record], winners: Sequence[Winner | None]) -> Table:
    """Each scenario's winner, with its gain over the first scenario that it is contrasted with."""
    along = contrast(records)
    compared = _keys(record.scenario.compared for record in records)
    searched = _keys(won.params for won in winners if won)
    baselines: dict[tuple[Any, ...], float | None] = {}
    rows = []
    for record, won in zip(records, winners, strict=True):
        scenario, params = record.scenario, dict[str, Any](won.params if won else {})
        peers = (
            scenario.example.metric.name,
            *(v for k, v in scenario.compared.items() if k != along),
        )
        test = won.test_score if won else None
        gain = None
        if peers not in baselines:
            baselines[peers] = test
        elif test is not None and (baseline := baselines[peers]) is not None:
            gain = scenario.sign * (test - baseline)
        settings = {k: params.get(k, _fixed(record, k) if won else None) for k in searched}
        interval = span(won.confirmation.test) if won and won.confirmation else None
        scores = map(_score, (won.score if won else None, test, gain))
        rows.append([*scenario.compared.values(), *settings.values(), *scores, interval])
    header = [*compared, *searched, "score", "test score", "gain", "95% interval"]
    if not any(row[-1] for row in rows):
        header, rows = header[:-1], [row[:-1] for row in rows]
    caption = f"The winner of each scenario. A gain is on the test set, over the first {along}"
    return Table("comparison", caption, header, rows)


def _fixed(record: Record, key: str) -> Any:
    """The value of a setting that other scenarios search, and this one fixes."""
    try:
        value = record.scenario.example.get(key)
    except KeyError:
        return None
    return getattr(value, "name", value)

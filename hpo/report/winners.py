"""The answer of a scenario: the best trial, or after `hpo confirm` the confirmed point."""

from dataclasses import dataclass
from typing import Any

from hpo.report.edges import edges
from hpo.report.formats import number
from hpo.report.intervals import Confirmation, Interval, confirmation
from hpo.search.confirm import Confirm
from hpo.storage.points import ranked
from hpo.storage.scenarios import Record
from hpo.study.labels import Params, described
from hpo.study.study import Scenario


@dataclass(frozen=True)
class Winner:
    """Once confirmed, the scores are means over new seeds. `number` is its first trial's."""

    scenario: Params  # the compared values
    number: int | None
    params: Params
    score: float | None
    test_score: float | None
    confirmation: Confirmation | None
    edges: list[str]

    @property
    def basis(self) -> str:
        if self.confirmation:
            return f"the confirmed point, first tried as trial {self.number}"
        return f"the best trial, number {self.number}"


def winner(record: Record) -> Winner | None:
    scenario, trials = record.scenario, ranked(record.scenario, record.points)
    if not trials:
        return None
    best, found = trials[0], None
    if record.confirmed:
        found = confirmation(Confirm(scenario, **record.confirmed), record.points)
    score, test = best.score, best.test_score
    if found:
        best = next(trial for trial in trials if trial.params == found.leaders[0].params)
        score, test = found.leaders[0].score, found.test and found.test.mean
    notes = edges(scenario, best.params)
    return Winner(scenario.compared, best.number, best.params, score, test, found, notes)


def as_json(scenario: Scenario, won: Winner) -> dict[str, Any]:
    """A confirmed winner, as `hpo confirm --json` prints it."""
    found = won.confirmation
    assert found is not None
    return {
        "scenario": won.scenario,
        "params": won.params,
        "selected_on": scenario.example.select_on,
        "seeds": found.seeds,
        "score": won.score,
        "test_score": won.test_score,
        "interval": found.test and [found.test.low, found.test.high],
        "diverged": found.test_diverged,
        "leaders": [
            vars(leader) | {"gap": leader.gap and leader.gap._asdict()} for leader in found.leaders
        ],
        "edges": won.edges,
    }


def span(interval: Interval | None) -> str:
    return f"{number(interval.low)} to {number(interval.high)}" if interval else "–"


def scores(scenario: Scenario, won: Winner) -> str:
    """The winner's scores in a sentence that says how far they can be trusted."""
    metric, on_test = scenario.example.metric.name, scenario.example.select_on == "test"
    if not (found := won.confirmation):
        if on_test:
            return f"test {metric} {number(won.score)} (one seed, selected on the test set)"
        return f"validation {metric} {number(won.score)}, test {number(won.test_score)} (one seed)"
    lost = f", {found.test_diverged} of which diverged" if found.test_diverged else ""
    how = "; selected on the test set" if on_test else f"; validation {number(won.score)}"
    return (
        f"test {metric} {number(won.test_score)}, 95% interval {span(found.test)} "
        f"({found.seeds} new seeds{lost}{how})"
    )


def announcement(record: Record) -> list[str]:
    """The lines that end `hpo run`."""
    name, won = record.scenario.name, winner(record)
    if won is None:
        return [f"{name}: no trial has finished at the full budget without diverging"]
    lines = [f"{name}: the winner is {won.basis}", f"  {described(won.params)}".rstrip()]
    lines += [f"  {scores(record.scenario, won)}", *(f"  note: {note}" for note in won.edges)]
    return list(filter(None, lines))

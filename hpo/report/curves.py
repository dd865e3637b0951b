"""Line charts: the leaders' learning curves, and the score against the budget."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure

from fl_core.runs import Result
from hpo.report.tables import contrast
from hpo.report.winners import Winner
from hpo.storage.points import ranked
from hpo.storage.scenarios import Record
from hpo.study.labels import described

_LEADERS = 5
_MAX_PANELS = 6


def learning(record: Record, results: Mapping[int, Result], won: Winner) -> Figure:
    """The scores of the winner and the best trials, beside the rates that they used."""
    best_first, example = ranked(record.scenario, record.points), record.scenario.example
    leaders = sorted(best_first, key=lambda point: point.number != won.number)[:_LEADERS]
    figure = Figure(figsize=(11, 3.9), layout="constrained")
    plots = figure.subplots(1, 3, width_ratios=(1.6, 1, 1))
    titles = f"{example.select_on} {example.metric.name}", "server rate", "client rate"
    for plot, field, title in zip(plots, ("score", "server_lr", "client_lr"), titles, strict=True):
        for rank, point in enumerate(leaders):
            curve = results[point.id].curve
            plot.plot(
                [mark.round for mark in curve],
                [getattr(mark, field) for mark in curve],
                marker="." if len(curve) < 12 else "",
                linewidth=2.2 if rank == 0 else 1.1,
                label=f"{point.number}: {described(point.params)}" if field == "score" else None,
            )
        plot.set(xlabel="round", title=title, xlim=(0, None))
        plot.grid(alpha=0.25)
        if field != "score":
            plot.set_ylim(bottom=0)
    if example.metric.name == "perplexity":
        best, top = leaders[0].score or 1, plots[0].get_ylim()[1]
        plots[0].set_ylim(0.9 * best, min(top, 3 * best))  # the first rounds would dwarf the rest
    figure.legend(loc="outside lower center", ncols=2, fontsize=8, frameon=False)
    return figure


def budgets(records: Sequence[Record], winners: Sequence[Winner | None]) -> Figure | None:
    """Where `rounds` is compared: a line for each contrasted value, a panel for the rest."""
    along = contrast(records)
    lines: dict[tuple[str, str], dict[str, list[tuple[int, float]]]] = defaultdict(
        lambda: defaultdict(list)
    )
    for record, won in zip(records, winners, strict=True):
        compared, example = record.scenario.compared, record.scenario.example
        if won and won.test_score is not None and "rounds" in compared:
            panel = described({k: v for k, v in compared.items() if k not in (along, "rounds")})
            line = described({along: compared[along]}) if along and along != "rounds" else "winner"
            lines[panel, example.metric.name][line].append((example.rounds, won.test_score))
    if (
        len({rounds for panel in lines.values() for line in panel.values() for rounds, _ in line})
        < 2
    ):
        return None
    panels = list(lines.items())[:_MAX_PANELS]
    figure = Figure(figsize=(max(6, 3.7 * len(panels)), 3.6), layout="constrained")
    plots = figure.subplots(1, len(panels), squeeze=False)[0]
    for plot, ((title, metric), panel_lines) in zip(plots, panels, strict=True):
        for name, points in panel_lines.items():
            plot.plot(*zip(*sorted(points), strict=True), marker="o", label=name)
        plot.set(xlabel="budget in rounds", ylabel=f"test {metric} of the winner", title=title)
        plot.grid(alpha=0.25)
        plot.legend(fontsize=8, frameon=False)
    return figure

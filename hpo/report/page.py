"""`hpo report`: one offline page, with each figure and table also as files beside it."""

import base64
import json
import shlex
from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
from matplotlib.figure import Figure

from fl_core import parts
from fl_core.errors import InputError
from hpo.report import curves, formats, heatmaps, tables
from hpo.report.formats import Table
from hpo.report.winners import Winner, scores, winner
from hpo.storage import points, scenarios, schema
from hpo.storage.database import Database
from hpo.storage.progress import progress
from hpo.storage.scenarios import Record
from hpo.study.labels import brief, described, text
from hpo.study.space import Axis
from hpo.study.study import Study

_FORMS = {"csv": formats.as_csv, "md": formats.as_markdown, "tex": formats.as_latex}
_DRAWN_SCENARIOS = 12  # a scenario's figures take over a second


@dataclass(frozen=True)
class _Files:
    """Writes figures and tables, and returns what the page needs to show them."""

    folder: Path
    title: str
    prefix: str = ""

    def table(self, table: Table) -> dict[str, Any] | None:
        if not table.rows:
            return None
        name, titled = (
            self.prefix + table.name,
            replace(table, caption=f"{self.title}. {table.caption}"),
        )
        for suffix, form in _FORMS.items():
            (self.folder / f"{name}.{suffix}").write_text(form(titled), "utf-8")
        return {
            "name": name,
            "caption": table.caption,
            "header": table.header,
            "rows": table.cells(),
        }

    def figure(self, name: str, figure: Figure | None) -> dict[str, str] | None:
        if figure is None:
            return None
        png = self.folder / f"{self.prefix}{name}.png"
        figure.savefig(png, dpi=130)
        figure.set_layout_engine("none")  # it is laid out now, which took most of the time
        figure.savefig(png.with_suffix(".pdf"))
        return {"name": png.stem, "data": base64.b64encode(png.read_bytes()).decode()}


def write(study: Study, database: Database, folder: Path) -> Path:
    records = scenarios.read(database, study)
    if not any(point.ended for record in records for point in record.points):
        raise InputError(f'"{study.scenarios[0].name}" has no finished trial; `hpo run` it first')
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"--out {folder} cannot be made a folder: {error.strerror}") from None
    winners, files = [winner(r) for r in records], _Files(folder, study.description or study.name)
    several = len(records) > 1
    begun = [i for i, record in enumerate(records) if record.points]
    (folder / "trials.csv").write_text(formats.as_csv(tables.trials(records)), "utf-8")
    with matplotlib.rc_context({"text.parse_math": False}):
        sections = [
            _section(
                replace(files, prefix=f"s{i + 1}-" if several else ""),
                database,
                records[i],
                winners[i],
                drawn=place < _DRAWN_SCENARIOS,
            )
            for place, i in enumerate(begun)
        ]
        budgets = files.figure("budgets", curves.budgets(records, winners))
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("hpo.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    page = environment.get_template("page.jinja").render(
        version=schema.VERSION,
        study=study,
        comparison=files.table(tables.comparison(records, winners)) if several else None,
        budgets=budgets,
        sections=sections,
        progress=progress(database, [scenario.name for scenario in study.scenarios]),
        not_started=len(records) - len(begun),
        commands=_commands(study, records),
    )
    (folder / "index.html").write_text(page, "utf-8")
    return folder / "index.html"


def _section(
    files: _Files, database: Database, record: Record, won: Winner | None, drawn: bool
) -> dict[str, Any]:
    scenario, shown = record.scenario, record.definition["shown"]
    results = database.transact(partial(points.results, name=scenario.name), "read")
    computed = Counter(
        f"{r.engine} engine in {r.precision} on {r.device}" for r in results.values()
    )
    return {
        "title": described(scenario.compared) or scenario.name,
        "winner": won,
        "params": {key: brief(value) for key, value in won.params.items()} if won else {},
        "scores": won and scores(scenario, won),
        "better": "higher" if scenario.sign > 0 else "lower",
        "confirmed": files.table(tables.confirmed(won)) if won and won.confirmation else None,
        "drawn": drawn,
        "landscape": files.figure("landscape", heatmaps.landscape(record, won.params))
        if won and drawn
        else None,
        "learning": files.figure("curves", curves.learning(record, results, won))
        if won and drawn
        else None,
        "best_of_each": files.table(tables.best_of_each(record))
        if tables.grouping(record)
        else None,
        "leaders": files.table(tables.leaders(record)),
        "robustness": files.table(tables.robustness(record, results)),
        "settings": {
            key: text(value) for key, value in shown["settings"].items() if value is not None
        },
        "search": {key: _extent(axis) for key, axis in scenario.space.axes.items()},
        "versions": shown["versions"],
        "computed": list(computed),
    }


def _extent(axis: Axis) -> str:
    if 0 < len(axis.grid) <= 20:
        return ", ".join(map(brief, axis.grid))
    return f"{brief(axis.corners[0])} to {brief(axis.corners[-1])}"


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {_toml(item)}" for key, item in value.items()) + "}"
    return json.dumps(value, default=str, ensure_ascii=False)


def _commands(study: Study, records: list[Record]) -> list[str]:
    """The commands that made these trials, quoted for a shell."""
    which = ["--study", study.source]
    for key, value in study.overrides.items():
        bare = isinstance(value, str) and (parts.is_path(key) or value[:1].isalpha())
        which += ["--set", f"{key}={value if bare else _toml(value)}"]
    which += ["--name", study.name] if study.name != Path(study.source).stem else []
    commands = {tuple(flags): None for r in records for flags in r.commands}
    lines = [["hpo", "run", *which, *flags] for flags in commands]
    if plan := next((record.confirmed for record in records if record.confirmed), None):
        lines.append(
            ["hpo", "confirm", *which, f"--top={len(plan['leaders'])}", f"--seeds={plan['seeds']}"]
        )
    return [shlex.join(line) for line in (*lines, ["hpo", "report", *which])]

"""A table, and its forms as CSV, Markdown and LaTeX. Text stays text in each."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from hpo.study.labels import brief

_LATEX = {char: "\\" + char for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after a line break, these two would be read as its options
    "*": "{*}",
    "–": "--",
    "−": "$-$",
}


class Score(float):
    """A number that is shown like a score. Other floats are settings."""


@dataclass(frozen=True)
class Table:
    name: str  # of its files
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]

    def cells(self) -> list[list[str]]:
        return [[_shown(value) for value in row] for row in self.rows]


def number(value: float | None) -> str:
    if value is None:
        return "–"
    return f"{value:.2f}" if 0.1 <= abs(value) < 1e6 or value == 0 else f"{value:.3g}"


def _shown(value: Any) -> str:
    return number(value) if value is None or isinstance(value, Score) else brief(value)


def as_csv(table: Table) -> str:
    """Numbers are in full. Text that a spreadsheet would run as a formula gets a leading quote."""

    def cell(value: Any) -> Any:
        formula = isinstance(value, str) and re.match(r"[\t\r]|\s*[=+\-@]", value)
        return f"'{value}" if formula else value

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        map(cell, r) for r in (table.header, *table.rows)
    )
    return text.getvalue()


def as_markdown(table: Table) -> str:
    def escaped(text: str) -> str:
        plain = (
            " ".join(text.split()).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
        )
        return re.sub(r"([\\`*_\[\]|#$~!])", r"\\\1", plain)

    lines = [list(map(escaped, row)) for row in (table.header, *table.cells())]
    lines.insert(1, ["---"] * len(table.header))
    return f"Table: {escaped(table.caption)}\n\n" + "".join(f"| {' | '.join(r)} |\n" for r in lines)


def as_latex(table: Table) -> str:
    """A `table` environment; it needs `\\usepackage{booktabs}`."""

    def escaped(text: str) -> str:
        return "".join(_LATEX.get(char, char) for char in " ".join(text.split()))

    def line(row: Sequence[str]) -> str:
        return " & ".join(map(escaped, row)) + r" \\"

    columns = zip(table.header, *table.rows, strict=True)
    alignment = "".join("l" if any(isinstance(v, str) for v in c[1:]) else "r" for c in columns)
    lines = [
        *(r"\begin{table}", r"\centering", rf"\caption{{{escaped(table.caption)}}}"),
        *(rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", line(table.header), r"\midrule"),
        *map(line, table.cells()),
        *(r"\bottomrule", r"\end{tabular}", r"\end{table}", ""),
    ]
    return "\n".join(lines)

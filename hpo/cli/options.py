"""The options that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

if TYPE_CHECKING:
    from hpo.study.study import Study as Loaded


def _studies(incomplete: str) -> list[str]:
    from hpo.study.file import bundled

    files = map(str, Path().glob(f"{incomplete}*.toml")) if not incomplete.startswith("/") else ()
    return [name for name in (*bundled(), *files) if name.startswith(incomplete)]


def one_of(help: str, *values: str) -> Any:
    def complete(incomplete: str) -> list[str]:
        return [value for value in values if value.startswith(incomplete)]

    return Option(help=help, metavar="|".join(values), autocompletion=complete)


STUDY = Option(help="A bundled study's name, or a study file.", autocompletion=_studies)
Study = Annotated[str, STUDY]
Set = Annotated[
    list[str] | None,
    Option(
        "--set", metavar="KEY=VALUE", help="Fix a setting. It becomes part of the study's name."
    ),
]
Name = Annotated[str | None, Option(help="The study's name in the database. [default: the file's]")]
Storage = Annotated[
    str | None,
    Option(metavar="URL", help="The database. [default: HPO_STORAGE or sqlite:///hpo.db]"),
]
DataDir = Annotated[
    Path | None, Option(help="Where named data sets are kept. [default: HPO_DATA_DIR or the cache]")
]
Device = Annotated[str, one_of("Where to train; also cuda:N.", "auto", "cpu", "cuda")]
Engine = Annotated[str, one_of("Batched lanes, or one client at a time.", "auto", "lanes", "plain")]
Precision = Annotated[
    str, one_of("auto is bfloat16 on a GPU, float32 on a CPU.", "auto", "float32", "bfloat16")
]
Workers = Annotated[int | None, Option(help="Workers on this host. [default: one for each GPU]")]
Trials = Annotated[
    int | None, Option(help="The study's total, over all workers. [default: the grid, or 50]")
]
Share = Annotated[
    float | None, Option(help="The share of the grid's rounds that budget spends. [default: 0.05]")
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Quiet = Annotated[bool, Option("--quiet", help="Show no progress.")]


def load(study: str, overrides: list[str] | None, name: str | None) -> "Loaded":
    from hpo.study import file

    return file.load(study, file.assignments(overrides or []), name)

"""Finding, reading and checking a study file."""

import tomllib
from collections.abc import Iterable, Mapping
from importlib import resources
from pathlib import Path
from typing import Any

from fl_core import keys
from fl_core.errors import InputError, unknown, within
from hpo.study import tables
from hpo.study.labels import described
from hpo.study.scenarios import Design, comparison, expand
from hpo.study.study import Scenario, Study

MAX_FILE_BYTES = 2**20


def bundled() -> dict[str, Path]:
    folder = Path(str(resources.files("hpo.studies")))
    return {file.stem: file for file in sorted(folder.glob("*.toml"), key=lambda f: f.stem)}


def locate(study: str | Path) -> Path:
    path, known = Path(study).expanduser(), bundled()
    if path.is_file():
        return path
    if str(study).lower() in known:
        return known[str(study).lower()]
    if path.suffix or path.parent != Path():
        raise InputError(f"the study file {study} does not exist")
    raise unknown("study", study, known)


def read(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError("it is over 1 MiB, too large for a study file")
    try:
        return tables.spelled(tomllib.loads(path.read_text("utf-8-sig")), "study")
    except UnicodeError:
        raise InputError("it is not UTF-8 text; save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError, OSError) as error:
        raise InputError(
            f"it is not valid TOML: {error}. Lines are key = value, with text in straight quotes "
            "and a dot in decimals; a title or comment starts with #"
        ) from None


def assignments(items: Iterable[str]) -> dict[str, Any]:
    """`--set KEY=VALUE`, where VALUE is TOML or else a bare string."""
    overrides = {}
    for item in items:
        key, equals, value = (piece.strip() for piece in item.partition("="))
        if not (key and equals and value):
            raise InputError(f'--set "{item}" should be KEY=VALUE, such as rounds=50')
        try:
            (overrides[key],) = tomllib.loads(f"value = {value}").values()
        except (ValueError, RecursionError):
            if value[0] in "{[":
                raise InputError(f'--set "{item}" is not valid TOML; put text in quotes') from None
            overrides[key] = value
    return overrides


def load(
    study: str | Path | Mapping[str, Any],
    set: Mapping[str, Any] | None = None,
    name: str | None = None,
) -> Study:
    """A bundled study, a study file, or a dictionary of the same shape.

    `set` and `name` are the command line's `--set` and `--name`.
    """
    if isinstance(study, Mapping):
        source, folder, stem = name or "study", Path(), name or "study"
    else:
        path = locate(study)
        source, folder, stem = str(study), path.parent, name or path.stem
    overrides = {keys.spelling(key): value for key, value in (set or {}).items()}
    with within(source):
        table = tables.spelled(study, "study") if isinstance(study, Mapping) else read(path)
        description = table.pop("description", "")
        if not isinstance(description, str):
            raise InputError("description should be text in quotes")
        with within("[search]"):
            search = tables.axes(table.pop("search", {}), folder)
        with within("[compare]"):
            compare = comparison(table.pop("compare", {}), folder)
        design = Design(tables.fixed(table, folder), search, compare)
        scenarios = expand(stem, design, overrides)
        for scenario in scenarios:
            _check(scenario)
        everywhere = {key: value for key, value in overrides.items() if key not in compare}
        relatives = {s.name: s for s in (*expand(stem, design, everywhere), *scenarios)}
    return Study(stem, source, description, overrides, scenarios, tuple(relatives.values()))


def _check(scenario: Scenario) -> None:
    for params in scenario.space.singles():
        try:
            settings = scenario.settings(params)
        except InputError as error:
            where = (
                f" (in the scenario {described(scenario.compared)})" if scenario.compared else ""
            )
            raise InputError(f"{error}{where}") from None
        if (settings.metric, settings.select_on) != (
            scenario.example.metric,
            scenario.example.select_on,
        ):
            raise InputError(
                "the searched settings change the metric or select_on, so their scores cannot be "
                "ranked; put them under [compare]"
            )

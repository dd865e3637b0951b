"""What a stored scenario is, and whether a worker's study file still means the same."""

import json
import platform
from collections.abc import Callable, Mapping
from importlib.metadata import version
from typing import Any

from fl_core import keys
from fl_core.errors import InputError
from fl_core.settings import Settings
from hpo.study.labels import Params, text
from hpo.study.study import Scenario

Definition = dict[str, Any]
Fingerprints = Callable[[Settings], Mapping[str, str]]
_SHOWN_DIFFERENCES = 8


def define(scenario: Scenario, description: str, fingerprints: Fingerprints) -> Definition:
    """Witnesses are the resolved settings at a few points: one for each choice that is a name."""
    space, first = scenario.space, scenario.space.first
    named = [
        params
        for params in space.singles()
        if all(value == first[key] or isinstance(value, str) for key, value in params.items())
    ]
    witnesses = [_witness(scenario, params, fingerprints) for params in named]
    searched = {
        side for key in space.axes for side in (keys.SIDES if key == "schedules" else [key])
    }
    fixed = {
        key: value
        for key, value in witnesses[0]["settings"].items()
        if key not in searched and all(w["settings"].get(key) == value for w in witnesses)
    }
    versions = {name: version(name) for name in ("fl-hpo", "torch", "optuna", "numpy")}
    return {
        "direction": scenario.direction,
        "worst": scenario.worst,
        "space": space.as_json(),
        "witnesses": witnesses,
        "shown": {
            "description": description,
            "metric": f"{scenario.example.select_on} {scenario.example.metric.name}",
            "settings": fixed,
            "search": space.as_json(),
            "versions": versions | {"python": platform.python_version()},
        },
    }


def _witness(scenario: Scenario, params: Params, fingerprints: Fingerprints) -> dict[str, Any]:
    settings = scenario.settings(params)
    portable = json.loads(
        json.dumps(settings.portable(), default=lambda value: type(value).__name__)
    )
    return {"params": params, "settings": portable, "fingerprints": dict(fingerprints(settings))}


def reconcile(
    stored: Definition, new: Definition, scenario: Scenario, fingerprints: Fingerprints
) -> tuple[Definition, Params]:
    """The definition to store, and the value that earlier points had on each new axis.

    Only `[search]` may have changed. Anything else is refused, with the difference.
    """
    differences = [
        f"{key} was searched, and is not now" for key in stored["space"] if key not in new["space"]
    ]
    added = {
        key: _former_value(key, stored["witnesses"][0]["settings"])
        for key in new["space"]
        if key not in stored["space"]
    }
    compared, unmatched = 0, []
    for witness in stored["witnesses"] if not differences else ():
        params = witness["params"] | added
        try:
            mine = _witness(scenario, params, fingerprints)
        except InputError:  # a choice that has left the file
            unmatched.append(witness | {"params": params})
        else:
            compared += 1
            differences += _differences(witness, mine)
    if not differences and not compared:
        differences = ["none of the stored points can be made from the file"]
    if differences:
        lines = "".join(
            f"\n  {line}" for line in list(dict.fromkeys(differences))[:_SHOWN_DIFFERENCES]
        )
        raise InputError(
            f'the stored study "{scenario.name}" differs from this one:{lines}\nKeep both with '
            "--name NEW, or remove the stored one with `hpo delete` and the same --study and --set."
        )
    before = stored["space"] | {key: {"choices": [value]} for key, value in added.items()}
    space = {key: _union(axis, before[key]) for key, axis in new["space"].items()}
    shown = new["shown"] | {"versions": stored["shown"]["versions"]}
    return new | {"space": space, "witnesses": new["witnesses"] + unmatched, "shown": shown}, added


def _former_value(key: str, settings: Mapping[str, Any]) -> Any:
    if key == "schedules":
        return "-".join(settings[f"{side}.name"] for side in keys.SIDES)
    return settings.get(key, settings.get(f"{key}.name"))


def _differences(stored: Mapping[str, Any], mine: Mapping[str, Any]) -> list[str]:
    def shown(value: Any) -> str:
        return "not set" if value is None else text(value)

    old, new = stored["settings"], mine["settings"]
    lines = [
        f"{key}: stored {shown(old.get(key))}, now {shown(new.get(key))}"
        for key in {**old, **new}
        if old.get(key) != new.get(key)
    ]
    return lines + [
        "the data has other contents" if kind == "data" else f"the code of {kind} has changed"
        for kind, digest in stored["fingerprints"].items()
        if mine["fingerprints"].get(kind, digest) != digest
    ]


def _union(axis: Mapping[str, Any], before: Mapping[str, Any]) -> dict[str, Any]:
    """An axis for Optuna that holds every value of both. Earlier choices keep their places."""
    if "choices" in axis and "choices" in before:
        return {"choices": list(dict.fromkeys([*before["choices"], *axis["choices"]]))}
    ends = [v for a in (axis, before) for v in a.get("choices") or (a["low"], a["high"])]
    if any(isinstance(value, str) or value is None for value in ends):
        raise InputError("an axis under [search] cannot change between names and a range")
    form = before if "choices" in axis else axis
    whole = form["whole"] and all(value == int(value) for value in ends)
    return {
        "low": min(ends),
        "high": max(ends),
        "log": form["log"] and min(ends) > 0,
        "whole": whole,
    }

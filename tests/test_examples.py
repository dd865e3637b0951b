"""The examples, the manual's commands, and the installed package."""

import doctest
import importlib
import json
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch

import fl_core
from fl_core.catalog import CATALOG
from fl_core.settings import NAMES
from hpo.cli import app
from hpo.study.file import bundled
from tests.commands import ROOT, hpo, ok, trials, write


@pytest.fixture(autouse=True)
def examples(scratch):
    shutil.copytree(ROOT / "examples", "examples")


def python(*arguments, **options):
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        check=True,
        capture_output=True,
        text=True,
        **options,
    ).stdout


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_tutorial_goes_from_a_table_to_predictions(monkeypatch):
    monkeypatch.setattr("hpo.planning._TIMING_SECONDS", 0.02)
    for line in "".join(blocks("docs/tutorial.md", "sh")).splitlines():
        program, *arguments = shlex.split(line, comments=True)
        if program == "cd":
            monkeypatch.chdir(*arguments)
        else:
            out = {"hpo": ok, "python": python}[program](*arguments)
    assert (pd.read_csv("patients.csv")["diagnosis"] == out.split()).mean() > 0.9
    assert (ROOT / "examples/sites/study.toml").read_text() in blocks("docs/tutorial.md", "toml")


def test_the_python_pages_code_runs():
    names = {}
    for block in blocks("docs/python.md", "python"):
        exec(block, names)
    assert names["outcome"].best.score > 80


@pytest.mark.parametrize("page", ["README.md", *(f"docs/{p.name}" for p in ROOT.glob("docs/*.md"))])
def test_every_command_in_the_manual_parses_and_every_link_leads_somewhere(page):
    from typer.main import get_command

    text, commands = (ROOT / page).read_text(), get_command(app).commands
    for line in re.findall(r"(?:^|[`/])hpo ([a-z]+ --[^`\n#&|]*)", text, re.MULTILINE):
        name, *arguments = shlex.split(line)
        known = {flag for option in commands[name].params for flag in option.opts}
        assert {a.partition("=")[0] for a in arguments if a.startswith("--")} <= known, line
    for target in re.findall(r"\]\((?!http|#)([^)#]+)", text):
        assert (ROOT / page).parent.joinpath(target).exists(), target


def test_the_reference_names_every_setting_part_and_option():
    from typer.main import get_command

    settings, commands = (
        (ROOT / f"docs/{name}.md").read_text() for name in ("study-file", "commands")
    )
    entries = [
        (name, *entry.constants) for kind in CATALOG.values() for name, entry in kind.items()
    ]
    assert not [word for word in (*NAMES, *sum(entries, ())) if f"`{word}`" not in settings]
    options = [o for c in get_command(app).commands.values() for p in c.params for o in p.opts]
    assert not [option for option in options if option.startswith("--") and option not in commands]


@pytest.mark.parametrize("module", ["fl_core.settings", "fl_core.objective"])
def test_docstring_examples(module):
    outcome = doctest.testmod(importlib.import_module(module))
    assert outcome.attempted and not outcome.failed


def test_an_own_model_is_tuned_and_loads_back():
    which = "--study", "examples/own_model/study.toml"
    ok("run", *which, "--trials", 8)
    ok("train", *which, "--best", "--save", "m.pt")
    notes = json.loads(Path("m.json").read_text())
    net = runpy.run_path("examples/own_model/model.py")["Net"]
    model = net(notes["input_shape"], notes["num_classes"], notes["settings"]["model.width"])
    model.load_state_dict(torch.load("m.pt"))
    x, y = (
        fl_core.objective.Simulator()
        .source(fl_core.Settings(data="digits", model="mlp", rounds=1))
        .test
    )
    x = (torch.from_numpy(x).permute(0, 3, 1, 2) / notes["divide_by"] - notes["mean"][0]) / notes[
        "std"
    ][0]
    assert 100 * np.mean(model.eval()(x).argmax(1).numpy() == y) > 90 and notes["version"] == 1


def test_a_new_server_rule_against_fedavgm():
    ok("run", "--study", "examples/server_rule/study.toml")
    rows = pd.DataFrame(trials(study="examples/server_rule/study.toml"))
    best = rows.groupby(rows["scenario"].str["rule"])["score"].agg(["count", "max"])
    assert best["count"].to_dict() == {"fedavgm": 18, "lion": 18} and best["max"].min() > 85


def test_the_optuna_script(capsys):
    assert runpy.run_path("examples/optuna_script.py")["packed"].best_value > 85


def test_flower_gets_the_same_rates_and_server_step(small, monkeypatch):
    monkeypatch.setenv("FLWR_TELEMETRY_ENABLED", "0")
    from flwr.app import ArrayRecord, ConfigRecord, MetricRecord, RecordDict

    write(small, server="fedavgm", schedules="lin-exp", rounds=2)
    curve = hpo("train", "--study", "s.toml", "--save", "m.pt", "--json").json["curve"]
    strategy = runpy.run_path("examples/flower_strategy.py")["Tuned"]("m.json")
    monkeypatch.setattr(strategy, "_construct_messages", lambda record, *_: record)
    monkeypatch.setattr(strategy, "_check_and_log_replies", lambda replies, **_: (replies, []))
    arrays, grid = ArrayRecord([np.zeros(2)]), SimpleNamespace(get_node_ids=lambda: [1, 2])
    for r, deltas in enumerate([[(0.4, 0), (-0.2, 0.2)], [(0.2, 0.1), (-0.1, 0.3)]], 1):
        sent = strategy.configure_train(r, arrays, ConfigRecord(), grid)
        assert [strategy.server_learning_rate, sent["config"]["lr"]] == pytest.approx(
            curve[r - 1][3:]
        )
        w = arrays.to_numpy_ndarrays()[0]
        contents = [
            RecordDict(
                {"arrays": ArrayRecord([w + delta]), "metrics": MetricRecord({"num-examples": n})}
            )
            for delta, n in zip(deltas, (1, 3), strict=True)
        ]
        arrays, _ = strategy.aggregate_train(r, [SimpleNamespace(content=c) for c in contents])
    # v = (−0.05, 0.15), then 0.9·v + (−0.025, 0.25), at rates 1 and ½.
    assert arrays.to_numpy_ndarrays()[0] == pytest.approx([-0.085, 0.3425])


def test_the_wheel_holds_all_it_needs(tmp_path):
    for name in ("fl_core", "hpo", "studies"):
        shutil.copytree(ROOT / name, Path("source", name))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, "source")
    python("-c", "from setuptools.build_meta import build_wheel; build_wheel('..')", cwd="source")
    with zipfile.ZipFile(next(Path().glob("*.whl"))) as wheel:
        shipped = set(wheel.namelist())
    files = [
        f for name in ("fl_core", "hpo") for f in (ROOT / name).rglob("*.*") if f.suffix != ".pyc"
    ]
    assert {str(file.relative_to(ROOT)) for file in files} <= shipped
    assert {f"hpo/studies/{name}.toml" for name in bundled()} <= shipped

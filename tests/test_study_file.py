"""The study file, `--set` and the search space; and the bundled studies."""

import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import hpo as api
from fl_core import InputError, Settings
from fl_core.settings import NAMES
from hpo.study.file import assignments, bundled
from hpo.study.space import parse_axis
from tests.commands import hpo, ok, trials, write

BASE = {"data": "digits", "model": "mlp", "rounds": 5}
in_scratch = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])

VALUES = st.fixed_dictionaries(
    {},
    optional={
        "rounds": st.integers(1, 5000),
        "client_lr": st.floats(1e-9, 1e3),
        "server": st.sampled_from(["fedavg", "FedAvgM", "FEDADAM"]),
        "partition.alpha": st.floats(0.01, 100),
        "client.weight_decay": st.floats(0, 1),
        "schedules": st.sampled_from(["Con-Lin", "exp-exp", "plateau-cos"]),
        "horizon": st.integers(1, 99) | st.just("rounds"),
        "local_epochs": st.integers(1, 9),
        "seed": st.integers(-(2**62), 2**62),
    },
)
ATOMS = (
    st.booleans()
    | st.integers(-3, 300)
    | st.floats()
    | st.sampled_from(["", "con", "mlp", "a-b", "x.py:f"])
)
KEYS = st.sampled_from(
    [
        *NAMES,
        "name",
        "low",
        "high",
        "log",
        "log10",
        "points",
        "alpha",
        "search",
        "compare",
        "server.momentum",
        "x",
    ]
)
TOML = st.recursive(
    ATOMS, lambda v: st.lists(v, max_size=3) | st.dictionaries(KEYS, v, max_size=3), max_leaves=6
)


@in_scratch
@given(VALUES)
def test_fixing_setting_searching_and_comparing_a_value_agree(values):
    want = Settings(**BASE | values).portable()
    lists = {key: [value] for key, value in values.items()}
    from_set = api.load(write(BASE), assignments(f"{k}={v}" for k, v in values.items()))
    compared = api.load(write(BASE, compare=lists))
    for study in (
        api.load(write(BASE | values)),
        from_set,
        compared,
        api.load(write(BASE, search=lists)),
    ):
        assert study.scenario.example.portable() == want
    assert from_set.scenario.name == compared.scenario.name


@given(VALUES, VALUES)
def test_different_overrides_never_share_a_name(first, second):
    a, b = (api.load("digits", values).scenario for values in (first, second))
    assert api.load("digits", dict(reversed(first.items()))).scenario.name == a.name
    assert a.name != b.name or a.example.portable() == b.example.portable()
    assert not a.space.axes.keys() & first.keys()


@settings(max_examples=400)
@given(
    st.dictionaries(KEYS, TOML, max_size=2),
    st.dictionaries(KEYS, TOML, max_size=1),
    st.sampled_from(["search", "compare", "set", "fixed"]),
)
def test_any_table_loads_or_is_refused_clearly(table, extra, place):
    file = BASE | extra | (table if place == "fixed" else {} if place == "set" else {place: table})
    try:
        study = api.load(file, table if place == "set" else None)
    except InputError as error:
        assert str(error).startswith("study: ")
    else:
        assert study.scenarios[0].example.rounds >= 1


@given(st.floats(1e-6, 1), st.floats(1.01, 1e4), st.integers(2, 30), st.booleans())
def test_a_range_has_even_steps_between_its_ends(low, ratio, points, log):
    axis = parse_axis("client_lr", {"low": low, "high": low * ratio, "log": log, "points": points})
    want = (np.geomspace if log else np.linspace)(low, low * ratio, points)
    assert list(axis.grid) == pytest.approx(want, rel=1e-9)
    assert all(map(axis.contains, axis.grid))


def test_a_file_as_people_save_it_is_the_same_study():
    clean = bundled()["digits"].read_text()
    shouted = clean.replace("[search]", "[Search]").replace("fedavgm", "FedAvgM")
    for word in ("rounds =", "log10", "momentum", "name", "con-lin", '"digits"', "client_lr"):
        shouted = shouted.replace(word, word.upper())
    Path("digits.toml").write_bytes(
        ("\ufeff# A title\n\n" + shouted).replace("\n", "\r\n\r\n").replace(" = ", "\t=\t").encode()
    )
    got, want = api.load("digits.toml").scenario, api.load("DIGITS").scenario
    assert (got.name, got.example.portable(), got.space.grid()) == (
        want.name,
        want.example.portable(),
        want.space.grid(),
    )


def test_set_replaces_parts_and_settings_that_stand_for_each_other():
    def scenario(*items):
        return api.load("digits", assignments(items)).scenario

    assert scenario("server=FedAdam").example.server.constants["tau"] == 1e-3
    assert scenario("local_epochs=2").example.local_steps is None
    assert scenario("client_schedule=cos").space.axes["server_schedule"].grid == (
        "con",
        "exp",
        "lin",
    )
    assert scenario('partition={name="dirichlet", alpha=1}').example.get("partition.alpha") == 1
    assert scenario("client_lr=1").name == scenario("CLIENT_LR = 1.0").name == "digits[client_lr=1]"
    assert "far" not in scenario("data=far/a.npz", "model=far/m.py:Net").name


def test_paths_follow_the_file_or_the_working_directory(tmp_path):
    Path("sub").mkdir()
    write(BASE, "sub/s.toml", data="a.npz", model="m.py:Net")
    example = api.load("sub/s.toml").scenario.example
    assert (example.get("data.path"), example.model.target) == (
        f"{tmp_path}/sub/a.npz",
        f"{tmp_path}/sub/m.py:Net",
    )
    assert (
        api.load("sub/s.toml", {"data.path": "b.npz"}).scenario.example.get("data.path")
        == f"{tmp_path}/b.npz"
    )


@pytest.mark.parametrize("task", ["cifar10", "cifar100", "ptb"])
@pytest.mark.parametrize("server", ["fedavg", "fedavgm", "fedadam"])
def test_the_papers_settings_are_bundled(task, server):
    scenario = api.load(f"{task}-{server}").scenario
    s = scenario.example
    assert (s.data.name, s.server.name, scenario.space.size) == (task, server, 490)
    assert (s.clients, s.per_round, s.local_steps, s.rounds, s.decay_rounds) == (
        100,
        10,
        20,
        2000,
        2000,
    )
    assert (s.batch_size, s.get("client.weight_decay")) == (10 if task == "ptb" else 50, 1e-3)
    assert [round(math.log10(v), 6) for v in scenario.space.axes["server_lr"].grid][:5] == [
        0.5,
        0.4,
        0.3,
        0.2,
        0,
    ]


@pytest.fixture
def tiny_named_sets(monkeypatch, files, tmp_path):
    from fl_core.data import named, ptb

    load, arrays = named._named, dict(np.load(files["pictures"]))
    np.savez("grey.npz", **arrays | {key: arrays[key][..., 0] for key in ("x_train", "x_test")})
    path = {True: str(tmp_path / "grey.npz"), False: files["pictures"]}
    monkeypatch.setattr(
        named, "_named", lambda name, f, _, scale: load(name, f, path["MNIST" in name], scale)
    )
    for split in ptb.MD5:
        (tmp_path / f"ptb.{split}.txt").write_text(
            " a b c d \n" * (9000 if split == "train" else 20)
        )
    monkeypatch.setattr(ptb, "_download", lambda _: tmp_path)


@pytest.mark.parametrize("name", bundled())
def test_every_bundled_study_ends_a_shortened_run(name, tiny_named_sets):
    work = "local_epochs=1" if name == "phinnemore" else "local_steps=1"
    short = [
        f"--set={item}" for item in ("rounds=1", work, "clients=2", "per_round=1", "batch_size=4")
    ]
    ok("run", "--study", name, "--trials", 1, *short)
    rows = trials(*short, study=name)
    assert {row["state"] for row in rows} == {"complete"}
    assert len(rows) == len(api.load(name, assignments(item[6:] for item in short)).scenarios)
    assert name in ok("studies")
    assert (api.load(name).scenarios[0].example.select_on == "test") == (
        "test set" in api.load(name).description
    )


def test_init_writes_a_study_that_runs_and_overwrites_nothing():
    ok("init", "new.toml")
    ok("run", "--study", "new.toml", "--trials", 2, "--set", "rounds=2")
    assert hpo("init", "new.toml", "--from", "digits").code == 2
    ok("init", "copy.toml", "--from", "ptb-fedavg")
    assert api.load("copy.toml").direction == "minimize"


def test_reading_commands_do_not_import_torch(small):
    write(small, search={"client_lr": [0.1, 0.01]})
    ok("run", "--study", "s.toml")
    script = """
import contextlib, sys, fl_core, hpo.dashboard
from hpo.cli import app
for command in ("--help", "studies", "status", "trials --study s.toml", "report --study s.toml"):
    assert not app(command.split(), standalone_mode=False)
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


def test_shell_completion():
    def complete(words):
        environment = {
            "_HPO_COMPLETE": "complete_bash",
            "COMP_WORDS": words,
            "COMP_CWORD": str(words.count(" ")),
        }
        program = Path(sys.executable).with_name("hpo")
        return subprocess.run(
            [program], env=environment, capture_output=True, text=True
        ).stdout.split()

    assert complete("hpo con") == ["confirm"]
    assert complete("hpo run --study dig") == ["digits", "digits-compare"]
    assert complete("hpo run --sampler b") == ["budget"]

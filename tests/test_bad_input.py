"""Each mistake exits 2 with one message that names its cause, before anything is stored."""

from pathlib import Path

import numpy as np
import pytest

from fl_core.data import source
from tests.commands import hpo, write


def refused(cause, *flags, command="run"):
    ran = hpo(command, "--study", "s.toml", *flags)
    assert (ran.code, ran.out) == (2, ""), ran.err
    assert cause in ran.err and ran.err.count("error:") == 1 and "Traceback" not in ran.err
    assert not Path("hpo.db").exists()
    return ran.err


HUGE = {"low": 0.1, "high": 1, "points": 10_000}


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"round": 5}, 's.toml: unknown setting "round"; did you mean "rounds"?'),
        ({"rounds": None}, '"rounds" is required'),
        ({"server": "fedavgn"}, 'did you mean "fedavg'),
        ({"server": {"name": "fedavgm", "momentun": 1}}, 'did you mean "momentum"'),
        (
            {"server": {"name": "fedavgm", "momentum": 1.5}},
            "server.momentum = 1.5 should be less than 1",
        ),
        ({"rounds": 0}, "rounds = 0 should be greater"),
        ({"rounds": 2.5}, "rounds = 2.5"),
        ({"rounds": True}, "rounds = True should be a number"),
        ({"rounds": 10**12}, "less than or equal to 1000000"),
        ({"client_lr": float("nan")}, "client_lr = nan"),
        ({"client_lr": [0.1, 0.2]}, "client_lr = [0.1, 0.2]"),
        ({"local_epochs": 2}, "local_steps and local_epochs"),
        ({"local_steps": 10**6, "per_round": 5}, "the limit is"),
        ({"schedules": "lin"}, "SERVER-CLIENT"),
        ({"schedules": "con-fedexp"}, 'unknown client_schedule "fedexp"'),
        ({"schedules": "fedexp-con", "server": "fedadam"}, "needs server"),
        ({"client_scheduler": "cosine"}, "set local_epochs"),
        ({"correction": "scaffold", "client": "adam"}, "scaffold"),
        ({"metric": "own.py:f"}, "needs a direction"),
        ({"per_round": 6}, "per_round = 6 is more than the 5 clients"),
        ({"partition": "iid", "clients": 2}, "per_round = 3 is more than the 2 clients"),
        ({"partition": "iid", "clients": 500}, "without samples"),
        ({"partition": "dirichlet"}, "set clients to 18 or fewer"),
        ({"data": "digits"}, "needs a client for each sample"),
        ({"data": "gone.npz"}, "gone.npz does not exist"),
        ({"data": "cifar1O0"}, 'did you mean "cifar10'),
        ({"model": "gone.py:Net"}, "there is no file"),
        ({"model": "no.such.module:Net"}, "ModuleNotFoundError"),
        ({"model": "cnn5"}, "it needs images"),
        ({"model": "resnet20"}, 'model "resnet20" does not fit the data'),
        ({"model": "transformer"}, 'model "transformer" does not fit the data'),
        ({"search": {"client_lr": []}}, "[search]: client_lr is empty"),
        ({"search": {"client_lr": {"log10": []}}}, "client_lr is empty"),
        ({"search": {"client_lr": 0.1}}, "is not an axis"),
        ({"search": {"client_lr": {"low": 0, "high": 1, "log": True}}}, "above zero"),
        ({"search": {"client_lr": {"low": 2, "high": 1}}}, "not below high"),
        (
            {"search": {"client_lr": {"low": 0.1, "high": 1}}},
            "add points = 7, or use --sampler tpe",
        ),
        ({"search": {"client_lr": HUGE, "server_lr": HUGE}}, "100,000,000 points"),
        ({"search": {"client_lr": HUGE | {"points": 10**12}}}, "client_lr.points"),
        ({"search": {"schedules": ["con-con", "con-lim"]}}, 'did you mean "lin"'),
        ({"search": {"per_round": [2, 9]}}, "more than the 5 clients"),
        ({"search": {"metric": ["accuracy", "perplexity"]}}, "under [compare]"),
        (
            {"search": {"server": ["fedavgm", "fedavg"], "server.momentum": [0.5]}},
            'server "fedavg"',
        ),
        ({"search": {"seed": [1]}, "compare": {"seed": [2]}}, "both [search] and [compare]"),
        ({"compare": {"model": ["mlp", "cnn5"]}}, "it needs images"),
        (
            {"compare": {"seed": [*range(99)], "rounds": [*range(1, 99)]}},
            "more than 1,000 scenarios",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_study(small, changes, cause):
    write(small, **changes)
    refused(cause)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--set rounds", "KEY=VALUE"),
        ("--set roundz=5", 'did you mean "rounds"'),
        ("--set rounds.x=5", "has no constants"),
        ("--set client_lr=0,1", "valid number"),
        ("--set server={name=fedavg}", "put text in quotes"),
        ("--sampler tpr", 'did you mean "tpe"'),
        ("--sampler budget", "use --sampler grid"),
        ("--trials 0", "--trials"),
        ("--workers 0", "--workers"),
        ("--device cuda:99", "no device"),
        ("--engine fast", "unknown engine"),
        ("--study digitz", 'did you mean "digits"'),
        ("--study gone.toml", "does not exist"),
    ],
)
def test_bad_flags(small, flags, cause):
    write(small)
    refused(cause, *flags.split())


def test_commands_that_need_something_first(small):
    write(small, search={"client_lr": [0.1]})
    refused("--set client_lr=0.1", command="train")
    refused("in a folder that exists", "--set=client_lr=1", "--save=no/m.pt", command="train")
    refused("`hpo run` it first", "--best", command="train")
    for command in ("confirm", "report"):
        refused("`hpo run` it first", command=command)
    refused("holds no study", command="delete")
    write(small, compare={"rounds": [1, 2]})
    refused("--set rounds=1", command="train")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"My study\nrounds = 5", "line 1"),
        (b"client_lr = 0,1", "dot in decimals"),
        ("a=1".encode("utf-16"), "UTF-8"),
        (b"#" * 2**21, "1 MiB"),
    ],
    ids=range(4),
)
def test_an_unreadable_study_file(text, cause):
    Path("s.toml").write_bytes(text)
    refused(cause)


def spoilt(array, value):
    array = array.astype(type(value))
    array[7] = value
    return array


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        (
            "x_train",
            lambda a: spoilt(a, np.nan),
            "x_train has NaN or infinite values in 1 samples, the first at index 7",
        ),
        ("x_test", lambda a: spoilt(a, 1e300), "x_test has NaN or infinite"),
        ("y_train", lambda a: spoilt(a, np.nan), "y_train has NaN"),
        ("y_train", lambda a: spoilt(a, 0.5), 'set loss = "mse"'),
        ("y_train", lambda a: a[:-1], "x_train has 200 samples but y_train has 199"),
        ("y_train", lambda a: 0 * a, "the same label"),
        ("client_train", lambda a: a[:-1], "one id for each"),
        ("y_test", lambda a: spoilt(a, 9), 'the label "9" is in the test split but not'),
        ("x_test", lambda a: a[:, :5], "test samples are"),
        ("x_test", lambda a: a[:0], "empty"),
        ("x_test", lambda a: a.astype(str), "must be numbers"),
        ("y_test", lambda a: a.astype(object), "pickled"),
        ("y_test", None, "no array y_test"),
    ],
)
def test_bad_arrays(small, name, change, cause):
    arrays = dict(np.load(small["data"]))
    array = arrays.pop(name)
    np.savez("d.npz", **arrays | ({name: change(array)} if change else {}))
    write(small, data="d.npz")
    assert "d.npz" in refused(cause)


@pytest.mark.parametrize(
    "damage", [lambda b: b[:999], lambda b: b[:500] + b"rot" + b[503:], lambda b: b""]
)
def test_a_corrupt_file(small, damage):
    Path("d.npz").write_bytes(damage(Path(small["data"]).read_bytes()))
    write(small, data="d.npz")
    refused("corrupt")


def test_data_over_the_limit_is_refused_before_it_is_read(small, monkeypatch):
    monkeypatch.setattr(source, "MAX_BYTES", 1000)
    monkeypatch.setattr(np, "load", None)
    write(small)
    refused("the limit is")


OWN = """import torch
from torch import nn
def raises(): return 1 / 0
def scored(output, target): return undefined
class Wrong(nn.Module):
    def forward(self, x): return x.view(7, 7, 7)
def narrow(): return nn.Linear(6, 2)
def needy(update, beta): return update, {}
def bare(update): return update
def pooled(update): return update / update.norm(), {}
def text(): return "model"
"""


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        *(
            ({kind: "own.py:raises"}, "own.py:3: def raises(): return 1 / 0")
            for kind in (
                "data",
                "model",
                "partition",
                "server",
                "client_schedule",
                "server_schedule",
            )
        ),
        ({"loss": "own.py:scored"}, "own.py:4"),
        ({"metric": {"name": "own.py:scored", "direction": "maximize"}}, "own.py:4"),
        ({"model": "own.py:Wrong"}, "own.py:6"),
        ({"model": "own.py:narrow"}, "returns shape (16, 2) where (16, 3) is needed"),
        ({"model": "own.py:text"}, "not a torch.nn.Module"),
        ({"model": "own.py:wrong"}, 'did you mean "Wrong"'),
        ({"model": {"name": "own.py:narrow", "size": 1}}, '"size"'),
        ({"server": "own.py:needy"}, "give it as server.beta"),
        ({"server": "own.py:bare"}, "must return (direction, state)"),
        ({"server": "own.py:pooled"}, "mixes trials"),
        ({"data": "own.py:text"}, "return (train, test)"),
        ({"model": "typo.py:net"}, "typo.py:2: def net(:"),
    ],
    ids=str,
)
def test_an_error_in_own_code_shows_the_line(small, changes, cause):
    Path("own.py").write_text(OWN), Path("typo.py").write_text("\ndef net(:\n")
    write(small, **changes)
    refused(cause)

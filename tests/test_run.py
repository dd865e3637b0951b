"""`hpo run` and its companions, with real training, on both databases."""

import csv
import io
import signal
from contextlib import closing
from pathlib import Path

import numpy as np
import optuna
import psutil
import pytest

import fl_core
import hpo as api
from benchmarks.postgres import PASSWORD
from fl_core.training import Training
from hpo.storage.database import Database
from tests.commands import hpo, ok, spawn, trials, until, write

SEARCH = {"client_lr": {"log10": [-1, -2, 15]}, "schedules": ["Con-Con", "con-lin"]}
MILD = {"client_lr": {"log10": [-1, -2]}, "schedules": ["con-con", "con-lin"]}
RUN = "run", "--study", "s.toml"


@pytest.fixture
def rounds_trained(monkeypatch):
    """Counts the rounds that the simulator really trains."""
    counted, note = [], Training._note

    def counting(self, share):
        counted.append(share * len(self._pack.trials))
        note(self, share)

    monkeypatch.setattr(Training, "_note", counting)
    return lambda: round(sum(counted))


def plain(storage, name="s"):
    with closing(Database(storage)) as database:
        return optuna.load_study(study_name=name, storage=database.optuna())


def test_a_grid_ends_each_point_once_and_plain_optuna_reads_it(small, storage, rounds_trained):
    write(small, search=SEARCH)
    out = ok(*RUN, "--storage", storage)
    rows = trials("--storage", storage)
    assert sorted(row["number"] for row in rows) == list(range(6))
    assert len({str(row["params"]) for row in rows}) == 6
    for row in rows:
        want = fl_core.simulate(fl_core.Settings(**small).replace(row["params"]))
        assert (row["state"], row["rounds_trained"]) == (want.state, want.rounds_trained)
        assert row["score"] == pytest.approx(want.score)
    assert [row["state"] for row in rows].count("diverged") == 2

    study, best = plain(storage), api.results(api.load("s.toml"), storage).best
    assert (study.best_trial.number, study.best_value) == (best.number, best.score)
    assert study.best_params == best.params and f"number {best.number}" in out
    assert len(study.best_trial.intermediate_values) == 4
    assert [t.value for t in study.trials if t.user_attrs["diverged"]] == [0, 0]
    assert study.user_attrs["settings"]["batch_size"] == 16
    assert study.user_attrs["fl_hpo_format"] == 1

    before = rounds_trained()
    assert ok(*RUN, "--storage", storage) == out
    assert rounds_trained() == before
    assert "6/6 trials, 2 diverged" in ok("status", "--storage", storage)


def test_of_equal_scores_optuna_and_we_pick_the_same_trial(small, storage):
    write(small, search={"client_lr": [1e-9, 2e-9, 3e-9, 4e-9, 5e-9]})
    ok(*RUN, "--storage", storage, "--pack", 2)
    assert len({row["score"] for row in trials("--storage", storage)}) == 1
    values = [trial.value for trial in plain(storage).trials]
    assert values[0] > max(values[1:]) == pytest.approx(values[0], rel=1e-12)


def test_trials_is_a_total_over_samplers(small, storage):
    write(small, search=MILD)
    for sampler, total in (("grid", 3), ("tpe", 5), ("random", 4), ("random", 7), ("grid", 7)):
        ok(*RUN, "--storage", storage, "--sampler", sampler, "--trials", total)
    rows = trials("--storage", storage)
    assert [row["sampler"] for row in rows] == ["grid"] * 3 + ["tpe"] * 2 + ["random"] * 2
    assert len(plain(storage).trials) == 7
    ok(*RUN, "--storage", storage)
    assert len(trials("--storage", storage)) == 8


def test_the_sampler_seed_varies_the_search_and_nothing_else(small):
    write(small, search=MILD | {"batch_size": {"low": 4, "high": 16}})

    def search(name, seed):
        ok(*RUN, "--sampler", "tpe", "--trials", 14, "--name", name, "--sampler-seed", seed)
        return [(row["params"], row["score"]) for row in trials("--name", name)]

    first = search("a", 0)
    assert first == search("b", 0) != search("c", 1)
    assert all(type(params["batch_size"]) is int for params, _ in first)


def test_the_test_set_never_steers_the_search(small):
    arrays = dict(np.load(small["data"]))
    np.savez("other.npz", **arrays | {"y_test": arrays["y_test"][::-1]})
    write(small, search=MILD)
    for flags in (["--name", "a"], ["--name", "b", "--set", "data.path=other.npz"]):
        ok(*RUN, "--sampler", "tpe", "--trials", 14, *flags)
    a, b = trials("--name", "a"), trials("--name", "b")
    assert [(r["params"], r["score"]) for r in a] == [(r["params"], r["score"]) for r in b]
    assert a[0]["test_score"] != b[0]["test_score"]


def test_no_run_is_paid_for_twice(small, rounds_trained):
    variants = {"fixed": {"horizon": 24}, "aware": {}, "plain": {"schedules": "con-con"}}
    write(small, search=MILD, compare={"rounds": [6, 12, 24], "space": variants})
    ok(*RUN)
    # Two rates each: Con-Con once, Con-Lin once at T = 24, and at T = 12 and T = 6.
    assert rounds_trained() == 2 * (24 + 24 + 12 + 6)
    rows = trials()
    assert len(rows) == 3 * (4 + 4 + 2)
    assert sum(row["rounds_trained"] for row in rows) == rounds_trained()
    for row in rows:
        scenario = {"rounds": row["scenario"]["rounds"]} | variants[row["scenario"]["space"]]
        want = fl_core.simulate(fl_core.Settings(**small).replace(row["params"] | scenario))
        assert (row["score"], row["test_score"]) == pytest.approx((want.score, want.test_score))
    picked = trials("--set", "rounds=12", "--set", "space=Fixed")
    assert picked == [row for row in rows if row["scenario"] == {"rounds": 12, "space": "fixed"}]


def test_a_picked_long_scenario_answers_the_short_ones_later(small, rounds_trained):
    write(small, horizon=20, search=MILD, compare={"rounds": [5, 20]})
    ok(*RUN, "--set", "rounds=20")
    ok(*RUN)
    assert rounds_trained() == 4 * 20 and len(trials()) == 8


def test_widening_keeps_finished_trials_and_runs_only_new_points(small, storage, rounds_trained):
    flags = "--storage", storage
    write(small, search=MILD)
    ok(*RUN, *flags)
    first = trials(*flags)
    wider = {"client_lr": {"log10": [0, -1, -2]}, "schedules": ["lin-con", "con-con", "con-lin"]}
    write(small, search=wider)
    ok(*RUN, *flags)
    assert rounds_trained() == 9 * 4 and trials(*flags)[:4] == first
    write(small, search=wider | {"client": {"weight_decay": [0, 0.1]}})
    ok(*RUN, *flags)
    assert rounds_trained() == 18 * 4
    assert [t.params for t in plain(storage).trials] == [row["params"] for row in trials(*flags)]
    ok(*RUN, *flags, "--sampler", "tpe", "--trials", 20)
    assert len(plain(storage).trials) == 20


MODEL = (
    "from torch import nn\nfrom parts import WIDTH\ndef net():\n    return nn.Linear(6, WIDTH)\n"
)


@pytest.mark.parametrize(
    ("edit", "difference"),
    [
        (lambda s: write(s, batch_size=8), "batch_size: stored 16, now 8"),
        (lambda s: write(s, search={"client_lr": [0.1]}), "schedules was searched"),
        (lambda s: write(s, client_schedule={"name": "exp", "gamma": 1}), "gamma: stored 4, now 1"),
        (lambda s: write(s, data="less.npz"), "the data has other contents"),
        (lambda s: Path("m.py").write_text(MODEL.replace("H)", "H, False)")), "the code of model"),
        (lambda s: Path("parts.py").write_text("WIDTH = 1 + 2"), "the code of model"),
    ],
)
def test_an_edited_study_is_refused_with_the_difference(small, edit, difference):
    arrays = dict(np.load(small["data"]))
    np.savez("less.npz", **arrays | {"x_train": arrays["x_train"] / 2})
    Path("m.py").write_text(MODEL), Path("parts.py").write_text("WIDTH = 3")
    settings = small | {"model": "m.py:net", "search": MILD | {"schedules": ["con-con", "con-exp"]}}
    write(settings)
    ok(*RUN)
    before = trials()
    edit(settings)
    refused = hpo(*RUN)
    assert refused.code == 2
    assert all(text in refused.err for text in (difference, "--name", "hpo delete"))
    assert hpo("train", "--study", "s.toml", "--best").code == 2
    assert trials() == before
    ok(*RUN, "--name", "new")
    assert hpo("delete", "--study", "s.toml", stdin="n\n").code == 1 and trials() == before
    ok("delete", "--study", "s.toml", "--yes")
    assert optuna.get_all_study_names("sqlite:///hpo.db") == ["new"]
    ok(*RUN)


def test_the_same_data_and_code_elsewhere_is_the_same_study(small, rounds_trained):
    Path("far").mkdir()
    for folder, end in ((".", "\n"), ("far", "  # a remark\r\n")):
        Path(folder, "parts.py").write_text("WIDTH = 3")
        Path(folder, "m.py").write_text(MODEL.replace("\n", end))
        np.savez_compressed(Path(folder, f"{len(folder)}.npz"), **np.load(small["data"]))
        write(small, f"{folder}/s.toml", model="m.py:net", data=f"{len(folder)}.npz", search=MILD)
        ok("run", "--study", f"{folder}/s.toml")
    assert rounds_trained() == 4 * 4


def test_a_crashing_point_fails_alone_and_a_plain_run_retries_it(small, storage):
    Path("own.py").write_text(
        "import os\ndef odd(r, rate):\n"
        "    if r == 2 and rate == 0.01 and os.path.exists('broken'):\n"
        "        raise OSError('the share is gone')\n    return 1\n"
    )
    Path("broken").touch()
    write(small, client_schedule="own.py:odd", search={"client_lr": [0.1, 0.01, 0.001]})
    ran = hpo(*RUN, "--storage", storage)
    assert ran.code == 1 and "the winner" in ran.out and "own.py:4" in ran.err
    assert ran.err.count("crashed") == 3
    (failed,) = [row for row in trials("--storage", storage) if row["state"] != "complete"]
    assert failed["state"] == "failed" and "the share is gone" in failed["error"]
    Path("broken").unlink()
    ok(*RUN, "--storage", storage)
    assert sorted(t.state.name for t in plain(storage).trials) == ["COMPLETE"] * 3 + ["FAIL"]


def test_nothing_read_from_the_database_is_executed(small):
    Path("evil.py").write_text("open('ran', 'w')")
    write(small, search={"model": ["mlp"]})
    ok(*RUN)
    with closing(Database(None)) as database:
        statement = """UPDATE hpo_points SET params = '{"model": "evil.py:net"}'"""
        database.transact(lambda connection: connection.exec_driver_sql(statement))
    for command in (["train", "--best"], ["confirm"]):
        assert hpo(*command, "--study", "s.toml").code == 2
    assert not Path("ran").exists()


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_an_interrupted_trial_is_resumed_to_the_same_result(small, storage, how, rounds_trained):
    settings = small | {"rounds": 400, "server": "fedadam", "correction": "scaffold"}
    settings |= {"metric": "perplexity", "server_schedule": "plateau"}
    write(settings)
    flags = "--storage", storage
    process = spawn(*RUN, *flags, "--checkpoint-every", 0)
    until(lambda: any(row["rounds_trained"] for row in trials(*flags)))
    shown = " ".join(psutil.Process(process.pid).cmdline())
    process.send_signal(how)
    out, err = process.communicate()
    assert "s3cr" in PASSWORD and "s3cr" not in shown + out + err and "--study" in shown
    (row,) = trials(*flags)
    if how == signal.SIGINT:
        assert (process.returncode, row["state"]) == (1, "waiting") and "Traceback" not in err
    ok(*RUN, *flags)
    assert 0 < rounds_trained() == 400 - row["rounds_trained"] < 400
    assert trials(*flags)[0]["score"] == fl_core.simulate(fl_core.Settings(**settings)).score


def test_local_workers_share_a_study_without_showing_the_password(small, postgres):
    storage = postgres.database("team")
    write(small, rounds=400, search={"client_lr": {"low": 0.01, "high": 0.1, "points": 40}})
    process = spawn(*RUN, f"--storage={storage}", "--workers", 2, "--pack", 1)
    until(lambda: ok("status", "--storage", storage).count("  worker ") == 2)
    family = [psutil.Process(process.pid), *psutil.Process(process.pid).children()]
    assert not any("s3cr" in " ".join(member.cmdline()) for member in family)
    assert "stop its workers" in hpo("delete", "--study", "s.toml", "--storage", storage).err
    process.terminate()
    assert "s3cr" not in "".join(process.communicate())
    assert "no live worker" in ok("status", "--storage", storage)
    assert "running" not in {row["state"] for row in trials("--storage", storage)}


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://hpo:wr{0}ng-s3cr@127.0.0.1:PORT/postgres",
        "postgres://hpo@127.0.0.1:PORT/postgres?password=s3cr",
        "postgresql://hpo:s3cr@127.0.0.1:1/closed",
        "postgresql://hpo:pre@s3cr@127.0.0.1:PORT/postgres",
        "postgresql://hpo:s3cr/127.0.0.1",
        "mysql://hpo:s3cr@127.0.0.1:PORT/x",
        "hpo:s3cr@127.0.0.1",
        "sqlite:///no/such/folder/x.db",
        "sqlite:///s.toml",
    ],
)
def test_a_wrong_url_is_a_clear_error_without_the_password(small, postgres, url):
    write(small)
    ran = hpo(*RUN, "--storage", url.replace("PORT", str(postgres.port)))
    assert ran.code == 2 and "--storage" in ran.err and "s3cr" not in ran.err
    assert len(ran.err.splitlines()) == 1


def test_trials_as_csv_and_before_any_run(small):
    write(small, search=SEARCH)
    assert trials() == [] and not Path("hpo.db").exists()
    ok(*RUN)
    rows = list(csv.DictReader(io.StringIO(ok("trials", "--study", "s.toml", "--format", "csv"))))
    assert [float(row["client_lr"]) for row in rows] == [t["params"]["client_lr"] for t in trials()]


def test_the_python_interface(small):
    from torch import nn

    study = api.load(small | {"model": lambda: nn.Linear(6, 3), "search": MILD}, name="mine")
    own = optuna.create_study(direction=study.direction)
    own.enqueue_trial({"client_lr": 0.1, "schedules": "con-lin"})
    own.optimize(study.objective, n_trials=2)
    outcome = api.run(study, sampler="grid", storage="sqlite:///x.db", quiet=True)
    same = [trial for trial in outcome.trials if trial.params == own.trials[0].params]
    assert same[0].score == pytest.approx(own.trials[0].value)
    assert outcome.best.score == max(trial.score for trial in outcome.trials)

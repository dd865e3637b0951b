"""The budget sampler, confirmation, edges and planning."""

import math
import tomllib

import numpy as np
import optuna
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fl_core
import hpo as api
from hpo.report.edges import edges
from hpo.report.intervals import confirmation, interval
from hpo.search.budget import Budget
from hpo.search.confirm import Confirm
from hpo.storage.points import Point
from tests.commands import hpo, ok, trials, write

SEARCH = {
    "server_lr": {"log10": [0.5, 0, -0.5, -1, -2]},
    "client_lr": {"log10": [20, 0, -1, -2, -3]},
    "schedules": ["con-con", "con-lin", "lin-con", "exp-exp"],
}


def played(sampler, rounds, scores):
    """The history of a sampler whose runs score `scores(proposal)`: validation and test."""
    history = []
    while proposals := sampler.propose(history, 1000):
        for p in proposals:
            score, test = scores(p)
            facts = {
                "id": 0,
                "scenario": "",
                "run": "",
                "number": len(history),
                "sampler": sampler.name,
            }
            state = "diverged" if score is None else "complete"
            history.append(
                Point(
                    p.params,
                    p.kind,
                    seed=p.seed,
                    rounds=p.rounds or rounds,
                    state=state,
                    score=score,
                    test_score=test,
                    **facts,
                )
            )
    return history


def hill(p):
    """Best at server 0.1, client 0.01 and Con-Lin; large rates diverge."""
    g, c = math.log10(p.params["server_lr"]) + 1, math.log10(p.params["client_lr"]) + 2
    loss = (g + c) ** 2 + 0.3 * (g - c) ** 2 + 0.5 * (p.params["schedules"] != "con-lin")
    return (None, None) if g + c > 2 else (loss, loss)


@given(st.integers(1, 3000), st.floats(0.0021, 0.3), st.integers(0, 9))
def test_budget_keeps_within_its_share_and_ends_on_full_runs(rounds, share, seed):
    sampler = Budget(api.load("digits", {"rounds": rounds}).scenario, share, seed)
    goal, history = sampler.goal([]), played(sampler, rounds, hill)
    assert (len(history), sum(p.rounds for p in history)) == (goal.trials, goal.rounds)
    assert goal.rounds <= share * 490 * rounds < goal.rounds + 2 * rounds
    assert (history[-1].kind, history[-1].rounds) == ("full", rounds)
    assert len({(str(p.params), p.rounds) for p in history}) == len(history)


@pytest.mark.parametrize("seed", range(3))
def test_budget_climbs_a_hill_where_lower_is_better(seed):
    history = played(Budget(api.load("ptb-fedavgm").scenario, 0.05, seed), 2000, hill)
    assert min(
        p.score for p in history if p.kind == "full" and p.score is not None
    ) == pytest.approx(0)


def test_short_runs_are_whole_runs_in_a_study_of_their_own(small):
    write(small, rounds=30, search=SEARCH)
    out = ok("run", "--study", "s.toml", "--sampler", "budget")
    rows = trials()
    assert {row["rounds"] for row in rows} == {2, 30} and sum(r["rounds"] for r in rows) <= 150
    short = next(
        r for r in rows if r["rounds"] == 2 and r["score"] and r["params"]["schedules"] != "con-con"
    )
    whole = fl_core.simulate(fl_core.Settings(**small).replace(short["params"] | {"rounds": 2}))
    assert short["score"] == pytest.approx(whole.score)
    full = optuna.load_study(study_name="s", storage="sqlite:///hpo.db")
    assert len(full.trials) == sum(row["rounds"] == 30 for row in rows)
    assert f"number {full.best_trial.number}" in out
    assert optuna.get_all_study_names("sqlite:///hpo.db") == ["s", "s/short=2"]
    assert ok("run", "--study", "s.toml", "--sampler", "budget") == out and trials() == rows
    ok("run", "--study", "s.toml", "--sampler", "budget", "--name", "b", "--pack", 1)
    assert [row["params"] for row in trials("--name", "b")] == [row["params"] for row in rows]


def test_an_interval_by_hand():
    assert interval([1, 2, 3, 4, 5]) == pytest.approx((3, 3 - 1.9632, 3 + 1.9632), abs=1e-4)
    assert interval([1]) is None


def plan_of(leaders, seeds):
    return Confirm(api.load("digits").scenario, [{"leader": i} for i in range(leaders)], seeds)


def test_the_interval_covers_the_truth_with_selection_included():
    """Ten near-equal leaders whose validation and test scores share most of their luck."""
    rng, plan, covered, naive = np.random.default_rng(0), plan_of(10, 5), [], []

    def scores(p):
        luck = truth[p.params["leader"]] + rng.normal(0, 0.6)
        return luck + rng.normal(0, 0.1), luck + rng.normal(0, 0.1)

    for _ in range(1000):
        truth = rng.normal(85, 0.1, 10)
        history = played(plan, 1, scores)
        found = confirmation(plan, history)
        won = found.leaders[0].params
        covered.append(found.test.low <= truth[won["leader"]] <= found.test.high)
        reused = interval([p.test_score for p in history[:50] if p.params == won])
        naive.append(reused.low <= truth[won["leader"]] <= reused.high)
    assert 0.935 <= np.mean(covered) <= 0.965
    assert np.mean(naive) < 0.88


def test_pairing_separates_close_rivals_and_divergence_counts_against_a_point():
    def scores(p):
        leader, luck = p.params["leader"], 5 * (p.seed % 7)
        if leader == 0 and p.seed == 2:
            return None, None
        score = luck + [20, 1, 0.5 + 0.01 * p.seed, 0.9 + (-1) ** p.seed][leader]
        return score, score

    plan = plan_of(4, 4)
    leaders = confirmation(plan, played(plan, 1, scores)).leaders
    assert [(lead.params["leader"], lead.tied, lead.diverged) for lead in leaders] == [
        (1, False, 0), (3, True, 0), (2, False, 0), (0, False, 1),
    ]  # fmt: skip


def test_confirm_reruns_stores_and_changes_the_winner(small, storage):
    write(small, search=SEARCH)
    which = "--study", "s.toml", "--storage", storage
    ok("run", *which, "--trials", 20)
    before = trials(*which[2:])
    found = hpo("confirm", *which, "--top", 4, "--seeds", 3, "--json").json
    base = fl_core.Settings(**small).replace(found["params"])
    reruns = [
        fl_core.simulate(base.replace({"seed": seed})) for seed in (1, 2, 3, 1001, 1002, 1003)
    ]
    assert found["score"] == pytest.approx(np.mean([run.score for run in reruns[:3]]))
    assert found["test_score"] == pytest.approx(np.mean([run.test_score for run in reruns[3:]]))
    assert found["interval"][0] < found["test_score"] < found["interval"][1]
    assert len(found["leaders"]) == 4 and trials(*which[2:]) == before

    def stored():
        return len(api.results(api.load("s.toml"), storage).records[0].points)

    assert "95% interval" in ok("confirm", *which, "--top", 4, "--seeds", 3) and stored() == 20 + 15
    trained = hpo("train", *which, "--best", "--json")
    assert trained.json["params"] == found["params"] and "the confirmed point" in trained.err


@pytest.mark.parametrize(
    ("key", "axis", "value", "wider"),
    [
        ("client_lr", {"log10": [0, -0.5, -1]}, 1.0, {"log10": [-1, -0.5, 0, 0.5, 1]}),
        ("client_lr", {"log10": [0, -0.5, -1]}, 10**-0.5, None),
        (
            "client_lr",
            {"low": 1e-4, "high": 1, "log": True},
            1.1e-4,
            {"low": 1e-6, "high": 1, "log": True},
        ),
        ("batch_size", [8, 16, 32], 32, [8, 16, 32, 64, 128]),
        ("server.momentum", [0.5, 0.7, 0.8], 0.8, [0.5, 0.7, 0.8, 0.9]),
        ("server.momentum", [0, 0.5, 0.9], 0, None),
        ("client_lr", [0.1], 0.1, None),
        ("schedules", ["con-con", "lin-lin"], "con-con", None),
    ],
)
def test_a_winner_on_the_edge_gets_a_wider_axis(small, key, axis, value, wider):
    scenario = api.load(small | {"server": "fedavgm", "search": {key: axis}}).scenario
    suggested = [
        tomllib.loads("axis" + n.partition(f"try {key}")[2])["axis"]
        for n in edges(scenario, {key: value})
    ]
    assert suggested == ([wider] if wider else [])


def test_plan_counts_what_run_then_spends(small, monkeypatch):
    monkeypatch.setattr("hpo.planning._TIMING_SECONDS", 0.02)
    search = SEARCH | {"client_lr": [0.1, 0.01]}
    write(small, horizon=30, search=search, compare={"rounds": [15, 30]})
    costs = {
        cost["sampler"]: cost for cost in hpo("plan", "--study", "s.toml", "--json").json["costs"]
    }
    assert list(costs) == ["grid", "tpe", "random", "budget"] and trials() == []
    assert all(cost["seconds"] > 0 and cost["memory_gib"] > 0 for cost in costs.values())
    for sampler, column in (("grid", "rounds_trained"), ("budget", "rounds")):
        ok("run", "--study", "s.toml", "--sampler", sampler, "--name", sampler)
        rows = trials("--name", sampler)
        assert (costs[sampler]["trials"], costs[sampler]["rounds"]) == (
            len(rows),
            sum(r[column] for r in rows),
        )

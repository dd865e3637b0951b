"""Every rule, on both engines, against `torch.optim` and against values worked out by hand."""

import math

import pytest
import torch

from fl_core import Compute, Settings, simulate
from fl_core.algorithms import schedules
from fl_core.clients import Aggregate
from fl_core.lineup import Lineup
from fl_core.objective import Simulator
from fl_core.rates import Rates
from fl_core.runs import Job
from fl_core.simulation import run_round
from fl_core.state import State
from tests import reference

EPOCHS = {"local_steps": None, "local_epochs": 6}
PLATEAU = {"name": "plateau", "patience": 0}
VARIANTS = [
    *(
        {"server": server, "schedules": pair}
        for server in ("fedavg", "fedavgm", "fedadam", "fedyogi", "fedadagrad")
        for pair in ("con-con", "con-exp", "exp-con", "exp-exp", "con-lin", "lin-con", "lin-lin")
    ),
    {"schedules": "lin-exp", "horizon": 9},
    {"schedules": "exp-lin", "horizon": 2},
    {"schedules": "cos-cos"},
    {"schedules": "step-step", "server_schedule.step": 2, "client_schedule.step": 3},
    {"server_schedule": {"name": "floor", "decay": 2}},
    {"server_schedule": PLATEAU, "rounds": 8, "client_lr": 0.6},
    {"schedules": "fedexp-exp", "client_lr": 0.5},
    {"schedules": "fedexp-con", "server": "fedavgm", "server_lr": 0.5},
    {"schedules": "fedhyper-con", "server": "fedavgm", "client_lr": 0.3},
    {"client": {"name": "sgd", "momentum": 0.5, "weight_decay": 0.05}},
    {"client": {"name": "sgd", "momentum": 0.5, "nesterov": True}},
    {"client.weight_decay": 0.05, "clip_norm": 0.3},
    {"client": {"name": "adam", "weight_decay": 0.01}, "client_lr": 0.01},
    {"client": {"name": "adam", "betas": [0.5, 0.9]}, "client_lr": 0.01, **EPOCHS},
    {"client": "adagrad", "client_lr": 0.02},
    {"client": {"name": "adagrad", "lr_decay": 0.1, "initial_accumulator_value": 0.1}},
    {"client": {"name": "adadelta", "weight_decay": 0.01}, "client_lr": 1.0},
    {"client.momentum": 0.5, "client.weight_decay": 0.05, **EPOCHS},
    {"client_scheduler": {"name": "step", "step": 2}, **EPOCHS},
    {"client_scheduler": "cosine", **EPOCHS},
    {"client_scheduler": PLATEAU, "client_lr": 0.5, **EPOCHS},
    {"correction": {"name": "fedprox", "mu": 0.5}, "clip_norm": 0.5},
    {"correction": "scaffold", "client.weight_decay": 0.01, "rounds": 6},
    {"correction": "scaffold", "schedules": "con-lin", "horizon": 3, **EPOCHS},
]


@pytest.mark.parametrize("variant", VARIANTS, ids=str)
def test_both_engines_match_a_plain_loop(small, variant):
    settings = Settings(**small).replace(variant)
    want = reference.train(settings).state_dict()
    start = Simulator().task(settings).network.module.state_dict()
    for engine in ("lanes", "plain"):
        result = simulate(settings, engine=engine, device="cpu")
        assert result.engine == engine
        assert reference.distance(result.weights, want, start) < 1e-4


@pytest.mark.parametrize("variant", [VARIANTS[8], *VARIANTS[35:]], ids=str)
def test_a_checkpoint_resumes_to_the_same_weights(small, variant):
    settings, simulator = Settings(**small).replace(variant), Simulator(Compute("cpu"))
    (whole,) = simulator.run([Job(settings, keep_weights=True)])
    training = simulator.training([Job(settings)])
    training.advance(), training.advance()
    (snapshot,) = training.snapshots()
    rounds = []
    job = Job(settings, checkpoint=snapshot.checkpoint, keep_weights=True)
    (resumed,) = Simulator(Compute("cpu")).run([job], rounds.append)
    assert sum(rounds) == pytest.approx(settings.rounds - 2)
    assert resumed == whole
    assert reference.distance(resumed.weights, whole.weights) == 0


def test_the_plateau_variants_do_cut(small):
    """Otherwise their comparison with the plain loop would show nothing."""
    server = simulate(
        Settings(**small).replace({"server_schedule": PLATEAU, "rounds": 8, "client_lr": 0.6})
    )
    assert server.curve[-1].server_lr < 1
    base = Settings(**small).replace({"client_lr": 0.5, **EPOCHS})
    cut = simulate(base.replace({"client_scheduler": PLATEAU}))
    assert reference.distance(cut.weights, simulate(base).weights) > 0.01


class TwoClients:
    """Returns the deltas of the worked example in place of training."""

    def __init__(self, task):
        self.task = task

    def train(self, lineup, state, visits, rate, pulse):
        deltas = torch.tensor([[[0.4, 0], [-0.2, 0.2]], [[0.2, 0.1], [-0.1, 0.3]]])[state.r]
        p = torch.tensor([[0.25, 0.75]])
        return Aggregate(
            p @ deltas, state.statistics, torch.ones(1), p @ deltas.square().sum(1), {}
        )


@pytest.mark.parametrize(
    ("server", "schedule", "want"),
    [
        ("fedavg", "con", (-0.075000, 0.400000)),
        ("fedavgm", "con", (-0.120000, 0.535000)),
        ("fedadam", "con", (-1.871761, 2.213243)),
        ("fedyogi", "con", (-1.867879, 2.211575)),
        ("fedadagrad", "con", (-1.419485, 1.847912)),
        ("fedavg", "fedexp", (-0.121154, 0.538462)),
        ("fedavgm", "fedexp", (-0.126243, 0.453952)),
        ("fedavgm", "fedhyper", (-0.122713, 0.549919)),
    ],
)
def test_two_rounds_worked_by_hand(small, server, schedule, want):
    settings = Settings(**small, server=server, server_schedule=schedule, server_lr=1)
    clients, lineup = (
        TwoClients(Simulator().task(settings)),
        Lineup([settings], torch.device("cpu")),
    )
    state = State(0, torch.zeros(1, 2), torch.zeros(1, 0), [{}])
    for _ in range(2):
        state = run_round(clients, lineup, Rates(lineup), state, print).state
    assert state.weights[0].tolist() == pytest.approx(want, abs=2e-6)


def test_schedule_factors_at_round_499():
    assert schedules.lin(499, 2000) == pytest.approx(0.7505)
    assert schedules.lin(499, 500) == pytest.approx(0.002)
    assert schedules.exp(499, 2000, gamma=4) == pytest.approx(0.3686, abs=5e-5)
    assert schedules.exp(499, 500, gamma=4) == pytest.approx(0.01846, abs=5e-6)
    assert schedules.lin(700, 500) == schedules.cos(700, 500) == 0


@pytest.mark.parametrize("metric", ["accuracy", "balanced-accuracy", "perplexity"])
def test_the_score_is_the_mean_of_the_last_ten_rounds(small, metric):
    from sklearn.metrics import accuracy_score, balanced_accuracy_score, log_loss

    measure = {
        "accuracy": lambda y, out: 100 * accuracy_score(y, out.argmax(1)),
        "balanced-accuracy": lambda y, out: 100 * balanced_accuracy_score(y, out.argmax(1)),
        "perplexity": lambda y, out: math.exp(log_loss(y, out.double().softmax(1))),
    }[metric]
    settings = Settings(**small, metric=metric).replace({"rounds": 12})
    data = Simulator(Compute("cpu")).task(settings).data
    models = [reference.train(settings.replace({"rounds": r})) for r in range(3, 13)]
    result = simulate(settings, device="cpu")
    for got, split in ((result.score, data.selection), (result.test_score, data.test)):
        scores = [measure(split.y, model(split.x).detach()) for model in models]
        assert got == pytest.approx(sum(scores) / 10, rel=1e-4)
    assert result.score != result.test_score

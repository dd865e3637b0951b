"""The share of a study's time that is not training, at the paper's smallest budget, R = 500.

    python -m benchmarks.overhead

The digits studies run for real, and train fastest, so Optuna and the database weigh most there.
The paper's models are extrapolated from timed rounds, evaluations and checkpoints.
"""

import tempfile
import time
from unittest import mock

import hpo
from benchmarks.real_data import named
from benchmarks.workloads import timed
from fl_core import pack
from fl_core.objective import Simulator
from fl_core.runs import Job
from fl_core.timing import pace


def of_study(sampler: str) -> None:
    rounds, run_round = [], pack.run_round

    def clocked(*arguments):
        start, done = time.perf_counter(), run_round(*arguments)
        rounds.append((start, time.perf_counter()))
        return done

    with tempfile.TemporaryDirectory() as folder, mock.patch.object(pack, "run_round", clocked):
        hpo.run(
            hpo.load("digits", {"rounds": 500}), sampler, f"sqlite:///{folder}/hpo.db", quiet=True
        )
        whole = time.perf_counter() - rounds[0][0]
    print(f"digits, {sampler}: {1 - sum(b - a for a, b in rounds) / whole:.1%} of {whole:.0f} s")


def of_model(name: str, data: str) -> None:
    settings = hpo.load(name, {"data": named(data), "rounds": 500}).scenario.example
    simulator = Simulator()
    trials = simulator.pack_size(settings)
    found = pace(simulator, settings, trials, 5)
    training = simulator.training(
        [Job(settings.replace({"local_steps": 1, "client_lr": 1e-3}))] * trials
    )
    training.advance()
    saving = timed(lambda: list(training.snapshots())) / 60
    print(
        f"{name}: evaluation {1 - 500 * found.round / found.seconds(500):.1%}, making a checkpoint "
        f"each minute {saving:.2%}; {found.round / trials:.2f} s a trial-round"
    )


if __name__ == "__main__":
    for sampler in ("grid", "tpe"):
        of_study(sampler)
    for name, data in (("cifar10", "cifar100"), ("cifar100", "cifar100"), ("ptb", "ptb")):
        of_model(f"{name}-fedavgm", data)  # the two CIFAR sets have the same sizes

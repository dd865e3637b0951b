"""The search benchmark's tasks, and the score of every grid point on each, trained once."""

import json
import time
from functools import cache
from pathlib import Path

import hpo
from benchmarks.real_data import sample
from fl_core.objective import Simulator
from fl_core.runs import Job
from hpo.storage.points import Proposal
from hpo.study.labels import assignments

FOLDER = Path(__file__).with_name("tables")
HELD_OUT = ("mnist-mlp", "fashion-linear")  # first run after the sampler's last change

# Changes to the bundled `digits` study. All but that one score on a few thousand test images or
# on all that there are, so that a table is not mostly noise.
_TEST = {"select_on": "test"}
TASKS = {
    "fashion-mlp": lambda: _TEST | {
        "data": sample("fashion-mnist", 20_000, 4000, FOLDER), "model.hidden": 32,
        "clients": 50, "server": "fedavgm", "rounds": 270,
    },
    "digits-deep": lambda: _TEST | {"model.layers": 2, "server": "fedadam", "rounds": 150},
    "mnist-cnn": lambda: _TEST | {
        "data": sample("mnist", 20_000, 1000, FOLDER), "model": "mnist-cnn", "clients": 50,
        "per_round": 4, "local_steps": 5, "batch_size": 10, "server": "fedavg", "rounds": 120,
    },
    "cifar-linear": lambda: _TEST | {
        "data": sample("cifar10", 5000, 1000, FOLDER), "model.layers": 0, "local_steps": 5,
        "server": "fedyogi", "rounds": 200,
    },
    "digits": dict,
    "mnist-mlp": lambda: _TEST | {
        "data": sample("mnist", 20_000, 2000, FOLDER), "model.hidden": 24, "clients": 100,
        "partition.alpha": 0.1, "local_steps": 5, "server": "fedadam", "rounds": 300,
    },
    "fashion-linear": lambda: _TEST | {
        "data": sample("fashion-mnist", 20_000, 4000, FOLDER), "model.layers": 0, "clients": 50,
        "partition": "shards", "server": "fedadagrad", "rounds": 180,
    },
}  # fmt: skip


@cache
def study(task: str) -> hpo.Study:
    return hpo.load("digits", TASKS[task]())


@cache
def table(task: str, rounds: int) -> dict:
    """`scores` and `spent` rounds by point, for whole runs of that many rounds."""
    file, scenario = FOLDER / f"{task}-{rounds}.json", study(task).scenario
    if not file.exists():
        grid, start = scenario.space.grid(), time.perf_counter()
        jobs = [Job(Proposal(params, "short", rounds).settings(scenario)) for params in grid]
        results = dict(zip(map(assignments, grid), Simulator().run(jobs), strict=True))
        stored = {
            "version": 1,
            "scores": {key: result.score for key, result in results.items()},
            "spent": {key: result.rounds_trained for key, result in results.items()},
            "seconds": time.perf_counter() - start,
        }
        FOLDER.mkdir(exist_ok=True)
        file.write_text(json.dumps(stored))
    return json.loads(file.read_text())

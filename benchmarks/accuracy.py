"""Speed costs no accuracy: the default path beside the float32 plain engine, on real data.

    python -m benchmarks.accuracy [digits] [mnist]

Both rates decay linearly, so the last rounds use rates near zero. On a CPU, bfloat16 is run
too, since that is the default on a GPU.
"""

import sys

import hpo
from benchmarks.real_data import named
from fl_core import simulate

TASKS = {
    "digits": lambda: {"client_lr": 0.1, "rounds": 100},
    "mnist": lambda: {
        "data": named("mnist"),
        "model": "mnist-cnn",
        "clients": 100,
        "client_lr": 0.03,
        "rounds": 100,
    },
}
PATHS = {
    "default": {},
    "plain float32": {"engine": "plain", "precision": "float32"},
    "bfloat16": {"precision": "bfloat16"},
}

if __name__ == "__main__":
    for task in sys.argv[1:] or TASKS:
        fixed = TASKS[task]() | {"server_lr": 1, "schedules": "lin-lin"}
        base = hpo.load("digits", fixed).scenario.example
        for path, compute in PATHS.items():
            runs = [simulate(base.replace({"seed": seed}), **compute) for seed in range(3)]
            how = f"{runs[0].engine}, {runs[0].precision}"
            print(
                f"{task}, {path} ({how}):", *(f"{run.test_score:.2f}" for run in runs), flush=True
            )

"""What each algorithm, and each own part, costs beside plain SGD on the MNIST CNN.

    python -m benchmarks.options

Python is timed by the pace of a pack. The twins are also timed through `hpo run`.
"""

import tempfile
from pathlib import Path

from torch import nn

from benchmarks.workloads import command, rates, settings, write
from fl_core import Settings
from fl_core.objective import Simulator
from fl_core.timing import pace

EPOCHS = {"local_epochs": 10}  # of two batches: the same 20 steps
OPTIONS = [
    *({"server": name} for name in ("fedavgm", "fedadam", "fedyogi", "fedadagrad")),
    *(
        {"server_schedule": name}
        for name in ("cos", "step", "plateau", "floor", "fedexp", "fedhyper")
    ),
    {"server": "fedavgm", "server_schedule": "fedexp"},
    {"client.momentum": 0.5},
    *({"client": name} for name in ("adam", "adagrad", "adadelta")),
    *({"client_scheduler": name, **EPOCHS} for name in ("step", "plateau", "cosine")),
    *({"correction": name} for name in ("fedprox", "scaffold")),
    {"clip_norm": 1},
]


def own_fedavgm(update, state, momentum=0.9):
    v = momentum * state.get("v", 0) + update
    return v, {"v": v}


def own_mlp():
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder, simulator = Path(name), Simulator()
        base = Settings(
            **settings("mnist-cnn", folder) | {"model": "mnist-cnn", "server": "fedavg"}
        )
        trials = simulator.pack_size(base)

        def cost(changes: dict) -> float:
            return pace(simulator, base.replace(changes), trials, 4).round

        for changes in OPTIONS:
            engine = simulator.task(base.replace(changes)).engine.name
            print(f"{cost(changes) / cost({}):.2f}x on {engine}: {changes}", flush=True)

        mlp = settings("mlp", folder) | {"rounds": 40, "search": {"client_lr": rates(256)}}
        twins = {"server": f"{__file__}:own_fedavgm", "model": f"{__file__}:own_mlp"}
        for label, table in (("built in", mlp), *((k, mlp | {k: v}) for k, v in twins.items())):
            fixed = Settings(**{key: value for key, value in table.items() if key != "search"})
            file = write(folder, table)
            walls = [
                command("run", "--study", file, "--name", f"{label}{i}", folder=folder)[0]
                for i in range(3)
            ]
            python = min(pace(simulator, fixed, 256, 3).round for _ in range(3))
            print(
                f"MLP, {label}: hpo run {min(walls):.2f} s, Python {1000 * python:.0f} ms a round"
            )


if __name__ == "__main__":
    main()

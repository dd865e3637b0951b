"""Real data for benchmarks: NAME.npz in the data folder if it is there, else the named set."""

from pathlib import Path

import numpy as np

import fl_core
from fl_core.objective import Simulator


def named(name: str) -> dict:
    """The `data` setting for a named set."""
    folder = fl_core.Compute().data_folder
    local = folder / name if name == "ptb" else folder / f"{name}.npz"
    return {"name": name, "path": str(local)} if local.exists() else {"name": name}


def sample(name: str, train: int, test: int, folder: Path) -> dict:
    """The `data` setting for a random sample of a named image set."""
    file = folder / f"{name}-{train}-{test}.npz"
    if not file.exists():
        source = Simulator().source(fl_core.Settings(data=named(name), model="mlp", rounds=1))
        arrays = {}
        for split, (x, y), count in (("train", source.train, train), ("test", source.test, test)):
            rows = np.random.default_rng(0).permutation(len(y))[:count]
            arrays |= {f"x_{split}": x[rows], f"y_{split}": y[rows]}
        folder.mkdir(parents=True, exist_ok=True)
        np.savez(file, **arrays)
    return {"name": name, "path": str(file)}

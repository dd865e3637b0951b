"""fl-hpo, through its command and through Python, beside pfl-research on the same work.

    python -m benchmarks.speed [--device cpu] [--seconds 20] [WORK ...]

Times are milliseconds for one round of one trial, start-up aside. Ours include data handling,
evaluation and, through `hpo run`, the database. For a study on a CPU the peer runs a process on
each core, or one process on all cores, whichever is faster.
"""

import argparse
import json
import multiprocessing
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import optuna
import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks import peers
from benchmarks.workloads import WORKS, command, rates, settings, timed, write
from fl_core import Compute, Objective, Settings, simulate
from fl_core.objective import Simulator
from fl_core.timing import pace


def peer_times(table: dict, device: str, rounds: int) -> tuple[float, float, np.ndarray]:
    """pfl's best seconds for a trial-round in a study, and alone; and its first round's move."""
    cores = torch.get_num_threads()
    if device != "cpu":
        alone, moved = peers.pfl(table, device, rounds, cores)
        return alone, alone, moved
    context = multiprocessing.get_context("spawn")
    with context.Pool(cores) as pool, context.Manager() as manager:
        each = pool.starmap(
            peers.pfl, [(table, device, rounds, 1, manager.Barrier(cores))] * cores, 1
        )
    with context.Pool(1) as pool:
        threaded, moved = pool.apply(peers.pfl, (table, device, rounds, cores))
    single = np.mean([seconds for seconds, _ in each])
    return min(single / cores, threaded), min(single, threaded), moved


def mismatch(table: dict, device: str, moved: np.ndarray) -> float:
    """How far our first round is from the peer's, relative to its length."""
    first = Settings(**table).replace({"rounds": 1, "horizon": table["rounds"]})
    model, _ = peers.prepared(first, device, 0)
    start = peers.vector(model)
    model.load_state_dict(simulate(first, device=device, precision="float32").weights)
    return float(
        np.linalg.norm((peers.vector(model) - start).numpy() - moved) / np.linalg.norm(moved)
    )


def gflop(table: dict) -> float:
    """The products in a trial-round, forward and backward."""
    model, [clients] = peers.prepared(Settings(**table), "cpu", 1)
    with FlopCounterMode(display=False) as counter:
        peers.loss(model, clients[0][0][0], clients[0][1][0]).backward()
    return counter.get_total_flops() * len(clients) * len(clients[0][0]) / 1e9


def measure(name: str, options: argparse.Namespace, folder: Path) -> dict:
    simulator = Simulator(Compute(options.device, options.engine))
    device, gpu = simulator.machine.device.type, simulator.machine.gpu
    table = settings(name, folder, gpu)
    base, flags = Settings(**table), ("--device", device, "--engine", options.engine, "--quiet")
    trials, engine = simulator.pack_size(base), simulator.task(base).engine
    study_rounds, alone_rounds = (
        min(2000, max(2, round(options.seconds / share / pace(simulator, base, count, 1).round)))
        for count, share in ((trials, 1), (1, 2))
    )
    del simulator

    file = write(
        folder, table | {"rounds": study_rounds, "search": {"client_lr": rates(trials)}}, name
    )
    wall, _ = command("run", "--study", file, *flags, folder=folder)
    stored = optuna.load_study(study_name=name, storage=f"sqlite:///{folder}/hpo.db").trials
    assert [trial.user_attrs["rounds_trained"] for trial in stored] == [study_rounds] * trials
    run = (max(t.datetime_complete for t in stored) - stored[0].datetime_start).total_seconds()
    objective = Objective(
        base.replace({"rounds": study_rounds}), device=device, engine=options.engine
    )
    objective({"rounds": 1, "local_steps": 1})
    python = timed(partial(objective.many, [{"client_lr": rate} for rate in rates(trials)]))
    del objective
    train = partial(command, "train", "--study", write(folder, table), *flags, folder=folder)
    alone = (
        train("--set", f"rounds={alone_rounds}")[0]
        - train("--set=rounds=1", "--set=local_steps=1")[0]
    )

    peer_rounds = 3 if gpu else max(1, min(200, alone_rounds // 4))
    peer_study, peer_alone, moved = peer_times(table, device, peer_rounds)
    ms = {
        "pfl": peer_study,
        "hpo run": run / trials / study_rounds,
        "Python": python / trials / study_rounds,
        "pfl alone": peer_alone,
        "hpo train": alone / alone_rounds,
        **({"graph baseline": peers.graphed(table, peer_rounds)} if gpu else {}),
    }
    return {
        "work": name,
        "engine": engine.name,
        "trials x rounds": f"{trials} x {study_rounds}",
        **{key: float(f"{1000 * seconds:.4g}") for key, seconds in ms.items()},
        "study speed-up": round(ms["pfl"] / ms["hpo run"], 2),
        "alone speed-up": round(ms["pfl alone"] / ms["hpo train"], 2),
        "start-up s": round(wall - run, 1),
        "GFLOP": round(gflop(table), 3),
        # The Transformer's dropout masks differ from the peer's.
        "mismatch": None
        if name == "transformer"
        else float(f"{mismatch(table, device, moved):.1g}"),
    }


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("works", nargs="*", default=list(WORKS))
    flags.add_argument("--device", default="auto")
    flags.add_argument("--engine", default="auto")
    flags.add_argument("--seconds", type=float, default=20, help="for each timing of a study")
    options = flags.parse_args()
    for name in options.works:
        with tempfile.TemporaryDirectory() as folder:
            print(json.dumps(measure(name, options, Path(folder))), flush=True)


if __name__ == "__main__":
    main()

"""Replay the samplers against fully trained tables, over many sampler seeds.

    python -m benchmarks.search [--seeds 40] [TASK ...]

Regret is the grid's best score minus the best one found. TPE and random get twice the rounds,
and are moved to the nearest grid point. The first call trains the tables.
"""

import argparse
import math
import tempfile
import time
from statistics import fmean

import hpo
from benchmarks.search_tables import HELD_OUT, TASKS, study, table
from hpo import search
from hpo.storage.points import Point
from hpo.study.labels import assignments


def nearest(space, params: dict) -> dict:
    def snap(grid, value):
        return value if value in grid else min(grid, key=lambda g: abs(math.log(g / value)))

    return {key: snap(space.axes[key].grid, value) for key, value in params.items()}


def replay(task: str, name: str, seed: int) -> tuple[float, float]:
    """The regret, and the share of the grid's rounds that was asked for."""
    scenario, history = study(task).scenario, []
    full, size = scenario.example.rounds, scenario.space.size
    sampler = search.sampler(name, scenario, None if name == "budget" else size // 10, seed, None)
    while proposals := sampler.propose(history, size):
        for proposal in proposals:
            rounds = proposal.rounds or full
            score = table(task, rounds)["scores"][
                assignments(nearest(scenario.space, proposal.params))
            ]
            state = "diverged" if score is None else "complete"
            facts = {"id": 0, "scenario": "", "run": "", "number": len(history), "rounds": rounds}
            history.append(
                Point(
                    proposal.params, proposal.kind, sampler=name, state=state, score=score, **facts
                )
            )
    best = max(score or 0 for score in table(task, full)["scores"].values())
    found = max(point.score or 0 for point in history if point.kind == "full")
    return best - found, sum(point.rounds for point in history) / (size * full)


def wall_time(task: str, sampler: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        hpo.run(study(task), sampler, f"sqlite:///{folder}/hpo.db", quiet=True)
        return time.perf_counter() - start


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("tasks", nargs="*", default=list(TASKS))
    flags.add_argument("--seeds", type=int, default=40)
    flags.add_argument("--wall", nargs="*", default=[], help="samplers to time for real as well")
    options = flags.parse_args()
    for task in options.tasks:
        cells = []
        for name in ("budget", "tpe", "random"):
            regrets, shares = zip(
                *(replay(task, name, s) for s in range(options.seeds)), strict=True
            )
            cells.append(
                f"{name} {max(shares):.2%}: {fmean(regrets):.2f} (worst {max(regrets):.2f})"
            )
        cells += [f"{name} takes {wall_time(task, name):.0f} s" for name in options.wall]
        print(f"{task}{' (held out)' * (task in HELD_OUT)}", *cells, sep=" | ", flush=True)


if __name__ == "__main__":
    main()

"""Many workers on one database, with sleeps in place of training.

python -m benchmarks.workers [starts] [throughput] [claims]
"""

import multiprocessing
import sys
import tempfile
import time
from statistics import median
from unittest import mock

from benchmarks import sleeper
from benchmarks.postgres import Server
from hpo.storage import queue

FORK = multiprocessing.get_context("fork")


def starts(databases: dict) -> None:
    for kind, new in databases.items():
        clean = 0
        for attempt in range(20):
            storage, gate = new(f"start{attempt}"), FORK.Barrier(16)
            team = [sleeper.start(storage, "--points", 70, before=gate.wait) for _ in range(16)]
            codes = [worker.join() or worker.exitcode for worker in team]
            clean += not any(codes) and not sleeper.audit(storage, 70)
        print(f"{kind}: all 16 workers started and finished {clean} times out of 20", flush=True)


def throughput(databases: dict, workers: int = 64, points: int = 490, seconds: float = 30) -> None:
    storage, gate = databases["PostgreSQL"]("throughput"), FORK.Barrier(workers + 1)
    flags = "--points", points, "--seconds", seconds, "--pack", 4
    team = [sleeper.start(storage, *flags, ready=gate.wait) for _ in range(workers)]
    gate.wait()
    start = time.perf_counter()
    codes = [worker.join() or worker.exitcode for worker in team]
    wall = time.perf_counter() - start
    assert not any(codes) and not sleeper.audit(storage, points)
    print(f"{workers} workers, {points} trials of {seconds} s: {wall:.1f} s, "
          f"{points * seconds / workers / wall:.1%} of linear", flush=True)  # fmt: skip


def claims(databases: dict) -> None:
    claim, times = queue.claim, []

    def clocked(*arguments):
        start, found = time.perf_counter(), claim(*arguments)
        times.append(1000 * (time.perf_counter() - start))
        return found

    for kind, new in databases.items():
        for points in (490, 4900):
            times.clear()
            flags = ["--storage", new(f"claims{points}"), "--points", str(points)]
            with mock.patch.object(queue, "claim", clocked):
                sleeper.work(sleeper.parser().parse_args(flags))
            print(f"{kind}, {points} points: a claim of 4 takes {median(times[:50]):.1f} ms at "
                  f"first and {median(times[-50:]):.1f} ms at last", flush=True)  # fmt: skip


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, Server() as server:
        kinds = {
            "SQLite": lambda name: f"sqlite:///{folder}/{name}.db",
            "PostgreSQL": server.database,
        }
        for check in sys.argv[1:] or ("starts", "throughput", "claims"):
            globals()[check](kinds)

"""Eight workers run the 490 points through kills, freezes past the lease, and database restarts.

    python -m benchmarks.soak [--faults 200] [--seed 0]

A "restart" of SQLite holds the file's exclusive lock for longer than a lease.
"""

import argparse
import os
import random
import signal
import sqlite3
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing

from benchmarks import sleeper
from benchmarks.postgres import Server

LEASE = 1.5
GAP = 0.4  # mean seconds between faults


def _deck(faults: int, rng: random.Random) -> list[str]:
    """One of each kind first, so that a short soak meets them all."""
    kinds = ["kill", "freeze", "term", "restart"]
    return (kinds + rng.choices(kinds, [10, 7, 2, 1], k=faults))[:faults]


def soak(storage: str, server: Server | None, faults: int, seed: int, points: int = 490) -> dict:
    rng, workers, frozen, done = random.Random(seed), [], {}, Counter()
    # Long enough that the faults end before the work does.
    seconds = 6 * faults * GAP / points
    flags = "--points", points, "--seconds", seconds, "--lease", LEASE, "--checkpoint-every", 0.3

    dismissed = set()

    def tend(replace: bool = True) -> None:
        for worker, until in list(frozen.items()):
            if time.monotonic() > until:
                if worker.exitcode is None:
                    os.kill(worker.pid, signal.SIGCONT)
                del frozen[worker]
        done["workers that exited with an error"] += sum((w.exitcode or 0) > 0 for w in workers)
        workers[:] = [worker for worker in workers if worker.exitcode is None]
        while replace and len(workers) < 8:
            workers.append(sleeper.start(storage, *flags))

    tend()
    for fault in _deck(faults, rng):
        time.sleep(rng.uniform(0.02, 2 * GAP))
        if any(worker.exitcode == 0 and worker not in dismissed for worker in workers):
            break  # the grid is finished
        tend()
        victim = rng.choice([worker for worker in workers if worker not in frozen] or workers)
        done[fault] += 1
        if fault == "restart":
            _outage(storage, server)
        elif fault == "freeze":
            os.kill(victim.pid, signal.SIGSTOP)
            frozen[victim] = time.monotonic() + rng.uniform(1.2, 2.5) * LEASE
        else:
            os.kill(victim.pid, signal.SIGKILL if fault == "kill" else signal.SIGTERM)
            os.kill(victim.pid, signal.SIGCONT)
            frozen.pop(victim, None)
            dismissed.add(victim)
    tend()
    deadline = time.monotonic() + 60 + points * seconds
    while workers and time.monotonic() < deadline:
        time.sleep(0.1)
        tend(replace=False)
    stuck = ["workers did not finish"] * bool(workers)
    for worker in workers:
        worker.kill()
    return {"faults": dict(done), "wrong": stuck + sleeper.audit(storage, points)}


def _outage(storage: str, server: Server | None) -> None:
    if server:
        server.crash()
        time.sleep(1.2 * LEASE)
        server.start()
        return
    with closing(sqlite3.connect(storage.removeprefix("sqlite:///"), timeout=0.2)) as connection:
        try:
            connection.execute("BEGIN EXCLUSIVE")
        except sqlite3.OperationalError:
            return  # a frozen worker is holding the lock already
        time.sleep(1.2 * LEASE)


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("--faults", type=int, default=200)
    flags.add_argument("--seed", type=int, default=0)
    options = flags.parse_args()
    with tempfile.TemporaryDirectory() as folder, Server() as server:
        reports = {
            "SQLite": soak(f"sqlite:///{folder}/soak.db", None, options.faults, options.seed),
            "PostgreSQL": soak(server.database("soak"), server, options.faults, options.seed),
        }
    for name, report in reports.items():
        print(name, report["faults"], report["wrong"] or "every point ended exactly once")
    sys.exit(any(report["wrong"] for report in reports.values()))


if __name__ == "__main__":
    main()

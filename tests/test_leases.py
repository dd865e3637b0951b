"""Every point ends exactly once, whatever dies. Sleeps stand in for training."""

import multiprocessing
import os
import signal
import socket
import sqlite3
import threading
import time
import uuid
from contextlib import closing
from pathlib import Path
from shutil import copy
from unittest import mock

import pytest
import sqlalchemy as sa

import hpo
from benchmarks import sleeper
from benchmarks.postgres import Server
from benchmarks.soak import soak
from fl_core import InputError
from hpo.storage import checkpoints, schema
from hpo.storage.database import Database, DiskFull
from hpo.storage.ledger import Ledger
from tests.commands import until

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def points(storage, count=14):
    return hpo.results(sleeper.study(count), storage).trials


def work(storage, *flags):
    sleeper.work(sleeper.parser().parse_args(["--storage", storage, *map(str, flags)]))


def finish(*processes):
    for process in processes:
        process.join(90)
    assert [process.exitcode for process in processes] == [0] * len(processes)


def some(storage, condition):
    return until(lambda: [point for point in points(storage) if condition(point)])


def test_sixteen_workers_start_together_on_an_empty_database(storage):
    gate = multiprocessing.get_context("fork").Barrier(16)
    finish(*[sleeper.start(storage, "--points", 70, before=gate.wait) for _ in range(16)])
    assert sleeper.audit(storage, 70) == []


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_a_short_soak(kind, tmp_path, request):
    if kind == "sqlite":
        report = soak(f"sqlite:///{tmp_path}/soak.db", None, faults=16, seed=4, points=70)
    else:
        request.getfixturevalue("postgres")  # only to skip without one: this test crashes its own
        with Server() as server:
            report = soak(server.database("soak"), server, faults=16, seed=4, points=70)
    assert report["wrong"] == []
    assert {"kill", "freeze", "restart"} <= report["faults"].keys()


def test_grid_and_tpe_workers_share_one_total(storage):
    flags = "--points", 70, "--trials", 30, "--seconds", 0.05
    finish(
        *[sleeper.start(storage, *flags, "--sampler", s) for s in ("grid", "tpe", "tpe", "grid")]
    )
    begun = [point for point in points(storage, 70) if point.number is not None]
    assert sorted(point.number for point in begun) == list(range(30))
    assert {point.state for point in begun} == {"complete"}
    assert len({point.run for point in begun}) == 30


def test_a_frozen_worker_loses_its_points_and_cannot_write_them(storage):
    flags = "--points", 14, "--lease", 1, "--checkpoint-every", 0
    frozen = sleeper.start(storage, *flags, "--seconds", 0.5)
    some(storage, lambda point: point.rounds_trained)
    with closing(Database(storage)) as database:  # between its transactions
        database.transact(lambda _: os.kill(frozen.pid, signal.SIGSTOP))
    thaw = threading.Timer(8, os.kill, (frozen.pid, signal.SIGCONT))  # if it holds a read lock
    thaw.start()
    work(storage, *flags)
    thaw.cancel()
    os.kill(frozen.pid, signal.SIGCONT)
    finish(frozen)
    assert sleeper.audit(storage, 14) == []


def test_sigterm_checkpoints_and_releases_at_once(storage):
    worker = sleeper.start(storage, "--points", 14, "--seconds", 0.5)
    some(storage, lambda point: point.state == "running")
    time.sleep(0.35)
    worker.terminate()
    finish(worker)
    begun = [point for point in points(storage) if point.number is not None]
    assert {(p.state, bool(p.checkpoint)) for p in begun if not p.ended} == {("waiting", True)}
    work(storage, "--points", 14)
    assert sleeper.audit(storage, 14) == []


def test_a_point_that_kills_its_workers_fails_alone_and_is_retried(storage):
    scenario = sleeper.study(14).scenario
    poison = sleeper.score(scenario.settings(scenario.space.first))
    deaths = 0
    while True:
        worker = sleeper.start(storage, "--points", 14, "--pack", 14, "--poison", poison)
        worker.join()
        if worker.exitcode == 0:
            break
        assert (deaths := deaths + 1) < 9
    (failed,) = [point for point in points(storage) if point.state != "complete"]
    assert (failed.params, failed.state, failed.crashes) == (scenario.space.first, "failed", 3)
    assert "worker died" in failed.error
    work(storage, "--points", 14)
    assert sleeper.audit(storage, 14) == []


def test_packs_shrink_so_that_no_worker_idles(storage):
    gate = multiprocessing.get_context("fork").Barrier(2)
    first = sleeper.start(storage, "--points", 14, "--seconds", 5, "--pack", 1, ready=gate.wait)
    gate.wait()
    some(storage, lambda point: point.state == "running")
    second = sleeper.start(storage, "--points", 14, "--seconds", 5, "--pack", 100)
    running = until(lambda: (n := sum(p.state == "running" for p in points(storage))) > 1 and n)
    first.kill(), second.kill()
    assert running == 1 + 7


def test_a_worker_waits_out_an_outage_with_its_results(postgres):
    with Server() as server:
        storage = server.database("outage")
        worker = sleeper.start(storage, "--points", 14, "--seconds", 0.1, "--lease", 1)
        some(storage, lambda point: point.state == "running")
        server.crash()
        time.sleep(2.5)
        server.start()
        finish(worker)
        assert sleeper.audit(storage, 14) == []


def test_a_large_checkpoint_is_chunked(storage, monkeypatch):
    monkeypatch.setattr(checkpoints, "CHUNK_BYTES", 1000)
    work(storage, "--points", 14)
    point, data = points(storage)[0], os.urandom(3500)
    with closing(Database(storage)) as database:
        name = database.transact(lambda c: checkpoints.write(c, point, data))
        stored = mock.Mock(id=point.id, checkpoint=name)
        assert database.transact(lambda c: checkpoints.read(c, stored)) == data
        assert len(database.transact(lambda c: c.execute(sa.select(schema.chunks)).all())) == 4


def test_a_full_disk_is_a_clear_error_and_loses_no_finished_trial(tmp_path, monkeypatch):
    storage, record, recorded = f"sqlite:///{tmp_path}/full.db", Ledger.record, []

    def on_a_full_disk(self, ended):
        def limit(connection, *_):
            connection.exec_driver_sql("PRAGMA max_page_count = 1")

        sa.event.listen(self.database.engine, "begin", limit)
        recorded.extend(ended)
        return record(self, ended)

    with (
        mock.patch.object(Ledger, "record", on_a_full_disk),
        pytest.raises(DiskFull, match="is full"),
    ):
        work(storage, "--points", 70, "--pack", 70)
    assert len(recorded) == 70
    monkeypatch.setattr(sleeper.Sleeping, "advance", lambda _: pytest.fail("trained again"))
    work(storage, "--points", 70, "--pack", 70)
    assert sleeper.audit(storage, 70) == []
    assert not list(Path("state").rglob("*.json"))


def test_a_second_host_is_refused_on_sqlite_but_a_copy_opens(tmp_path, monkeypatch):
    storage, flags = f"sqlite:///{tmp_path}/one.db", ("--points", 14, "--lease", 2)
    worker = sleeper.start(storage, *flags, "--seconds", 20)
    some(storage, lambda point: point.state == "running")
    monkeypatch.setattr(socket, "gethostname", lambda: "elsewhere")
    with pytest.raises(InputError, match=r"in use on the host .* postgresql://"):
        work(storage, *flags)
    with closing(sqlite3.connect("one.db", timeout=30)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        copy("one.db", "two.db")
    worker.kill()
    work("sqlite:///two.db", *flags)
    assert sleeper.audit("sqlite:///two.db", 14) == []


def test_a_newer_format_is_refused(storage):
    with closing(Database(storage)) as database:
        database.transact(lambda c: c.execute(schema.formats.update().values(version=2)))
    with pytest.raises(InputError, match="newer fl-hpo"):
        Database(storage)


def test_a_stored_worker_id_is_never_used_as_a_path(storage):
    work(storage, "--points", 14)
    row = {"host": socket.gethostname(), "pid": 1, "device": "", "scenario": "", "expires": 0}
    row |= dict.fromkeys(("done", "left", "rate"), 0)
    with closing(Database(storage)) as database:
        for id in ("../x", uuid.uuid4().hex):
            database.transact(lambda c, id=id: c.execute(schema.workers.insert(), row | {"id": id}))
    work(storage, "--points", 28)
    assert sum(point.state == "complete" for point in points(storage, 28)) == 28

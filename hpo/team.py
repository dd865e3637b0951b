"""Workers on this host: one in this process, and any others in processes of their own."""

import contextlib
import multiprocessing
import signal
import threading
from collections.abc import Iterator, Sequence
from dataclasses import replace

from fl_core.compute import Compute
from hpo.storage.address import Address
from hpo.storage.database import Database
from hpo.storage.queue import Sampler
from hpo.study.study import Study
from hpo.worker import Timing, Worker

_LEAVING_SECONDS = 60  # for the last checkpoint


def seats(compute: Compute, workers: int | None) -> list[Compute]:
    """A device for each worker. By default there is one for each GPU."""
    from fl_core.engine.machine import gpus

    named = compute.device.lower()
    devices = (gpus() if named in ("auto", "cuda") else []) or [named]
    count = len(devices) if workers is None else workers
    return [replace(compute, device=devices[i % len(devices)]) for i in range(count)]


@contextlib.contextmanager
def stopping_on_signals(worker: Worker) -> Iterator[None]:
    """Ctrl-C and SIGTERM ask the worker to checkpoint and leave."""
    main = threading.current_thread() is threading.main_thread()
    signals = (signal.SIGINT, signal.SIGTERM) if main else ()
    # A handler must not take the event's lock, which the interrupted code may hold.
    before = [
        signal.signal(s, lambda *_: threading.Thread(target=worker.stop.set).start())
        for s in signals
    ]
    try:
        yield
    finally:
        for number, handler in zip(signals, before, strict=True):
            signal.signal(number, handler)


@contextlib.contextmanager
def helpers(
    study: Study, samplers: Sequence[Sampler], computes: Sequence[Compute], address: Address,
    timing: Timing, first: Worker,
) -> Iterator[None]:  # fmt: skip
    """More workers, which leave when `first` does. The address goes to them through a pipe."""
    context = multiprocessing.get_context("spawn")
    processes = [
        context.Process(target=_help, args=(study, samplers, compute, address, timing))
        for compute in computes
    ]

    def dismiss() -> None:
        first.stop.wait()
        for process in processes:
            process.terminate()

    for process in processes:
        process.start()
    threading.Thread(target=dismiss, daemon=True).start()
    try:
        yield
    finally:
        first.stop.set()
        for process in processes:
            process.join(_LEAVING_SECONDS)
            process.kill()


def _help(
    study: Study, samplers: Sequence[Sampler], compute: Compute, address: Address, timing: Timing
) -> None:
    with contextlib.suppress(KeyboardInterrupt):
        from fl_core.objective import Simulator

        worker = Worker(study, samplers, Simulator(compute), timing)
        with stopping_on_signals(worker):
            worker.work(Database(address))

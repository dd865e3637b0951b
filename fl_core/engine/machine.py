"""The device that a process computes on: its memory, its cores and its numeric modes."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

import psutil
import torch

from fl_core.compute import Compute
from fl_core.errors import InputError

T = TypeVar("T")
R = TypeVar("R")


def gpus() -> list[str]:
    return [f"cuda:{index}" for index in range(torch.cuda.device_count())]


def _device(name: str) -> torch.device:
    name = name.lower()
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    name = "cuda:0" if name == "cuda" else name
    if name not in (present := ["cpu", *gpus()]):
        raise InputError(f'there is no device "{name}" here; choose from {", ".join(present)}')
    return torch.device(name)


class Machine:
    """On a CPU each core trains its own lanes, which beats splitting small kernels between them."""

    def __init__(self, compute: Compute) -> None:
        self.device = _device(compute.device)
        self.gpu = self.device.type == "cuda"
        self.cores = compute.threads or torch.get_num_threads()
        self.threads = 1 if self.gpu else self.cores
        self._pool = ThreadPoolExecutor(self.threads)
        if self.gpu:
            properties = torch.cuda.get_device_properties(self.device)
            self.name, self.memory = properties.name, properties.total_memory
            self.bfloat16 = properties.major >= 8 and compute.precision != "float32"
        else:
            self.name, self.memory = "cpu", psutil.virtual_memory().total
            self.bfloat16 = compute.precision == "bfloat16"

    @contextmanager
    def working(self) -> Iterator[None]:
        """Modes for training. The process's own are put back afterwards."""
        before = torch.get_num_threads()
        torch.set_num_threads(1)  # idle OpenMP threads would spin on the cores that lanes need
        try:
            if not self.gpu:
                yield
                return
            with (
                torch.cuda.device(self.device),
                torch.backends.cudnn.flags(True, deterministic=True, allow_tf32=False),
            ):
                yield
        finally:
            torch.set_num_threads(before)

    def map(self, work: Callable[[T], R], items: list[T], serial: bool) -> Iterable[R]:
        """`work` on every item, with results in order. Spare cores go to the kernels."""
        if self.gpu:
            return map(work, items)
        spare = self.cores if serial else max(1, self.cores // len(items))

        def on_thread(item: T) -> R:
            if torch.get_num_threads() != spare:
                torch.set_num_threads(spare)
            torch.set_flush_denormal(True)  # decayed rates make many, and they are slow
            return work(item)

        if serial:
            return (self._pool.submit(on_thread, item).result() for item in items)
        return self._pool.map(on_thread, items)

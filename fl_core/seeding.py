"""Making repeatable what a user's code draws from the global generators."""

import pickle
import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

CPU = torch.device("cpu")


def _generators(device: torch.device) -> list[torch.Generator]:
    of_gpu = [torch.cuda.default_generators[device.index]] if device.type == "cuda" else []
    return [torch.default_generator, *of_gpu]


def random_state(device: torch.device) -> tuple[object, ...]:
    """A value that changes whenever a number is drawn."""
    of_torch = [generator.get_state().numpy().tobytes() for generator in _generators(device)]
    return *of_torch, random.getstate(), pickle.dumps(np.random.get_state())


@contextmanager
def seeded(seed: int, device: torch.device = CPU) -> Iterator[None]:
    """Seed PyTorch, Python and NumPy for the block, and then put their states back."""
    of_torch = {generator: generator.get_state() for generator in _generators(device)}
    of_python, of_numpy = random.getstate(), np.random.get_state()
    for generator in of_torch:
        generator.manual_seed(seed % 2**32)
    random.seed(seed)
    np.random.seed(seed % 2**32)
    try:
        yield
    finally:
        for generator, state in of_torch.items():
            generator.set_state(state)
        random.setstate(of_python)
        np.random.set_state(of_numpy)

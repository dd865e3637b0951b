"""Random streams, keyed so that neither client order nor a rate changes a draw."""

from typing import Literal, get_args

import numpy as np

Purpose = Literal["test", "validation", "partition", "cohort", "batches", "dropout", "probe"]
_NUMBERS = {purpose: number for number, purpose in enumerate(get_args(Purpose))}


def stream(seed: int, purpose: Purpose, *key: int) -> np.random.Generator:
    spawn_key = (_NUMBERS[purpose], *key)
    return np.random.default_rng(np.random.SeedSequence(seed % 2**64, spawn_key=spawn_key))

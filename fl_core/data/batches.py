"""Which clients train in a round, and on which samples. All trials of a pack share these draws."""

from dataclasses import dataclass

import numpy as np

from fl_core.data.federated import VIEWS, FederatedData
from fl_core.settings import Settings
from fl_core.streams import stream

# The fields of a draw. COUNT and NOISE hold one number for the whole batch.
ROWS, VIEW, COUNT, NOISE = range(4)


@dataclass(frozen=True)
class Visit:
    """One client's local training in one round.

    `draws` is [steps, field, batch]. A short batch is filled up with samples that do not count.
    """

    client: int
    share: float  # p_i
    draws: np.ndarray
    steps_per_epoch: int


def cohort(data: FederatedData, settings: Settings, r: int, least_batch: int) -> list[Visit]:
    """The round's clients, most steps first. Last batches under `least_batch` are dropped."""
    rng = stream(settings.seed, "cohort", r)
    clients = np.sort(rng.choice(len(data.sizes), settings.per_round, replace=False))
    shares = data.sizes[clients] / data.sizes[clients].sum()
    visits = [
        _visit(data, settings, r, int(client), float(share), least_batch)
        for client, share in zip(clients, shares, strict=True)
    ]
    return sorted(visits, key=lambda visit: -len(visit.draws))


def batch_width(data: FederatedData, settings: Settings) -> int:
    return min(settings.batch_size, data.largest)


def _visit(
    data: FederatedData, settings: Settings, r: int, client: int, share: float, least: int
) -> Visit:
    rng = stream(settings.seed, "batches", r, client)
    rows, width = data.clients[client], batch_width(data, settings)
    counts = np.minimum(width, len(rows) - np.arange(0, len(rows) - least + 1, width))
    steps = settings.local_steps or len(counts) * (settings.local_epochs or 0)
    epochs = np.stack([rng.permutation(rows) for _ in range(-(-steps // len(counts)))])
    epoch, batch = np.divmod(np.arange(steps), len(counts))
    draws = np.zeros((steps, 4, width), np.int64)
    draws[:, ROWS] = epochs[epoch[:, None], (batch[:, None] * width + np.arange(width)) % len(rows)]
    draws[:, COUNT] = counts[batch, None]
    draws[:, NOISE] = rng.integers(2**31, size=(steps, 1))
    if data.augment:
        draws[:, VIEW] = rng.integers(VIEWS, size=(steps, width))
    return Visit(client, share, draws, len(counts))


def side_by_side(visits: list[Visit]) -> np.ndarray:
    """[steps, field, client, batch]. A client that has finished repeats a batch with count 0."""
    steps = max(len(visit.draws) for visit in visits)
    draws = np.stack([v.draws[np.arange(steps).clip(max=len(v.draws) - 1)] for v in visits], 2)
    for column, visit in enumerate(visits):
        draws[len(visit.draws) :, COUNT, column] = 0
    return draws

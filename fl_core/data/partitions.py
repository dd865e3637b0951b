"""Ways to deal the training samples to clients. Each returns one array of rows for each client."""

import heapq
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.random import Generator

from fl_core import code
from fl_core.errors import InputError
from fl_core.parts import Part

ARGUMENTS = ("labels", "clients", "rng", "owners")
_LEAST = 10  # samples of a Dirichlet client
_DRAWS = 100

Pieces = list[np.ndarray]


def deal(part: Part, offered: dict[str, Any]) -> Pieces:
    """Run a partition, and refuse a result that is not one."""
    if part.own:
        code.check_arguments(part, ARGUMENTS)
    with code.blamed(f'partition "{part.name}" failed'):
        pieces = [np.asarray(p) for p in code.call(code.load(part), offered, part.constants)]
    samples, clients = len(offered["labels"]), offered["clients"]
    if part.name != "natural" and len(pieces) != clients:
        raise InputError(f'partition "{part.name}" made {len(pieces)} clients, not {clients}')
    if not all(piece.size for piece in pieces):
        raise InputError(
            f'partition "{part.name}" left a client without samples: there are {samples} for '
            f"{clients} clients; set fewer clients"
        )
    rows = np.concatenate(pieces)
    if rows.dtype.kind not in "iu" or rows.ndim > 1 or not 0 <= rows.min() <= rows.max() < samples:
        raise InputError(f'partition "{part.name}" must return row numbers from 0 to {samples - 1}')
    if np.bincount(rows).max() > 1:
        raise InputError(f'partition "{part.name}" gave one sample to two clients')
    return pieces


def iid(labels: np.ndarray, clients: int, rng: Generator) -> Pieces:
    return np.array_split(rng.permutation(len(labels)), clients)


def dirichlet(labels: np.ndarray, clients: int, rng: Generator, *, alpha: float) -> Pieces:
    """FedMA's split by class, redrawn until all clients have ten samples, and else repaired."""
    _need(len(labels), _LEAST, clients, "dirichlet")
    classes = _groups(labels)
    for _ in range(_DRAWS):
        counts = _dirichlet_counts([len(rows) for rows in classes], clients, rng, alpha)
        if counts.sum(0).min() >= _LEAST:
            break
    owners = np.empty(len(labels), np.int64)
    for rows, shares in zip(classes, counts, strict=True):
        owners[rng.permutation(rows)] = np.arange(clients).repeat(shares)
    pieces = np.split(owners.argsort(kind="stable"), counts.sum(0).cumsum()[:-1])
    return pieces if counts.sum(0).min() >= _LEAST else _repaired(pieces, rng)


def _dirichlet_counts(sizes: list[int], clients: int, rng: Generator, alpha: float) -> np.ndarray:
    counts = np.zeros((len(sizes), clients), np.int64)
    held = np.zeros(clients, np.int64)
    for row, size in zip(counts, sizes, strict=True):
        hungry = held < sum(sizes) / clients
        shares = rng.dirichlet(np.full(clients, alpha)) * hungry
        shares = shares / shares.sum() if shares.sum() > 0 else hungry / hungry.sum()
        cuts = np.floor(shares.cumsum()[:-1] * size).astype(np.int64)
        row[:] = np.diff(cuts, prepend=0, append=size)
        held += row
    return counts


def _repaired(pieces: Pieces, rng: Generator) -> Pieces:
    """Move random samples from the largest client to the smallest, lowest id on ties."""
    rows = [rng.permutation(piece).tolist() for piece in pieces]
    largest = sorted((-len(held), i) for i, held in enumerate(rows) if len(held) > _LEAST)
    smallest = sorted((len(held), i) for i, held in enumerate(rows) if len(held) < _LEAST)
    while smallest:
        (_, giver), (_, taker) = largest[0], heapq.heappop(smallest)
        rows[taker].append(rows[giver].pop())
        heapq.heapreplace(largest, (-len(rows[giver]), giver))
        if len(rows[taker]) < _LEAST:
            heapq.heappush(smallest, (len(rows[taker]), taker))
    return [np.array(held) for held in rows]


def shards(labels: np.ndarray, clients: int, rng: Generator) -> Pieces:
    """Two shards of the data, sorted by label, for each client."""
    _need(len(labels), 2, clients, "shards")
    return _deal_shards(labels, np.full(clients, 2), rng)


def unequal_shards(labels: np.ndarray, clients: int, rng: Generator) -> Pieces:
    """Twelve shards a client on average: one each, the rest by draws from 1 to 30."""
    _need(len(labels), 12, clients, "unequal-shards")
    draws = rng.integers(1, 31, clients)
    counts, remainders = np.divmod(draws * 11 * clients, draws.sum())
    counts[(-remainders).argsort(kind="stable")[: 11 * clients - counts.sum()]] += 1
    return _deal_shards(labels, counts + 1, rng)


def _deal_shards(labels: np.ndarray, counts: np.ndarray, rng: Generator) -> Pieces:
    cut = np.array_split(labels.argsort(kind="stable"), counts.sum())
    hands = np.split(rng.permutation(len(cut)), counts.cumsum()[:-1])
    return [np.concatenate([cut[shard] for shard in hand]) for hand in hands]


def contiguous(labels: np.ndarray, clients: int, *, size: int | None) -> Pieces:
    """Consecutive runs of `size` samples, dropping the rest; by default near-equal runs of all."""
    _need(len(labels), size or 1, clients, "contiguous")
    return np.array_split(np.arange(size * clients if size else len(labels)), clients)


def natural(owners: np.ndarray | None) -> Pieces:
    if owners is None:
        raise InputError(
            'partition "natural" needs a client for each sample: data.client in a table, '
            "client_train in an .npz, or one Dataset for each client"
        )
    return _groups(owners)


def _groups(values: Sequence[Any] | np.ndarray) -> Pieces:
    """The rows of each distinct value, in sorted order."""
    sizes = np.unique(values, return_counts=True)[1]
    return np.split(np.argsort(values, kind="stable"), sizes.cumsum()[:-1])


def _need(samples: int, each: int, clients: int, name: str) -> None:
    if samples < each * clients:
        raise InputError(
            f'partition "{name}" needs {each} samples for each of the {clients} clients, and there '
            f"are {samples}; set clients to {max(samples // each, 1)} or fewer"
        )

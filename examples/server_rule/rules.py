"""A server rule, a schedule and a partition of one's own."""

import numpy as np


def lion(update, state, beta=0.9):
    """Step along the sign of a moving average. Tensors have one row for each trial."""
    average = beta * state.get("average", 0) + (1 - beta) * update
    return 0.01 * average.sign(), {"average": average}


def warm_up(r, horizon, rounds=3):
    """The factor on the initial rate in round r: up for a few rounds, then down."""
    return min((r + 1) / rounds, max(0, 1 - r / horizon))


def by_label(labels, clients, rng, noise=2.0):
    """Each client gets samples of neighbouring labels. Returns each client's row numbers."""
    order = np.argsort(labels + noise * rng.standard_normal(len(labels)))
    return np.array_split(order, clients)

"""Round schedules: the factor on the initial rate in round r = 0 … R − 1.

A schedule works on one trial's plain numbers, so trials with different schedules share a pack.
It is passed the arguments that it names. `state` is a dictionary that it may change.
"""

import math
from typing import Any

ARGUMENTS = ("r", "horizon", "rate", "state")
# The server's schedule runs after the clients, and may also name what they did.
SIGNALS = (
    "loss",  # the round's training loss
    "client_norm2",  # Σ p_i·|D_i|²
    "direction_norm2",  # |direction|² of the server rule
    "alignment",  # <D_r, D_(r−1)>, 0 in the first round
)
SERVER_ARGUMENTS = (*ARGUMENTS, *SIGNALS, "momentum")  # the server rule's constant, or None
PLATEAU_START: dict[str, Any] = {"best": 1e30, "stale": 0.0, "scale": 1.0}


def con() -> float:
    return 1.0


def lin(r: int, horizon: int) -> float:
    return max(0.0, 1 - r / horizon)


def exp(r: int, horizon: int, *, gamma: float) -> float:
    return math.exp(-gamma * r / horizon)


def cos(r: int, horizon: int) -> float:
    return (1 + math.cos(math.pi * min(r / horizon, 1))) / 2


def staircase(r: int, *, factor: float, step: int) -> float:
    return factor ** (r // step)


def floored(r: int, *, decay: float, floor: float) -> float:
    return max(floor, decay**-r)


def plateau(loss: float, state: dict[str, Any], *, factor: float, patience: int) -> float:
    """A cut that this round's loss earns applies from the next round."""
    before = PLATEAU_START | state
    state.update(after_loss(loss, before, factor, patience))
    return before["scale"]


def after_loss(loss: Any, state: dict[str, Any], factor: Any, patience: int) -> dict[str, Any]:
    """PyTorch's plateau rule, without branches so that it serves numbers and tensors."""
    best = state["best"]
    better = 1.0 * (loss < best * (1 - 1e-4))
    stale = (state["stale"] + 1) * (1 - better)
    cut = 1.0 * (stale > patience)
    return {
        "best": better * loss + (1 - better) * best,
        "stale": stale * (1 - cut),
        "scale": state["scale"] * factor**cut,
    }


def fedexp(
    client_norm2: float,
    direction_norm2: float,
    momentum: float | None,
    state: dict[str, float],
    *,
    eps: float,
) -> float:
    """FedExP, or with server momentum FedExP-M (Jhunjhunwala et al.)."""
    state["m"] = client_norm2 + (momentum or 0) / 2 * state.get("m", 0)
    eta = state["m"] / (2 * (direction_norm2 + eps))
    return max(1.0, eta) if momentum is None else eta


def fedhyper(alignment: float, rate: float, state: dict[str, float], *, bound: float) -> float:
    """FedHyper-G (Wang et al.): eta_g = clip(eta_g + <D_r, D_(r−1)>, 1/bound, bound)."""
    state["eta"] = min(max(state.get("eta", rate) + alignment, 1 / bound), bound)
    return state["eta"] / rate

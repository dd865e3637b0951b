"""Server optimisers (Malan et al.; Reddi et al., "Adaptive Federated Optimization").

A rule maps the round's aggregate `update` D, [trials, parameters], and its own `state` to a
direction and a new state; the round then sets `w += eta_g * direction`. The state is empty in
the first round. Constants arrive as [trials, 1].
"""

from torch import Tensor

Memory = dict[str, Tensor]
Step = tuple[Tensor, Memory]

ARGUMENTS = ("update", "state", "weights", "r")


def fedavg(update: Tensor) -> Step:
    return update, {}


def fedavgm(update: Tensor, state: Memory, *, momentum: Tensor) -> Step:
    """v = momentum·v + D. The rate stays outside the buffer, which matters once it decays."""
    v = momentum * state.get("v", 0) + update
    return v, {"v": v}


def fedadam(update: Tensor, state: Memory, *, b1: Tensor, b2: Tensor, tau: Tensor) -> Step:
    """v = b2·v + (1 − b2)·D², from tau², without bias correction."""
    v = b2 * state.get("v", tau**2) + (1 - b2) * update**2
    return _adaptive(update, state, v, b1, tau)


def fedyogi(update: Tensor, state: Memory, *, b1: Tensor, b2: Tensor, tau: Tensor) -> Step:
    """v −= (1 − b2)·D²·sign(v − D²)."""
    v, square = state.get("v", tau**2), update**2
    return _adaptive(update, state, v - (1 - b2) * square * (v - square).sign(), b1, tau)


def fedadagrad(update: Tensor, state: Memory, *, tau: Tensor) -> Step:
    """v += D², with no first moment."""
    v = state.get("v", tau**2) + update**2
    return update / (v.sqrt() + tau), {"v": v}


def _adaptive(update: Tensor, state: Memory, v: Tensor, b1: Tensor, tau: Tensor) -> Step:
    m = b1 * state.get("m", 0) + (1 - b1) * update
    return m / (v.sqrt() + tau), {"m": m, "v": v}

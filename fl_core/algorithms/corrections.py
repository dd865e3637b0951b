"""Terms added to each local gradient against client drift.

`anchor` is fixed for the round: the server's weights for FedProx, c − c_i for SCAFFOLD.
"""

from torch import Tensor

from fl_core.algorithms.optimisers import Constant, plus


def none(g: Tensor, w: Tensor, anchor: Tensor) -> Tensor:
    return g


def fedprox(g: Tensor, w: Tensor, anchor: Tensor, *, mu: Constant) -> Tensor:
    """Li et al.: g + mu·(w_i − w)."""
    return plus(g, mu, w - anchor)


def scaffold(g: Tensor, w: Tensor, anchor: Tensor) -> Tensor:
    """Karimireddy et al.: g + c − c_i."""
    return g + anchor


def control_change(c: Tensor, delta: Tensor, steps: int, rate: Tensor) -> Tensor:
    """What SCAFFOLD adds to c_i: −c − D_i/(k·eta_l), or nothing where the rate is zero."""
    return (-c - delta / (steps * rate)).where(rate > 0, 0)

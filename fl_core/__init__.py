"""A federated-learning simulator that trains many clients of many trials in one step.

Importing this package does not import torch; `simulate` and `Objective` do, on first use.
"""

from typing import TYPE_CHECKING, Any

from fl_core.compute import Compute
from fl_core.errors import InputError
from fl_core.runs import Result
from fl_core.settings import Settings

if TYPE_CHECKING:
    from fl_core.objective import Objective, simulate

__all__ = ["Compute", "InputError", "Objective", "Result", "Settings", "simulate"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'fl_core' has no attribute {name!r}")
    from fl_core import objective

    return getattr(objective, name)

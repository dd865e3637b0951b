"""Tuning federated learning with Optuna, on the batched simulator `fl_core`.

The names are imported on first use, so that the command line starts quickly.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hpo.study.file import load as load
    from hpo.study.study import Study as Study
    from hpo.tuning import Outcome as Outcome
    from hpo.tuning import confirm as confirm
    from hpo.tuning import results as results
    from hpo.tuning import run as run

_HOMES = {
    "load": "hpo.study.file",
    "Study": "hpo.study.study",
    "Outcome": "hpo.tuning",
    "run": "hpo.tuning",
    "confirm": "hpo.tuning",
    "results": "hpo.tuning",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'hpo' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)

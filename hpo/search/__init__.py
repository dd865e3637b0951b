"""Which points come next."""

from fl_core.errors import InputError, unknown
from hpo.storage.queue import Sampler
from hpo.study.study import Scenario

SAMPLERS = ("grid", "tpe", "random", "budget")
DEFAULT_TRIALS = 50
DEFAULT_SHARE = 0.05
MAX_TRIALS = 100_000


def sampler(
    name: str, scenario: Scenario, trials: int | None, seed: int, share: float | None
) -> Sampler:
    name = name.lower()
    if name not in SAMPLERS:
        raise unknown("sampler", name, SAMPLERS)
    if trials is not None and not 1 <= trials <= MAX_TRIALS:
        raise InputError(f"--trials must be from 1 to {MAX_TRIALS:,}")
    if name == "budget":
        from hpo.search.budget import Budget

        if trials is not None:
            raise InputError("--sampler budget takes --share of the grid's rounds, not --trials")
        return Budget(scenario, DEFAULT_SHARE if share is None else share, seed)
    if share is not None:
        raise InputError("--share goes with --sampler budget")
    if name == "grid":
        from hpo.search.grid import Grid

        return Grid(scenario, trials, seed)
    from hpo.search.sampled import Sampled

    return Sampled(name, scenario, trials or DEFAULT_TRIALS, seed)

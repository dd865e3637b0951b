"""`hpo train`: one run of a study, at given settings or at its winner."""

import contextlib
import logging
import time
from collections import Counter
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING

from fl_core.compute import Compute
from fl_core.errors import InputError, within
from fl_core.runs import Job, Result
from hpo.report import meter
from hpo.report.winners import winner
from hpo.storage import scenarios
from hpo.storage.database import Database
from hpo.storage.progress import Progress
from hpo.study.labels import Params, described, text
from hpo.study.study import Study

if TYPE_CHECKING:
    from fl_core.objective import Simulator

log = logging.getLogger("hpo")


def train(
    study: Study, compute: Compute, best: bool, storage: str | None, save: Path | None, quiet: bool
) -> tuple[Result, Params]:
    scenario = study.scenario
    if scenario.space.axes and not best:
        wanted = " ".join(f"--set {k}={text(v)}" for k, v in scenario.space.first.items())
        raise InputError(
            f"{study.source}: fix each searched setting, as with {wanted}; or use --best"
        )
    if save and (save.is_dir() or not save.parent.is_dir() or save.suffix == ".json"):
        raise InputError(
            f"--save {save} should name a file such as model.pt, in a folder that exists"
        )
    from fl_core.export import export
    from fl_core.objective import Simulator

    simulator, done, start = Simulator(compute), [0.0], time.monotonic()

    def pulse(rounds: float) -> None:
        done[0] += rounds

    def progress() -> Progress:
        pace = SimpleNamespace(rate=done[0] / (time.monotonic() - start))
        return Progress(1, Counter(), settings.rounds, done[0], [pace], None)

    with within(study.source):
        params = _winning(study, simulator, storage) if best else {}
        settings = scenario.settings(params)
        simulator.check(settings)
    start, advice = time.monotonic(), "Fewer rounds or a GPU would shorten it."
    with contextlib.nullcontext() if quiet else meter.showing(study.name, progress, advice):
        (result,) = simulator.run([Job(settings, keep_weights=save is not None)], pulse)
    if save and result.weights:
        log.warning(
            "Saved %s and %s.", save, export(save, result, settings, simulator.task(settings))
        )
    return result, params


def _winning(study: Study, simulator: "Simulator", storage: str | None) -> Params:
    with contextlib.closing(Database(storage, create=False)) as database:
        (record,) = scenarios.read(database, study)
        if not (won := winner(record)):
            raise InputError(f'"{record.scenario.name}" has no finished trial; `hpo run` it first')
        _, _, added = scenarios.agreed(database, study, record.scenario, simulator.fingerprints)
    log.warning("Training %s: %s", won.basis, described(added | won.params))
    return added | won.params

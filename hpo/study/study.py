"""A study, and its scenarios: the combinations under `[compare]`, each tuned on its own."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from fl_core import keys
from fl_core.catalog import PERCENTAGES, Direction
from fl_core.errors import InputError, within
from fl_core.runs import Job
from fl_core.settings import Settings
from hpo.study.labels import Params
from hpo.study.space import Choices, Range, Space

if TYPE_CHECKING:
    import optuna

    from fl_core.objective import Simulator


@dataclass(frozen=True, eq=False)
class Scenario:
    """One Optuna study."""

    name: str
    compared: Params
    fixed: tuple[Mapping[str, Any], ...]  # layers; a later one wins
    space: Space

    def settings(self, params: Params, **changes: Any) -> Settings:
        return Settings(**keys.merged(*self.fixed, self.space.values(params), changes))

    @cached_property
    def example(self) -> Settings:
        """The settings at the first point of the space."""
        return self.settings(self.space.first)

    @property
    def direction(self) -> Direction:
        return self.example.direction

    @property
    def sign(self) -> int:
        """Times a score, higher is better."""
        return 1 if self.direction == "maximize" else -1

    @property
    def worst(self) -> float:
        """What Optuna is told of a diverged trial. It is finite, so that samplers learn from it."""
        return 0.0 if self.example.metric.name in PERCENTAGES else -self.sign * 1e30


@dataclass(frozen=True, eq=False)
class Study:
    """`relatives` are all scenarios of the file, whichever `--set` picked; they share runs."""

    name: str
    source: str  # as `--study` takes it
    description: str
    overrides: Mapping[str, Any]
    scenarios: tuple[Scenario, ...]
    relatives: tuple[Scenario, ...]

    @property
    def scenario(self) -> Scenario:
        """The only scenario."""
        if len(self.scenarios) > 1:
            first = self.scenarios[0].compared
            varied = [k for k in first if any(s.compared[k] != first[k] for s in self.scenarios)]
            options = " ".join(f"--set {key}={first[key]}" for key in varied)
            raise InputError(
                f"{self.source} has {len(self.scenarios)} scenarios; pick one, as with {options}"
            )
        return self.scenarios[0]

    @property
    def direction(self) -> Direction:
        return self.scenarios[0].direction

    def objective(self, trial: "optuna.Trial") -> float:
        """For `optuna.Study.optimize`. It trains one trial at a time; `hpo.run` trains packs."""
        scenario, params = self.scenario, dict[str, Any]()
        for key, axis in scenario.space.axes.items():
            match axis:
                case Choices():
                    params[key] = trial.suggest_categorical(key, axis.grid)
                case Range(whole=True):
                    params[key] = trial.suggest_int(
                        key, int(axis.low), int(axis.high), log=axis.log
                    )
                case Range():
                    params[key] = trial.suggest_float(key, axis.low, axis.high, log=axis.log)
        with within(self.source):
            (result,) = self._simulator.run([Job(scenario.settings(params))])
        trial.set_user_attr("diverged", result.score is None)
        trial.set_user_attr("test_score", result.test_score)
        return scenario.worst if result.score is None else result.score

    @cached_property
    def _simulator(self) -> "Simulator":
        from fl_core.objective import Simulator

        return Simulator()

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_simulator"}

"""The trials that are trained together, from their first round until each one leaves."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

from fl_core.checkpoints import Checkpoint, History
from fl_core.clients import Clients
from fl_core.data.federated import Split
from fl_core.evaluation import scores
from fl_core.lineup import Lineup
from fl_core.rates import Rates
from fl_core.runs import Job, Mark, Pulse, Result, Results, curve_rounds, scored_rounds
from fl_core.simulation import Round, run_round
from fl_core.state import State


@dataclass
class Trial:
    """A job with what it has done so far. Outside a pack, `state` holds its own tensors."""

    index: int
    job: Job
    state: State | None = None
    history: History = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.curve = {r for budget in self.job.budgets for r in curve_rounds(budget)}
        self.scored = {r for budget in self.job.budgets for r in scored_rounds(budget)}
        if self.job.checkpoint:
            self._resume(Checkpoint.from_bytes(self.job.checkpoint))

    def _resume(self, saved: Checkpoint) -> None:
        """A checkpoint that has passed one of the budgets without scoring it is of no use."""
        tested = {r for r, (_, test) in saved.history.items() if test is not None}
        passed = {r for r in self.scored if r <= saved.state.r}
        if saved.state.r < self.job.settings.rounds and passed <= tested:
            self.state, self.history = saved.state, saved.history

    @property
    def r(self) -> int:
        return self.state.r if self.state else 0


class Pack:
    def __init__(self, clients: Clients, trials: Sequence[Trial], pulse: Pulse) -> None:
        self.task, self._pulse, self._clients = clients.task, pulse, clients
        network = self.task.network
        fresh = State(0, network.initial_weights, network.initial_statistics, [{}])
        self._seat(list(trials), State.join([t.state or fresh for t in trials], network.device))
        for trial in trials:
            trial.state = None

    def _seat(self, trials: list[Trial], state: State) -> None:
        if trials:
            self._lineup = Lineup([trial.job.settings for trial in trials], state.weights.device)
            self._rates = Rates(self._lineup)
        self.trials, self.state = trials, state

    def advance(self) -> dict[int, Results]:
        """Train one round, and return the results of the trials that leave, by their index.

        If it raises, the pack is as it was.
        """
        done = run_round(self._clients, self._lineup, self._rates, self.state, self._pulse)
        state, r = done.state, done.state.r
        sums = (state.weights.sum(1) + state.statistics.sum(1)).tolist()
        sound = [math.isfinite(total + loss) for total, loss in zip(sums, done.loss, strict=True)]
        for row, (mark, test) in self._evaluate(done, sound).items():
            sound[row] = math.isfinite(mark.score + (test or 0))
            if sound[row]:
                self.trials[row].history[r] = mark, test
        staying = [sound[i] and r < t.job.settings.rounds for i, t in enumerate(self.trials)]
        results = {
            trial.index: {b: self._result(row, b, state, sound[row]) for b in trial.job.budgets}
            for row, trial in enumerate(self.trials)
            if not staying[row]
        }
        if results:
            rows = [row for row, stays in enumerate(staying) if stays]
            self._seat([self.trials[row] for row in rows], state.select(rows))
        else:
            self.state = state
        return results

    def _evaluate(self, done: Round, sound: list[bool]) -> dict[int, tuple[Mark, float | None]]:
        task, state, r = self.task, done.state, done.state.r
        due = [row for row, trial in enumerate(self.trials) if sound[row] and r in trial.curve]
        final = [row for row in due if r in self.trials[row].scored]

        def on(split: Split, rows: list[int]) -> dict[int, float]:
            found = scores(task, state.weights[rows], state.statistics[rows], split, self._pulse)
            return dict(zip(rows, found, strict=True))

        selection = on(task.data.selection, due) if due else {}
        test = selection
        if task.data.selection is not task.data.test:
            test = on(task.data.test, final) if final else {}
        seen = done.loss, done.server_lr, done.client_lr
        return {
            row: (Mark(r, score, *(values[row] for values in seen)), test.get(row))
            for row, score in selection.items()
        }

    def _result(self, row: int, budget: int, state: State, sound: bool) -> Result:
        task, trial = self.task, self.trials[row]
        history, engine = trial.history, task.engine
        curve = tuple(history[r][0] for r in curve_rounds(budget) if r in history)
        how = engine.name, "bfloat16" if engine.bfloat16 else "float32", task.machine.name
        if not sound and budget >= state.r:
            return Result("diverged", state.r, None, None, False, curve, *how)
        last = [history[r] for r in scored_rounds(budget)]
        score, test = fmean(mark.score for mark, _ in last), fmean(test or 0 for _, test in last)
        successful = True
        if task.metric.chance:
            gain = score - task.metric.chance(task.data.source.outputs)
            successful = (gain if trial.job.settings.direction == "maximize" else -gain) > 1e-9
        weights = None
        if trial.job.keep_weights and budget == state.r:
            weights = task.network.state_dict(state.weights[row], state.statistics[row])
        return Result("complete", budget, score, test, successful, curve, *how, weights)

    def own_state(self, row: int) -> State:
        """One trial's state, on the host."""
        schedules = [self.state.schedules[row]]
        return self.state.map(lambda tensor: tensor[row : row + 1].cpu(), schedules)

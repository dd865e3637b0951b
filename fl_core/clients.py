"""A cohort's local training for a whole pack: cut into blocks of lanes, then aggregated."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from fl_core.algorithms.corrections import control_change
from fl_core.data.batches import Visit
from fl_core.engine import cuda, sizing
from fl_core.engine.layout import Layout, Tensors
from fl_core.lanes import Lanes
from fl_core.lineup import Lineup
from fl_core.runs import Pulse
from fl_core.state import State
from fl_core.task import Task


@dataclass(frozen=True)
class Aggregate:
    """Sums over the cohort, weighted by p_i, for each trial."""

    update: Tensor  # D
    statistics: Tensor
    loss: Tensor
    client_norm2: Tensor  # Σ p_i·|D_i|²
    controls: dict[str, Tensor]


@dataclass(frozen=True)
class _Block:
    visits: list[Visit]
    first: int  # trial
    trials: int  # beyond the pack's end, its last trial stands in


class Clients:
    def __init__(self, task: Task, pulse: Pulse) -> None:
        self._task, self._pulse = task, pulse
        self._graphed: dict[Hashable, dict[int, Lanes]] = {}

    def train(self, lineup: Lineup, state: State, visits: list[Visit], rate: Tensor) -> Aggregate:
        """Every client of every trial trains from its trial's weights at its trial's `rate`."""
        trials = len(state.weights)
        blocks = self._blocks(visits, trials)
        per_step = 1 / (trials * sum(len(visit.draws) for visit in visits))
        work = partial(self._train_block, lineup, state, rate, per_step)
        sums = [torch.zeros_like(t) for t in (state.weights, state.statistics, *[rate[:, 0]] * 2)]
        controls = dict(state.controls)
        if lineup.shared.correction.name == "scaffold":
            for key in ("c", *(str(visit.client) for visit in visits)):
                controls[key] = controls.get(key, 0) + torch.zeros_like(state.weights)
        done = self._task.machine.map(work, blocks, serial=self._task.network.draws)
        for block, (parts, deltas) in zip(blocks, done, strict=True):
            rows = slice(block.first, block.first + block.trials)
            for total, part in zip(sums, parts, strict=True):
                total[rows] += part
            if controls:
                self._refresh(controls, state, block.visits, rows, deltas, rate[rows])
        update, statistics, loss, client_norm2 = sums
        return Aggregate(update, statistics, loss, client_norm2, controls)

    def _blocks(self, visits: list[Visit], trials: int) -> list[_Block]:
        task, graphs = self._task, self._task.engine.graphs
        room = sizing.rounded_up(trials) if graphs else trials
        c, t = sizing.tile(len(visits), room, task.width, task.machine.threads, task.engine.pads)
        return [
            _Block(visits[i : i + c], first, t if graphs else min(t, trials - first))
            for i in range(0, len(visits), c)
            for first in range(0, trials, t)
        ]

    def _lanes(self, lineup: Lineup, block: _Block) -> Lanes:
        clients = len(block.visits)
        if not self._task.engine.graphs:
            return Lanes(self._task, lineup, clients, block.trials)
        # A graph holds on to the block's shape, and to each constant that is a plain number.
        values = [value for constants in lineup.local.values() for value in constants.values()]
        key = block.trials, *(None if isinstance(value, Tensor) else value for value in values)
        if key not in self._graphed:
            self._graphed = {key: {}}
        if clients not in self._graphed[key]:
            self._graphed[key][clients] = Lanes(self._task, lineup, clients, block.trials)
        return self._graphed[key][clients]

    def _train_block(
        self, lineup: Lineup, state: State, rate: Tensor, per_step: float, block: _Block
    ) -> tuple[list[Tensor], Tensor]:
        """The block's part of each sum in `Aggregate`, and its D_i: [clients, trials, size]."""
        network, visits, pack = self._task.network, block.visits, len(rate)
        rows = torch.arange(block.first, block.first + block.trials, device=network.device)
        rows, real = rows.clamp(max=pack - 1), min(block.trials, pack - block.first)
        start = state.weights[rows]
        lanes = self._lanes(lineup, block)
        anchors = _anchors(lineup, state, visits, rows, start)
        lanes.load(lineup, rows, start, state.statistics[rows], rate[rows], anchors)
        losses = lanes.train(visits, lambda active: self._pulse(active * real * per_step))

        def gathered(layout: Layout, tensors: Tensors) -> Tensor:
            flat = start.new_empty(len(losses), layout.size)
            for name, view in layout.views(flat).items():
                view.copy_(tensors[name])
            return flat.view(len(visits), block.trials, layout.size)[:, :real]

        deltas = gathered(network.weights, lanes.weights).sub_(start[:real])
        facts = torch.tensor([(visit.share, len(visit.draws)) for visit in visits])
        shares, steps = cuda.uploaded(facts, network.device).T[..., None]
        parts = [
            (shares[..., None] * deltas).sum(0),
            (shares[..., None] * gathered(network.statistics, lanes.buffers)).sum(0),
            (shares * losses.view(len(visits), -1)[:, :real] / steps).sum(0),
            (shares * deltas.norm(dim=2).square()).sum(0),
        ]
        return parts, deltas

    def _refresh(
        self, controls: Tensors, state: State, visits: list[Visit], rows: slice, deltas: Tensor,
        rate: Tensor,
    ) -> None:  # fmt: skip
        """SCAFFOLD: move each visited c_i, and c, their mean over all clients by sample count."""
        sizes = self._task.data.sizes
        c = state.controls["c"][rows] if state.controls else torch.zeros_like(deltas[0])
        for visit, delta in zip(visits, deltas, strict=True):
            change = control_change(c, delta, len(visit.draws), rate)
            controls[str(visit.client)][rows] += change
            controls["c"][rows] += change * float(sizes[visit.client] / sizes.sum())


def _anchors(
    lineup: Lineup, state: State, visits: list[Visit], rows: Tensor, start: Tensor
) -> Tensor | None:
    def control(key: str) -> Tensor:
        return state.controls[key][rows] if key in state.controls else torch.zeros_like(start)

    match lineup.shared.correction.name:
        case "fedprox":
            return start[None]
        case "scaffold":
            return control("c") - torch.stack([control(str(visit.client)) for visit in visits])
    return None

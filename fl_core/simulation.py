"""One federated round, for all trials of a pack: Algorithm 1 of Malan et al."""

from dataclasses import dataclass

import torch
from torch import Tensor

from fl_core import code
from fl_core.clients import Aggregate, Clients
from fl_core.data.batches import cohort
from fl_core.errors import InputError
from fl_core.lineup import Lineup
from fl_core.rates import Rates
from fl_core.runs import Pulse
from fl_core.state import State


@dataclass(frozen=True)
class Round:
    """The new state, and what each trial saw on the way to it."""

    state: State
    loss: list[float]
    server_lr: list[float]
    client_lr: list[float]


def run_round(clients: Clients, lineup: Lineup, rates: Rates, state: State, pulse: Pulse) -> Round:
    """Sample, train, aggregate, step."""
    r, schedules = state.r, [dict(memory) for memory in state.schedules]

    visits = cohort(clients.task.data, lineup.shared, r, clients.task.least_batch)
    client_lr = rates.client(r, schedules)
    aggregate = clients.train(lineup, state, visits, lineup.column(client_lr), pulse)

    direction, server = server_step(lineup, state, aggregate.update)
    signals = _signals(rates.signals, state, aggregate, direction)
    server_lr = rates.server(r, schedules, signals)
    weights = torch.addcmul(state.weights, lineup.column(server_lr), direction)

    previous = {"update": aggregate.update} if "alignment" in rates.signals else {}
    new = State(
        r + 1, weights, aggregate.statistics, schedules, server, aggregate.controls, previous
    )
    return Round(new, [seen["loss"] for seen in signals], server_lr, client_lr)


def server_step(lineup: Lineup, state: State, update: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
    """The server rule's direction and new state."""
    part = lineup.shared.server
    offered = {
        "update": update,
        "state": dict(state.server),
        "weights": state.weights,
        "r": state.r,
    }
    match code.call(code.load(part), offered, lineup.server):
        case (Tensor() as direction, dict() as memory) if direction.shape == update.shape and all(
            isinstance(t, Tensor) and t.shape[:1] == update.shape[:1] for t in memory.values()
        ):
            return direction, memory
    raise InputError(
        f'server "{part.name}" must return (direction, state): a tensor shaped like `update`, '
        "and a dict of tensors that have one row for each trial"
    )


def _signals(
    wanted: set[str], state: State, aggregate: Aggregate, direction: Tensor
) -> list[dict[str, float]]:
    """What the server's schedules ask to know. Here the host waits for the round's training."""
    columns = {"loss": aggregate.loss}
    if "client_norm2" in wanted:
        columns["client_norm2"] = aggregate.client_norm2
    if "direction_norm2" in wanted:
        columns["direction_norm2"] = direction.square().sum(1)
    if "alignment" in wanted:
        columns["alignment"] = (aggregate.update * state.previous.get("update", 0)).sum(1)
    rows = torch.stack(list(columns.values()), 1).tolist()
    return [dict(zip(columns, row, strict=True)) for row in rows]

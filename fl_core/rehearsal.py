"""Trying a user's own server rule and schedules on made-up numbers, before any training."""

import json

import torch

from fl_core import code
from fl_core.algorithms import schedules, server
from fl_core.errors import InputError
from fl_core.lineup import Lineup
from fl_core.rates import Memory, Schedule
from fl_core.seeding import seeded
from fl_core.settings import Settings
from fl_core.simulation import server_step
from fl_core.state import State
from fl_core.task import Task


def rehearse(task: Task, settings: Settings) -> None:
    if settings.server.own:
        code.check_arguments(settings.server, server.ARGUMENTS)
        with code.blamed(f'server "{settings.server.name}" failed'):
            _server(task, settings)
    for side, arguments in (
        ("server", schedules.SERVER_ARGUMENTS),
        ("client", schedules.ARGUMENTS),
    ):
        if (part := getattr(settings, f"{side}_schedule")).own:
            code.check_arguments(part, arguments)
            memory: Memory = {}
            with code.blamed(f'{part.kind} "{part.name}" failed'):
                for r in (0, 1, settings.rounds - 1):
                    signals = dict.fromkeys(schedules.SIGNALS, 1.0)
                    Schedule(settings, side).rate(memory, signals | {"r": r})
                json.dumps(memory)  # as a checkpoint will


def _server(task: Task, settings: Settings) -> None:
    """Two rounds, alone and beside another trial, must give the same direction."""
    network = task.network
    generator = torch.Generator().manual_seed(0)
    updates = torch.randn(2, network.weights.size, generator=generator).to(network.device)
    updates[1] *= 7
    directions = []
    for trials in (1, 2):
        lineup, weights = Lineup([settings] * trials, network.device), updates[:trials] + 1
        memory: dict[str, torch.Tensor] = {}
        with seeded(0, network.device):
            for r in range(2):
                state = State(r, weights, weights[:, :0], [], memory)
                direction, memory = server_step(lineup, state, updates[:trials].clone())
        directions.append(direction[0])
    if not torch.allclose(directions[0], directions[1], rtol=1e-3, atol=1e-6, equal_nan=True):
        raise InputError(
            f'server "{settings.server.name}" mixes trials or draws random numbers. `update` has '
            "one row for each trial; reduce along dim=1, as in update.norm(dim=1, keepdim=True)"
        )

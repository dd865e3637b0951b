"""One trial's state as bytes: safetensors, with the plain numbers as JSON inside. No pickle."""

import json
from dataclasses import dataclass

import safetensors.torch
import torch

from fl_core.runs import Mark
from fl_core.state import State

VERSION = 1

History = dict[int, tuple[Mark, float | None]]  # by round, with the test score where it was taken


@dataclass(frozen=True)
class Checkpoint:
    state: State  # of one trial
    history: History

    def as_bytes(self) -> bytes:
        notes = {
            "version": VERSION,
            "r": self.state.r,
            "schedules": self.state.schedules,
            "history": list(self.history.values()),
        }
        text = torch.frombuffer(bytearray(json.dumps(notes).encode()), dtype=torch.uint8)
        tensors = {
            name: tensor.to("cpu", copy=True, memory_format=torch.contiguous_format)
            for name, tensor in self.state.tensors().items()
        }
        return safetensors.torch.save(tensors | {"notes": text})

    @classmethod
    def from_bytes(cls, stored: bytes) -> "Checkpoint":
        tensors = safetensors.torch.load(stored)
        notes = json.loads(tensors.pop("notes").numpy().tobytes())
        if notes["version"] != VERSION:
            raise ValueError(f"a checkpoint of format {notes['version']} needs a newer fl-hpo")
        history = {mark[0]: (Mark(*mark), test) for mark, test in notes["history"]}
        return cls(State.of(notes["r"], notes["schedules"], tensors), history)

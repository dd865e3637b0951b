"""A trained model as two files that plain PyTorch can use."""

import json
from pathlib import Path

import torch

from fl_core.runs import Result
from fl_core.settings import Settings
from fl_core.task import Task

VERSION = 1


def export(file: Path, result: Result, settings: Settings, task: Task) -> Path:
    """Write the `state_dict`, and beside it how to use it. Returns the second file."""
    notes = {
        "version": VERSION,
        **task.data.preprocessing(),
        "num_classes": task.data.source.outputs,
        "score": result.score,
        "test_score": result.test_score,
        "settings": settings.portable(),
    }
    with file.open("wb") as stream:
        torch.save(result.weights, stream)
    beside = file.with_suffix(".json")
    beside.write_text(json.dumps(notes, indent=1, default=repr), "utf-8")
    return beside

"""Where and how runs are computed. None of it is part of a study's identity."""

import os
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from fl_core.errors import unknown

ENGINES = ("auto", "lanes", "plain")
PRECISIONS = ("auto", "float32", "bfloat16")


@dataclass(frozen=True)
class Compute:
    """`auto` means: a GPU if there is one, the faster engine, and bfloat16 on a GPU only."""

    device: str = "auto"
    engine: str = "auto"
    precision: str = "auto"
    data_dir: str | Path | None = None
    threads: int | None = None  # on a CPU; by default as many as torch would use

    def __post_init__(self) -> None:
        if self.engine not in ENGINES:
            raise unknown("engine", self.engine, ENGINES)
        if self.precision not in PRECISIONS:
            raise unknown("precision", self.precision, PRECISIONS)

    @property
    def data_folder(self) -> Path:
        chosen = self.data_dir or os.environ.get("HPO_DATA_DIR")
        return Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("fl-hpo")

"""From the `data` setting to a checked `Source`."""

from pathlib import Path

from fl_core import code
from fl_core.data import own
from fl_core.data.source import Source, checked
from fl_core.errors import InputError, within
from fl_core.parts import Part, is_path
from fl_core.seeding import seeded


def load(data: Part, loss: Part, folder: Path) -> Source:
    for key, value in data.constants.items():
        if is_path(key) and value and not data.own and not Path(value).exists():
            raise InputError(f"data.{key}: {value} does not exist")
    loss_name = None if loss.own else loss.name
    with within(data.constants.get("path") or f'data "{data.name}"'):
        if not data.own:
            offered = {"folder": folder, "loss": loss_name}
            return checked(code.call(code.load(data), offered, data.constants), loss_name)
        code.check_arguments(data, ())
        with code.blamed("it failed"), seeded(0):  # so that a random split is the same each time
            return checked(own.read(code.load(data)(**data.constants)), loss_name)

"""What one run is. Loads without torch."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, InstanceOf, ValidationError

from fl_core import keys, parts
from fl_core.catalog import CATALOG, CLIENT_RATES, PERCENTAGES, SERVER_RATES, Direction
from fl_core.errors import InputError, unknown
from fl_core.parts import Part
from fl_core.values import Count, Natural, NonNegative, Positive, Whole, invalid

_Lower = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)


class Settings(BaseModel):
    """One federated run. Any key of a study file is a keyword here.

    >>> settings = Settings(data="digits", model="mlp", rounds=50, server="fedavgm")
    >>> settings.replace({"server.momentum": 0.5}).get("server.momentum")
    0.5
    """

    model_config = ConfigDict(frozen=True)

    data: InstanceOf[Part]
    model: InstanceOf[Part]
    rounds: Count
    horizon: Annotated[Count | Literal["rounds"], _Lower] = "rounds"
    clients: Count = 100
    per_round: Count = 10
    partition: InstanceOf[Part]
    local_steps: Count | None = None
    local_epochs: Count | None = None
    batch_size: Count = 50
    client: InstanceOf[Part]
    client_scheduler: InstanceOf[Part]
    correction: InstanceOf[Part]
    clip_norm: NonNegative = 0.0
    server: InstanceOf[Part]
    server_lr: Positive
    client_lr: Positive
    server_schedule: InstanceOf[Part]
    client_schedule: InstanceOf[Part]
    loss: InstanceOf[Part]
    metric: InstanceOf[Part]
    select_on: Annotated[Literal["validation", "test"], _Lower] = "validation"
    seed: Whole = 0

    _given: dict[str, Any]

    def __init__(self, **given: Any) -> None:
        table = keys.merged(given)
        for key in table:
            check_key(key)
        for key in ("data", "model", "rounds"):
            if key not in table:
                raise InputError(f'the setting "{key}" is required')
        try:
            super().__init__(**_with_defaults(table))
        except ValidationError as error:
            raise invalid(str(error.errors()[0]["loc"][0]), error) from None
        self._given = table
        self._check_combination()

    def replace(self, changes: Mapping[str, Any]) -> "Settings":
        """A copy with some settings changed. Keys may be dotted."""
        return Settings(**keys.merged(self._given, changes))

    def get(self, key: str) -> Any:
        """The value of a setting or, by a dotted key, of a constant."""
        setting, _, constant = key.partition(".")
        value = getattr(self, setting)
        if not constant:
            return value
        table = {"name": value.name} | value.constants
        return table[constant if constant in table else constant.lower()]

    @property
    def schedules(self) -> str:
        return f"{self.server_schedule.name}-{self.client_schedule.name}"

    @property
    def decay_rounds(self) -> int:
        """The horizon T as a number."""
        return self.rounds if self.horizon == "rounds" else self.horizon

    @property
    def direction(self) -> Direction:
        if self.metric.own:
            return self.metric.constants["direction"]
        return "maximize" if self.metric.name in PERCENTAGES else "minimize"

    def portable(self) -> dict[str, Any]:
        """Every setting and constant by its dotted key, without paths."""
        flat: dict[str, Any] = {}
        for key, value in self.__dict__.items():
            if isinstance(value, Part):
                flat |= {f"{key}.{name}": item for name, item in value.portable().items()}
            else:
                flat[key] = value
        return flat

    def _check_combination(self) -> None:
        client, scheduled = self.client, self.client_scheduler.name != "none"
        if self.per_round > self.clients and self.partition.name != "natural":
            raise too_few_clients(self.per_round, self.clients)
        if scheduled and self.local_epochs is None:
            raise InputError("client_scheduler steps once an epoch; set local_epochs")
        if self.correction.name == "scaffold" and (
            client.name != "sgd" or client.constants["momentum"] or scheduled
        ):
            raise InputError(
                'correction "scaffold" needs client "sgd" without momentum or a client_scheduler'
            )
        if self.server_schedule.name == "fedexp" and self.server.name not in ("fedavg", "fedavgm"):
            raise InputError('the schedule "fedexp" needs server "fedavg" or "fedavgm"')
        if self.loss.name == "mse" and not self.metric.own and self.metric.name != "mse":
            raise InputError(f'metric "{self.metric.name}" needs classes; loss "mse" has none')
        if self.metric.name == "mse" and self.loss.name == "cross-entropy":
            raise InputError('metric "mse" is for regression; set loss = "mse" as well')
        if self.metric.own and self.metric.constants.get("direction") not in get_args(Direction):
            raise InputError(
                'an own metric needs a direction: metric = { name = "file.py:score", '
                'direction = "maximize" }, or "minimize"'
            )


NAMES = (*Settings.model_fields, "schedules")


def check_key(key: str) -> None:
    """Refuse a key that is neither a setting nor a dotted key into a part."""
    setting, _, constant = key.partition(".")
    if setting not in NAMES:
        raise unknown("setting", setting, NAMES)
    if constant and setting not in CATALOG:
        raise InputError(f'"{key}": {setting} has no constants')


def takes_whole_numbers(key: str) -> bool | None:
    """Whether a setting or constant is an integer; None for a constant of own code."""
    setting, _, constant = key.partition(".")
    if not constant:
        return setting not in ("server_lr", "client_lr", "clip_norm")
    for entry in CATALOG[setting].values():
        if constant.lower() in entry.constants:
            return entry.constants[constant.lower()][0] in (Count, Natural, Count | None)
    return None


def too_few_clients(per_round: int, clients: int) -> InputError:
    return InputError(
        f"per_round = {per_round} is more than the {clients} clients; set per_round to "
        f"{clients} or fewer"
    )


def _with_defaults(table: Mapping[str, Any]) -> dict[str, Any]:
    """Parse the parts, and fill in the defaults that depend on other settings."""
    filled = dict(table)

    def part(kind: str, default: str | None = None) -> Part:
        filled[kind] = parts.parse(kind, {"name": default} | table.get(kind, {}))
        return filled[kind]

    data, _ = part("data"), part("model")
    text, sites = data.name == "ptb", data.name == "csv" and data.constants["client"]
    part("partition", "contiguous" if text else "natural" if sites else "dirichlet")
    regression = part("loss", "cross-entropy").name == "mse"
    part("metric", "mse" if regression else "perplexity" if text else "accuracy")
    part("client_scheduler", "none")
    part("correction", "none")
    for side in keys.SIDES:
        part(side, "con")
    filled.setdefault("server_lr", SERVER_RATES.get(part("server", "fedavg").name, 1.0))
    filled.setdefault("client_lr", CLIENT_RATES.get(part("client", "sgd").name, 0.01))
    if filled.get("local_epochs") is None and filled.get("local_steps") is None:
        filled["local_steps"] = 20
    return filled

"""Every built-in part: its name, where its code is, and its constants with their defaults.

The code is named by a string so that settings can be checked without importing torch.
"""

from dataclasses import dataclass
from typing import Any, Literal

from fl_core.values import AtLeastOne, Count, Factor, Fraction, Natural, NonNegative, Positive

Direction = Literal["maximize", "minimize"]


@dataclass(frozen=True)
class Entry:
    target: str
    constants: dict[str, tuple[Any, Any]]  # name: (annotation, default)


def _entry(target: str, **constants: tuple[Any, Any]) -> Entry:
    return Entry(f"fl_core.{target}", constants)


_TEXT = (str | None, None)
_NAMES = (tuple[str, ...], ())
_DECAY = (NonNegative, 0.0)
_TAU = (Positive, 1e-3)
_MOMENTS = {"b1": (Fraction, 0.9), "b2": (Fraction, 0.99), "tau": _TAU}

_SCHEDULES = {
    "con": _entry("algorithms.schedules:con"),
    "lin": _entry("algorithms.schedules:lin"),
    "exp": _entry("algorithms.schedules:exp", gamma=(NonNegative, 4.0)),
    "cos": _entry("algorithms.schedules:cos"),
    "step": _entry("algorithms.schedules:staircase", factor=(Factor, 0.5), step=(Count, 10)),
}

CATALOG: dict[str, dict[str, Entry]] = {
    "data": {
        "digits": _entry("data.named:digits"),
        "mnist": _entry("data.named:mnist", path=_TEXT),
        "fashion-mnist": _entry("data.named:fashion_mnist", path=_TEXT),
        "cifar10": _entry("data.named:cifar10", path=_TEXT),
        "cifar100": _entry("data.named:cifar100", path=_TEXT),
        "ptb": _entry("data.ptb:read", path=_TEXT),
        "npz": _entry("data.npz:read", path=_TEXT),
        "images": _entry("data.images:read", path=_TEXT, size=(Count | None, None)),
        "csv": _entry(
            "data.table:read",
            path=_TEXT,
            label=(str, "label"),
            client=_TEXT,
            test_path=_TEXT,
            drop=_NAMES,
            categorical=_NAMES,
            sep=_TEXT,
            decimal=(Literal[".", ","] | None, None),
            encoding=(str, "utf-8-sig"),
        ),
    },
    "model": {
        "mlp": _entry("models.small:mlp", hidden=(Count, 64), layers=(Natural, 1)),
        "mnist-cnn": _entry("models.small:mnist_cnn", dropout=(Fraction, 0.5)),
        "fashion-cnn": _entry("models.small:fashion_cnn"),
        "cnn5": _entry("models.small:cnn5"),
        "resnet20": _entry("models.resnet:resnet20"),
        "transformer": _entry("models.transformer:Transformer", dropout=(Fraction, 0.2)),
    },
    "partition": {
        "iid": _entry("data.partitions:iid"),
        "dirichlet": _entry("data.partitions:dirichlet", alpha=(Positive, 0.3)),
        "shards": _entry("data.partitions:shards"),
        "unequal-shards": _entry("data.partitions:unequal_shards"),
        "contiguous": _entry("data.partitions:contiguous", size=(Count | None, None)),
        "natural": _entry("data.partitions:natural"),
    },
    "client": {
        "sgd": _entry(
            "algorithms.optimisers:sgd",
            momentum=(Fraction, 0.0),
            nesterov=(bool, False),
            weight_decay=_DECAY,
        ),
        "adam": _entry(
            "algorithms.optimisers:adam",
            betas=(tuple[Fraction, Fraction], (0.9, 0.999)),
            eps=(Positive, 1e-8),
            weight_decay=_DECAY,
        ),
        "adagrad": _entry(
            "algorithms.optimisers:adagrad",
            lr_decay=_DECAY,
            initial_accumulator_value=_DECAY,
            eps=(Positive, 1e-10),
            weight_decay=_DECAY,
        ),
        "adadelta": _entry(
            "algorithms.optimisers:adadelta",
            rho=(Fraction, 0.9),
            eps=(Positive, 1e-6),
            weight_decay=_DECAY,
        ),
    },
    "client_scheduler": {
        "none": _entry("algorithms.schedules:con"),
        "step": _entry("algorithms.schedulers:staircase", factor=(Factor, 0.1), step=(Count, 5)),
        "plateau": _entry(
            "algorithms.schedulers:plateau", factor=(Factor, 0.1), patience=(Natural, 2)
        ),
        "cosine": _entry("algorithms.schedulers:cosine"),
    },
    "correction": {
        "none": _entry("algorithms.corrections:none"),
        "fedprox": _entry("algorithms.corrections:fedprox", mu=(NonNegative, 0.01)),
        "scaffold": _entry("algorithms.corrections:scaffold"),
    },
    "server": {
        "fedavg": _entry("algorithms.server:fedavg"),
        "fedavgm": _entry("algorithms.server:fedavgm", momentum=(Fraction, 0.9)),
        "fedadam": _entry("algorithms.server:fedadam", **_MOMENTS),
        "fedyogi": _entry("algorithms.server:fedyogi", **_MOMENTS),
        "fedadagrad": _entry("algorithms.server:fedadagrad", tau=_TAU),
    },
    "server_schedule": {
        **_SCHEDULES,
        "plateau": _entry(
            "algorithms.schedules:plateau", factor=(Factor, 0.5), patience=(Natural, 2)
        ),
        "floor": _entry(
            "algorithms.schedules:floored", decay=(AtLeastOne, 1.05), floor=(Fraction, 0.3)
        ),
        "fedexp": _entry("algorithms.schedules:fedexp", eps=(Positive, 1e-3)),
        "fedhyper": _entry("algorithms.schedules:fedhyper", bound=(AtLeastOne, 3.0)),
    },
    "client_schedule": _SCHEDULES,
    "loss": {
        "cross-entropy": _entry("algorithms.losses:cross_entropy"),
        "mse": _entry("algorithms.losses:mse"),
    },
    "metric": {
        "accuracy": _entry("algorithms.metrics:ACCURACY"),
        "balanced-accuracy": _entry("algorithms.metrics:BALANCED_ACCURACY"),
        "perplexity": _entry("algorithms.metrics:PERPLEXITY"),
        "mse": _entry("algorithms.metrics:MSE"),
    },
}

BUILT_IN_ONLY = ("client", "client_scheduler", "correction")
PERCENTAGES = ("accuracy", "balanced-accuracy")
SERVER_RATES = {"fedadam": 0.01, "fedyogi": 0.01, "fedadagrad": 0.01}  # others: 1
CLIENT_RATES = {"adam": 1e-3, "adadelta": 1.0}  # others: 0.01

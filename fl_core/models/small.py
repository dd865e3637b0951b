"""The multilayer perceptron and the three plain convolutional networks."""

import math

from torch import nn

from fl_core.errors import InputError


def mlp(input_shape: tuple[int, ...], num_classes: int, *, hidden: int, layers: int) -> nn.Module:
    stack: list[nn.Module] = [nn.Flatten()]
    width = math.prod(input_shape)
    for _ in range(layers):
        stack += [nn.Linear(width, hidden), nn.ReLU()]
        width = hidden
    return nn.Sequential(*stack, nn.Linear(width, num_classes))


def mnist_cnn(input_shape: tuple[int, ...], num_classes: int, *, dropout: float) -> nn.Module:
    """Phinnemore et al.'s MNIST model: 21,840 parameters."""
    channels, area = _after_two_stages(input_shape, margin=4)
    return nn.Sequential(
        nn.Conv2d(channels, 10, 5), nn.MaxPool2d(2), nn.ReLU(),
        nn.Conv2d(10, 20, 5), nn.Dropout2d(dropout), nn.MaxPool2d(2), nn.ReLU(),
        nn.Flatten(), nn.Linear(20 * area, 50), nn.ReLU(), nn.Dropout(dropout),
        nn.Linear(50, num_classes),
    )  # fmt: skip


def fashion_cnn(input_shape: tuple[int, ...], num_classes: int) -> nn.Module:
    """Phinnemore et al.'s Fashion-MNIST model: 29,034 parameters."""
    channels, area = _after_two_stages(input_shape, margin=0)
    return nn.Sequential(
        nn.Conv2d(channels, 16, 5, padding=2), nn.BatchNorm2d(16), nn.MaxPool2d(2), nn.ReLU(),
        nn.Conv2d(16, 32, 5, padding=2), nn.BatchNorm2d(32), nn.MaxPool2d(2), nn.ReLU(),
        nn.Flatten(), nn.Linear(32 * area, num_classes),
    )  # fmt: skip


def cnn5(input_shape: tuple[int, ...], num_classes: int) -> nn.Module:
    """Malan et al.'s CIFAR-10 model: 797,962 parameters.

    Max pooling and ReLU commute, and pooling first leaves ReLU a quarter of the work.
    """
    channels, area = _after_two_stages(input_shape, margin=4)
    return nn.Sequential(
        nn.Conv2d(channels, 64, 5), nn.MaxPool2d(2), nn.ReLU(),
        nn.Conv2d(64, 64, 5), nn.MaxPool2d(2), nn.ReLU(),
        nn.Flatten(), nn.Linear(64 * area, 384), nn.ReLU(), nn.Linear(384, 192), nn.ReLU(),
        nn.Linear(192, num_classes),
    )  # fmt: skip


def _after_two_stages(input_shape: tuple[int, ...], margin: int) -> tuple[int, int]:
    """The input's channels, and its pixels after twice losing `margin` and being pooled."""
    sides = [((side - margin) // 2 - margin) // 2 for side in input_shape[1:]]
    if len(sides) != 2 or min(sides) < 1:
        least = 4 + 3 * margin
        raise InputError(
            f'it needs images of at least {least}×{least} pixels; model "mlp" takes any shape'
        )
    return input_shape[0], sides[0] * sides[1]

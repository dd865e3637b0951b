"""The image sets that are known by name. Each keeps its normalisation when given a file."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from fl_core.data import npz
from fl_core.data.downloads import fetching
from fl_core.data.source import Scale, Source
from fl_core.data.splits import with_test_split


def digits() -> Source:
    """Alpaydin and Kaynak's 1,797 images of 8×8, which ship inside scikit-learn."""
    from sklearn.datasets import load_digits

    bunch = load_digits()
    pixels = (bunch.images * 255 / 16).round().astype(np.uint8)
    return with_test_split(pixels, bunch.target, owners=None)


def mnist(folder: Path, *, path: str | None) -> Source:
    return _named("MNIST", folder, path, ((0.1307,), (0.3081,)))


def fashion_mnist(folder: Path, *, path: str | None) -> Source:
    return _named("FashionMNIST", folder, path, ((0.2860,), (0.3530,)))


def cifar10(folder: Path, *, path: str | None) -> Source:
    scale = (0.4914, 0.4822, 0.4465), (0.2470, 0.2435, 0.2616)
    return replace(_named("CIFAR10", folder, path, scale), augment=True)


def cifar100(folder: Path, *, path: str | None) -> Source:
    scale = (0.5071, 0.4865, 0.4409), (0.2673, 0.2564, 0.2762)
    return replace(_named("CIFAR100", folder, path, scale), augment=True)


def _named(name: str, folder: Path, path: str | None, scale: Scale) -> Source:
    if path:
        return replace(npz.read(path), pixel_scale=scale)
    from torchvision import datasets

    with fetching(folder):
        train, test = (getattr(datasets, name)(folder, t, download=True) for t in (True, False))
    return Source(
        train=(np.asarray(train.data), np.asarray(train.targets)),
        test=(np.asarray(test.data), np.asarray(test.targets)),
        class_names=list(train.classes),
        pixel_scale=scale,
    )

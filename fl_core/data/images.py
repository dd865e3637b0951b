"""A folder of images: train/CLASS/ and test/CLASS/."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from fl_core.data.source import Samples, Source, check_size
from fl_core.errors import InputError, summary


def read(path: str, *, size: int | None) -> Source:
    """With `size`, each image is scaled and cropped to a square of that side."""
    splits = {name: _files(Path(path), name) for name in ("train", "test")}
    first = _pixels(splits["train"][0], size)
    check_size(first.nbytes * sum(map(len, splits.values())))
    train, test = (_samples(files, size, first.shape) for files in splits.values())
    grey = all((x == x[..., :1]).all() for x, _ in (train, test))
    if grey:
        train, test = ((np.ascontiguousarray(x[..., :1]), y) for x, y in (train, test))
    return Source(train, test, recipe={"image_mode": "L" if grey else "RGB", "fit_to": size})


def _visible(folder: Path) -> list[Path]:
    return sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))


def _files(root: Path, split: str) -> list[Path]:
    found = [f for f in _visible(root) if f.name.lower() == split] if root.is_dir() else []
    suffixes = Image.registered_extensions()
    files = [
        file
        for home in found
        for label in _visible(home)
        if label.is_dir()
        for file in _visible(label)
        if file.suffix.lower() in suffixes
    ]
    if not files:
        raise InputError(
            f"there are no images in {split}/CLASS/; an image folder has train/ and test/, each "
            "with one folder for each class"
        )
    return files


def _pixels(file: Path, size: int | None) -> np.ndarray:
    try:
        with Image.open(file) as opened:
            if opened.mode.startswith(("I", "F")):
                raise InputError(f"{file} has more than 8 bits a channel; use an .npz of floats")
            image = ImageOps.exif_transpose(opened).convert("RGB")
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"{file} is corrupt ({summary(error)})") from None
    return np.asarray(ImageOps.fit(image, (size, size)) if size else image)


def _samples(files: list[Path], size: int | None, shape: tuple[int, ...]) -> Samples:
    x = np.empty((len(files), *shape), np.uint8)

    def fill(rows: np.ndarray) -> None:
        for row in rows:
            if (pixels := _pixels(files[row], size)).shape != shape:
                raise InputError(
                    f"{files[row]} is {pixels.shape[1]}×{pixels.shape[0]}, but the first image is "
                    f"{shape[1]}×{shape[0]}; set data.size to bring all to one size"
                )
            x[row] = pixels

    with ThreadPoolExecutor() as pool:
        list(pool.map(fill, np.array_split(np.arange(len(files)), len(files) // 256 + 1)))
    return x, np.array([file.parent.name for file in files])

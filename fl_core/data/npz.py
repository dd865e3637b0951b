"""A user's arrays in one .npz file."""

import zipfile
import zlib
from pathlib import Path

import numpy as np

from fl_core.data.source import Source, check_size
from fl_core.errors import InputError, summary

_REQUIRED = ("x_train", "y_train", "x_test", "y_test")
_OPTIONAL = ("client_train", "class_names")


def read(path: str) -> Source:
    arrays = _arrays(Path(path))
    if missing := [name for name in _REQUIRED if name not in arrays]:
        raise InputError(f"it has no array {missing[0]}; it needs {', '.join(_REQUIRED)}")
    names = arrays.get("class_names")
    return Source(
        train=(arrays["x_train"], arrays["y_train"]),
        test=(arrays["x_test"], arrays["y_test"]),
        owners=arrays.get("client_train"),
        class_names=None if names is None else [str(name) for name in names.ravel()],
    )


def _arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        with zipfile.ZipFile(path) as archive:
            check_size(sum(member.file_size for member in archive.infolist()))
        with np.load(path, allow_pickle=False) as file:
            return {k.lower(): file[k] for k in file.files if k.lower() in _REQUIRED + _OPTIONAL}
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError, OSError, MemoryError) as error:
        if "pickle" in str(error):
            raise InputError(
                "it holds pickled objects, which could run code and are never loaded; save plain "
                "number or string arrays, such as labels.astype(str)"
            ) from None
        raise InputError(f"it is corrupt, or not an .npz file ({summary(error)})") from None

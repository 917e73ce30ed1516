"""The arrays in MATLAB files."""

from collections.abc import Iterator
from dataclasses import replace
from io import BytesIO
from math import prod
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from scipy.io import loadmat, matlab, whosmat

from labgi.files.arrays import hdf5_arrays
from labgi.files.limits import check_loadable
from labgi.files.stored import Stored

_SIZES = {"double": 8, "single": 4, "int64": 8, "uint64": 8, "int32": 4, "uint32": 4, "int16": 2, "uint16": 2}


def mat_arrays(path: Path) -> dict[str, Stored]:
    arrays = hdf5_arrays(path) if h5py.is_hdf5(path) else dict(_fields(path, "", _variables(path)))
    with path.open("rb") as file:
        # MATLAB and Octave put a comma here. SciPy, whose users flatten row by row, puts none.
        is_matlab = b"MAT-file," in file.read(32)
    return {name: replace(each, column_major=is_matlab) for name, each in arrays.items()}


def _variables(path: Path) -> dict[str, Any]:
    """Of a file before v7.3. SciPy cannot list one that holds an object, so each variable is listed alone."""
    check_loadable(path, path.stat().st_size)
    with path.open("rb") as file:
        parts = (
            matlab.varmats_from_mat(file) if matlab.matfile_version(file)[0] else [("", BytesIO(file.read()))]
        )
    parts = [part for name, part in parts if name != "None"]  # SciPy's name for every object
    listing = [each for part in parts for each in whosmat(part)]
    check_loadable(path, sum(prod(shape) * _SIZES.get(kind, 1) for _, shape, kind in listing))
    return {name: value for part in parts for name, value in loadmat(part, simplify_cells=True).items()}


def _fields(path: Path, name: str, value: Any) -> Iterator[tuple[str, Stored]]:
    if isinstance(value, list) and value and all(isinstance(each, dict) for each in value):
        # An array of structs, as in shot(k).bucket.
        value = {field: _stacked([each.get(field) for each in value]) for field in value[0]}
    if isinstance(value, dict):
        for field, item in value.items():
            if not field.startswith("__"):
                yield from _fields(path, f"{name}.{field}".lstrip("."), item)
    elif hasattr(value, "toarray"):
        check_loadable(path, prod(value.shape) * value.dtype.itemsize)
        yield name, Stored.of(value.toarray())
    elif isinstance(value, np.ndarray):
        cells = _stacked(list(value.ravel("F"))) if value.dtype == object else value
        yield name, Stored.of(value if cells is None else cells)


def _stacked(cells: list[Any]) -> Any:
    """Equal pictures are a stack, and numbers a series in which an empty cell is a missing reading."""
    if all(np.size(cell) <= 1 for cell in cells):
        cells = [cell if np.size(cell) else np.nan for cell in cells]
    return np.stack(cells) if len({np.shape(cell) for cell in cells}) == 1 else None

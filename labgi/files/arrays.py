"""The arrays in NumPy and HDF5 files."""

import zipfile
from functools import cache, partial
from math import prod
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from labgi.data.errors import LabgiError
from labgi.files.limits import check_loadable, reading, sized
from labgi.files.stored import Key, Stored

MAX_CELLS = 10_000_000


def npy_arrays(path: Path) -> dict[str, Stored]:
    def get(key: Key) -> NDArray[Any]:
        # Mapped anew for each read: a lasting map holds memory, and locks the file on Windows.
        with reading(path, "a NumPy file"):
            return np.array(np.lib.format.open_memmap(path, "r")[key])

    mapped = np.lib.format.open_memmap(path, "r")
    return {path.stem: Stored(mapped.shape, mapped.dtype, get)}


def npz_arrays(path: Path) -> dict[str, Stored]:
    @cache
    def load(member: str) -> NDArray[Any]:
        with reading(path, "a NumPy file"), zipfile.ZipFile(path) as archive, archive.open(member) as file:
            return np.lib.format.read_array(file, allow_pickle=False)

    def get(member: str, key: Key) -> NDArray[Any]:
        return load(member)[key]

    found = {}
    with zipfile.ZipFile(path) as archive:
        for member in (name for name in archive.namelist() if name.endswith(".npy")):
            with archive.open(member) as file:
                old = np.lib.format.read_magic(file) == (1, 0)
                read_header = (
                    np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
                )
                shape, _, dtype = read_header(file)
            check_loadable(path, prod(shape) * dtype.itemsize)
            found[member.removesuffix(".npy")] = Stored(shape, dtype, partial(get, member))
    return found


def hdf5_arrays(path: Path) -> dict[str, Stored]:
    """Also MAT v7.3, whose axes are put back in MATLAB's order."""
    found = {}

    def get(name: str, matlab: bool, key: Key) -> NDArray[Any]:
        with reading(path, "HDF5"), h5py.File(path) as file:
            return np.asarray(file[name][key[::-1]].T if matlab else file[name][key])

    def visit(name: str, item: Any) -> None:
        if not isinstance(item, h5py.Dataset) or not item.shape or name.startswith("#"):
            return
        matlab = "MATLAB_class" in item.attrs
        if matlab and (item.attrs["MATLAB_class"] in (b"char", "char") or "MATLAB_empty" in item.attrs):
            return
        if h5py.check_ref_dtype(item.dtype) is h5py.Reference:
            if (cells := _cells(path, item)) is not None:
                found[name] = cells
            return
        shape = item.shape[::-1] if matlab else item.shape
        fault = (
            f"{path} declares {name} as {sized(shape)}, but holds only part of it. "
            "The program that wrote it may have stopped early: save the measured shots alone."
        )
        found[name] = Stored(shape, item.dtype, partial(get, name, matlab), "" if _is_whole(item) else fault)

    with h5py.File(path) as file:
        file.visititems(visit)
    if not found:
        raise LabgiError(f"{path} holds no arrays. Check that it is the right file.")
    return found


def _cells(path: Path, item: Any) -> Stored | None:
    """A cell array of equal pictures or numbers as one array. MAT v7.3 stores each cell by itself."""
    if item.size > MAX_CELLS:
        raise LabgiError(f"{path} has {item.size:,} cells in {item.name}; at most {MAX_CELLS:,} are read.")
    references = item[()].ravel()  # in MATLAB's order
    if not len(references) or not references[0]:
        return None
    first = item.file[references[0]]
    if not isinstance(first, h5py.Dataset) or first.attrs.get("MATLAB_class") in (b"char", "char"):
        return None
    stored, dtype = first.shape, first.dtype
    shape = tuple(side for side in stored[::-1] if side != 1)

    def get(key: Key) -> NDArray[Any]:
        with reading(path, "a MATLAB file"), h5py.File(path) as file:
            numbers = range(len(references))[key[0]]
            cells = np.empty((len(numbers), *shape), dtype if shape else np.float64)
            for place, number in enumerate(numbers):
                cell = file[references[number]]
                if cell.shape == stored:
                    cells[place] = cell[()].T.reshape(shape)
                elif not shape and "MATLAB_empty" in cell.attrs:
                    cells[place] = np.nan
                else:
                    raise LabgiError(f"{path}: cell {number + 1} has another size than cell 1. Remove it.")
        return cells[:, *key[1:]]

    return Stored(
        (len(references), *shape), dtype if shape else np.dtype(np.float64), get, frames=len(shape) > 1
    )


def _is_whole(dataset: Any) -> bool:
    """HDF5 reads what was never written as zeros."""
    if dataset.chunks is None:
        return bool(dataset.id.get_storage_size() >= dataset.nbytes)
    needed = prod(-(-side // chunk) for side, chunk in zip(dataset.shape, dataset.chunks, strict=True))
    return bool(dataset.id.get_num_chunks() >= needed)

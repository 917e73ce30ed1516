"""The arrays in NumPy, MATLAB and HDF5 files."""

import zipfile
from collections.abc import Iterator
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


def mat_arrays(path: Path) -> dict[str, Stored]:
    if h5py.is_hdf5(path):
        return hdf5_arrays(path)
    from scipy.io import loadmat, whosmat

    sizes = {"double": 8, "single": 4, "int64": 8, "int32": 4, "uint32": 4, "int16": 2, "uint16": 2}
    check_loadable(path, sum(prod(shape) * sizes.get(kind, 1) for _, shape, kind in whosmat(path)))
    return dict(_matlab_fields(path, "", loadmat(path, simplify_cells=True)))


def _matlab_fields(path: Path, name: str, value: Any) -> Iterator[tuple[str, Stored]]:
    if isinstance(value, dict):
        for field, item in value.items():
            if not field.startswith("__"):
                yield from _matlab_fields(path, f"{name}.{field}".lstrip("."), item)
    elif hasattr(value, "toarray"):
        check_loadable(path, prod(value.shape) * value.dtype.itemsize)
        yield name, Stored.of(value.toarray())
    elif isinstance(value, np.ndarray):
        # A cell array of equal pictures is a stack.
        if value.dtype == object and len({np.shape(cell) for cell in value.flat}) == 1:
            value = np.stack(list(value.flat))
        yield name, Stored.of(value)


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


def _is_whole(dataset: Any) -> bool:
    """HDF5 reads what was never written as zeros."""
    if dataset.chunks is None:
        return bool(dataset.id.get_storage_size() >= dataset.nbytes)
    needed = prod(-(-side // chunk) for side, chunk in zip(dataset.shape, dataset.chunks, strict=True))
    return bool(dataset.id.get_num_chunks() >= needed)

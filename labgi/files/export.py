"""A whole session as HDF5 or MAT, or its numbers for each shot as CSV."""

import shutil
import time
from collections.abc import Callable, Iterator
from io import FileIO
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from labgi import __version__
from labgi.data.errors import LabgiError
from labgi.data.json_values import to_json
from labgi.data.stacks import Stack
from labgi.files.exported import GHOST_NAMES, HDF5_SUFFIXES, METADATA
from labgi.files.output import check_inputs_kept, check_output, new_file, write_csv
from labgi.sessions.session import Session
from labgi_drivers.channels import BUCKET, FRAME

SUFFIXES = (*HDF5_SUFFIXES, ".csv")
_MATLAB_CLASSES = {"float64": "double", "float32": "single", "bool": "logical"}
_MATLAB_HEADER_BYTES = 512

Progress = Callable[[float], object]


def export_session(
    session: Session, path: Path, overwrite: bool = False, progress: Progress = lambda _: None
) -> None:
    """The suffix picks the format. `progress` is told the part done."""
    check_output(path, overwrite, SUFFIXES)
    check_inputs_kept([path], [session.path])
    if not len(session):
        raise LabgiError(f"{session.path} holds no shots.")
    suffix = path.suffix.lower()
    if suffix == ".csv":
        series = {name: each for name, each in session.channels.items() if each.ndim == 1}
        if session.info.kind == "ghost":
            columns = session.buckets.reshape(len(session), -1).T
            names = [BUCKET] if len(columns) == 1 else [f"{BUCKET} {n + 1}" for n in range(len(columns))]
            series |= dict(zip(names, map(Stack.of, columns), strict=True))
        write_csv(path, list(series), _rows(list(series.values())), overwrite)
        return
    matlab, stacks = suffix == ".mat", session.channels
    if session.info.kind == "ghost":
        stacks |= {FRAME: session.frames, BUCKET: Stack.of(session.buckets)}
        stacks = {GHOST_NAMES.get(name, name): each for name, each in stacks.items()}
    with new_file(path, overwrite) as partial:
        if (size := sum(each.nbytes for each in stacks.values())) > shutil.disk_usage(path.parent).free:
            raise LabgiError(f"{path} needs {size / 1e6:,.1f} MB, which its disk lacks. Free some space.")

        def advance(done: float) -> None:
            target.check()
            progress(done)

        header = _MATLAB_HEADER_BYTES if matlab else 0
        with _Unfailing(partial, "w+") as target, h5py.File(target, "w", userblock_size=header) as file:
            _write(file, stacks, matlab, advance)
            for name in session.fixed_arrays:
                values = session.array(name)
                values = values[None] if matlab and values.ndim == 2 else values  # a frame, not a series
                _write(file, {name: Stack.of(values)}, matlab, lambda _: None)
            metadata = to_json(session.metadata)
            if matlab:
                text = file.create_dataset(
                    METADATA, data=np.frombuffer(metadata.encode("utf-16-le"), "<u2")[:, None]
                )
                text.attrs.update(MATLAB_class=np.bytes_("char"), MATLAB_int_decode=np.int32(2))
            else:
                file[METADATA] = metadata
        target.check()
        if matlab:
            _mark_as_mat(partial)


class _Unfailing(FileIO):
    """A file that keeps a failure to write for later. HDF5 can crash the program once it has seen one."""

    failure: OSError | None = None

    def write(self, data: Any, /) -> int:
        rest = memoryview(data)
        try:
            while rest and not self.failure:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.failure = error
        return len(data)

    def truncate(self, size: int | None = None, /) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.failure = self.failure or error
            return 0

    def check(self) -> None:
        if self.failure:
            raise self.failure


def _write(file: Any, stacks: dict[str, Stack], matlab: bool, progress: Progress) -> None:
    """MATLAB reverses the axes, so frames are stored transposed and load as (row, column, shot)."""
    total, done = sum(each.nbytes for each in stacks.values()), 0
    for name, stack in stacks.items():
        stored = stack.map(_for_matlab) if matlab else stack
        dataset = file.create_dataset(name, stored.shape, stored.dtype)
        if matlab:
            dataset.attrs["MATLAB_class"] = np.bytes_(_MATLAB_CLASSES.get(stack.dtype.name, stack.dtype.name))
            if stack.dtype == bool:
                dataset.attrs["MATLAB_int_decode"] = np.int32(1)
        row = 0
        for block in stored.blocks():
            dataset[row : row + len(block)] = block
            row, done = row + len(block), done + block.nbytes
            progress(float(done / total))


def _for_matlab(block: NDArray[Any]) -> NDArray[Any]:
    block = block.astype(np.uint8) if block.dtype == bool else block
    return block[:, None] if block.ndim == 1 else block.swapaxes(1, -1)


def _mark_as_mat(path: Path) -> None:
    """MAT v7.3 is HDF5 behind a line of text, a version number and a byte-order mark."""
    text = (
        f"MATLAB 7.3 MAT-file, Platform: labgi {__version__}, Created on: {time.ctime()} HDF5 schema 1.00 ."
    )
    with path.open("r+b") as file:
        file.write(text.encode().ljust(116) + bytes(8) + b"\x00\x02IM")


def _rows(series: list[Stack]) -> Iterator[tuple[Any, ...]]:
    for start in range(0, len(series[0]), 65_536):
        yield from zip(*(each[start : start + 65_536].tolist() for each in series), strict=True)

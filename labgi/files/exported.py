"""A session that was exported to HDF5 or MAT, read as the session that it was."""

import json
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labgi.data.errors import LabgiError
from labgi.data.stacks import Stack
from labgi.files.limits import check_loadable, reading
from labgi.files.stored import Stored
from labgi.sessions.layout import (
    PATTERN_STACK,
    TIME,
    TRIGGER,
    Record,
    checked_record,
    is_session,
    reading_session,
)
from labgi.sessions.session import Session, open_session
from labgi_drivers.channels import FRAME, PATTERN, Channel

METADATA = "labgi_metadata"
GHOST_NAMES = {FRAME: "patterns", PATTERN: "pattern_number"}  # the names that other programs look for
HDF5_SUFFIXES = (".h5", ".hdf5", ".mat")


def is_export(path: Path) -> bool:
    if path.suffix.lower() not in HDF5_SUFFIXES or not path.is_file():
        return False
    import h5py

    with suppress(Exception), h5py.File(path) as file:  # whoever opens a damaged file reports it
        return METADATA in file
    return False


def open_recording(path: Path) -> Session:
    """A session's folder, or its export."""
    return ExportedSession(path) if not is_session(path) and is_export(path) else open_session(path)


class ExportedSession(Session):
    @property
    def state(self) -> str:
        return self.record.ended or "interrupted"  # an export never grows

    def array(self, name: str) -> NDArray[Any]:
        with reading_session(self.path):
            stored = self._stored[name]
        stored.check()
        check_loadable(self.path, stored.nbytes)
        values = stored.get((slice(None),) * len(stored.shape))
        if self._matlab:
            values, is_frame = np.moveaxis(values, -1, 0), name not in (PATTERN_STACK, "truth")
            values = values[:, 0] if values.ndim == 2 else values[0] if is_frame else values
        return np.ascontiguousarray(values, bool if name.startswith("hot_") else None)

    def damage(self, progress: Callable[[float], object] | None = None) -> list[str]:
        return [each.fault for each in self._stored.values() if each.fault]

    def _open(self) -> tuple[Record, dict[str, Stack]]:
        import h5py

        from labgi.files.arrays import hdf5_arrays

        with reading(self.path, "HDF5"), h5py.File(self.path) as file:
            check_loadable(self.path, file[METADATA].nbytes)
            text, self._matlab = file[METADATA][()], "MATLAB_class" in file[METADATA].attrs
            self._stored = hdf5_arrays(self.path)
        record = checked_record(
            json.loads(text.tobytes().decode("utf-16-le") if self._matlab else text), self.path
        )
        names = GHOST_NAMES if record.source.kind == "ghost" else {}
        channels = {TRIGGER: Channel((), "int64"), TIME: Channel((), "float64"), **record.source.channels}
        return record, {
            name: self._stack(names.get(name, name), (record.shots, *each.shape), each.dtype)
            for name, each in channels.items()
        }

    def _stack(self, name: str, shape: tuple[int, ...], dtype: str) -> Stack:
        stored = self._stored.get(name)
        expected = (*(shape[1:] or (1,)), shape[0]) if self._matlab else shape
        if stored is None or stored.shape != expected:
            raise LabgiError(
                f"{self.path} was exported by labgi, but its {name} has since been changed. Export it again, "
                "or name the buckets with --column to read it as any other file."
            )
        return Stack(shape, dtype, partial(self._rows, stored, shape[1:], dtype))

    def _rows(self, stored: Stored, row: tuple[int, ...], dtype: str, start: int, stop: int) -> NDArray[Any]:
        stored.check()
        key = (slice(start, stop), *(slice(None),) * (len(stored.shape) - 1))
        values = np.moveaxis(stored.get(key[::-1]), -1, 0) if self._matlab else stored.get(key)
        return np.ascontiguousarray(values, dtype).reshape(stop - start, *row)

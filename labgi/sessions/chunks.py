"""One uncompressed Zarr 3 array, appended to and read along its first axis.

The chunks are handled here because the zarr library does not sync, rewrites a whole chunk to append to it,
and reads a missing chunk as zeros. An uncompressed chunk is only its values in C order.
"""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from labgi.data.errors import LabgiError
from labgi.sessions.layout import read_json, write_json
from labgi_models.atomic import sync_folder

CHUNK_BYTES = 8 * 2**20  # few files in a long session, and little waste in a short one
MAX_ARRAY_BYTES = 4 * 2**30  # of a chunk, or a dark frame or a stack of patterns; more is damage
_KEYS = {"name": "default", "configuration": {"separator": "."}}


@dataclass(frozen=True, slots=True)
class ChunkedArray:
    folder: Path
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    chunk_rows: int

    @staticmethod
    def open(folder: Path) -> "ChunkedArray":
        try:
            stored = read_json(folder / "zarr.json")
        except FileNotFoundError:
            raise LabgiError(f"{folder} is missing from its session. Copy the session again.") from None
        shape, chunk = tuple(stored["shape"]), stored["chunk_grid"]["configuration"]["chunk_shape"]
        array = ChunkedArray(folder, shape, np.dtype(stored["data_type"]).newbyteorder("<"), chunk[0])
        if array.dtype.kind not in "buif" or min(chunk) < 1 or array.chunk_bytes > MAX_ARRAY_BYTES:
            raise LabgiError(f"{folder} declares chunks of {chunk} {array.dtype}. The session is damaged.")
        expected = array.description()
        if any(stored[key] != expected[key] for key in ("codecs", "chunk_grid", "chunk_key_encoding")):
            raise LabgiError(
                f"{folder} has been compressed or rechunked by another program. Use the original."
            )
        return array

    @property
    def row_bytes(self) -> int:
        return prod(self.shape[1:]) * self.dtype.itemsize

    @property
    def chunk_bytes(self) -> int:
        return self.chunk_rows * self.row_bytes

    def description(self) -> dict[str, Any]:
        chunk = [self.chunk_rows, *self.shape[1:]]
        return {
            "zarr_format": 3,
            "node_type": "array",
            "shape": list(self.shape),
            "data_type": self.dtype.name,
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunk}},
            "chunk_key_encoding": _KEYS,
            "fill_value": self.dtype.type(0).item(),
            "codecs": [{"name": "bytes", "configuration": {"endian": "little"}}],
            "attributes": {},
        }

    def chunk(self, number: int) -> Path:
        return self.folder / f"c.{number}{'.0' * (len(self.shape) - 1)}"

    def pieces(self, start: int, stop: int) -> Iterator[tuple[int, int, int]]:
        """The rows split at the chunks' borders, as (chunk number, start, stop)."""
        while start < stop:
            number = start // self.chunk_rows
            end = min(stop, (number + 1) * self.chunk_rows)
            yield number, start, end
            start = end

    def faults(self, start: int, stop: int) -> Iterator[tuple[range, str]]:
        """The rows of each of these rows' chunks that cannot be read, and a sentence about it."""
        for number, _, _ in self.pieces(start, stop):
            path = self.chunk(number)
            try:
                fault = "" if path.stat().st_size == self.chunk_bytes else "cut short"
            except FileNotFoundError:
                fault = "missing"
            if fault:
                first = number * self.chunk_rows
                end = min(first + self.chunk_rows, self.shape[0])
                yield range(first, end), f"{path} is {fault}; it holds rows {first}:{end}."

    def read(self, start: int, stop: int) -> NDArray[Any]:
        for _, fault in self.faults(start, stop):
            raise LabgiError(f"{fault} Copy the session again, or choose other shots.")
        values = np.empty((stop - start, *self.shape[1:]), self.dtype)
        for number, first, end in self.pieces(start, stop):
            with self.chunk(number).open("rb") as file:
                file.seek(first % self.chunk_rows * self.row_bytes)
                file.readinto(values[first - start : end - start].data)
        return values


class Appender:
    """Writes rows in place into chunks made at full size, so synced rows are never written again."""

    def __init__(self, folder: Path, row_shape: tuple[int, ...], dtype: str, most_rows: int) -> None:
        array = ChunkedArray(folder, (0, *row_shape), np.dtype(dtype).newbyteorder("<"), 1)
        self.array = replace(array, chunk_rows=max(1, min(most_rows, CHUNK_BYTES // array.row_bytes)))
        self.rows = 0
        self._open: dict[int, BinaryIO] = {}  # the chunks with rows that are not synced yet
        folder.mkdir()
        self.declare(0)

    def append(self, values: NDArray[Any]) -> None:
        array, start = self.array, self.rows
        values = np.ascontiguousarray(values, array.dtype)
        for number, first, end in array.pieces(start, start + len(values)):
            offset = first % array.chunk_rows * array.row_bytes
            if number not in self._open:
                self._open[number] = array.chunk(number).open("r+b" if offset else "xb")
                self._open[number].truncate(array.chunk_bytes)
            self._open[number].seek(offset)
            self._open[number].write(values[first - start : end - start].data)
        self.rows += len(values)

    def sync(self) -> None:
        for file in self._open.values():
            file.flush()
            os.fsync(file.fileno())
        self.close()
        if self.rows > self.array.shape[0]:
            sync_folder(self.array.folder)
            # Up to the chunk's end, so that most commits leave the description alone.
            self.declare(-(-self.rows // self.array.chunk_rows) * self.array.chunk_rows)

    def declare(self, rows: int) -> None:
        self.array = replace(self.array, shape=(rows, *self.array.shape[1:]))
        write_json(self.array.folder / "zarr.json", self.array.description())

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()


def write_array(folder: Path, values: NDArray[Any]) -> None:
    appender = Appender(folder, values.shape[1:], values.dtype.name, len(values))
    try:
        appender.append(values)
        appender.sync()
    finally:
        appender.close()
    appender.declare(len(values))

"""The CRC-32 of every span of shots, which shows damage inside a chunk.

A chunk has its full size from the start, so a copy made during a recording can hold zeros in rows that the
session's record counts. Its size cannot show that.
"""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
from numpy.typing import NDArray

from labgi.data.errors import LabgiError
from labgi.sessions.chunks import CHUNK_BYTES, Appender, ChunkedArray

FOLDER = "crc-32"  # no channel can have this name
_CHUNK_SPANS = 4096


def crc32(values: NDArray[Any], before: int = 0) -> int:
    """As `zlib.crc32` of the stored bytes, at three times its speed."""
    stored: Any = np.ascontiguousarray(values, values.dtype.newbyteorder("<")).reshape(-1).view(np.uint8)
    return int(imagecodecs.deflate_crc32(stored, before)) if stored.size else before


class ChecksumWriter:
    """Appends a row for each span: where it ends, and then each array's checksum over it."""

    def __init__(self, session: Path, arrays: int) -> None:
        self.appender = Appender(session / FOLDER, (1 + arrays,), "int64", _CHUNK_SPANS)
        self._sums, self._end, self._nbytes = [0] * arrays, 0, 0

    def add(self, columns: Sequence[NDArray[Any]]) -> None:
        """The next shots of each array, in its stored type."""
        self._sums = [crc32(values, before) for values, before in zip(columns, self._sums, strict=True)]
        self._end += len(columns[0])
        self._nbytes += sum(values.nbytes for values in columns)
        if 2 * self._nbytes >= CHUNK_BYTES:
            self.end_span()

    def end_span(self) -> None:
        if self._nbytes:
            self.appender.append(np.array([[self._end, *self._sums]]))
        self._sums, self._nbytes = [0] * len(self._sums), 0


class Checksums:
    """Reads a session's arrays, and checks each span the first time that any of it is read."""

    def __init__(self) -> None:
        self._sound: set[tuple[str, int]] = set()
        self._arrays: Mapping[str, ChunkedArray] = {}
        self._edges = np.zeros(1, np.int64)
        self._sums: dict[str, NDArray[np.int64]] = {}
        self._shots = 0

    def load(self, session: Path, arrays: Mapping[str, ChunkedArray], spans: int | None, shots: int) -> None:
        """Take in the table as it is now. With `spans` None, the session has none, and nothing is checked."""
        if spans is not None:
            stored = ChunkedArray.open(session / FOLDER)
            whole = min(spans, stored.shape[0])
            # A copy can lack the newest rows, or hold zeros in their place.
            whole = next((rows.start for rows, _ in stored.faults(0, whole)), whole)
            table = stored.read(0, whole)
            table = table[np.logical_and.accumulate(np.diff(table[:, 0], prepend=0) > 0)]
            self._sums = dict(zip(arrays, table.T[1:], strict=True))
            self._edges, self._shots = np.append(0, table[:, 0]), shots
        self._arrays = arrays

    def read(self, name: str, start: int, stop: int) -> NDArray[Any]:
        values = self._arrays[name].read(start, stop)
        if fault := next(self.damage(name, start, stop, values), None):
            raise LabgiError(f"{fault} Copy the session again, or choose other shots.")
        return values

    def damage(self, name: str, start: int, stop: int, values: NDArray[Any] | None = None) -> Iterator[str]:
        """A sentence for each span of these rows that is wrong. `values` are the rows, if already read."""
        array, edges = self._arrays[name], self._edges
        if not self._shots or start == stop:
            return
        first, last = np.searchsorted(edges, [start, stop - 1], "right").tolist()
        for span in range(first - 1, min(last, len(edges) - 1)):
            begin, end = int(edges[span]), min(int(edges[span + 1]), self._shots)
            if (name, span) in self._sound:
                continue
            if values is not None and start <= begin and end <= stop:
                rows = values[begin - start : end - start]
            elif any(array.faults(begin, end)):  # the lost chunk is reported by itself
                continue
            else:
                rows = array.read(begin, end)
            if crc32(rows) == self._sums[name][span]:
                self._sound.add((name, span))
            else:
                yield f"{array.folder} is damaged in shots {begin}:{end}, or was copied too early."
        if stop > edges[-1]:
            yield (
                f"{array.folder.parent} has no checksum for shots {edges[-1]}:{self._shots}. It may have "
                "been copied while it was being recorded."
            )

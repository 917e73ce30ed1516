"""A stack of frames that is read only where it is sliced."""

from collections.abc import Callable, Iterator
from functools import partial
from math import prod
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

BLOCK_BYTES = 16 * 2**20  # of one read: enough for a disk's full speed, and no burden on memory


def _rows(array: NDArray[Any], start: int, stop: int) -> NDArray[Any]:
    return array[start:stop]


class Stack:
    """(shot, ...) values behind `read(start, stop)`. Indexing gives NumPy arrays, as an array's does."""

    def __init__(
        self, shape: tuple[int, ...], dtype: DTypeLike, read: Callable[[int, int], NDArray[Any]]
    ) -> None:
        self.shape = shape
        self.dtype = np.dtype(dtype)
        self.ndim = len(shape)
        self._read = read
        self._block = max(1, BLOCK_BYTES // max(1, self.dtype.itemsize * prod(shape[1:])))

    @staticmethod
    def of(array: NDArray[Any]) -> "Stack":
        return Stack(array.shape, array.dtype, partial(_rows, array))

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"Stack(shape={self.shape}, dtype={self.dtype})"

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self[:], dtype, copy=copy or None)

    def __getitem__(self, key: Any) -> NDArray[Any]:
        if isinstance(key, tuple):
            if key[0] is Ellipsis:
                return self[:][key]
            values = self[key[0]]
            return values[(slice(None),) * (values.ndim - self.ndim + 1) + key[1:]]
        if isinstance(key, int | np.integer):
            row = range(len(self))[key]
            return self._read(row, row + 1)[0]  # type: ignore[no-any-return]
        if isinstance(key, slice):
            span = range(len(self))[key]
            if span and span.step == 1:
                return self._read(span.start, span.stop)
            return self._gather(np.arange(span.start, span.stop, span.step))
        return self._gather(np.arange(len(self))[key])

    def blocks(self) -> Iterator[NDArray[Any]]:
        """Every shot in turn, a few megabytes at a time."""
        return (self[start : start + self._block] for start in range(0, len(self), self._block))

    def part(self, rows: range) -> "Stack":
        """The same stack, limited to those shots."""

        def read(start: int, stop: int) -> NDArray[Any]:
            span = rows[start:stop]
            return self[span.start : span[-1] + 1][:: span.step]

        return Stack((len(rows), *self.shape[1:]), self.dtype, read)

    def map(self, change: Callable[[NDArray[Any]], NDArray[Any]]) -> "Stack":
        """The stack with `change` applied to each block as it is read. It keeps the number of shots."""
        sample = change(self[:1])

        def read(start: int, stop: int) -> NDArray[Any]:
            if stop - start <= 4 * self._block:
                return change(self[start:stop])
            # A small region of large frames must not need all those frames at once.
            return np.concatenate([change(block) for block in self.part(range(start, stop)).blocks()])

        return Stack((len(self), *sample.shape[1:]), sample.dtype, read)

    def _gather(self, rows: NDArray[np.intp]) -> NDArray[Any]:
        values = np.empty((len(rows), *self.shape[1:]), self.dtype)
        starts = np.flatnonzero(np.diff(rows, prepend=-2) != 1).tolist()
        for start, stop in zip(starts, [*starts[1:], len(rows)], strict=False):
            values[start:stop] = self._read(int(rows[start]), int(rows[stop - 1]) + 1)
        return values

"""One array in a file, known by its shape before any of it is read."""

from collections.abc import Callable
from dataclasses import dataclass, field
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labgi.data.errors import LabgiError

Key = tuple[slice, ...]
IN_MEMORY_BYTES = 256 * 2**20  # a larger array is read piece by piece


@dataclass(frozen=True, slots=True)
class Stored:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    get: Callable[[Key], NDArray[Any]]  # takes one slice for each axis
    fault: str = ""  # matters only if this array is the one chosen
    frames: bool = False  # a series of pictures, whose first axis is known to count shots
    column_major: bool = False  # MATLAB wrote it, and flattens pictures column by column
    inverses: "Stored | None" = None  # of these patterns, each of which was followed by its own
    parent: str | None = None  # the table or array that this is a column of
    lines: NDArray[np.int64] | None = None  # of each value in a text file, from 1
    blank_lines: NDArray[np.int64] = field(default_factory=lambda: np.zeros(0, np.int64))  # with no reading

    @staticmethod
    def of(array: NDArray[Any], fault: str = "") -> "Stored":
        return Stored(array.shape, array.dtype, array.__getitem__, fault)

    @property
    def sides(self) -> tuple[int, ...]:
        """The shape without axes of length one, which MATLAB and Keras add."""
        return self.shape if self.frames else tuple(side for side in self.shape if side != 1)

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize

    @property
    def is_large(self) -> bool:
        return self.nbytes > IN_MEMORY_BYTES

    @property
    def native(self) -> np.dtype[Any]:
        """The type that `read` gives."""
        return np.dtype(np.uint8) if self.dtype == bool else self.dtype.newbyteorder("=")

    def check(self) -> None:
        if self.fault:
            raise LabgiError(self.fault)

    def read(self, axis: int = 0, rows: slice = slice(None)) -> NDArray[Any]:
        """Those rows along one of `sides`, with that axis first."""
        kept = [number for number, side in enumerate(self.shape) if side != 1 or self.frames]
        key = tuple(rows if number == kept[axis] else slice(None) for number in range(len(self.shape)))
        values = self.get(key).squeeze(tuple(set(range(len(self.shape))) - set(kept)))
        return np.moveaxis(values, axis, 0).astype(self.native, order="C", copy=False)

"""One array in a file, known by its shape before any of it is read."""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labgi.data.errors import LabgiError

Key = tuple[slice, ...]


@dataclass(frozen=True, slots=True)
class Stored:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    get: Callable[[Key], NDArray[Any]]  # takes one slice for each axis
    fault: str = ""  # matters only if this array is the one chosen
    frames: bool = False  # a series of pictures, whose first axis is known to count shots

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

    def check(self) -> None:
        if self.fault:
            raise LabgiError(self.fault)

    def read(self, axis: int = 0, rows: slice = slice(None)) -> NDArray[Any]:
        """Those rows along one of `sides`, with that axis first."""
        kept = [number for number, side in enumerate(self.shape) if side != 1 or self.frames]
        key = tuple(rows if number == kept[axis] else slice(None) for number in range(len(self.shape)))
        values = self.get(key).squeeze(tuple(set(range(len(self.shape))) - set(kept)))
        native = np.uint8 if values.dtype == bool else values.dtype.newbyteorder("=")
        return np.moveaxis(values, axis, 0).astype(native, order="C", copy=False)

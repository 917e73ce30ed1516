"""The Hadamard and Fourier bases as 8-bit patterns, where 0 stands for −1 and 255 for +1."""

import math
from functools import lru_cache
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Order = Literal["natural", "sequency", "cake-cutting"]


def hadamard_levels(index: NDArray[np.int64], shape: tuple[int, int], order: Order) -> NDArray[np.uint8]:
    """Pattern (u, v) is the outer product of two rows of Sylvester's matrix."""
    u, v = _hadamard_order(shape, order)[:, index]
    levels: NDArray[np.uint8] = ~_negative(u, shape[0])[:, :, None] ^ _negative(v, shape[1])[:, None, :]
    return levels


def fourier_levels(index: NDArray[np.int64], shape: tuple[int, int]) -> NDArray[np.uint8]:
    """The cosine and the sine of each frequency, lowest first. With inverses, that is four-step shifting."""
    u, v, sine = _fourier_order(shape)[:, index, None, None]
    # Integer phases and one table make a replayed pattern the same on every machine.
    turn = 4 * math.lcm(*shape)
    table = np.floor(128 + 127.5 * np.cos(np.arange(2 * turn) * (2 * np.pi / turn)) + 1e-9).astype(np.uint8)
    down = (u * np.arange(shape[0])[:, None] * (turn // shape[0]) - sine * (turn // 4)) % turn
    across = v * np.arange(shape[1]) * (turn // shape[1]) % turn
    levels: NDArray[np.uint8] = np.empty((len(index), *shape), np.uint8)
    for pattern, rows, columns in zip(levels, down, across, strict=True):
        table.take(rows + columns, out=pattern, mode="clip")
    return levels


def _negative(rows: NDArray[np.int64], side: int) -> NDArray[np.uint8]:
    """255 where these rows of Sylvester's matrix are −1."""
    levels: NDArray[np.uint8] = np.bitwise_count(rows[:, None] & np.arange(side)) % 2 * np.uint8(255)
    return levels


def row_with_sign_changes(changes: NDArray[np.int64], side: int) -> NDArray[np.int64]:
    """Gray code, then bit reversal."""
    gray, bits = changes ^ (changes >> 1), side.bit_length() - 1
    return sum((((gray >> bit) & 1) << (bits - 1 - bit) for bit in range(bits)), np.zeros_like(gray))


@lru_cache(maxsize=8)
def _hadamard_order(shape: tuple[int, int], order: Order) -> NDArray[np.int64]:
    u, v = np.indices(shape, np.int64).reshape(2, -1)
    if order == "natural":
        return np.stack([u, v])
    # Ordered in two dimensions, so that a part of the set resolves rows and columns alike.
    first = np.argsort(
        u * shape[1] + v * shape[0] if order == "sequency" else (u + 1) * (v + 1), kind="stable"
    )
    return np.stack([row_with_sign_changes(u[first], shape[0]), row_with_sign_changes(v[first], shape[1])])


@lru_cache(maxsize=8)
def _fourier_order(shape: tuple[int, int]) -> NDArray[np.int64]:
    rows, columns = shape
    u, v = np.indices(shape, np.int64).reshape(2, -1)
    # A frequency and its negative give the same cosine, so one of them carries the sine.
    own, mirror = u * columns + v, -u % rows * columns + -v % columns
    radius = (np.minimum(u, rows - u) * columns) ** 2 + (np.minimum(v, columns - v) * rows) ** 2
    return np.stack([u, v, own > mirror])[:, np.lexsort((own, np.minimum(own, mirror), radius))]

"""Hadamard, Fourier and raster patterns, each described by two numbers instead of by its pixels."""

import math
import operator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Literal, Self, get_args

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from labgi_models.errors import ModelError

BasisKind = Literal["hadamard", "fourier", "raster"]
Order = Literal["natural", "sequency", "cake-cutting", "zigzag", "walsh"]
Shape = tuple[int, int]
Index = NDArray[np.int64]

MAX_BASIS_PIXELS = 2048 * 2048
MAX_RENDERED_BYTES = 4 * 2**30  # of the pixels that one slice may ask for


@dataclass(frozen=True, eq=False, repr=False)
class BasisPatterns:
    """N patterns (N, H, W) from one basis. They index like an array, and are computed only where sliced.

    Pattern i is `offset + Re(weight[i] * b)`, for the function b with the number `index[i] = u * W + v`:
    the product of rows u and v of Sylvester's matrix; exp(-2πi(uy/H + vx/W)); or the pixel (u, v).
    """

    kind: BasisKind
    image_shape: Shape
    index: Index
    weight: NDArray[Any]  # complex for Fourier patterns
    offset: float = 0.0
    dtype: np.dtype[Any] = np.dtype(np.float32)  # noqa: RUF009
    ndim = 3

    def __post_init__(self) -> None:
        if self.kind == "fourier":
            # A frequency and its negative are one wave, which must have one number.
            columns, mirror = self.image_shape[1], _mirrored(self.index, self.image_shape)
            ours, theirs = self.index % columns, mirror % columns
            flip = (theirs < ours) | ((theirs == ours) & (mirror < self.index))
            weight = np.where(flip, self.weight.conj(), self.weight).astype(np.complex128)
            object.__setattr__(self, "weight", np.where(mirror == self.index, weight.real, weight))
            object.__setattr__(self, "index", np.where(flip, mirror, self.index))

    @property
    def shape(self) -> tuple[int, int, int]:
        """(N, H, W)."""
        return len(self.index), *self.image_shape

    @property
    def energy(self) -> NDArray[np.float64]:
        """(N,): the sum of squares of each pattern, were its offset 0 and its weight 1."""
        full = np.full(len(self), 1 if self.kind == "raster" else math.prod(self.image_shape), np.float64)
        if self.kind == "fourier":
            full[_mirrored(self.index, self.image_shape) != self.index] /= 2
        return full

    @property
    def half_periods(self) -> NDArray[np.int64]:
        """(2, N): how fine each pattern is down and across, in half-periods. A raster has 0."""
        (rows, columns), (u, v) = self.image_shape, np.divmod(self.index, self.image_shape[1])
        if self.kind == "hadamard":
            down, across = (np.argsort(row_with_sign_changes(np.arange(n), n)) for n in (rows, columns))
            return np.stack([down[u], across[v]])
        result: NDArray[np.int64] = (
            np.stack([np.minimum(u, rows - u), np.minimum(v, columns - v)]) * 2 * (self.kind == "fourier")
        )
        return result

    @property
    def fineness(self) -> NDArray[np.float64]:
        """(N,): a logarithm that rises as an image's coefficients are expected to fall."""
        down, across = self.half_periods.astype(np.float32)
        # Walsh functions along one axis catch the edges that cross it, so they are stronger than the others.
        oblique = (1 + down) * (1 + across) if self.kind == "hadamard" else 1
        return np.asarray(np.log((1 + np.hypot(down, across)) * oblique), np.float64)

    def __len__(self) -> int:
        return len(self.index)

    def __repr__(self) -> str:
        return f"BasisPatterns({self.kind}, shape={self.shape})"

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self._rendered(), dtype)

    def __getitem__(self, key: Any) -> NDArray[Any]:
        shots, *rest = key if isinstance(key, tuple) else (key,)
        if shots is Ellipsis:
            result: NDArray[Any] = self[:][key]
            return result
        one = isinstance(shots, int | np.integer)
        patterns = self.take([shots] if one else shots)._rendered()
        return np.asarray(patterns[0 if one else slice(None), *rest])

    def take(self, shots: Any) -> Self:
        """These shots, by a slice, a mask or their numbers, which may repeat. No pixel is computed."""
        return replace(self, index=self.index[shots], weight=self.weight[shots])

    def forward(self, image: ArrayLike) -> NDArray[np.float64]:
        """The ideal buckets (N,) of an image (H, W), or (N, C) of images (C, H, W), by a fast transform."""
        from labgi_models.optics.transforms import as_tensor, forward  # only now, since torch loads slowly

        images = as_tensor(image)
        if images.shape[-2:] != self.image_shape:
            raise ModelError(f"The patterns are {self.image_shape}, but the image is {tuple(images.shape)}.")
        return np.transpose(forward(self, images).numpy())

    def adjoint(self, buckets: ArrayLike) -> NDArray[np.float64]:
        """The sum of each pattern times its bucket: (H, W) from (N,), or (C, H, W) from (N, C)."""
        from labgi_models.optics.transforms import adjoint, as_tensor

        values = as_tensor(np.transpose(buckets))
        if values.shape[-1:] != (len(self),):
            raise ModelError(f"There are {len(self)} patterns, but the buckets are {np.shape(buckets)}.")
        return adjoint(self, values).numpy()

    def _rendered(self) -> NDArray[Any]:
        (rows, columns), (u, v) = self.image_shape, np.divmod(self.index, self.image_shape[1])
        if len(self) * rows * columns * self.dtype.itemsize > MAX_RENDERED_BYTES:
            raise ModelError(
                f"{len(self):,} patterns of {rows}×{columns} pass the limit of 4 GB "
                "as an array. Slice fewer at a time, or use forward and adjoint."
            )
        low, high = ((self.offset + sign * self.weight.real).astype(self.dtype) for sign in (-1, 1))
        if self.kind == "raster":
            pixels = np.full(self.shape, self.offset, self.dtype)
            pixels[np.arange(len(self)), u, v] = high
            return pixels
        if self.kind == "hadamard":
            negative = _is_negative(u, rows)[:, :, None] ^ _is_negative(v, columns)[:, None, :]
            result: NDArray[Any] = np.where(negative, low[:, None, None], high[:, None, None])
            return result
        down, across = self.weight[:, None] * waves(u, rows), waves(v, columns)
        left = np.stack([down.real, -down.imag, np.full(down.shape, self.offset)], 2)
        right = np.stack([across.real, across.imag, np.ones(across.shape)], 1)
        values = left @ right
        # Rounding must not make a dark pixel negative.
        return np.asarray(np.where(abs(values) < 1e-12, 0, values), self.dtype)


def hadamard(
    shape: Shape, order: Order | ArrayLike = "cake-cutting", count: int | None = None, pairs: bool = False
) -> BasisPatterns:
    """Hadamard patterns, as a lazy array (N, H, W).

    Args:
        shape: (H, W) in pixels. Both must be powers of two.
        order: "cake-cutting", "sequency" and "zigzag" go from coarse to fine in two dimensions. "natural"
            is that of `scipy.linalg.hadamard(H * W)`, and "walsh" that of MATLAB's `fwht`. Or give your
            own row numbers of the natural order, from 0.
        count: How many functions to take from the start of the order; by default, all.
        pairs: Show each function as a mask of 0 and 1, then as its inverse, which doubles N. Otherwise the
            patterns are ±1.

    Example:
        >>> hadamard((256, 256), count=4096, pairs=True).shape
        (8192, 256, 256)
    """
    shape = _checked_shape(shape)
    if any(side & (side - 1) for side in shape):
        raise ModelError(f"Hadamard patterns need sides that are powers of two, not {shape}.")
    if not isinstance(order, str):
        index = _own_order(order, shape)
    elif order in get_args(Order):
        index = _hadamard_order(shape, order)
    else:
        raise ModelError(f"There is no Hadamard order {order!r}. Choose from {', '.join(get_args(Order))}.")
    index = _first(index, count)
    if pairs:
        weight = np.tile([0.5, -0.5], len(index))
        return BasisPatterns("hadamard", shape, index.repeat(2), weight, 0.5, np.dtype(np.uint8))
    return BasisPatterns("hadamard", shape, index, np.ones(len(index)), 0.0, np.dtype(np.int8))


def fourier(shape: Shape, steps: int = 4, count: int | None = None) -> BasisPatterns:
    """Phase-shifted fringes from 0 to 1, as a lazy array (N, H, W), lowest frequency first.

    Step k of the frequency (u, v) is (1 + cos 2π(uy/H + vx/W + k/steps)) / 2, at row y and column x.

    Args:
        shape: (H, W) in pixels.
        steps: The phase steps of each frequency, 3 or 4. They are shown one after the other.
        count: How many frequencies to take, so that N = steps × count. By default all, which is about HW/2.
    """
    shape = _checked_shape(shape)
    if steps not in (3, 4):
        raise ModelError(f"Fourier patterns take 3 or 4 phase steps, not {steps!r}.")
    index = _by_frequency(shape)
    index = _first(index[index <= _mirrored(index, shape)], count)
    weight = np.tile(0.5 * np.exp(-2j * np.pi * np.arange(steps) / steps).round(15), len(index))
    return BasisPatterns("fourier", shape, index.repeat(steps), weight, 0.5)


def raster(shape: Shape) -> BasisPatterns:
    """One lit pixel at a time, row by row, as a lazy array (HW, H, W). `shape` is (H, W) in pixels."""
    shape = _checked_shape(shape)
    index = np.arange(math.prod(shape))
    return BasisPatterns("raster", shape, index, np.ones(len(index)), 0.0, np.dtype(np.uint8))


def cosines_and_sines(shape: Shape, pairs: bool) -> BasisPatterns:
    """The cosine and the sine of each frequency, from 0 to 1. With inverses, that is four-step shifting."""
    index = _by_frequency(shape)
    weight = np.where(index > _mirrored(index, shape), 0.5j, 0.5)
    signs = [1, -1] if pairs else [1]
    return BasisPatterns("fourier", shape, index.repeat(len(signs)), np.outer(weight, signs).ravel(), 0.5)


def fourier_levels(numbers: Index, shape: Shape) -> NDArray[np.uint8]:
    """Those patterns in 8 bits, without their inverses."""
    index = _by_frequency(shape)[numbers, None, None]
    (u, v), sine = np.divmod(index, shape[1]), index > _mirrored(index, shape)
    # Integer phases and one table make a replayed pattern the same on every machine.
    turn = 4 * math.lcm(*shape)
    table = np.floor(128 + 127.5 * np.cos(np.arange(2 * turn) * (2 * np.pi / turn)) + 1e-9).astype(np.uint8)
    down = (u * np.arange(shape[0])[:, None] * (turn // shape[0]) - sine * (turn // 4)) % turn
    across = v * np.arange(shape[1]) * (turn // shape[1]) % turn
    levels: NDArray[np.uint8] = np.empty((len(index), *shape), np.uint8)
    for pattern, rows, columns in zip(levels, down, across, strict=True):
        table.take(rows + columns, out=pattern, mode="clip")
    return levels


def row_with_sign_changes(changes: Index, side: int) -> Index:
    """The rows of Sylvester's matrix that change sign so often: Gray code, then bit reversal."""
    gray, bits = changes ^ (changes >> 1), side.bit_length() - 1
    return sum((((gray >> bit) & 1) << (bits - 1 - bit) for bit in range(bits)), np.zeros_like(gray))


def _checked_shape(shape: Any) -> Shape:
    try:
        rows, columns = map(operator.index, shape)
    except (TypeError, ValueError):
        raise ModelError(f"The shape must be two whole numbers, (rows, columns), not {shape!r}.") from None
    if min(rows, columns) < 1 or rows * columns > MAX_BASIS_PIXELS:
        raise ModelError(f"A basis of {rows}×{columns} is outside the limits of 1 to 2048×2048 pixels.")
    return rows, columns


def _first(index: Index, count: int | None) -> Index:
    if count is not None and not (isinstance(count, int | np.integer) and 1 <= count <= len(index)):
        raise ModelError(f"The count must be a whole number from 1 to {len(index):,}, not {count!r}.")
    return index[:count]


def _own_order(order: ArrayLike, shape: Shape) -> Index:
    index, pixels = np.asarray(order), math.prod(shape)
    if index.ndim != 1 or index.dtype.kind not in "uif" or not np.isin(index, np.arange(pixels)).all():
        raise ModelError(f"Your own order must be a list of whole row numbers from 0 to {pixels - 1:,}.")
    return index.astype(np.int64)


def _is_negative(rows: Index, side: int) -> NDArray[np.bool_]:
    return np.asarray(np.bitwise_count(rows[:, None] & np.arange(side)) % 2, np.bool_)


def waves(frequencies: Index, side: int) -> NDArray[np.complex128]:
    """(n, side): exp(-2πi·frequency·position/side)."""
    turns: NDArray[np.complex128] = np.exp(-2j * np.pi / side * np.arange(side))
    return turns.take(frequencies[:, None] * np.arange(side) % side)


def _mirrored(index: Index, shape: Shape) -> Index:
    """The numbers of the negative frequencies."""
    return -(index // shape[1]) % shape[0] * shape[1] + -index % shape[1]


@lru_cache(maxsize=8)
def _hadamard_order(shape: Shape, order: str) -> Index:
    rows, columns = shape
    if order in ("natural", "walsh"):
        index = np.arange(rows * columns)
        return index if order == "natural" else row_with_sign_changes(index, len(index))
    # Ordered in two dimensions, so that a part of the set resolves rows and columns alike.
    u, v = np.ogrid[:rows, :columns]
    if order == "zigzag":
        rank = (u + v) * (rows + columns) + np.where((u + v) % 2, u, v)
    else:
        rank = u * columns + v * rows if order == "sequency" else (u + 1) * (v + 1)
    numbers = row_with_sign_changes(u, rows) * columns + row_with_sign_changes(v, columns)
    return numbers.ravel()[np.argsort(rank, None, "stable")]


@lru_cache(maxsize=8)
def _by_frequency(shape: Shape) -> Index:
    """Every frequency from low to high, each followed by its negative."""
    (rows, columns), index = shape, np.arange(math.prod(shape))
    u, v = np.divmod(index, columns)
    radius = (np.minimum(u, rows - u) * columns) ** 2 + (np.minimum(v, columns - v) * rows) ** 2
    return np.lexsort((index, np.minimum(index, _mirrored(index, shape)), radius))

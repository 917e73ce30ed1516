"""The patterns that an SLM shows, each computed from its number alone, so a session stores only numbers."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from labgi_models.errors import ModelError
from labgi_models.optics.bases import (
    BasisPatterns,
    Order,
    cosines_and_sines,
    fourier_levels,
    hadamard,
    raster,
)
from labgi_models.optics.far_field import far_field

Kind = Literal["uniform", "binary", "hadamard", "fourier", "raster", "phase", "stack"]
Mode = Literal["amplitude", "far-field"]
Levels = NDArray[np.uint8]

KINDS_OF_MODE = {
    "amplitude": ("uniform", "binary", "hadamard", "fourier", "raster", "stack"),
    "far-field": ("phase", "stack"),
}
LARGEST_SIDE = 4096


@dataclass(frozen=True)
class PatternSequence:
    """An endless numbered sequence of 8-bit patterns.

    In amplitude mode level L transmits L/255 of the light; in far-field mode it delays it by 2πL/255.

    Patterns come in sets of `set_size`, counting inverses. A basis or a stack starts again after each set
    (by default, when it is used up). A random set is shown `set_repeats` times and then drawn anew: the
    paper's scheme is set_size = shots in a GF, set_repeats = GFs in a BGF. By default no random pattern
    returns, and with set_repeats = 0 the first set returns for ever.

    Where the bucket is the difference of a DMD's two outputs, `balanced` makes the light run from −1 to 1.
    """

    kind: Kind = "binary"
    shape: tuple[int, int] = (64, 64)  # cells; a stack brings its own
    mode: Mode = "amplitude"
    order: Order = "cake-cutting"  # of Hadamard patterns
    inverse_pairs: bool | None = None  # by default, for patterns that stand for signed values
    set_size: int | None = None
    set_repeats: int = 1
    seed: int = 0
    oversample: int = 2  # far-field pixels across one speckle grain
    zero_order_px: float = 2.0  # radius of the far field's masked centre
    stack: NDArray[Any] | None = field(default=None, repr=False, compare=False)
    balanced: bool = False

    def __post_init__(self) -> None:
        for name, choices in (("kind", Kind), ("mode", Mode), ("order", Order)):
            if getattr(self, name) not in get_args(choices):
                raise ModelError(
                    f"There is no pattern {name} {getattr(self, name)!r}. "
                    f"Choose from {', '.join(get_args(choices))}."
                )
        if (self.kind == "stack") != (self.stack is not None):
            raise ModelError("A stack of your own patterns goes with kind 'stack'. Give both or neither.")
        if self.stack is not None:
            object.__setattr__(self, "shape", self._stack_levels.shape[1:])
        self._check_mode()
        self._check_sizes()

    @cached_property
    def paired(self) -> bool:
        """Whether every odd pattern is the inverse of the one before it."""
        if self.inverse_pairs is not None:
            return self.inverse_pairs
        signed_stack = self.stack is not None and bool(self.stack.min() < 0)
        return (self.kind in ("hadamard", "fourier") or signed_stack) and not self.balanced

    @property
    def period(self) -> int | None:
        """The number of patterns after which the sequence starts again, or None if it is random."""
        if self.set_repeats == 0:
            return self.set_size
        return self._available and (self.set_size or self._available)

    @property
    def image_shape(self) -> tuple[int, int]:
        """The shape of `intensity`, and so of the ghost image."""
        scale = self.oversample if self.mode == "far-field" else 1
        return self.shape[0] * scale, self.shape[1] * scale

    def levels(self, numbers: ArrayLike) -> Levels:
        """What the SLM shows for these pattern numbers, (N, *shape)."""
        index = np.atleast_1d(np.asarray(numbers, np.int64))
        if (index < 0).any():
            raise ModelError("Pattern numbers start at 0.")
        if self.period:
            index = index % self.period
        elif self.set_size:
            index = index // (self.set_size * self.set_repeats) * self.set_size + index % self.set_size
        if not self.paired:
            return self._distinct(index)
        levels = self._distinct(index // 2)
        levels ^= (index % 2 * 255).astype(np.uint8)[:, None, None]
        return levels

    def shown(self, numbers: ArrayLike) -> NDArray[np.float32]:
        """`levels` from 0 to 1, as a modulator takes them."""
        shown: NDArray[np.float32] = np.divide(self.levels(numbers), 255, dtype=np.float32)
        return shown

    def intensity(self, numbers: ArrayLike) -> NDArray[np.float32]:
        """The light that these patterns put on the object, (N, *image_shape)."""
        if self.mode == "far-field":
            return far_field(self.levels(numbers), self.oversample, self.zero_order_px)
        return 2 * self.shown(numbers) - 1 if self.balanced else self.shown(numbers)

    def basis(self, numbers: ArrayLike) -> BasisPatterns | None:
        """`intensity` as an operator, but not rounded to 8 bits. None unless the patterns are a basis."""
        if self._cycle is None or self.period is None:
            return None
        taken = self._cycle.take(np.atleast_1d(np.asarray(numbers, np.int64)) % self.period)
        if not self.balanced:
            return taken
        return replace(
            taken, weight=2 * taken.weight, offset=2 * taken.offset - 1, dtype=np.dtype(np.float32)
        )

    @cached_property
    def _cycle(self) -> BasisPatterns | None:
        if self.kind == "hadamard":
            return hadamard(self.shape, self.order, pairs=True).take(slice(None, None, 2 - self.paired))
        if self.kind == "fourier":
            return cosines_and_sines(self.shape, self.paired)
        return raster(self.shape) if self.kind == "raster" else None

    def _distinct(self, index: NDArray[np.int64]) -> Levels:
        if self.kind == "fourier":
            return fourier_levels(index, self.shape)
        if self._cycle is not None:
            return np.asarray(self._cycle[index * (1 + self.paired)] * np.uint8(255))
        if self.kind == "stack":
            return self._stack_levels[index]
        cells = self.shape[0] * self.shape[1]
        if self.kind == "binary":
            levels = np.unpackbits(_random_bytes(self.seed, index, -(-cells // 8)), axis=1, count=cells)
            levels *= 255
        else:
            levels = _random_bytes(self.seed, index, cells)
        return levels.reshape(-1, *self.shape)

    @property
    def _available(self) -> int | None:
        if self.kind in ("uniform", "binary", "phase"):
            return None
        count = self.shape[0] * self.shape[1] if self.stack is None else len(self.stack)
        return count * (1 + self.paired)

    @cached_property
    def _stack_levels(self) -> Levels:
        stack = self.stack
        if stack is None or stack.ndim != 3 or stack.size == 0 or stack.dtype.kind not in "buif":
            raise ModelError("A pattern stack must hold real numbers, as (pattern, row, column).")
        low, high = float(stack.min()), float(stack.max())
        if not np.isfinite([low, high]).all():
            raise ModelError("The pattern stack holds NaN or infinity. Replace those values.")
        if low == high:
            raise ModelError(f"Every value in the pattern stack is {low:g}. Check that it is the right file.")
        if stack.dtype.kind in "ui" and low >= 0 and 1 < high <= 255:
            return stack.astype(np.uint8, copy=False)
        if self.mode == "far-field":
            raise ModelError(
                "Phase masks must be integers, with 0 to 255 standing for 0 to 2π. Convert them."
            )
        high = max(high, -low)
        low = -high if low < 0 else 0.0
        levels = np.empty(stack.shape, np.uint8)
        for number, pattern in enumerate(stack):  # one at a time: a float copy would be four times the size
            levels[number] = np.rint((pattern - low) * (255 / (high - low)))
        return levels

    def _check_mode(self) -> None:
        if self.kind not in KINDS_OF_MODE[self.mode]:
            reason = {
                "amplitude": "a phase mask makes speckle only in the far field",
                "far-field": "a phase-only SLM shows them only between polarisers, imaged onto the object",
            }[self.mode]
            raise ModelError(
                f"Patterns of kind {self.kind!r} do not suit {self.mode} mode: {reason}. "
                f"Change the mode, or choose {' or '.join(KINDS_OF_MODE[self.mode])}."
            )
        if self.kind == "raster" and self.paired:
            raise ModelError("A raster scan has no inverse patterns. Switch inverse_pairs off.")
        if self.mode == "far-field" and self.balanced:
            raise ModelError("Only patterns in amplitude mode can be balanced. Switch balanced off.")
        if self.mode == "far-field" and self.paired:
            raise ModelError("An inverted phase mask does not invert its speckle. Switch inverse_pairs off.")

    def _check_sizes(self) -> None:
        if len(self.shape) != 2 or min(self.image_shape) < 1 or max(self.image_shape) > LARGEST_SIDE:
            raise ModelError(
                f"Patterns need rows and columns of 1 to {LARGEST_SIDE} pixels. Check shape and oversample."
            )
        if self.kind == "hadamard" and any(side & (side - 1) for side in self.shape):
            raise ModelError(f"Hadamard patterns need sides that are powers of two, not {self.shape}.")
        if min(self.seed, self.zero_order_px, self.set_repeats) < 0:
            raise ModelError("seed, zero_order_px and set_repeats must be at least 0.")
        if self.set_repeats != 1 and (self.set_size is None or self._available):
            raise ModelError("set_repeats applies only to random patterns with a set_size.")
        if self.set_size is None:
            return
        if self.set_size < 1 or (self.paired and self.set_size % 2):
            raise ModelError(f"set_size must be positive, and even with inverse pairs, not {self.set_size}.")
        if self._available and self.set_size > self._available:
            raise ModelError(f"There are only {self._available} such patterns. Lower set_size.")


def _random_bytes(seed: int, index: NDArray[np.int64], size: int) -> Levels:
    """Row i is block index[i] of one PCG64 stream, whose raw bits NumPy keeps the same in every version."""
    words = -(-size // 8)
    raw = np.empty((len(index), words), "<u8")
    stream, position = np.random.PCG64(seed), 0
    starts = np.flatnonzero(np.diff(index, prepend=-2) != 1).tolist()
    for start, stop in zip(starts, [*starts[1:], len(index)], strict=False):
        stream.advance((int(index[start]) - position) * words % 2**128)
        raw[start:stop] = stream.random_raw((stop - start, words))
        position = int(index[stop - 1]) + 1
    return raw.view(np.uint8)[:, :size]

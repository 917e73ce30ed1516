"""Sums over a stream of raw shots, whose memory does not grow with the run."""

import copy
import math
from collections import deque
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from labgi_models.bench_model.run import paired
from labgi_models.ghost.correlation import CorrelationSums
from labgi_models.optics.bases import BasisPatterns

_OLDEST_AGE, _LEAST_WEIGHT = 200, 1e-100  # within which float64 holds a faded reading


@dataclass(frozen=True, slots=True)
class Block:
    patterns: NDArray[Any]
    buckets: NDArray[np.float64]
    triggers: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.triggers)

    def __getitem__(self, rows: slice) -> "Block":
        return Block(self.patterns[rows], self.buckets[rows], self.triggers[rows])


class SummedShots(NamedTuple):
    first: int  # the trigger of the oldest pattern
    last: int
    shots: int


class Pairing:
    """A pattern meets the bucket that is `lag` triggers later, whichever blocks the two arrive in."""

    def __init__(self, lag: int) -> None:
        self._lag = lag
        self._tail: Block | None = None  # the last shots, whose partners may be yet to come

    def pairs(self, block: Block) -> Block:
        if not self._lag:
            return block
        old = 0
        if self._tail is not None:
            old = len(self._tail)
            block = Block(
                np.concatenate([self._tail.patterns, block.patterns]),
                np.concatenate([self._tail.buckets, block.buckets]),
                np.concatenate([self._tail.triggers, block.triggers]),
            )
        self._tail = block[-abs(self._lag) :]
        source, found = paired(torch.tensor(block.triggers), torch.full((len(block),), self._lag))
        pattern_rows, bucket_rows = source[found].numpy(), np.flatnonzero(found.numpy())
        new = np.maximum(pattern_rows, bucket_rows) >= old
        pattern_rows, bucket_rows = pattern_rows[new], bucket_rows[new]
        return Block(block.patterns[pattern_rows], block.buckets[bucket_rows], block.triggers[pattern_rows])


class BasisAccumulator:
    """The mean reading of each pattern in a cycle, or else its newest one."""

    def __init__(self, cycle: BasisPatterns, lag: int, keeps_newest: bool, fading: int | None = None) -> None:
        """With `fading`, a reading's weight in the mean falls by e over that many shots."""
        self.fading = fading
        self._cycle, self._pairing, self._keeps_newest = cycle, Pairing(lag), keeps_newest
        self._sums: NDArray[np.float64] | None = None
        self._counts, self._oldest = np.zeros(len(cycle)), np.zeros(len(cycle), np.int64)
        self.span: SummedShots | None = None

    def add(self, places: NDArray[Any], buckets: NDArray[np.float64], triggers: NDArray[np.int64]) -> None:
        """`places` (N,) in the cycle stand for the patterns. The buckets are (N,) or (N, C)."""
        block = self._pairing.pairs(Block(places, buckets, triggers))
        if not len(block):
            return
        if self._sums is None:
            self._sums = np.zeros((len(self._cycle), *buckets.shape[1:]))
        if self._keeps_newest:
            places, from_end = np.unique(block.patterns[::-1], return_index=True)
            self._sums[places], self._oldest[places] = block.buckets[~from_end], block.triggers[~from_end]
            self._counts[places] = 1
            first = int(self._oldest[self._counts > 0].min())
        else:
            weights = np.ones(len(block))
            if self.fading:
                # A pattern that has not come again keeps its reading, however little that weighs.
                ages = np.minimum(np.arange(len(block), -1, -1) / self.fading, _OLDEST_AGE)
                kept = np.maximum(np.exp(-ages[0]), _LEAST_WEIGHT / self._counts.clip(_LEAST_WEIGHT))
                weights, self._counts, self._sums = (
                    np.exp(-ages[1:]),
                    self._counts * kept,
                    (self._sums.T * kept).T,
                )
            np.add.at(self._sums, block.patterns, (block.buckets.T * weights).T)
            np.add.at(self._counts, block.patterns, weights)
            first = int(block.triggers[0]) if self.span is None else self.span.first
        self.span = SummedShots(
            first,
            int(block.triggers[-1]),
            max(round(self._counts.sum()), int(np.count_nonzero(self._counts))),
        )

    def as_mean(self, fading: int | None) -> "BasisAccumulator":
        """One that goes on from these readings, and takes their mean with later ones."""
        other = copy.copy(self)
        other._keeps_newest, other.fading = False, fading
        other._sums, other._counts = copy.copy(self._sums), self._counts.copy()
        return other

    def readings(self) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        """The places that have been read, and their buckets."""
        assert self._sums is not None
        read = np.flatnonzero(self._counts)
        return read, (self._sums[read].T / self._counts[read]).T

    def image(self) -> NDArray[np.float32]:
        """`dgi`, as (H, W) or (C, H, W)."""
        read, buckets = self.readings()
        channels = torch.from_numpy(np.atleast_2d(buckets.T))
        images = CorrelationSums.of_basis(self._cycle.take(read), channels, for_ngi=False).image("dgi")
        return images.numpy()[0 if buckets.ndim == 1 else slice(None)]


class DenseAccumulator:
    """The correlation sums of all the shots, of exactly the newest `window`, or of shots that fade."""

    def __init__(self, lag: int, window: int | None, fading: int | None = None) -> None:
        self._pairing, self._window, self._fading = Pairing(lag), window, fading
        self._inside: deque[Block] = deque()  # the window's pairs, to be taken off again
        self._fresh: CorrelationSums | None = None
        self._fresh_blocks = 0
        self._floats: NDArray[np.float32] = np.empty(0, np.float32)
        self.sums: CorrelationSums | None = None
        self.first = self.last = 0  # triggers of the patterns

    def add(self, patterns: NDArray[Any], buckets: NDArray[np.float64], triggers: NDArray[np.int64]) -> None:
        block = self._pairing.pairs(Block(patterns, buckets, triggers))
        if self._window is not None:
            block = block[-self._window :]
        if not len(block):
            return
        part = self._sums_of(block)
        if self.sums is None:
            self.first = int(block.triggers[0])
        self.last = int(block.triggers[-1])
        if self._fading and (old := self.sums) is not None:
            kept = math.exp(-len(block) / self._fading)
            faded = {name: kept * getattr(old, name) for name in ("weights", "with_total", "with_pattern")}
            self.sums = replace(old, **faded)
        self.sums = part if self.sums is None else self.sums + part
        if self._window is not None:
            self._slide(block, part, self.sums, self._window)

    @property
    def span(self) -> SummedShots | None:
        return None if self.sums is None else SummedShots(self.first, self.last, self.sums.count)

    def image(self) -> NDArray[np.float32]:
        """`dgi`, as (H, W) or (C, H, W)."""
        assert self.sums is not None
        return self.sums.image("dgi").numpy()

    def _sums_of(self, block: Block) -> CorrelationSums:
        # New memory for each block would cost more in page faults than the sums do.
        if len(self._floats) < len(block):
            self._floats = np.empty(block.patterns.shape, np.float32)
        floats = self._floats[: len(block)]
        floats[:] = block.patterns
        return CorrelationSums.of(torch.from_numpy(floats), torch.tensor(block.buckets.T), for_ngi=False)

    def _slide(self, block: Block, part: CorrelationSums, sums: CorrelationSums, window: int) -> None:
        self._inside.append(block)
        # Subtraction leaves rounding behind. Sums that were only added to take over when they fill a window.
        self._fresh = part if self._fresh is None else self._fresh + part
        self._fresh_blocks += 1
        if self._fresh.count >= window:
            while len(self._inside) > self._fresh_blocks:
                self._inside.popleft()
            sums, self._fresh, self._fresh_blocks = self._fresh, None, 0
        while (excess := sums.count - window) > 0:
            oldest = self._inside.popleft()
            sums -= self._sums_of(oldest[:excess])
            if len(oldest) > excess:
                self._inside.appendleft(oldest[excess:])
        self.sums, self.first = sums, int(self._inside[0].triggers[0])

"""Correlation sums over a stream of shots: all of them, or exactly the newest so many."""

from collections import deque
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from labgi_models.bench_model.run import paired
from labgi_models.ghost.correlation import CorrelationSums


@dataclass(frozen=True, slots=True)
class _Block:
    patterns: NDArray[Any]
    buckets: NDArray[np.float64]
    triggers: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.triggers)

    def __getitem__(self, rows: slice) -> "_Block":
        return _Block(self.patterns[rows], self.buckets[rows], self.triggers[rows])


class Tally:
    """A pattern meets the bucket that is `lag` triggers later, whichever blocks the two arrive in."""

    def __init__(self, lag: int, window: int | None) -> None:
        self._lag, self._window = lag, window
        self._tail: _Block | None = None  # the last shots, whose partners may be yet to come
        self._inside: deque[_Block] = deque()  # the window's pairs, to be taken off again
        self._fresh: CorrelationSums | None = None
        self._fresh_blocks = 0
        self._floats: NDArray[np.float32] = np.empty(0, np.float32)
        self.sums: CorrelationSums | None = None
        self.first = self.last = 0  # triggers of the patterns

    def add(self, patterns: NDArray[Any], buckets: NDArray[np.float64], triggers: NDArray[np.int64]) -> None:
        block = self._pairs(_Block(patterns, buckets, triggers))
        if self._window is not None:
            block = block[-self._window :]
        if not len(block):
            return
        part = self._sums_of(block)
        if self.sums is None:
            self.first = int(block.triggers[0])
        self.last = int(block.triggers[-1])
        self.sums = part if self.sums is None else self.sums + part
        if self._window is not None:
            self._slide(block, part, self.sums, self._window)

    def _sums_of(self, block: _Block) -> CorrelationSums:
        # New memory for each block would cost more in page faults than the sums do.
        if len(self._floats) < len(block):
            self._floats = np.empty(block.patterns.shape, np.float32)
        floats = self._floats[: len(block)]
        floats[:] = block.patterns
        return CorrelationSums.of(torch.from_numpy(floats), torch.tensor(block.buckets))

    def _pairs(self, block: _Block) -> _Block:
        if not self._lag:
            return block
        old = 0
        if self._tail is not None:
            old = len(self._tail)
            block = _Block(
                np.concatenate([self._tail.patterns, block.patterns]),
                np.concatenate([self._tail.buckets, block.buckets]),
                np.concatenate([self._tail.triggers, block.triggers]),
            )
        self._tail = block[-abs(self._lag) :]
        source, found = paired(torch.tensor(block.triggers), torch.full((len(block),), self._lag))
        pattern_rows, bucket_rows = source[found].numpy(), np.flatnonzero(found.numpy())
        new = np.maximum(pattern_rows, bucket_rows) >= old
        pattern_rows, bucket_rows = pattern_rows[new], bucket_rows[new]
        return _Block(block.patterns[pattern_rows], block.buckets[bucket_rows], block.triggers[pattern_rows])

    def _slide(self, block: _Block, part: CorrelationSums, sums: CorrelationSums, window: int) -> None:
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

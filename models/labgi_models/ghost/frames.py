"""The group frame: the shots that make one image, read a block at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from labgi_models.compute import stop_if_cancelled

BLOCK_VALUES = 1 << 20  # stays in the processor's cache
RESIDENT_VALUES = 1 << 25


def as_run(numbers: Tensor) -> slice | Tensor:
    """Increasing numbers as a slice if they have no gap, which reads without copying."""
    first, last = int(numbers[0]), int(numbers[-1])
    return slice(first, last + 1) if last - first + 1 == len(numbers) else numbers


@dataclass(frozen=True, slots=True)
class GroupFrame:
    """Patterns and their buckets. Several rows of buckets for the same patterns make a batch group frame."""

    read: Callable[[Tensor], Tensor]  # pattern numbers -> float32 patterns (n, H, W)
    numbers: Tensor  # (N,), increasing, on the CPU
    buckets: Tensor  # (B, N), on the compute device
    shape: tuple[int, int]

    @classmethod
    def of(cls, patterns: Tensor, buckets: Tensor) -> Self:
        """From patterns (N, H, W) and buckets (N,) or (B, N)."""
        count, height, width = patterns.shape
        return cls(
            lambda n: patterns[as_run(n)].float(),
            torch.arange(count),
            torch.atleast_2d(buckets),
            (height, width),
        )

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, shots: slice | Tensor) -> Self:
        return replace(self, numbers=self.numbers[shots], buckets=self.buckets[:, shots])

    @property
    def pixels(self) -> int:
        """Pixels in one pattern."""
        return self.shape[0] * self.shape[1]

    def blocks(self, values: int = BLOCK_VALUES) -> Iterator[tuple[Tensor, Tensor]]:
        """Patterns and buckets, some shots at a time."""
        size = max(1, values // self.pixels)
        for start in range(0, len(self), size):
            stop_if_cancelled()
            yield self.read(self.numbers[start : start + size]), self.buckets[:, start : start + size]

    def gather(self, transform: Callable[[Tensor], Tensor] = lambda patterns: patterns) -> Tensor:
        """`transform` of every pattern, as one tensor, which may be a view of the source."""
        if len(self) * self.pixels <= BLOCK_VALUES:
            return transform(self.read(self.numbers))
        whole, filled = None, 0
        for patterns, _ in self.blocks():
            part = transform(patterns)
            whole = part.new_empty(len(self), *part.shape[1:]) if whole is None else whole
            whole[filled : filled + len(part)] = part
            filled += len(part)
        assert whole is not None
        return whole

    def resident(self) -> Self:
        """If it is small, the frame with its patterns read once and kept, and numbered from 0."""
        return self.of(self.gather(), self.buckets) if len(self) * self.pixels <= RESIDENT_VALUES else self

    def spread(self, count: int) -> Self:
        """At most `count` shots, evenly spread over the run."""
        return self if len(self) <= count else self[self.spread_rows(count)]

    def spread_rows(self, count: int) -> Tensor:
        """The rows of those shots."""
        count = min(count, len(self))
        return torch.arange(count) * len(self) // count

    def on_grid(self, shape: tuple[int, int]) -> Self:
        """The same measurement, of an image of this shape that `enlarge` brings to the patterns' shape."""
        if shape == self.shape:
            return self
        rows, columns = resamplers(shape, self.shape, self.buckets.device)
        size = max(1, BLOCK_VALUES // self.pixels)

        def read(numbers: Tensor) -> Tensor:
            return torch.cat([rows.T @ (self.read(part) @ columns) for part in numbers.split(size)])

        return replace(self, read=read, shape=shape)

    def within(self, pixels: int) -> Self:
        """On a grid of about `pixels` at most."""
        return self.on_grid(self.grid_within(pixels))

    def grid_within(self, pixels: int) -> tuple[int, int]:
        """The shape of that grid."""
        scale = min(1.0, (pixels / self.pixels) ** 0.5)
        short = max(1, round(min(self.shape) * scale))
        long = min(max(self.shape), max(1, pixels // short))
        return (short, long) if self.shape[0] < self.shape[1] else (long, short)

    def enlarge(self, images: Tensor) -> Tensor:
        """Images on a working grid, resampled to the patterns' shape."""
        shape = (images.shape[-2], images.shape[-1])
        if shape == self.shape:
            return images
        rows, columns = resamplers(shape, self.shape, images.device)
        return rows @ images @ columns.T


def resamplers(old: tuple[int, int], new: tuple[int, int], device: torch.device) -> list[Tensor]:
    """The matrices that take the rows, and the columns, of an image to a new shape."""
    return [_resampler(a, b).to(device) for a, b in zip(old, new, strict=True)]


@lru_cache(maxsize=32)
def _resampler(old: int, new: int) -> Tensor:
    """Cubic resampling along one axis, as a (new, old) matrix."""
    return functional.interpolate(torch.eye(old)[None, None], (new, old), mode="bicubic", antialias=True)[
        0, 0
    ]

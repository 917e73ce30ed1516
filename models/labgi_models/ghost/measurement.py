"""The shots that make one image, with patterns of any kind as a dense operator that is read in blocks."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from labgi_models.compute import stop_if_cancelled

Shape = tuple[int, int]

BLOCK_VALUES = 1 << 20  # stays in the processor's cache
RESIDENT_VALUES = 1 << 25  # up to which patterns are converted once, and kept


def as_run(numbers: Tensor) -> slice | Tensor:
    """Increasing numbers as a slice if they have no gap, which reads without copying."""
    first, last = int(numbers[0]), int(numbers[-1])
    return slice(first, last + 1) if last - first + 1 == len(numbers) else numbers


@dataclass(frozen=True, slots=True)
class DenseMeasurement:
    """Patterns and their buckets. Several channels for the same patterns make a batch group frame."""

    read: Callable[[Tensor], Tensor]  # increasing pattern numbers -> float32 patterns (n, H, W)
    numbers: Tensor  # (N,), increasing, on the CPU
    buckets: Tensor  # (C, N), on the compute device
    shape: Shape

    @classmethod
    def of(cls, patterns: Tensor, buckets: Tensor) -> Self:
        """From patterns (N, H, W) and buckets (N,) or (C, N)."""
        count, height, width = patterns.shape
        numbers, channels = torch.arange(count), torch.atleast_2d(buckets)
        return cls(lambda n: patterns[as_run(n)].float(), numbers, channels, (height, width))

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, shots: slice | Tensor) -> Self:
        return replace(self, numbers=self.numbers[shots], buckets=self.buckets[:, shots])

    @property
    def pixels(self) -> int:
        """Pixels in one pattern."""
        return self.shape[0] * self.shape[1]

    def forward(self, images: Tensor) -> Tensor:
        """The ideal buckets (B, N) of images (B, H, W)."""
        return self.gather(lambda patterns: patterns.flatten(1) @ images.flatten(1).float().T).T

    def adjoint(self, buckets: Tensor) -> Tensor:
        """The images (B, H, W) that sum each pattern times its bucket (B, N)."""
        parts = (part.float() @ block.flatten(1) for block, part in replace(self, buckets=buckets).blocks())
        result: Tensor = sum(parts, next(parts)).unflatten(1, self.shape)
        return result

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
        """If it is small, the measurement with its patterns read once and kept, and numbered from 0."""
        return self.of(self.gather(), self.buckets) if len(self) * self.pixels <= RESIDENT_VALUES else self

    def spread(self, count: int) -> Self:
        """At most `count` shots, evenly spread over the run."""
        return self if len(self) <= count else self[spread_rows(len(self), count)]

    def on_grid(self, shape: Shape) -> Self:
        """The same measurement, of an image of this shape that `resampled` brings to the patterns' shape."""
        if shape == self.shape:
            return self
        rows, columns = resamplers(shape, self.shape, self.buckets.device)
        size = max(1, BLOCK_VALUES // self.pixels)

        def read(numbers: Tensor) -> Tensor:
            return torch.cat([rows.T @ (self.read(part) @ columns) for part in numbers.split(size)])

        return replace(self, read=read, shape=shape)

    def within(self, pixels: int) -> Self:
        """On a grid of about `pixels` at most."""
        return self.on_grid(grid_within(self.shape, pixels))


def spread_rows(total: int, count: int) -> Tensor:
    """At most `count` of the numbers below `total`, evenly spread."""
    count = min(count, total)
    return torch.arange(count) * total // count


def grid_within(shape: Shape, pixels: int) -> Shape:
    """A grid in the proportions of `shape` and no finer, of about `pixels` at most."""
    scale = min(1.0, (pixels / (shape[0] * shape[1])) ** 0.5)
    short = max(1, round(min(shape) * scale))
    long = min(max(shape), max(1, pixels // short))
    return (short, long) if shape[0] < shape[1] else (long, short)


def resampled(images: Tensor, shape: Shape) -> Tensor:
    """Images on a working grid, brought to the patterns' shape."""
    grid = (images.shape[-2], images.shape[-1])
    if grid == shape:
        return images
    rows, columns = resamplers(grid, shape, images.device)
    return rows @ images @ columns.T


def resamplers(old: Shape, new: Shape, device: torch.device) -> list[Tensor]:
    """The matrices that take the rows, and the columns, of an image to a new shape."""
    return [_resampler(a, b).to(device) for a, b in zip(old, new, strict=True)]


@lru_cache(maxsize=32)
def _resampler(old: int, new: int) -> Tensor:
    """Cubic resampling along one axis, as a (new, old) matrix."""
    identity = torch.eye(old, dtype=torch.float32)[None, None]
    return functional.interpolate(identity, (new, old), mode="bicubic", antialias=True)[0, 0]

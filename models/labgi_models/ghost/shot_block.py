"""Some consecutive shots of a live run, and the background that may lie under their buckets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from labgi_models.bench_model.fit import hum_columns
from labgi_models.ghost.measurement import DenseMeasurement, Shape

SEGMENT_SHOTS = 128  # over which a drifting background is taken for a straight line
RAMP_SHOTS = 32  # from which that line may slope


@dataclass(frozen=True, slots=True)
class ShotBlock:
    """Each pattern beside its own bucket, in the order of their triggers."""

    patterns: Tensor  # (n, h, w), float32
    buckets: Tensor  # (C, n), float32
    triggers: Tensor  # (n,), on the CPU
    monitor: Tensor | None = None  # (n,), on the CPU: the laser's power, where it moves the buckets
    hums: tuple[float, ...] = ()  # in cycles a shot

    @classmethod
    def joined(cls, blocks: Sequence[Self]) -> Self:
        """One block, under the background of the last."""
        last = blocks[-1]
        if len(blocks) == 1:
            return last
        monitors = [each.monitor for each in blocks if each.monitor is not None]
        return cls(
            torch.cat([each.patterns for each in blocks]),
            torch.cat([each.buckets for each in blocks], 1),
            torch.cat([each.triggers for each in blocks]),
            torch.cat(monitors) if len(monitors) == len(blocks) else None,
            last.hums,
        )

    def __len__(self) -> int:
        return len(self.triggers)

    def __getitem__(self, rows: slice | Tensor) -> Self:
        """A tensor of rows is on the CPU."""
        monitor = None if self.monitor is None else self.monitor[rows]
        return type(self)(self.patterns[rows], self.buckets[:, rows], self.triggers[rows], monitor, self.hums)

    @property
    def background_terms(self) -> int:
        """How many shots the background of a short block costs."""
        return 1 + 2 * len(self.hums) + (self.monitor is not None)

    def without_patterns(self) -> Self:
        """The same, with patterns of no pixels."""
        return replace(self, patterns=self.patterns.new_empty(len(self), 0, 0))

    def patterns_on(self, grid: Shape) -> Tensor:
        """Those that act on an image of this shape."""
        return DenseMeasurement.of(self.patterns, self.buckets).on_grid(grid).gather()

    def light(self, images: Tensor) -> Tensor:
        """The buckets (..., n) that images (..., h, w) predict, but for the background."""
        return images.flatten(-2) @ self.patterns.flatten(1).T

    def background(self) -> Tensor:
        """(n, k): orthonormal columns that span every background which these shots may have."""
        clock = (self.triggers - self.triggers[0]).double()
        segments = clock.tensor_split(max(1, round(len(self) / SEGMENT_SHOTS)))
        lines = (torch.stack([torch.ones_like(each), each - each.mean()], 1) for each in segments)
        columns = [torch.block_diag(*lines)[:, : 1 if len(self) < RAMP_SHOTS else None]]
        terms = 2 if len(segments) == 1 else 4  # the others take up an error in the frequency
        columns += [hum_columns(clock, each)[:, :terms] for each in self.hums if len(self) > 1]
        if self.monitor is not None:
            columns.append((self.monitor - self.monitor.mean())[:, None])
        basis: Tensor = torch.linalg.qr(torch.cat(columns, 1)).Q
        return basis.float().to(self.buckets.device)


def without(background: Tensor, rows: Tensor) -> Tensor:
    """Rows (..., n), less their part along orthonormal columns (n, k)."""
    return rows - rows @ background @ background.T

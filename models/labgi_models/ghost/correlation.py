"""The correlation images GI, DGI and NGI, from sums that stream."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, fields
from functools import partial
from typing import Self

import torch
from torch import Tensor

from labgi_models.compute import limit_torch
from labgi_models.errors import ModelError
from labgi_models.ghost.frames import BLOCK_VALUES, RESIDENT_VALUES, GroupFrame

FEWEST_SHOTS = 16  # in a block; its float64 sums cost as much as this many shots
MOST_THREADS = 8  # more only wait for the disk


@dataclass(frozen=True, slots=True)
class CorrelationSums:
    """Float64 sums over shots, for S the bucket, I the pattern and R = ΣI. Blocks add and subtract.

    The weights of a shot are (1, R, S, 1/R, S/R), with one S and one S/R for each row of buckets.
    """

    weights: Tensor  # (K,): Σw
    with_total: Tensor  # (K,): Σ w·R
    with_pattern: Tensor  # (K, H, W): Σ w·I
    dark_shots: Tensor  # how many had R ≤ 0
    batch: torch.Size  # () or (L,)

    @classmethod
    def of(cls, patterns: Tensor, buckets: Tensor, for_ngi: bool = True) -> Self:
        """The sums of patterns (N, H, W) with buckets (N,), or (L, N) for L images at once.

        The weights over R serve only `ngi`, and cost two fifths of the products.
        """
        flat, signal = patterns.flatten(1).float(), torch.atleast_2d(buckets).double()
        # Products in float32 would cancel unless both factors are centred, so restore the means in float64.
        middle = flat[0].double()
        flat = flat - flat[0]
        total = flat.sum(1).double() + middle.sum()
        inverse = torch.where(total > 0, 1 / total, 0)
        over_total = [inverse[None], signal * inverse] if for_ngi else []
        weights = torch.cat([torch.stack([torch.ones_like(total), total]), signal, *over_total])
        means = weights.mean(1, keepdim=True)
        varying = weights - means
        varying[0] = 1
        scale = varying.abs().amax(1, keepdim=True).clamp_min(1e-300)
        products = ((varying / scale).float() @ flat).double().mul_(scale)
        products[0].add_(middle, alpha=len(flat))
        products[1:].addcmul_(means[1:], products[0])
        images = products.unflatten(1, patterns.shape[1:])
        return cls(weights.sum(1), weights @ total, images, (total <= 0).sum(), buckets.shape[:-1])

    def _combine(self, other: Self, sign: int) -> Self:
        names = [field.name for field in fields(self) if field.name != "batch"]
        sums = {name: getattr(self, name).add(getattr(other, name), alpha=sign) for name in names}
        return type(self)(**sums, batch=self.batch)

    def __add__(self, other: Self) -> Self:
        return self._combine(other, 1)

    def __sub__(self, other: Self) -> Self:
        return self._combine(other, -1)

    @property
    def count(self) -> int:
        """The number of shots."""
        return round(float(self.weights[0]))

    def image(self, kind: str) -> Tensor:
        """The float32 image `gi`, `dgi` or `ngi`: (H, W), or (L, H, W)."""
        mean = self.weights / self.weights[0]
        on_total = self.with_total / self.weights[0] - mean * mean[1]
        on_pattern = (self.with_pattern - mean[:, None, None] * self.with_pattern[0]) / self.weights[0]
        inverse = 2 + self.batch.numel()
        signal, ratio = slice(2, inverse), slice(inverse + 1, None)
        # S ≈ offset + slope·R. Regression needs no dark reading, unlike ⟨S⟩/⟨R⟩; a constant R has no slope.
        slope = torch.where(on_total[1] > 1e-11 * mean[1] ** 2, on_total[signal] / on_total[1], 0)
        if kind == "gi":
            images = on_pattern[signal]
        elif kind == "dgi":
            images = on_pattern[signal] - slope[:, None, None] * on_pattern[1]
        else:
            if self.dark_shots > 0.25 * self.weights[0]:
                raise ModelError("ngi divides by each pattern's total, which is not positive here. Use dgi.")
            offset = mean[signal] - slope * mean[1]
            images = on_pattern[ratio] - offset[:, None, None] * on_pattern[inverse]
        return (images if self.batch else images[0]).float()


def correlate(frame: GroupFrame, kind: str) -> Tensor:
    """The correlation images (B, H, W) of a frame of any length."""
    threads = min(torch.get_num_threads(), MOST_THREADS, len(frame) * frame.pixels // RESIDENT_VALUES)
    if threads < 2 or frame.buckets.device.type != "cpu":
        return _summed(frame, kind).image(kind)
    # A block is too small to share among cores. With a stretch of the run each, reading overlaps summing too.
    stretches = [frame[len(frame) * i // threads : len(frame) * (i + 1) // threads] for i in range(threads)]
    abandoned = threading.Event()
    with ThreadPoolExecutor(threads, initializer=limit_torch, initargs=(1,)) as pool:
        try:
            parts = pool.map(
                partial(_summed, kind=kind, abandoned=abandoned), [each for each in stretches if len(each)]
            )
            return sum(parts, next(parts)).image(kind)
        finally:
            abandoned.set()  # so that Ctrl+C or an error need not wait for the rest of the run


def _summed(frame: GroupFrame, kind: str, abandoned: threading.Event | None = None) -> CorrelationSums:
    blocks = frame.blocks(max(BLOCK_VALUES, min(FEWEST_SHOTS * frame.pixels, 6 * BLOCK_VALUES)))
    sums = CorrelationSums.of(*next(blocks), for_ngi=kind == "ngi")
    for block in blocks:
        if abandoned is not None and abandoned.is_set():
            break
        sums += CorrelationSums.of(*block, for_ngi=kind == "ngi")
    return sums

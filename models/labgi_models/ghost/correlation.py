"""The correlation images GI, DGI and NGI, from sums that stream."""

from dataclasses import dataclass, fields
from typing import Self

import torch
from torch import Tensor

from labgi_models.errors import ModelError
from labgi_models.ghost.measurement import BLOCK_VALUES, DenseMeasurement
from labgi_models.optics import transforms
from labgi_models.optics.bases import BasisPatterns

BLOCK_SHOTS = 16  # at least, since a block's float64 sums cost as much as this many shots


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
        low, high = flat[0].aminmax()
        middle = flat[0].double() * (
            max(low, -high) > high - low
        )  # patterns that reach zero are centred enough
        flat = flat - flat[0] if middle.any() else flat
        total = flat.sum(1).double() + middle.sum()
        weights = _shot_weights(total, signal, for_ngi)
        means = weights.mean(1, keepdim=True)
        varying = weights - means
        varying[0] = 1
        scale = varying.abs().amax(1, keepdim=True).clamp_min(1e-300)
        products = ((varying / scale).float() @ flat).double().mul_(scale)
        products[0].add_(middle, alpha=len(flat))
        products[1:].addcmul_(means[1:], products[0])
        images = products.unflatten(1, patterns.shape[1:])
        return cls(weights.sum(1), weights @ total, images, (total <= 0).sum(), buckets.shape[:-1])

    @classmethod
    def of_basis(cls, basis: BasisPatterns, buckets: Tensor, for_ngi: bool = True) -> Self:
        """The same for a basis and buckets (L, N), by fast transforms."""
        total = transforms.forward(basis, buckets.new_ones(basis.image_shape))
        total = torch.where(total.abs() > 1e-9 * total.abs().max(), total, 0)
        weights = _shot_weights(total, buckets, for_ngi)
        images = transforms.adjoint(basis, weights)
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


def block_values(pixels: int) -> int:
    """The values in a block of patterns that is summed at once."""
    return max(BLOCK_VALUES, min(BLOCK_SHOTS * pixels, 6 * BLOCK_VALUES))


def correlate(measurement: DenseMeasurement, kind: str) -> Tensor:
    """The correlation images (C, H, W) of a measurement of any length."""
    blocks = measurement.blocks(block_values(measurement.pixels))
    parts = (CorrelationSums.of(*block, for_ngi=kind == "ngi") for block in blocks)
    return sum(parts, next(parts)).image(kind)


def _shot_weights(total: Tensor, signal: Tensor, for_ngi: bool) -> Tensor:
    inverse = torch.where(total > 0, 1 / total, 0)
    over_total = [inverse[None], signal * inverse] if for_ngi else []
    return torch.cat([torch.stack([torch.ones_like(total), total]), signal, *over_total])

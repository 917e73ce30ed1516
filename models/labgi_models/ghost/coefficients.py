"""What a basis measures: some of the image's coefficients, each with its own precision."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from labgi_models.ghost.likelihood import DECISIVE
from labgi_models.ghost.measurement import Shape, grid_within, resamplers
from labgi_models.ghost.power_law import PowerLaw
from labgi_models.ghost.priors import Prior, stationary_prior
from labgi_models.optics import transforms
from labgi_models.optics.bases import BasisPatterns

NEARLY_WHOLE = 0.9  # of the coefficients, from which the plain inverse shows the image's own spectrum
PATCH = 4  # values of the finest detail along a side
QUIETEST_TENTH = 0.58  # of the noise variance: the 10 % point of χ² for such a patch
EVEN = 0.6  # the quiet patches' power over the mean, which one photograph in a hundred reaches without noise
SURE_DEVIATIONS = 4.0  # of the noise, by which a single coefficient overrules the prior


class SeparableProjection:
    """A basis seen through a prior's cosines: Φc picks entries of L·C·Rᵀ, for C the table of cosine modes.

    L and R hold only the rows that the patterns use, so a coarse part of a basis is cheap at any size.
    """

    def __init__(self, basis: BasisPatterns, prior: Prior) -> None:
        self.prior, device = prior, prior.variances.device
        self._weight = transforms.index_and_weight(basis, prior.variances)[1]
        enlargers = resamplers(prior.shape, basis.image_shape, device)
        sides, places = [], []
        numbers = np.divmod(basis.index, basis.image_shape[1])
        for cosines, enlarge, wanted in zip((prior.rows, prior.columns), enlargers, numbers, strict=True):
            used = np.bincount(wanted, minlength=len(enlarge)) > 0
            waves = cosines if len(cosines) == len(enlarge) else cosines @ enlarge.T
            sides.append(transforms.transform(basis.kind, waves).T[torch.from_numpy(used)].contiguous())
            places.append(torch.from_numpy((used.cumsum() - 1)[wanted]).to(device))
        self._left, self._right = sides
        self._places = places[0] * len(self._right) + places[1]

    def forward(self, tables: Tensor) -> Tensor:
        """Tables of modes (B, h, w) to values (B, K)."""
        return self._picked(self._left, self._right, tables, self._weight)

    def adjoint(self, values: Tensor) -> Tensor:
        """Values (B, K) to tables of modes (B, h, w)."""
        return self._spread(self._left, self._right, values * self._weight)

    def diagonal(self, variances: Tensor) -> Tensor:
        """(K,): the variance of each value, under these variances of the modes."""
        table = self.prior.variance_table(variances)[None]
        return sum(self._picked(left, right, table, weight) for left, right, weight in self._squares)[0]  # type: ignore[index]

    def power(self, weights: Tensor) -> Tensor:
        """(M,): the squares of each column of Φ, summed with these weights (K,)."""
        table = sum(
            self._spread(left, right, (weights * weight)[None]) for left, right, weight in self._squares
        )
        return self.prior.variances_of(table[0].clamp_min(0))  # type: ignore[index]

    @cached_property
    def _squares(self) -> list[tuple[Tensor, Tensor, Tensor]]:
        """(Re z)² = (|z|² + Re z²) / 2."""
        left, right, weight = self._left, self._right, self._weight
        if not weight.is_complex():
            return [(left**2, right**2, weight**2)]
        return [
            (left.abs() ** 2, right.abs() ** 2, weight.abs() ** 2 / 2),
            (left**2, right**2, weight**2 / 2),
        ]

    def _picked(self, left: Tensor, right: Tensor, tables: Tensor, weight: Tensor) -> Tensor:
        box = left @ (tables.to(right.dtype) @ right.T)
        return (box.flatten(1).index_select(1, self._places) * weight).real

    def _spread(self, left: Tensor, right: Tensor, values: Tensor) -> Tensor:
        box = values.new_zeros(len(values), len(left) * len(right)).index_add_(1, self._places, values)
        result: Tensor = (left.T @ box.unflatten(1, (len(left), len(right))) @ right).real
        return result


@dataclass(frozen=True, eq=False)
class Coefficients:
    """The image's products with K orthonormal patterns, after pairs, phase steps and repeats are combined."""

    basis: BasisPatterns
    values: Tensor  # (C, K), float64
    precision: Tensor  # (K,): how many times smaller a value's variance is than `noise`
    noise: Tensor  # (C,)
    is_noise_guessed: bool = False  # from a floor in the spectrum, which nothing else confirms

    def __len__(self) -> int:
        return len(self.basis)

    @property
    def shape(self) -> Shape:
        """That of the images."""
        return self.basis.image_shape

    @property
    def pixels(self) -> int:
        """Pixels in one image."""
        return self.shape[0] * self.shape[1]

    @property
    def is_exact(self) -> bool:
        """Whether the noise is under 0.1 % of the image's contrast, which leaves a prior nothing to mend."""
        return bool((self.noise <= 1e-6 * self.plain_inverse.var((1, 2), correction=0)).all())

    def to(self, device: torch.device) -> Self:
        """The same on a device."""
        if self.values.device == device:
            return self
        values, precision, noise = (each.to(device) for each in (self.values, self.precision, self.noise))
        return replace(self, values=values, precision=precision, noise=noise)

    @cached_property
    def plain_inverse(self) -> Tensor:
        """The textbook images (C, H, W), in float64. What was not measured is zero."""
        return transforms.adjoint(self.basis, self.values)

    @property
    def plain_std(self) -> Tensor | None:
        """(C, H, W): the error of the plain inverse, where the whole basis was measured."""
        if len(self) < self.pixels:
            return None
        std = (self.noise * self.precision.reciprocal().mean()).sqrt()
        rounding = torch.finfo(torch.float32).eps * self.plain_inverse.abs().amax((1, 2))
        return std.maximum(rounding)[:, None, None].expand(-1, *self.shape)

    @cached_property
    def prior_variances(self) -> Tensor:
        """(K,): how large each value is expected to be, in proportion."""
        prior = stationary_prior(grid_within(self.shape, 256**2)).to(self.values.device)
        return SeparableProjection(self.basis, prior).diagonal(prior.variances).clamp_min(1e-12)

    def power_laws(self) -> list[PowerLaw]:
        """For each channel, how the power falls from coarse to fine, and the white noise under it."""
        if self.basis.kind == "raster" or len(self) >= NEARLY_WHOLE * self.pixels:
            prior = stationary_prior(self.shape).to(self.values.device)
            values, variances = prior.analyse(self.plain_inverse.float()), prior.variances
        else:
            variances, order = self.prior_variances.sort(descending=True)
            values = self.values[:, order]
        return PowerLaw.fit(values.cpu(), variances.cpu())

    def evident_noise(self, laws: list[PowerLaw]) -> Tensor:
        """(C,): the variance of the noise in one value, as far as the values themselves prove it.

        Otherwise a floor in the spectrum may as well be the object's own texture, and counts as no noise.
        """
        floor, odds = self.values.new_tensor([(law.floor, law.floor_odds) for law in laws]).T
        if len(self) < NEARLY_WHOLE * self.pixels or min(self.shape) < 4 * PATCH:
            return torch.where(odds > DECISIVE / 2, floor, 0)
        # Noise is everywhere, whereas texture leaves some patches quiet.
        detail = self.plain_inverse.diff(dim=1)[:, ::2].diff(dim=2)[..., ::2] / 2
        patches = functional.avg_pool2d(detail.square(), PATCH).flatten(1)
        quiet = patches.quantile(0.1, 1) / QUIETEST_TENTH
        is_even = quiet > EVEN * patches.minimum(10 * patches.median(1, keepdim=True).values).mean(1)
        return torch.where(is_even & (odds > 1), floor.minimum(quiet), 0)

    def with_values(self, values: Tensor, noise: Tensor | None = None) -> Self:
        """Other values (C, K) of the same patterns, or another noise. What was worked out already is kept."""
        other = replace(self, values=values, noise=self.noise if noise is None else noise)
        kept = ["prior_variances", *["plain_inverse"] * (values is self.values)]
        vars(other).update({name: vars(self)[name] for name in kept if name in vars(self)})
        return other

    def with_mean(self, means: Tensor) -> Self:
        """With one more value in front, which gives the images these means (C,)."""
        root = math.sqrt(self.pixels)
        basis = replace(
            self.basis, index=np.r_[0, self.basis.index], weight=np.r_[1 / root, self.basis.weight]
        )
        values, precision = (
            torch.cat([root * means[:, None], self.values], 1),
            torch.cat([self.precision[:1], self.precision]),
        )
        return replace(self, basis=basis, values=values, precision=precision)

    def take(self, rows: Tensor) -> Self:
        """These coefficients, in this order."""
        basis = self.basis.take(rows.cpu().numpy())
        return replace(self, basis=basis, values=self.values[:, rows], precision=self.precision[rows])

    def made_consistent(self, images: Tensor) -> Tensor:
        """Images (C, H, W), moved towards the measured values as far as those are the more certain.

        So no method can lose what the plain inverse shows, such as bars one pixel wide.
        """
        misfit = self.values - transforms.forward(self.basis, images.double())
        squares, noise = misfit.square() * self.precision, self.noise[:, None]
        # Coefficients of about one fineness share an error level, and so a Wiener gain.
        band = (self.prior_variances.max() / self.prior_variances).log2().long() // 2
        counts = torch.bincount(band).clamp_min(1)
        level = squares.new_zeros(len(squares), len(counts)).index_add_(1, band, squares) / counts
        excess = (level - noise * (1 + 2 * (2 / counts).sqrt())).clamp_min(0)
        wiener = (excess / (excess + noise).clamp_min(1e-300))[:, band]
        gain = wiener.maximum(1 - SURE_DEVIATIONS**2 * noise / squares.clamp_min(1e-300))
        return images + transforms.adjoint(self.basis, gain * misfit)

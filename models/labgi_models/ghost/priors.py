"""Gaussian priors on images, each an orthonormal basis with a variance for every coefficient."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

KNEE = 3.0  # half-periods across the field, above which the power of sharp edges falls as k⁻³
MEAN_BOOST = 8.0  # transmission is positive, so its mean is larger than a neighbouring mode


def edge_spectrum(half_periods: Tensor) -> Tensor:
    """The power of an object with sharp edges, relative to that of its coarsest modes."""
    return (1 + (half_periods / KNEE) ** 2) ** -1.5 * torch.where(half_periods == 0, MEAN_BOOST, 1).float()


@dataclass(frozen=True, slots=True, eq=False)
class Prior:
    """Cosine modes from coarse to fine; a stored prior turns the coarsest into its own eigen-images."""

    rows: Tensor
    columns: Tensor
    order: Tensor  # (M,): where each mode lies in the flattened table of cosines
    places: Tensor  # the inverse of that permutation
    frequencies: Tensor  # (M, 2), in radians a pixel
    variances: Tensor  # (M,)
    bands: tuple[slice, ...]  # runs of modes whose power the data may raise or lower together
    rotation: Tensor | None = None

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of the images."""
        return len(self.rows), len(self.columns)

    def analyse(self, images: Tensor) -> Tensor:
        """Images (B, H, W) to coefficients (B, M)."""
        return self.modes_of(self.rows @ (images @ self.columns.T))

    def synthesise(self, modes: Tensor) -> Tensor:
        """Coefficients (B, M) to images (B, H, W)."""
        return self.rows.T @ (self.table_of(modes) @ self.columns)

    def table_of(self, modes: Tensor) -> Tensor:
        """Coefficients (B, M) to the tables (B, H, W) of their images' cosine transforms."""
        modes = modes if self.rotation is None else _turn(modes, self.rotation.T)
        return modes.index_select(1, self.places).view(-1, *self.shape)

    def modes_of(self, tables: Tensor) -> Tensor:
        """The inverse of `table_of`."""
        modes = tables.flatten(1).index_select(1, self.order)
        return modes if self.rotation is None else _turn(modes, self.rotation)

    def variance_table(self, variances: Tensor) -> Tensor:
        """(H, W): the variance of each cosine, where the coefficients have these variances (M,)."""
        return self._squared().table_of(variances[None])[0]

    def variances_of(self, table: Tensor) -> Tensor:
        """The adjoint of `variance_table`."""
        return self._squared().modes_of(table[None])[0]

    def covariance(self, variances: Tensor) -> Callable[[Tensor], Tensor]:
        """The product of tables (B, H, W) with the covariance that these variances (M,) make."""
        if self.rotation is None:
            return self.variance_table(variances).mul
        return lambda tables: self.table_of(self.modes_of(tables) * variances)

    def _squared(self) -> "Prior":
        return self if self.rotation is None else replace(self, rotation=self.rotation.square())

    def to(self, device: torch.device) -> "Prior":
        """The same prior on a device."""
        return self if self.variances.device == device else _moved(self, device)


@lru_cache(maxsize=16)
def _moved(prior: Prior, device: torch.device) -> Prior:
    values = {name: getattr(prior, name) for name in prior.__slots__}
    tensors: dict[str, Any] = {
        name: each.to(device) for name, each in values.items() if isinstance(each, Tensor)
    }
    return replace(prior, **tensors)


def _turn(modes: Tensor, rotation: Tensor) -> Tensor:
    return torch.cat([modes[:, : len(rotation)] @ rotation, modes[:, len(rotation) :]], 1)


def cosines(length: int, count: int | None = None) -> Tensor:
    """The first rows (count, length) of the orthonormal discrete cosine transform."""
    index = torch.arange(length, dtype=torch.float64)
    waves = torch.cos(math.pi / length * index[:count, None] * (index + 0.5))
    return nn.functional.normalize(waves).float()


@lru_cache(maxsize=16)
def stationary_prior(shape: tuple[int, int]) -> Prior:
    """The prior that knows only that objects have edges. Its bands are half an octave wide."""
    frequencies = torch.cartesian_prod(*(math.pi * torch.arange(n).float() / n for n in shape))
    radii, order = (frequencies.norm(dim=1) * max(shape) / math.pi).sort(stable=True)
    limits = torch.searchsorted(radii, 4 * 2 ** (torch.arange(24).float() / 2))
    edges = sorted({0, len(radii), *(int(edge) for edge in limits if edge < 0.8 * len(radii))})
    bands = tuple(slice(*pair) for pair in pairwise(edges))
    rows, columns = map(cosines, shape)
    places = torch.empty_like(order).index_copy_(0, order, torch.arange(len(order)))
    return Prior(rows, columns, order, places, frequencies[order], edge_spectrum(radii), bands)


class StoredCovariance(nn.Module):
    """The second moments of a set of images. Moments about zero keep the estimate free of the gain."""

    rotation: Tensor
    variances: Tensor

    def __init__(self, side: int = 64, modes: int = 784) -> None:
        super().__init__()
        self.side = side
        self.register_buffer("rotation", torch.eye(modes))
        self.register_buffer("variances", torch.ones(side * side))

    def learn(self, images: Tensor) -> None:
        """Take the moments of images (B, side, side). The fewer, the more the edge spectrum counts."""
        base, kept = stationary_prior((self.side, self.side)), len(self.rotation)
        modes = base.analyse(images)
        power = modes.square().mean(0)
        shrinkage = base.variances * (power[1:].sum() / base.variances[1:].sum()) * (5 / len(images))
        moments = modes[:, :kept].T @ modes[:, :kept] / len(images) + shrinkage[:kept].diag()
        values, vectors = torch.linalg.eigh(moments.double())
        variances = torch.cat([values.flip(0).float(), (power + shrinkage)[kept:]])
        self.rotation.copy_(vectors.flip(1))
        self.variances.copy_(variances * (base.variances.sum() / variances.sum()))

    def prior(self) -> Prior:
        """The prior that these moments make."""
        base = stationary_prior((self.side, self.side))
        return replace(
            base, variances=self.variances.float(), bands=(slice(None),), rotation=self.rotation.float()
        )

"""What the light of an unknown image may do to the buckets, so that a flaw can be told from it."""

import copy
from functools import cached_property
from typing import Protocol, Self

import torch
from torch import Tensor

from labgi_models.bench_model.response import Response
from labgi_models.bench_model.run import Run
from labgi_models.bench_model.series import robust_deviation
from labgi_models.bench_model.structure import Groups, Structure
from labgi_models.ghost.coefficients import Coefficients
from labgi_models.ghost.likelihood import Spectrum
from labgi_models.ghost.power_law import PowerLaw

# Noise variance over signal variance, from the least that a coarse image in float32 can resolve.
COARSE_NOISE_RATIOS = torch.logspace(-4, 4, 21, dtype=torch.float64)


class Light(Protocol):
    """A Gaussian model of the readings of any image, with white noise of unit variance."""

    freedom: int  # the dimensions of a whitened series
    ridge: float  # the share of a column's energy that must survive whitening for its size to be known
    passes: int  # of adapting it and fitting the background in turn, since each depends on the other

    def adapted(self, readings: Tensor, columns: Tensor) -> Self:
        """The model with the prior's level chosen for these readings (N, 1) and columns of background."""

    def whiten(self, columns: Tensor) -> Tensor:
        """Columns (N, K), such that the readings of an image become white noise."""

    def estimate(self, readings: Tensor) -> Tensor:
        """(N, K): the light of every pattern, given readings (N, K) that have no background."""

    @property
    def leverage(self) -> Tensor:
        """(N,): how far each prediction follows its own reading."""

    @property
    def log_determinant(self) -> float:
        """Of the readings' covariance."""


class LowRankLight:
    """For dense patterns: a coarse image under the prior. Finer detail counts as noise."""

    ridge, passes = 1e-9, 1

    def __init__(self, run: Run, source: Tensor, weights: Tensor, gain: Tensor, response: Response) -> None:
        assert run.features is not None
        self._features, self._root = run.features, weights.sqrt()[:, None]
        seen = response.apply(run.features[source] * gain.float()[:, None])
        self._seen = (seen - (weights / weights.sum()).float() @ seen) * self._root.float()
        self.freedom = int(weights.count_nonzero())
        self.spectrum = Spectrum.of(self._seen, 1 + len(run) - self.freedom)
        self._scale = len(run) / float(self._seen.square().sum().clamp_min(1e-30))  # of the prior's variance
        self._ratio = 1.0

    def _centred(self, readings: Tensor) -> Tensor:
        weights = self._root.square()
        return ((readings - weights.T @ readings / weights.sum()) * self._root).T.float()

    def adapted(self, readings: Tensor, columns: Tensor) -> Self:
        # The restricted likelihood, which does not take what the background's columns absorb for quietness.
        both = torch.cat([columns, readings], 1) * self._root
        both = both / both.norm(dim=0).clamp_min(1e-30)
        along = self.spectrum.vectors.T @ both.float()
        outside, along = both - self.spectrum.vectors @ along, along.double()
        gains = self.spectrum.values / COARSE_NOISE_RATIOS[:, None]
        grams = (along.T / (1 + gains[:, None])) @ along + outside.T @ outside
        grams.diagonal(dim1=1, dim2=2).add_(self.ridge)
        logs = torch.linalg.cholesky_ex(grams).L.diagonal(dim1=1, dim2=2).clamp_min(1e-30).log()
        spare = self.freedom - columns.shape[1]
        scores = -spare * logs[:, -1] - logs[:, :-1].sum(1) - gains.log1p().sum(1) / 2
        light = copy.copy(self)
        light._ratio = float((scores.nan_to_num(-1e300).softmax(0) @ COARSE_NOISE_RATIOS.log()).exp())
        return light

    def image_odds(self, readings: Tensor) -> float:
        """The log Bayes factor of an image in readings (N, 1), over white noise alone."""
        return float(self.spectrum.log_bayes_factors(self._centred(readings)).max())

    @property
    def _fixed(self) -> Tensor:
        """How far the image takes up each eigenvector."""
        return (self.spectrum.values / (self.spectrum.values + self._ratio)).float()

    def whiten(self, columns: Tensor) -> Tensor:
        weighted, vectors = columns * self._root, self.spectrum.vectors
        return weighted - vectors @ ((1 - (1 - self._fixed).sqrt())[:, None] * (vectors.T @ weighted.float()))

    def modes(self, readings: Tensor) -> Tensor:
        """(M, K): the factors of the features in the coarse images of readings (N, K)."""
        vectors, values = self.spectrum.vectors, self.spectrum.values
        along = vectors.T @ (readings * self._root).float() / (values + self._ratio).float()[:, None]
        return self._seen.T @ (vectors @ along) * self._scale

    def estimate(self, readings: Tensor) -> Tensor:
        return (self._features @ self.modes(readings)).double()

    def mean_in_deviations(self, readings: Tensor) -> float:
        """The posterior of the image's mean, over its standard deviation, for readings (N, 1)."""
        centred, vectors = self._centred(readings)[0], self.spectrum.vectors
        along, of_mean = (
            (centred @ vectors).double(),
            (self._seen[:, 0] @ vectors).double() * self._scale**0.5,
        )
        inverse, outside = 1 / (self.spectrum.values + self._ratio), centred - vectors @ along.float()
        scale = (inverse @ along.square() + outside.square().sum() / self._ratio) / self.spectrum.freedom
        unknown = (1 - inverse @ of_mean.square()).clamp_min(1e-6)
        return float(inverse @ (along * of_mean) / (scale * unknown + 1e-300).sqrt())

    def held_out_errors(self, residual: Tensor, count: int) -> Tensor:
        """The last readings less what the others predict, from the residual of an unweighted fit."""
        vectors = self.spectrum.vectors[-count:].double()
        precision = torch.eye(count, dtype=torch.float64) - (vectors * self._fixed) @ vectors.T
        errors: Tensor = torch.linalg.solve(precision, residual[-count:])
        return errors

    @property
    def leverage(self) -> Tensor:
        return (self.spectrum.vectors.square() @ self._fixed).double()

    @property
    def log_determinant(self) -> float:
        return float((self.spectrum.values / self._ratio).log1p().sum())


class GroupLight:
    """For a basis, pairs or repeats: each group has an unknown of its own, and what is left over shows flaws.

    Adjacent partners need nothing more. For any other basis, the prior also says that fine detail is weak.
    """

    ridge = 1e-5

    def __init__(self, run: Run, source: Tensor, weights: Tensor, gain: Tensor, response: Response) -> None:
        assert run.structure is not None
        self._run, self._source, self._response = run, source, response
        self._root, self.structure = weights.sqrt()[:, None], run.structure[source]
        self.groups = Groups(Structure(self.structure.group, self.structure.weight * gain), weights)
        self.uses_prior = (
            run.basis is not None and run.basis.kind != "raster" and not run.structure.is_adjacent
        )
        self.freedom = int(weights.count_nonzero()) if self.uses_prior else self.groups.spare
        self.passes = 3 if self.uses_prior else 1
        self._kept: Tensor | None = None  # (S,): the share of each unknown that stays in the whitened series

    @cached_property
    def _slots(self) -> tuple[Coefficients, Tensor, Tensor]:
        """The measured slots as coefficients without values, their order from coarse to fine, and norms."""
        assert self._run.basis is not None
        basis, norms = self.groups.orthonormal(self._run.basis.take(self._source.numpy()))
        precision = self.groups.power[self.groups.is_measured] * norms**2
        empty = Coefficients(basis, precision.new_zeros(1, len(basis)), precision, precision.new_zeros(1))
        return empty, empty.prior_variances.argsort(descending=True), norms

    def coefficients(self, readings: Tensor) -> Coefficients:
        """Those of readings (N, 1) that have no background."""
        empty, _, norms = self._slots
        unknowns = self.groups.estimate(self._response.undo(readings))[self.groups.is_measured]
        return empty.with_values(unknowns.T / norms)

    def adapted(self, readings: Tensor, columns: Tensor) -> Self:
        if not self.uses_prior:
            return self
        found, order = self.coefficients(readings), self._slots[1]
        (law,) = PowerLaw.fit(found.values[:, order], found.prior_variances[order])
        # A coefficient far beyond the law is the object's own, and says nothing of the background.
        variances = law.variances(found.prior_variances).maximum(found.values[0] ** 2 / 4) * found.precision
        noise = float(variances[order[-1]])
        if self.groups.spare >= len(found) / 4:
            residual = self.groups.residual(self._response.undo(readings))[:, 0]
            spare = 1 - self.groups.leverage()
            noise = min(
                noise,
                robust_deviation((residual / spare.sqrt())[(spare > 0.1) & (self._root[:, 0] > 0)]) ** 2,
            )
        light = copy.copy(self)
        light._kept = torch.zeros_like(self.groups.power)
        light._kept[self.groups.is_measured] = (noise / variances.clamp_min(1e-300)).clamp(1e-12, 1).sqrt()
        return light

    def whiten(self, columns: Tensor) -> Tensor:
        # The response is undone only to find what the groups explain, and then put back for the noise's sake.
        light = self._response.undo(columns)
        unknowns = self.groups.estimate(light)
        if self._kept is not None:
            unknowns = unknowns * (1 - self._kept[:, None])
        residual = (light - self.groups.predict(unknowns)) * self._root
        return self._response.apply(residual) * (self._root > 0) if self._response else residual

    def estimate(self, readings: Tensor) -> Tensor:
        assert self._run.structure is not None
        groups, structure = self.groups, self._run.structure
        unknowns = groups.estimate(self._response.undo(readings)) * groups.axes[:, None]
        unknowns = unknowns.unflatten(0, (-1, groups.count)).sum(0)
        unknowns = torch.nn.functional.pad(unknowns, (0, 0, 0, int(structure.group.max()) + 1 - groups.count))
        return (structure.weight[:, None] * unknowns[structure.group]).real

    @property
    def log_determinant(self) -> float:
        return 0.0 if self._kept is None else -2 * float(self._kept[self.groups.is_measured].log().sum())

    @cached_property
    def leverage(self) -> Tensor:
        return self.groups.leverage()

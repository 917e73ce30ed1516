"""Gauss–Newton steps on a path, with the object marginalised out or held fixed."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from labgi_models.compute import stop_if_cancelled
from labgi_models.ghost.linear_algebra import cholesky_factor, gram_matrix
from labgi_models.motion.blobs import DARK, Blobs, Blurred, Samples
from labgi_models.motion.maps import LOG_SCALE, STRETCH, MotionModel
from labgi_models.motion.paths import BACKGROUND, GAIN, POSE, Path, Smoothness, spline_weights

LEAST_NOISE = 1e-4  # of the buckets' variance, which is 1
SHORT_STEP, LONGEST_STEP = 0.7, 2.5  # in units
FIRMNESS = 30.0  # the mean of a step is held to a unit over this
LIT = 0.15  # of the peak
PROBES = 24  # random vectors that count the degrees of freedom


@dataclass(frozen=True, slots=True)
class Views:
    """Shots as the blobs see them."""

    patterns: Blurred
    buckets: Tensor  # (N,), of variance 1
    times: Tensor  # (N,), rising, in knots

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, shots: slice | Tensor) -> Self:
        return type(self)(self.patterns[shots], self.buckets[shots], self.times[shots])

    def during(self, start: float, stop: float) -> Self:
        """The shots between two times."""
        return self[slice(*torch.searchsorted(self.times, self.times.new_tensor([start, stop])).tolist())]


@dataclass(frozen=True)
class Layer:
    """Blobs with their heights."""

    blobs: Blobs
    heights: Tensor  # (M,)
    envelope: Tensor  # (M,): the prior's amplitude

    @classmethod
    def unknown(cls, blobs: Blobs) -> Self:
        """With light anywhere."""
        return cls(blobs, torch.zeros(len(blobs)).float(), torch.ones(len(blobs)).float())

    @property
    def middle(self) -> complex:
        """Of its light."""
        return complex((self.heights.square() * self.blobs.points).sum() / self.heights.square().sum())

    @property
    def radius(self) -> float:
        """The root mean square distance of its light from that middle."""
        return float((self.heights * (self.blobs.points - self.middle)).norm() / self.heights.norm())

    @property
    def lit(self) -> Tensor:
        """The points at which it has light."""
        picture = self.blobs.picture(self.heights, self.blobs.points).abs()
        return self.blobs.points[picture > LIT * picture.max()]

    def on(self, blobs: Blobs, faint: float = 0) -> Self:
        """On other blobs, less those fainter than this. The prior expects little light in the dark."""
        brightness = self.blobs.brightness(self.heights, blobs.points)
        if faint:
            kept = brightness >= faint
            blobs, brightness = replace(blobs, points=blobs.points[kept]), brightness[kept]
        return type(self)(blobs, self.blobs.picture(self.heights, blobs.points), brightness + DARK)


def linearised(
    model: MotionModel, weights: Tensor, functions: tuple[Tensor, ...], samples: Samples, heights: Tensor
) -> tuple[Tensor, Tensor]:
    """The light (N,) of blobs, and its derivatives (N, POSE + size) by the bench and by the pose."""
    light = (samples.light @ heights).double()
    right, down = (_product(each, functions[0] * heights) for each in samples.slopes.unbind(1))
    by_pose = model.jacobian(weights, (right + 1j * down).to(weights.dtype))
    if model.size > LOG_SCALE:  # the area changes too
        by_pose[:, LOG_SCALE] += 2 * light
        by_pose[:, STRETCH:] += 2 * torch.view_as_real(
            _product(samples.light, functions[1][2:] * heights)
        ).flatten(1)
    return light, torch.cat([torch.ones_like(light)[:, None], light[:, None], by_pose], 1)


def _product(rows: Tensor, functions: Tensor) -> Tensor:
    """(N, F): real rows (N, M) times the conjugates of complex functions (F, M)."""
    return torch.complex(*(rows @ torch.cat([functions.real, -functions.imag]).T).chunk(2, 1))


def on_knots(times: Tensor, slopes: Tensor, count: int, others: Tensor) -> tuple[Tensor, Tensor]:
    """JᵀJ and Jᵀ·others, where J (N, count · D) holds the derivatives by the knots."""
    first, weights = spline_weights(times)
    local, size = (weights[:, :, None] * slopes[:, None]).flatten(1), slopes.shape[1]
    gram, product = (
        local.new_zeros(count * size, count * size),
        others.new_zeros(count * size, others.shape[1]),
    )
    knots, lengths = (each.tolist() for each in first.unique_consecutive(return_counts=True))
    parts = local.split(lengths), local.to(others).split(lengths), others.split(lengths)
    for knot, rows, alike, other in zip(knots, *parts, strict=True):
        span = slice(knot * size, (knot + 4) * size)
        gram[span, span].addmm_(rows.T, rows)
        product[span].addmm_(alike.T, other)
    return gram, product


def _probes(count: int) -> Tensor:
    """Random signs, with which Hutchinson's estimator takes a trace."""
    generator = torch.Generator().manual_seed(0)
    return 2 * torch.randint(2, (count, PROBES), generator=generator).float() - 1


def _limited(model: MotionModel, step: Tensor) -> tuple[Tensor, float]:
    """The step, with no knot moved beyond the reach of the linear approximation; and its usual length."""
    lengths = (step[:, POSE:] * model.reach).norm(dim=1, keepdim=True)
    return step * (LONGEST_STEP / lengths.clamp_min(LONGEST_STEP)), float(lengths.median())


class Adjustment:
    """The likeliest object under a path, and the step that improves both.

    With buckets y, the moved patterns A and the object's prior K, the step δ minimises
    (y − Jδ)ᵀ(AKAᵀ + σ²)⁻¹(y − Jδ) plus the path's own prior.
    The first layer moves, and a second stands still.
    """

    def __init__(self, views: Views, path: Path, layers: tuple[Layer, ...], noise: float) -> None:
        stop_if_cancelled()
        self.views, self.path, self._noise = views, path, noise
        model, values = path.model, path.at(views.times)
        self._weights, self._functions = (
            model.weights(values[:, POSE:]),
            model.functions(layers[0].blobs.points),
        )
        self._samples = views.patterns.under(model, self._weights, self._functions)
        seen = [self._samples.light]
        seen += [views.patterns.at(each.blobs.points.expand(len(views), -1)).light for each in layers[1:]]
        envelope = torch.cat([each.envelope for each in layers])
        self.features = torch.cat(seen, 1).mul_(envelope)
        self._gain = values[:, GAIN].exp()
        readings = (views.buckets - values[:, BACKGROUND]) / self._gain
        gram = gram_matrix(self.features.T)
        correlation = torch.block_diag(*(each.blobs.correlation for each in layers))
        # The prior is scaled to give the buckets their variance.
        self._ridge = noise * float((gram * correlation).sum()) / len(views) + 1e-20
        precision = torch.block_diag(*(each.blobs.precision for each in layers))
        gram.add_(precision, alpha=self._ridge)
        factor, failed = torch.linalg.cholesky_ex(gram)
        self._factor = cholesky_factor(gram, 1e-7 * float(gram.trace())).float() if failed else factor
        half = self._half_solved(self.features.T @ readings.float()[:, None])
        scaled = torch.linalg.solve_triangular(self._factor.T, half, upper=True)[:, 0]
        self.residual = readings - self.features @ scaled
        heights = (scaled * envelope).split([len(each.blobs) for each in layers])
        self.layers = tuple(replace(each, heights=h) for each, h in zip(layers, heights, strict=True))

    def _half_solved(self, columns: Tensor) -> Tensor:
        result: Tensor = torch.linalg.solve_triangular(self._factor, columns, upper=False)
        return result

    def slopes(self, model: MotionModel) -> Tensor:
        """(N, POSE + size): the light's derivatives by the parameters of this model, or of a larger one."""
        functions, weights = self._functions, self._weights
        if model != self.path.model:
            functions = model.functions(self.layers[0].blobs.points)
            weights = model.weights(self.path.under(model).at(self.views.times)[:, POSE:])
        slopes = linearised(model, weights, functions, self._samples, self.layers[0].heights)[1]
        slopes[:, GAIN] = (self.views.buckets - self.path.at(self.views.times)[:, BACKGROUND]) / self._gain
        slopes[:, GAIN] -= self.residual
        return slopes

    @cached_property
    def _normal_equations(self) -> tuple[Tensor, Tensor]:
        others = torch.cat([self.features, self.residual.float()[:, None]], 1)
        gram, product = on_knots(self.views.times, self.slopes(self.path.model), len(self.path.knots), others)
        coupling = self._half_solved(product[:, :-1].T)
        return gram - gram_matrix(coupling.T.double()), product[:, -1].double()

    @cached_property
    def freedom(self) -> float:
        """About how many of the object's heights the data fix."""
        return float(self._half_solved(self.features.T @ _probes(len(self.views))).square().sum()) / PROBES

    def solved(self, smoothness: Smoothness) -> "Step":
        """The step under a prior."""
        (gram, gradient), knots, model = self._normal_equations, self.path.knots, self.path.model
        count, size = knots.shape
        prior = smoothness.precision(count)
        matrix, right = gram / self._noise + prior, gradient / self._noise - prior @ knots.flatten()
        # Moving the object and the whole path oppositely changes nothing, so the mean must be held.
        reach = torch.cat([knots.new_tensor([0, 30]), model.reach])
        share = functional.pad(knots.new_full((count - 2,), 1 / (count - 2)), (1, 1))
        blocks = matrix.view(count, size, count, size).diagonal(dim1=1, dim2=3)
        blocks += (share[:, None] * share)[..., None] * (FIRMNESS * reach) ** 2
        factor = cholesky_factor(matrix, 1e-9)
        step = torch.cholesky_solve(right[:, None], factor)[:, 0]
        misfit = float(self.residual.square().sum())
        misfit -= min(max(0, float(step @ (2 * gradient - gram @ step))), misfit / 2)
        probes = torch.linalg.solve_triangular(factor.T, _probes(len(factor)).double(), upper=True)
        freedom = self.freedom + float((probes * (gram @ probes)).sum()) / (PROBES * self._noise)
        spare = max(len(self.views) - freedom, 0.1 * len(self.views))
        step, length = _limited(model, step.view(count, size))
        return Step(replace(self.path, knots=knots + step), factor, max(misfit / spare, LEAST_NOISE), length)


@dataclass(frozen=True, slots=True)
class Step:
    """A better path."""

    path: Path
    factor: Tensor  # Cholesky's, of the precision of its knots
    noise: float  # the variance that is left in a bucket
    length: float  # of the step, in units


def followed(
    views: Views, path: Path, layer: Layer, noise: float, smoothness: Smoothness, held: int = 3
) -> Step:
    """The path's last knots, fitted to the newest shots of a known object. `held` earlier ones stay."""
    model, start = path.model, int(views.times[0])
    first = max(0, start - 1)
    held *= start > 0
    knots, times = path.knots[first:].clone(), views.times - first
    functions, size = model.functions(layer.blobs.points), knots.shape[1]
    prior, free = smoothness.precision(len(knots)), slice(held * size, None)
    for _ in range(3):
        values = Path(model, knots).at(times)
        weights, gain = model.weights(values[:, POSE:]), values[:, GAIN].exp()
        samples = views.patterns.under(model, weights, functions)
        light, slopes = linearised(model, weights, functions, samples, layer.heights)
        residual = (views.buckets - values[:, BACKGROUND]) / gain - light
        gram, gradient = on_knots(times, slopes, len(knots), residual[:, None])
        factor = cholesky_factor((gram / noise + prior)[free, free], 1e-9)
        right = gradient / noise - prior @ knots.view(-1, 1)
        step, length = _limited(model, torch.cholesky_solve(right[free], factor).view(-1, size))
        knots[held:] += step
        if length < SHORT_STEP:
            break
    better = replace(path, knots=torch.cat([path.knots[:first], knots]))
    return Step(better, factor, float(residual.square().mean()), length)

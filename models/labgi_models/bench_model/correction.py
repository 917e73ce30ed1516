"""Undoing a fitted bench, so that any method meets an ordinary measurement: gain, offset and white noise."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from labgi_models.bench_model.detector import derivatives
from labgi_models.bench_model.fit import BenchFit
from labgi_models.bench_model.plausibility import LEAST_MEAN
from labgi_models.bench_model.series import quantiles
from labgi_models.bench_model.structure import Groups
from labgi_models.ghost.coefficients import NEARLY_WHOLE, Coefficients
from labgi_models.ghost.measurement import DenseMeasurement, spread_rows

PROJECTED_VALUES = (
    1 << 26
)  # of patterns, up to which the bench is applied to them and not undone in the buckets
OFFSET_DEVIATIONS = 5.0  # by which the prior must ask for an offset in the detector


def corrected_buckets(fit: BenchFit, buckets: Tensor) -> Tensor:
    """Buckets (C, N) with the background, the gain and the response taken out, and their level kept."""
    if fit.is_plain:
        return buckets
    readings, response = buckets.T, fit.bench.response
    background = fit.columns @ fit.solve(readings)
    level = background[fit.used].mean(0)
    if fit.run.is_grouped:
        return (response.undo(readings - background) / fit.gain[:, None] + level).T
    light = fit.light.estimate(readings - background)[fit.source] * fit.is_paired[:, None]
    residual = readings - background - response.apply(light * fit.gain[:, None])
    # Undoing a coupling capacitor would turn the noise into a random walk.
    residual = replace(response, ac_coupling=0.0).undo(residual * fit.used[:, None])
    return (light + residual / fit.gain[:, None] + level).T


def corrected_measurement(fit: BenchFit, measurement: DenseMeasurement) -> DenseMeasurement:
    """The usable shots of dense patterns, each beside its own bucket.

    Where memory allows, the gain and the response are applied to the patterns, and the background is
    projected out of patterns and buckets alike. That is exact, and costs one shot for each of its columns.
    """
    used, device = fit.used, measurement.buckets.device
    if fit.is_plain or fit.run.is_grouped or len(measurement) * measurement.pixels > PROJECTED_VALUES:
        buckets = corrected_buckets(fit, measurement.buckets.cpu())[:, used].to(device)
        return replace(measurement, numbers=measurement.numbers[fit.source[used]], buckets=buckets)
    patterns, readings = measurement.gather().flatten(1), measurement.buckets.T[used]
    mean, level = patterns[fit.source[used]].mean(0), readings.mean(0)
    seen = (patterns[fit.source] - mean).mul_((fit.gain * fit.is_paired).to(patterns)[:, None])
    root = fit.weights[used].sqrt()[:, None]
    columns = torch.nn.functional.normalize(torch.cat([fit.columns, derivatives(fit)], 1)[used] * root, dim=0)
    left, sizes, _ = torch.linalg.svd(columns, full_matrices=False)
    nuisance = left[:, sizes > 1e-6]
    seen = _without(nuisance, fit.bench.response.apply(seen)[used] * root.to(patterns))
    readings = _without(nuisance, (readings - level) * root.to(device))
    return DenseMeasurement.of((seen + mean).unflatten(1, measurement.shape), (readings + level).T)


def _without(nuisance: Tensor, rows: Tensor) -> Tensor:
    """Rows (N, ...) less their part along K orthonormal columns, as N − K rows whose noise is still white.

    These are Theil's residuals: a reflection takes the columns to K of the rows, which are then dropped.
    """
    dropped = torch.zeros(len(rows), dtype=torch.bool).index_fill_(
        0, spread_rows(len(rows), nuisance.shape[1]), True
    )
    left, sizes, right = torch.linalg.svd(nuisance[dropped])
    turned = nuisance @ right.T
    along = turned.T.to(rows) @ rows + left.T.to(rows) @ rows[dropped]
    result: Tensor = rows[~dropped] - (turned[~dropped] / (1 + sizes)).to(rows) @ along
    return result


def coefficients_of(fit: BenchFit, buckets: Tensor) -> tuple[Coefficients, float]:
    """What a basis measured in buckets (C, N), and the greatest noise variance that their mean can have."""
    run = fit.run
    assert run.basis is not None and run.structure is not None
    readings, structure = corrected_buckets(fit, buckets).T, run.structure[fit.source]
    groups = Groups(structure, fit.weights * fit.gain**2)
    if fit.bench.clipped.any():
        # A coefficient with no other reading is better clipped than unknown.
        is_alone = fit.bench.clipped & fit.is_paired & ~groups.is_predicted()
        readings = torch.where(is_alone[:, None], buckets.T, readings)
        groups = Groups(structure, groups.weights + is_alone * ~fit.used)
    basis, norms = groups.orthonormal(run.basis.take(fit.source.numpy()))
    level = groups.level(readings) if groups.fixes_level else readings.new_full((1,), 0)
    values = groups.estimate(readings - level)[groups.is_measured].T / norms
    precision = groups.power[groups.is_measured] * norms**2
    unit = quantiles(precision, 0.5)[0]
    found = Coefficients(basis, values, precision / unit, values.new_zeros(len(values)))
    if not groups.fixes_level:
        of_level = groups.estimate(torch.ones_like(readings[:, :1]))[groups.is_measured, 0] / norms
        found = found.with_values(values - _level(fit, found, of_level)[:, None] * of_level)
    laws = found.power_laws()
    noise, most = found.evident_noise(laws), values.new_tensor([law.finest for law in laws])
    most = torch.where(noise > 0, noise, most)
    if groups.spare >= max(len(found) / 8, 1):
        # Partners measure the noise, unless what they share, such as a flickering lamp, is the greater part.
        disagreement = groups.weights @ groups.residual(readings - level).square() / groups.spare / unit
        noise = most = torch.where(disagreement < 1.3 * most, disagreement, most)
    elif noise.any() and len(found) < NEARLY_WHOLE * found.pixels:
        found = replace(found, is_noise_guessed=True)
    return found.with_values(found.values, noise), float(most.mean()) / len(most)


def _level(fit: BenchFit, found: Coefficients, of_level: Tensor) -> Tensor:
    """(C,): the reading under a pattern of weight zero, where no inverse measures it.

    It is that of a detector with no offset, unless the image would then have a spike in its corner.
    """
    basis, zero = fit.run.basis, fit.run.zero
    assert basis is not None
    is_mean = torch.from_numpy(found.basis.index == 0) & (basis.kind != "raster")
    natural = found.values.new_full((len(found.values),), zero)
    if basis.kind == "raster":
        lit = basis.offset * found.pixels / float(basis.weight.mean())
        return natural + ((found.values / of_level).mean(1) - zero) * lit / (1 + lit)
    if basis.offset and is_mean.any():
        lit = float(basis.weight[basis.index == 0].real.mean())
        natural = natural + ((found.values / of_level)[:, is_mean][:, 0] - zero) * basis.offset / (
            basis.offset + lit
        )
    weights = ~is_mean / found.prior_variances.double()
    level = (found.values @ (weights * of_level)) / (weights @ of_level**2).clamp_min(1e-300)
    scale = (found.values - level[:, None] * of_level).square() @ weights / len(found)
    error = (scale / (weights @ of_level**2).clamp_min(1e-300)).sqrt()
    # A corner that differs from its neighbours by no more than the image's contrast may be the object's own.
    detail = (found.values - level[:, None] * of_level)[:, ~is_mean]
    contrast = detail.norm(dim=1) / math.sqrt(found.pixels) / of_level.norm()
    return torch.where((level - natural).abs() > contrast.maximum(OFFSET_DEVIATIONS * error), level, natural)


def with_plausible_mean(found: Coefficients, noise: float) -> tuple[Coefficients, bool | None]:
    """The coefficients, and whether their mean fits them; None if it was not read.

    No coefficient of a real object exceeds its mean. Where the mean was lost, it is set to the least that
    keeps the image from being negative.
    """
    is_mean = torch.from_numpy(found.basis.index == 0)
    lead = found.values.mean(0)
    if found.basis.kind == "raster" or len(found) < 4:
        return found, True
    largest = float(lead.abs().max())
    if is_mean.any() and lead[is_mean].abs()[0] >= max(
        LEAST_MEAN * largest - 3 * math.sqrt(noise), largest / 10
    ):
        return found, True
    detail = found.take((~is_mean).nonzero()[:, 0])
    lowest = [quantiles(image.flatten(), 0.02)[0] for image in detail.plain_inverse]
    return detail.with_mean(-lead.new_tensor(lowest)), False if is_mean.any() else None

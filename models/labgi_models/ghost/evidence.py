"""Is there an image in the buckets of dense patterns? The answer is a Bayes factor, checked on controls."""

import math

import torch
from torch import Tensor

from labgi_models.ghost.likelihood import DECISIVE, Spectrum
from labgi_models.ghost.measurement import DenseMeasurement
from labgi_models.ghost.priors import Prior
from labgi_models.ghost.survey import Survey, coarse_modes

# (shots, modes): a faint image shows only in many shots, and there its coarse modes are enough.
STAGES = ((256, 784), (4096, 400), (65536, 200))
SIGNAL_SHOTS = 12  # that can speak for an image
CONTROLS = 48  # copies of the buckets that no longer belong to their patterns
MEMORY = 5  # the order of the noise's autoregression
HEAVY_KURTOSIS = 10.0  # exponential speckle has 9, and a basis about as much as it has patterns


def is_heavy_tailed(measurement: DenseMeasurement, survey: Survey) -> bool:
    """Whether dense patterns are some basis or scan, of whose buckets a few are rightly huge."""
    pixels = measurement.spread(48).gather(
        lambda each: each.flatten(1)[:, :: max(1, measurement.pixels // 251)]
    )
    for values in (pixels, survey.modes[:, 1:32]):
        power = (values - values.mean(0)).square()
        mean = power.mean(0)
        seen = mean > 1e-9 * mean.max() if mean.numel() else mean > 0
        if not seen.any() or (power / mean).square().mean(0)[seen].median() > HEAVY_KURTOSIS:
            return True
    return False


def image_odds(features: Tensor, buckets: Tensor, nuisance: Tensor | None = None) -> Tensor:
    """(B,): the log Bayes factor of "an image" over "none", for each row of buckets.

    Both sides get autoregressive noise, a slow trend and the columns of `nuisance`: with white noise
    assumed, drift alone passes as an image.
    """
    ramp = torch.linspace(-1, 1, len(features), dtype=torch.float32)[:, None]
    trend = ramp ** torch.arange(3)
    known = trend if nuisance is None else torch.cat([trend, nuisance], 1)
    with_image, without = [], []
    for taps in _noise_filters(buckets[0].float()):
        columns = _filtered(known, taps)
        left, sizes, _ = torch.linalg.svd(columns / columns.norm(dim=0).clamp_min(1e-20), full_matrices=False)
        basis = left[:, sizes > 1e-5]
        signal, rows = _filtered(features, taps), _filtered(buckets.T.float(), taps).T
        signal, rows = signal.addmm(basis, basis.T @ signal, alpha=-1), rows - rows @ basis @ basis.T
        energy = rows.double().square().sum(1).clamp_min(1e-300)
        without.append(-0.5 * (len(signal) - known.shape[1]) * energy.log())
        with_image.append(without[-1] + Spectrum.of(signal, basis.shape[1]).log_bayes_factors(rows).amax(1))
    return torch.stack(with_image).amax(0) - torch.stack(without).amax(0)


def _noise_filters(buckets: Tensor) -> list[list[float]]:
    """White noise; and, if the buckets remember their past, the taps that predict them from it."""
    order = min(MEMORY, len(buckets) // 24)
    windows = (buckets - buckets.mean()).double().unfold(0, order + 1, 1)
    past, present = windows[:, :-1], windows[:, -1]
    taps = torch.linalg.pinv(past.T @ past) @ (past.T @ present)
    gain = len(present) * (present.norm() / (present - past @ taps).norm()).log()
    return [[0.0] * order, taps.tolist()] if gain > 2 + order / 2 else [[0.0] * order]


def _filtered(series: Tensor, taps: list[float]) -> Tensor:
    result = series[len(taps) :]
    for start, tap in enumerate(taps):
        result = result.add(series[start : start + len(result)], alpha=-tap) if tap else result
    return result


def has_signal(survey: Survey, buckets: Tensor, heavy_tailed: bool) -> bool:
    """Look for an image in ever more shots: the newest, or the first of a basis, where its energy lies."""
    total = survey.features[:, 0].square()
    if heavy_tailed and (is_lit := total > 0.2 * total.sum()).any() and len(buckets) > SIGNAL_SHOTS:
        # The fully lit pattern's bucket would swamp the controls. That it is the largest is evidence too.
        sizes = (buckets - buckets.median()).abs()
        if sizes[is_lit].max() > 2 * sizes[~is_lit].max():
            return True
    for shots, count in STAGES if len(buckets) >= SIGNAL_SHOTS else ():
        part = slice(shots) if heavy_tailed else slice(-shots, None)
        modes, amplitudes = survey.modes[part, :count], survey.amplitudes[:count]
        features, rows = (
            (modes - modes.mean(0)) * amplitudes,
            _with_controls(buckets[part].float(), heavy_tailed),
        )
        # A flickering laser moves the patterns' total and the bucket together, whatever the object is.
        found = _beats_controls(features, rows, features[:, :1], DECISIVE)
        if found and not heavy_tailed and _flickers(modes):
            # Uneven patterns can measure that flicker; divided by their totals, they cannot.
            steady = modes / modes[:, :1]
            found = _beats_controls((steady - steady.mean(0)) * amplitudes, rows, None, DECISIVE / 2)
        if found or _is_evenly_bright(features[:, :1] / amplitudes[0], survey.quadrants[part], rows):
            return True
        if len(buckets) <= shots:
            break
    return False


def _is_evenly_bright(total: Tensor, quadrants: Tensor, rows: Tensor) -> bool:
    """Whether the buckets follow more of the patterns' total than a flickering laser could explain.

    Without flicker, the total varies just as much as the difference between two halves of the field.
    """
    buckets = rows[0] - rows[0].mean()
    unexplained = total[:, 0] - buckets * (total[:, 0] @ buckets) / (buckets @ buckets + 1e-30)
    margin = 0.95 * math.exp(-6.5 / math.sqrt(len(buckets)))  # four standard errors of the variances' ratio
    is_followed = unexplained.var() < margin * quadrants.var(0).min().minimum(total.var())
    return bool(is_followed) and _beats_controls(total, rows, None, DECISIVE)


def _with_controls(buckets: Tensor, heavy_tailed: bool) -> Tensor:
    """The buckets, then copies that no longer belong to their patterns."""
    count = len(buckets)
    if heavy_tailed:  # a shift would keep each pattern's bucket beside that of its inverse
        keys = torch.rand(CONTROLS, count, generator=torch.Generator().manual_seed(0), dtype=torch.float32)
        return torch.cat([buckets[None], buckets[keys.argsort(1)]])
    # Real frames are correlated in time, so shift; and reflect at the ends, which keeps a drift smooth.
    shifts = torch.cat([torch.zeros(1), torch.linspace(0.15, 1.85, CONTROLS) * count]).long()
    return torch.cat([buckets, buckets.flip(0)])[(torch.arange(count) + shifts[:, None]) % (2 * count)]


def _beats_controls(features: Tensor, rows: Tensor, nuisance: Tensor | None, needed: float) -> bool:
    odds = image_odds(features, rows, nuisance)
    # Pairs of inverse patterns lift the controls and the data alike, so a high bar is not doubled.
    bar = torch.minimum(2 * odds[1:].quantile(0.85), odds[1:].quantile(0.95) + needed).clamp_min(0)
    return bool(odds[0] > needed + bar)


def _flickers(modes: Tensor) -> bool:
    """Whether the patterns' total varies far more than their other coarse modes."""
    spread = modes[:, :24].std(0)
    return len(spread) > 4 and bool(modes[:, 0].min() > 0 and spread[0] > 2.5 * spread[1:].median())


def prior_fits(measurement: DenseMeasurement, stored: Prior) -> bool:
    """False where the stationary prior explains the buckets decisively better than a stored one."""
    assert stored.rotation is not None
    part, count = measurement.spread(128).on_grid(stored.shape), len(stored.rotation)
    modes, amplitudes = coarse_modes(part, count)
    modes, buckets = modes - modes.mean(0), part.buckets.mean(0, keepdim=True).cpu()
    rivals = (modes @ stored.rotation.cpu() * stored.variances[:count].cpu().sqrt(), modes * amplitudes)
    ours, theirs = (
        float(Spectrum.of(each).log_bayes_factors((buckets - buckets.mean()).float()).max())
        for each in rivals
    )
    return ours > theirs - DECISIVE

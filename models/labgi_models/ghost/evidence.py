"""Is there an image in these buckets, and which way up? Both answers are Bayes factors."""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from labgi_models.ghost.frames import GroupFrame, resamplers
from labgi_models.ghost.likelihood import Spectrum
from labgi_models.ghost.priors import Prior, stationary_prior

# (shots, modes): a faint image shows only in many shots, and there its coarse modes are enough.
STAGES = ((256, 784), (4096, 400), (65536, 200))
FEWEST_SHOTS = 12
DECISIVE = 6.0
CONTROLS = 48
MEMORY = 5  # the order of the noise's autoregression


class Verdict(NamedTuple):
    """What the buckets say, before any method has drawn anything."""

    has_signal: bool
    inverted: bool


def _coarse_modes(frame: GroupFrame, count: int) -> tuple[Tensor, Tensor]:
    """The patterns' coarsest cosine modes (N, M), the first being their total; and the prior's amplitudes."""
    prior = stationary_prior(frame.grid_within(128**2)).to(frame.buckets.device)
    if prior.shape != frame.shape:  # enlarging a few cosines is cheaper than shrinking each pattern
        rows, columns = resamplers(prior.shape, frame.shape, frame.buckets.device)
        prior = replace(prior, rows=prior.rows @ rows.T, columns=prior.columns @ columns.T)
    return frame.gather(lambda patterns: prior.analyse(patterns, count)), prior.variances[:count].sqrt()


def coarse_features(frame: GroupFrame, count: int) -> Tensor:
    """ΦK^½ (N, M) over the coarsest modes of the stationary prior."""
    modes, amplitudes = _coarse_modes(frame, count)
    return (modes - modes.mean(0)) * amplitudes


def is_structured(frame: GroupFrame) -> bool:
    """Whether the patterns are a basis (Hadamard, Fourier, a scan), whose buckets have heavy tails."""
    sample = frame.spread(48).within(128**2)
    pixels = sample.gather()
    prior = stationary_prior(sample.shape).to(pixels.device)
    for values in (pixels.flatten(1)[:, :: max(1, sample.pixels // 251)], prior.analyse(pixels, 252)[:, 1:]):
        power = (values - values.mean(0)).square()
        mean = power.mean(0)
        seen = mean > 1e-9 * mean.max() if mean.numel() else mean > 0
        if not seen.any() or (power.square().mean(0) / mean**2)[seen].median() > 10:
            return True
    return False


def image_odds(features: Tensor, buckets: Tensor, nuisance: Tensor | None = None) -> Tensor:
    """(B,): the log Bayes factor of "an image" over "none", for each row of buckets.

    Both sides get autoregressive noise, a slow trend and the columns of `nuisance`: with white noise
    assumed, drift alone passes as an image.
    """
    ramp = torch.linspace(-1, 1, len(features), device=features.device)[:, None]
    trend = ramp ** torch.arange(3, device=ramp.device)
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


def judge(frame: GroupFrame, structured: bool) -> Verdict:
    """Look for an image in ever more shots: the newest, or the first of a basis, where its energy lies."""
    for shots, count in STAGES if len(frame) >= FEWEST_SHOTS else ():
        part = frame[:shots] if structured else frame[-shots:]
        (modes, amplitudes), buckets = _coarse_modes(part, count), part.buckets[0].float()
        features, total = (modes - modes.mean(0)) * amplitudes, modes[:, :1]
        # The patterns' total moves the bucket whatever the object is, so it is no evidence.
        rows = _with_controls(buckets, structured)
        found = _beats_controls(features, rows, features[:, :1], DECISIVE)
        if found and not structured and _flickers(modes):
            # Uneven patterns can measure a flickering laser; divided by their totals, they cannot.
            steady = modes / total
            found = _beats_controls((steady - steady.mean(0)) * amplitudes, rows, None, DECISIVE / 2)
        if found:
            return Verdict(True, _mean_is_negative(features, buckets - buckets.mean()))
        if len(frame) <= shots:
            break
    return Verdict(False, False)


def _with_controls(buckets: Tensor, structured: bool) -> Tensor:
    """The buckets, then copies that no longer belong to their patterns."""
    count = len(buckets)
    if structured:  # a shift would keep each pattern's bucket beside that of its inverse
        keys = torch.rand(CONTROLS, count, generator=torch.Generator().manual_seed(0))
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


def _mean_is_negative(features: Tensor, buckets: Tensor) -> bool:
    """Whether the posterior of the image's mean lies 3σ below zero."""
    features = features * (len(features) / features.square().sum().clamp_min(1e-30)).sqrt()
    spectrum = Spectrum.of(features)
    pair = torch.stack([buckets, features[:, 0]])
    (energy, mean), (_, known) = (
        spectrum.solve(pair, float(spectrum.noise_ratio(pair[:1]))) @ pair.T
    ).tolist()
    return bool(mean < -3 * (max(energy, 0) / spectrum.freedom * max(1 - known, 1e-6)) ** 0.5)


def prior_fits(frame: GroupFrame, stored: Prior) -> bool:
    """False where the stationary prior explains the buckets decisively better than a stored one."""
    assert stored.rotation is not None
    part, count = frame.spread(128).on_grid(stored.shape), len(stored.rotation)
    buckets, general = (part.buckets - part.buckets.mean()).float(), coarse_features(part, count)
    unscaled = general / stationary_prior(stored.shape).variances[:count].sqrt().to(general.device)
    rivals = (unscaled @ stored.rotation * stored.variances[:count].sqrt(), general)
    ours, theirs = (float(Spectrum.of(features).log_bayes_factors(buckets).max()) for features in rivals)
    return ours > theirs - DECISIVE

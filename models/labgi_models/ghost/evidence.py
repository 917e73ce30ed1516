"""Is there an image in these buckets, and which way up? Both answers are Bayes factors."""

from typing import NamedTuple

import torch
from torch import Tensor

from labgi_models.ghost.frames import GroupFrame
from labgi_models.ghost.likelihood import Spectrum
from labgi_models.ghost.priors import Prior, stationary_prior
from labgi_models.ghost.systems import project

# (shots, pixels): a faint image shows only in many shots, and there its coarse modes are enough.
STAGES = ((256, 32**2), (4096, 22**2), (65536, 16**2))
FEWEST_SHOTS = 12
DECISIVE = 6.0
CONTROLS = 48


class Verdict(NamedTuple):
    """What the buckets say, before any method has drawn anything."""

    has_signal: bool
    inverted: bool


def coarse_features(frame: GroupFrame, pixels: int) -> Tensor:
    """ΦK^½ (N, M) under the stationary prior. The first column is the image's mean."""
    work = frame.within(pixels)
    prior = stationary_prior(work.shape).to(frame.buckets.device)
    return project(work, prior).mul_(prior.variances.sqrt())


def is_structured(frame: GroupFrame) -> bool:
    """Whether the patterns are a basis (Hadamard, Fourier, a scan), whose buckets are rightly heavy-tailed."""
    sample = frame.spread(48).within(128**2)
    pixels = sample.gather()
    prior = stationary_prior(sample.shape).to(pixels.device)
    for values in (pixels.flatten(1)[:, :: max(1, sample.pixels // 251)], prior.analyse(pixels)[:, 1:252]):
        power = (values - values.mean(0)).square()
        mean = power.mean(0)
        seen = mean > 1e-9 * mean.max() if mean.numel() else mean > 0
        if not seen.any() or (power.square().mean(0) / mean**2)[seen].median() > 10:
            return True
    return False


def image_odds(features: Tensor, buckets: Tensor, nuisance: Tensor | None = None) -> Tensor:
    """(B,): the log Bayes factor of "an image" over "none", for each row of buckets.

    Both sides get AR(1) noise, a slow trend and the columns of `nuisance`, or else drift passes as an image.
    """
    ramp = torch.linspace(-1, 1, len(features), device=features.device)[:, None]
    known = torch.cat(
        [ramp ** torch.arange(3, device=ramp.device), *([] if nuisance is None else [nuisance])], 1
    )
    first = buckets[0].double() - buckets[0].double().mean()
    memory = float(first[1:] @ first[:-1] / (first @ first).clamp_min(1e-300))
    with_image, without = [], []
    for rho in (0.0, memory) if abs(memory) > 2.5 / len(features) ** 0.5 else (0.0,):
        left, sizes, _ = torch.linalg.svd(_unit_columns(known[1:] - rho * known[:-1]), full_matrices=False)
        basis = left[:, sizes > 1e-5]
        signal, rows = features[1:] - rho * features[:-1], (buckets[:, 1:] - rho * buckets[:, :-1]).float()
        signal, rows = signal - basis @ (basis.T @ signal), rows - rows @ basis @ basis.T
        spectrum = Spectrum.of(signal, basis.shape[1])
        noise_alone = (
            -0.5 * (len(signal) - known.shape[1]) * rows.double().square().sum(1).clamp_min(1e-300).log()
        )
        without.append(noise_alone)
        with_image.append(noise_alone + spectrum.log_bayes_factors(rows).amax(1))
    return torch.stack(with_image).amax(0) - torch.stack(without).amax(0)


def _unit_columns(matrix: Tensor) -> Tensor:
    return matrix / matrix.norm(dim=0).clamp_min(1e-20)


def judge(frame: GroupFrame, structured: bool) -> Verdict:
    """Look for an image in ever more shots: the newest, or the first of a basis, where its energy lies."""
    for shots, pixels in STAGES if len(frame) >= FEWEST_SHOTS else ():
        part = frame[:shots] if structured else frame[-shots:]
        features, buckets = coarse_features(part, pixels), part.buckets[0].float()
        # Real frames are correlated in time, so the controls shift the buckets instead of shuffling them.
        shifts = torch.linspace(0.1, 0.9, CONTROLS).mul(len(part)).long().unique()
        rows = buckets[(torch.arange(len(part)) + torch.cat([shifts[:1] * 0, shifts])[:, None]) % len(part)]
        # A flickering laser moves the bucket with the pattern's total, whatever the object is.
        odds = image_odds(features, rows, features[:, :1])
        if odds[0] > DECISIVE + 2 * odds[1:].quantile(0.85).clamp_min(0):
            return Verdict(True, _mean_is_negative(features, buckets - buckets.mean()))
        if len(frame) <= shots:
            break
    return Verdict(False, False)


def _mean_is_negative(features: Tensor, buckets: Tensor) -> bool:
    """Whether the posterior of the image's mean lies 3σ below zero."""
    features = features * (len(features) / features.square().sum().clamp_min(1e-30)).sqrt()
    spectrum = Spectrum.of(features)
    pair = torch.stack([buckets, features[:, 0]])
    (energy, mean), (_, known) = (
        spectrum.solve(pair, float(spectrum.noise_ratio(pair[:1]))) @ pair.T
    ).tolist()
    return bool(mean < -3 * (energy / spectrum.freedom * max(1 - known, 1e-6)) ** 0.5)


def prior_fits(frame: GroupFrame, stored: Prior) -> bool:
    """False where the stationary prior explains the buckets decisively better than a stored one."""
    part = frame.spread(128).on_grid(stored.shape)
    stored, buckets = stored.to(part.buckets.device), (part.buckets - part.buckets.mean()).float()
    rivals = (project(part, stored) * stored.variances.sqrt(), coarse_features(part, STAGES[0][1]))
    ours, general = (float(Spectrum.of(features).log_bayes_factors(buckets).max()) for features in rivals)
    return ours > general - DECISIVE

"""Figures of merit that need no ground truth, and that no method or learned prior can flatter."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from labgi_models.ghost.correlation import correlate
from labgi_models.ghost.evidence import STAGES, coarse_features
from labgi_models.ghost.frames import GroupFrame
from labgi_models.ghost.likelihood import Spectrum

MAX_SHOTS = 16384
HELD_OUT_SHOTS = 480


@dataclass(frozen=True, slots=True)
class Trust:
    """How far the data support an image.

    The first three are NaN under 24 shots, and for a basis, where no shot says anything about another.
    """

    contrast_to_noise: float  # of the DGI image: bright less dark, over the noise in one pixel
    split_half: float  # the correlation between the DGI images of two halves of the shots
    held_out_residual: float  # the error in predicting unseen buckets, over their deviation; 1 is no skill
    independent_shots: float
    prior_fits: bool = True


def assess(frame: GroupFrame, structured: bool, prior_fits: bool) -> Trust:
    """The figures of the newest `MAX_SHOTS` shots; `independent_shots` is scaled to the whole frame."""
    part, nan = frame[-MAX_SHOTS:], float("nan")
    if structured or len(part) < 24:
        return Trust(nan, nan, nan, len(frame), prior_fits)
    # Runs of shots go to one half, since neighbours share their speckle.
    second = torch.arange(len(part)) * 12 // len(part) % 2 == 1
    halves = torch.cat([correlate(part[half], "dgi") for half in (~second, second)])
    split_half = float(torch.corrcoef(halves.flatten(1))[0, 1])
    independent = len(frame) * _independent_share(part)
    return Trust(
        _contrast_to_noise(halves), split_half, _held_out(part[-HELD_OUT_SHOTS:]), independent, prior_fits
    )


def _contrast_to_noise(halves: Tensor) -> float:
    """Each half says where the other is bright, so that noise alone has no contrast."""
    smooth = functional.avg_pool2d(functional.pad(halves[None], (2, 2, 2, 2), mode="replicate"), 5, 1)[0]
    bright = (smooth > (smooth.mean((1, 2), True) + smooth.amax((1, 2), True)) / 2).flip(0)
    return float((halves[bright].mean() - halves[~bright].mean()) / ((halves[0] - halves[1]).std() / 2))


def _held_out(frame: GroupFrame) -> float:
    fit = len(frame) * 4 // 5
    features, buckets = coarse_features(frame, STAGES[0][1]), frame.buckets[0].float()
    features, buckets = features - features[:fit].mean(0), buckets - buckets[:fit].mean()
    errors = buckets[fit:] - Spectrum.predict(features[:fit], buckets[:fit], features[fit:])
    return float(errors.norm() / buckets[fit:].norm())


def _independent_share(frame: GroupFrame) -> float:
    """1 / Σρ² over all delays, for ρ the correlation between patterns. A repeat counts as its original."""
    count = len(frame)
    chosen = torch.linspace(0, frame.pixels - 1, min(frame.pixels, 256)).long()
    traces = frame.gather(lambda patterns: patterns.flatten(1)[:, chosen])
    traces = traces - traces.mean(0)
    traces = traces / traces.std(0).clamp_min(1e-20)
    traces = traces - traces.mean(1, keepdim=True)
    products = torch.fft.irfft(torch.fft.rfft(traces, 2 * count, 0).abs().square().sum(1))[:count]
    pairs = torch.arange(count, 0, -1, device=traces.device)
    rho = products / pairs / (products[0] / count)
    real = rho > 0.1 + 4 / (pairs * len(chosen)).sqrt()
    return 1 / max(1.0, 2 * float((pairs * rho.square())[real].sum()) / count - 1)

"""Figures of merit that need no ground truth, and that no method or learned prior can flatter."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from labgi_models.ghost.coefficients import Coefficients
from labgi_models.ghost.survey import Survey

SPLIT_SHOTS = 24  # that can be split and still make two images
AUTOCORRELATED_SHOTS, AUTOCORRELATED_MODES = 16384, 24


@dataclass(frozen=True, slots=True)
class Trust:
    """How far the data support an image. The first three are NaN under 24 shots.

    Attributes:
        contrast_to_noise: Bright less dark in the textbook image, over the noise in one pixel.
        split_half: The correlation between the textbook images of two halves of the light.
        held_out_residual: The error in predicting unseen buckets, over their deviation. 1 is no skill.
        independent_shots: Shots, less repeats and the correlation between neighbours.
        prior_fits: False where the general prior explains the buckets far better than the one chosen.
    """

    contrast_to_noise: float
    split_half: float
    held_out_residual: float
    independent_shots: float
    prior_fits: bool = True


def dense_trust(survey: Survey, held_out_residual: float, distinct_shots: int) -> Trust:
    """The figures of dense patterns, from the `dgi` images of two halves of the shots."""
    if len(survey.modes) < SPLIT_SHOTS or survey.modes.shape[1] < 2:
        return Trust(math.nan, math.nan, math.nan, distinct_shots)
    halves = torch.stack([half.image("dgi").mean(0) for half in survey.halves])
    split_half = float(torch.corrcoef(halves.flatten(1))[0, 1])
    # Each half says where the other is bright, so that noise alone has no contrast.
    contrast = _contrast(halves, _is_bright(halves).flip(0)) / float(
        (halves[0] - halves[1]).std(correction=0) / 2 + 1e-30
    )
    contrast *= math.sqrt(len(survey.modes) / survey.seen.count)  # the halves lack the held-out shots
    return Trust(contrast, split_half, held_out_residual, distinct_shots * _independent_share(survey.modes))


def basis_trust(found: Coefficients, noise: float, distinct_shots: int) -> Trust:
    """The figures of a basis. No pattern predicts another, so they follow from the noise of a value."""
    image = found.plain_inverse.mean(0, keepdim=True)
    variance = float(image.var(correction=0)) + 1e-300
    in_pixel = max(noise * float((1 / found.precision).sum()) / found.pixels, 1e-14 * variance)
    signal = max(variance - in_pixel, 0)
    # Each half of the light would have twice the noise, and a second reading differs from a first by as much.
    split_half, residual = signal / (signal + 2 * in_pixel), math.sqrt(min(2 * in_pixel / variance, 1))
    contrast = _contrast(image, _is_bright(image)) * signal / variance / math.sqrt(in_pixel)
    return Trust(contrast, split_half, residual, distinct_shots)


def _is_bright(images: Tensor) -> Tensor:
    smooth = functional.avg_pool2d(
        functional.pad(images[None].float(), (2, 2, 2, 2), mode="replicate"), 5, 1
    )[0]
    return smooth > (smooth.mean((1, 2), True) + smooth.amax((1, 2), True)) / 2


def _contrast(images: Tensor, is_bright: Tensor) -> float:
    return float((images[is_bright].mean() - images[~is_bright].mean()).nan_to_num())


def _independent_share(modes: Tensor) -> float:
    """1 / Σρ² over all delays, for ρ the correlation between patterns. A repeat counts as its original."""
    traces = modes[-AUTOCORRELATED_SHOTS:, 1:][:, -AUTOCORRELATED_MODES:]
    if not traces.numel():
        return 1.0
    traces = traces - traces.mean(0)
    count, traces = len(traces), traces / traces.std(0).clamp_min(1e-20)
    size = 1 << (2 * count - 1).bit_length()
    spectra = torch.view_as_real(torch.fft.rfft(traces.T, size))
    products = torch.fft.irfft(spectra.square().sum(0).sum(1))[:count]
    pairs = torch.arange(count, 0, -1)
    rho = products / pairs / (products[0] / count + 1e-30)
    real = rho > 0.1 + 4 / (pairs * traces.shape[1]).sqrt()
    return 1 / max(1.0, 2 * float((pairs * rho.square())[real].sum()) / count - 1)

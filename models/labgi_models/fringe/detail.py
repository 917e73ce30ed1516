"""Giving a filtered phase back its small features, wherever they stand above the noise.

What the filter removed is looked at through ever narrower Gaussians. At each width the noise is measured
around every place, and only what clearly exceeds it is put back.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from labgi_models.fringe.smoothing import gaussian_blur, wide_blur

FWHM = 2.355  # of a Gaussian, in σ
SIGNIFICANT = 4.5  # standard deviations: noise seldom reaches it anywhere in a picture
WIDTHS_CELLS = (2.0, 1.2, 0.7)  # σ, in cells of 2 × 2 px, at which features are sought
NOISE_CELLS = 1.2  # the one at which the noise is reported
FINEST_PX = (1.4, 0.8)  # σ at which they are then measured
STANDING_OUT = 2.0  # times the noise at such a width, from where a feature begins to be measured at it
_LOG_GAUSSIAN = 0.635  # −E log|x| of a unit normal


def local_noise(values: Tensor, known: Tensor, sigma_px: float) -> Tensor:
    """The standard deviation of (H, W) values at each place, as a geometric mean that ignores features."""
    share = known.to(values)
    logs, counts = wide_blur(torch.stack([(values.abs() + 1e-6).log_() * share, share]), sigma_px)
    return torch.exp(logs / (counts + 1e-6) + _LOG_GAUSSIAN)


def significant(
    excess: Tensor, known: Tensor, sigma_px: float, times: float = SIGNIFICANT
) -> tuple[Tensor | None, Tensor]:
    """Weights from 0 to 1 around where `excess` stands above its noise, if it does anywhere, and that noise.

    `excess` (H, W) has been blurred by `sigma_px`, and is in a unit that is much the same everywhere.
    """
    noise = local_noise(excess, known, 6 * sigma_px + 4)
    if known[::3, ::3].any():  # a place that seems quieter than most is so by chance
        noise.clamp_(min=float(noise[::3, ::3][known[::3, ::3]].median()))
    peaks = (excess.abs() > times * noise) & known
    if not peaks.any():
        return None, noise
    return (8 * gaussian_blur(peaks.to(excess), 1.2 * sigma_px)).clamp_(max=1), noise


def with_detail(field: Tensor, phase: Tensor, known: Tensor) -> tuple[Tensor, float]:
    """A filtered `phase` of a complex `field` with its detail restored, and the resolution that is left.

    The resolution is the FWHM, in px, of the narrowest bump of 1 rad that stands above the usual noise.
    """
    rest = unturned(field, phase)
    cells = torch.complex(*F.avg_pool2d(rest, 2, ceil_mode=True))
    size, inside = cells.abs(), known[::2, ::2]
    found, noise_rad = torch.zeros_like(size), torch.zeros_like(size)
    for sigma in WIDTHS_CELLS:
        along, across = gaussian_blur(unturned(cells, found), sigma)
        # A bright grain weighs more, and is noisier by the root of its weight.
        scale = gaussian_blur(size, sigma / math.sqrt(2)).sqrt_() + 1e-10
        weights, noise = significant(across / scale, inside, sigma)
        if sigma == NOISE_CELLS:
            noise_rad = noise * scale / along.clamp(min=1e-10)
        if weights is not None:
            found = found + weights * torch.atan2(across, along)
    usual = float(noise_rad[::2, ::2][inside[::2, ::2]].nanmedian())
    resolution = resolution_px(usual, 2 * NOISE_CELLS, FINEST_PX[-1])
    if not found.any():
        return phase, resolution
    # The width that shows a feature best also flattens it. A narrower one gives its height, where the added
    # noise is small beside it.
    height = F.max_pool2d(found.abs()[None], 3, 1, 1)[0] / (noise_rad * 2 * NOISE_CELLS + 1e-6)
    found, height = F.interpolate(torch.stack([found, height])[None], scale_factor=2, mode="bilinear")[0]
    phase = phase + found[: len(phase), : phase.shape[1]]
    height = height[: len(phase), : phase.shape[1]] * known
    for sigma in FINEST_PX:
        weights = (height * sigma / STANDING_OUT - 1).clamp_(0, 1)
        if weights.any():
            phase = phase.lerp(at_resolution(field, phase, FWHM * sigma), weights)
    return phase, resolution


def resolution_px(noise_rad: float, sigma_px: float, finest_px: float) -> float:
    """The FWHM of the narrowest bump of 1 rad that is kept, given the noise after a blur of `sigma_px`."""
    # The noise falls as 1/σ, and a blur as wide as the bump halves it.
    return FWHM * max(finest_px, sigma_px * SIGNIFICANT * noise_rad / 0.5)


def at_resolution(field: Tensor, phase: Tensor, fwhm_px: float) -> Tensor:
    """A filtered `phase` with all the detail, and the noise, that a Gaussian of this width leaves."""
    rest = unturned(field, phase)
    along, across = gaussian_blur(rest, fwhm_px / FWHM) if fwhm_px else rest
    return phase + torch.atan2(across, along)


def coherent_share(field: Tensor, phase: Tensor) -> Tensor:
    """The cosine between a field and a filtered phase, over 2 × 2 px."""
    along, across = F.avg_pool2d(F.pad(unturned(field, phase), (0, 1, 0, 1), mode="replicate"), 2, 1)
    return torch.div(along, torch.hypot(along, across) + 1e-20)


def unturned(field: Tensor, phase: Tensor) -> Tensor:
    """The real and imaginary parts of field × exp(−i phase)."""
    cos, sin = phase.cos(), phase.sin()
    return torch.stack([field.real * cos + field.imag * sin, field.imag * cos - field.real * sin])

"""Filtering a phase through its cosine and sine, so that the 2π jumps stay sharp."""

import math
from functools import partial

import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import Tensor

from labgi_models.fringe.detail import unturned
from labgi_models.fringe.smoothing import gaussian_blur, wide_blur
from labgi_models.fringe.tiling import tiled
from labgi_models.fringe.wff import wff

NOISE_COHERENCE = 0.35  # phase that is only noise stays below this
SIGMA_PX = 8.0  # of the first filter's window
CROWDED_RESIDUES = 0.003  # to a pixel: the density that halves the quality
# (σ in px, share of the strongest coefficient) of ever stronger ones.
_REPAIRS = ((9.0, 0.3), (10.0, 0.35), (12.0, 0.4), (14.0, 0.45), (16.0, 0.5), (16.0, 0.5))


def wrap(phase: Tensor) -> Tensor:
    """To −π..π."""
    return phase - 2 * math.pi * torch.round(phase / (2 * math.pi))


def residues(wrapped: Tensor) -> Tensor:
    """The turns (0 or ±1) around each 2×2 loop of pixels, at its top left. Unwrapping needs them all 0."""
    across, down = wrap(wrapped.diff(dim=1)), wrap(wrapped.diff(dim=0))
    return F.pad(torch.round((down.diff(dim=1) - across.diff(dim=0)) / (2 * math.pi)), (0, 1, 0, 1))


def coherence(field: Tensor, phase: Tensor) -> Tensor:
    """The local mean cosine between a noisy field and a filtered phase: 1 for no noise, 0 for only noise."""
    # Neighbours are averaged first, so that noise from pixel to pixel counts for less.
    rest = F.avg_pool2d(unturned(field, phase), 2, ceil_mode=True)
    along, length = gaussian_blur(torch.stack([rest[0], torch.hypot(*rest)]), 2.5)
    return F.interpolate((along / (length + 1e-20)).clamp(0, 1)[None, None], phase.shape, mode="bilinear")[
        0, 0
    ]


def trusted(quality: Tensor) -> Tensor:
    """Where the quality is above that of noise, and not far below the best in the image."""
    return quality > max(NOISE_COHERENCE, 0.55 * float(quality[::4, ::4].quantile(0.9)))


def filtered_phase(
    field: Tensor, peak_share: float = 0.03, sigma_px: float = SIGMA_PX
) -> tuple[Tensor, Tensor]:
    """The smooth phase of a noisy (H, W) complex field, and its quality in 0..1.

    A gentle filter comes first. Stronger ones then act only around the residues that it leaves.
    """
    smooth = _filtered(field, sigma_px, peak_share)
    phase = torch.atan2(smooth.imag.contiguous(), smooth.real.contiguous())
    quality = coherence(field, phase)
    has_data = field != 0
    faults = residues(phase).abs() * (quality > NOISE_COHERENCE) * has_data
    if not faults.any():
        return phase, quality
    # The filter can follow coarse noise well enough to look coherent, but not without crowds of residues.
    density = (wide_blur(faults[None], 6.0) / CROWDED_RESIDUES).clamp(max=2)
    crowding = wide_blur(density, 14.0)[0] ** 4
    worth_repair = trusted(quality) & has_data
    for sigma, share in _REPAIRS:
        faults = residues(phase).abs() * worth_repair
        if not faults.any():
            break
        around = ndimage.maximum_filter(faults.cpu().numpy(), round(2.2 * sigma))
        near = wide_blur(torch.from_numpy(around)[None], 0.35 * sigma)[0]
        smooth = smooth.sgn()
        smooth = torch.lerp(smooth, _filtered(smooth * quality, sigma, share).sgn(), near.to(smooth))
        phase = smooth.angle()
    return phase, coherence(field, phase) / (1 + crowding)


def _filtered(field: Tensor, sigma_px: float, peak_share: float) -> Tensor:
    one = partial(wff, sigma_px=sigma_px, peak_share=peak_share, hop=1.5)
    return tiled(one, field[None], 1024, round(4 * sigma_px) + 16)[0]

"""From the noisy complex field of one state to its phase: gaps, the filter, steep flanks and detail."""

from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from labgi_models.fringe.detail import FWHM, at_resolution, coherent_share, with_detail
from labgi_models.fringe.gaps import dark_gaps, surrounding_level, wide_shadows
from labgi_models.fringe.phase_filter import (
    NOISE_COHERENCE,
    SIGMA_PX,
    coherence,
    filtered_phase,
    residues,
    trusted,
    wrap,
)
from labgi_models.fringe.smoothing import wide_blur
from labgi_models.fringe.steep_flanks import climbed, enclosed_holes

CLEAR = 0.8  # a coherence among which a strip of noise is no chance


class Filtered(NamedTuple):
    phase: Tensor  # in −π..π, and continued through the pixels that are not known
    quality: Tensor  # 0 where it is unlit
    unlit: Tensor
    countable: Tensor  # where fringes can be counted, even if the phase is too noisy to be given
    resolution_px: float


def even_gain(size: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
    """The gain that levels the (H, W) `size` of a product of two fields, and where that is unlit.

    The gain is 0 there, and where it is not `known`. Without it, a filter would carry the phase of a bright
    area far into a dark one.
    """
    amplitude = size.sqrt()
    if not known.all():
        amplitude = torch.where(known, amplitude, amplitude[known].mean())
    level = surrounding_level(amplitude)
    level = level.clamp(min=1e-3 * float(level.max()) + 1e-15)
    unlit = dark_gaps(amplitude / level, known) | wide_shadows(amplitude * known, known)
    power = torch.maximum(level, wide_blur(amplitude[None], 3.0)[0] / 2).square()  # also right beside an edge
    return (known & ~unlit) / power, unlit


def measured_phase(field: Tensor, known: Tensor, resolution_px: float | None = None) -> Filtered:
    """The phase of a noisy (H, W) complex field, as sharp as its noise allows or at a given resolution."""
    gain, unlit = even_gain(field.abs(), known)
    field, known = field * gain, known & ~unlit
    phase, quality = filtered_phase(field, sigma_px=max(SIGMA_PX, (resolution_px or 0) / FWHM))
    countable = quality > NOISE_COHERENCE
    sound, lit = trusted(quality).cpu().numpy(), known.cpu().numpy()
    for box, hole in enclosed_holes(sound, lit):
        if (found := climbed(field[box], phase[box].cpu().numpy(), sound[box] & ~hole, hole)) is not None:
            surface, inside = found.to(phase), torch.from_numpy(hole).to(field.device)
            phase[box] = torch.where(inside, wrap(surface), phase[box])
            quality[box] = torch.where(inside, coherence(field[box], surface), quality[box])
            countable[box] |= inside
    if resolution_px is None:
        sharp, resolution_px = with_detail(field, phase, known & trusted(quality))
        sharp = _without_new_residues(sharp, phase)
    else:
        sharp = at_resolution(field, phase, resolution_px)
    # A strip of noise hardly lowers the quality. In a wrapped map it is all that shows of a gap.
    share = torch.where(known, coherent_share(field, phase), quality)
    level = surrounding_level(share.clamp(min=0)).clamp(min=NOISE_COHERENCE)
    noisy = dark_gaps(share / level, known & (level > CLEAR))
    gaps = unlit | noisy
    return Filtered(wrap(sharp), quality * ~gaps, unlit, countable & ~gaps, resolution_px)


def _without_new_residues(sharp: Tensor, smooth: Tensor) -> Tensor:
    """A patch of detail in which a fringe ends is a burst of noise, or too fine to unwrap."""
    changed = (sharp - smooth).abs() > 0.2
    if not changed.any() or not (faults := (residues(wrap(sharp)) != 0) & changed).any():
        return sharp
    labels, _ = ndimage.label(ndimage.maximum_filter(changed.cpu().numpy(), 3))
    is_faulty = np.bincount(labels[faults.cpu().numpy()], minlength=labels.max() + 1) > 0
    return torch.where(torch.from_numpy(is_faulty[labels]).to(sharp.device), smooth, sharp)

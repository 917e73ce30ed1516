"""Following fringes up a flank that is too steep for the filter, to the summit above it.

A steep slope decorrelates the speckle, and the fringes' spacing changes within the filter's window. What is
left of the signal still adds up along a smooth surface that is grown inwards from the sound area around it.
"""

import math

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import Tensor

from labgi_models.errors import ModelError
from labgi_models.fringe.detail import unturned
from labgi_models.fringe.phase_filter import coherence
from labgi_models.fringe.smoothing import gaussian_blur, wide_blur
from labgi_models.fringe.splines import Numbers, Spline, Values, grown
from labgi_models.fringe.unwrapping import Mask, unwrapped

SMALLEST_HOLE_PX = 400
MOST_HOLES = 4
RIM_PX = 24  # of sound phase around a hole, from which the surface starts
KNOTS = 24  # along a side
GRAIN_PX2 = 12.0  # the area over which the noise is taken to be the same
STEEP = 0.4  # rad/px: a hole among gentler slopes has another cause
ROUGHNESSES = (25.0, 8.0, 60.0)  # are tried in turn
FAINT = 0.2  # a coherence that noise does not keep up over a wide area
SURE_RAD = (0.5, 0.9, 1.5)


def enclosed_holes(sound: Mask, lit: Mask) -> list[tuple[tuple[slice, slice], Mask]]:
    """The largest unsound, lit areas within a sound one. Each is a box with a rim, and a mask in it."""
    if np.count_nonzero(lit & ~sound) < SMALLEST_HOLE_PX:
        return []
    outside, _ = ndimage.label(np.pad(~sound, 1, constant_values=True))
    labels, _ = ndimage.label((outside != 1)[1:-1, 1:-1] & ~(sound & _joined_to(outside == 1, sound)))
    areas, boxes = np.bincount(labels[lit & ~sound], minlength=1)[1:], ndimage.find_objects(labels)
    holes = []
    for index in np.argsort(-areas)[:MOST_HOLES]:
        if areas[index] >= SMALLEST_HOLE_PX:
            down, across = (slice(max(0, each.start - RIM_PX), each.stop + RIM_PX) for each in boxes[index])
            holes.append(((down, across), labels[down, across] == index + 1))
    return holes


def _joined_to(outside: Mask, sound: Mask) -> Mask:
    """The parts of `sound` that touch the padded `outside`. The others are islands within a hole."""
    parts, _ = ndimage.label(sound)
    return np.isin(parts, np.unique(parts[ndimage.binary_dilation(outside)[1:-1, 1:-1]]))


def climbed(field: Tensor, phase: Values, around: Mask, hole: Mask) -> Tensor | None:
    """An (H, W) field's phase in a `hole`, from the `phase` around it. None unless it holds throughout."""
    try:
        start = unwrapped(phase, around)
    except ModelError:
        return None
    rim = np.where(start.parts == 1, start.phase, np.nan)
    slopes = np.hypot(*np.gradient(rim))
    if not np.isfinite(slopes).any() or (slope := float(np.nanquantile(slopes, 0.95))) < STEEP:
        return None
    cell = max(2, max(phase.shape) // 100)
    height, width = (side // cell * cell for side in phase.shape)
    whole, field = field.cpu(), field[:height, :width].cpu()
    begun = F.avg_pool2d(torch.from_numpy(rim)[None], cell)[0].numpy()
    reached, spacing = np.isfinite(begun), max(max(begun.shape) / KNOTS, 6 / cell)
    spline = Spline(begun.shape, spacing)
    noise = (
        gaussian_blur(F.avg_pool2d(field.abs().square()[None], cell), spacing)[0]
        * max(1, GRAIN_PX2 / cell**2)
        / 2
    )

    def linearised(coefficients: Numbers, reached: Mask) -> tuple[Values, Values]:
        rest = F.avg_pool2d(unturned(field, torch.from_numpy(spline.values(coefficients, cell))), cell)
        inside = torch.from_numpy(reached).float()
        total, share = gaussian_blur(torch.stack([rest[0] * inside, inside]), spacing / 1.5)
        signal = (total / (share + 1e-3)).clamp(min=0)
        gain = signal * inside / (noise + 1e-9)
        return (gain * signal).numpy(), (gain * rest[1]).numpy()

    missing = (0, phase.shape[0] - height), (0, phase.shape[1] - width)
    for roughness in ROUGHNESSES:
        # A slope that rises and falls again within the hole's radius has about this third derivative.
        stiffness = (roughness * slope * (spacing * cell) ** 3 / (hole.sum() / math.pi)) ** -2
        first = spline.solve(spline.factor(100.0 * reached, stiffness), 100 * np.nan_to_num(begun))
        coefficients, _ = grown(
            spline, first, reached, stiffness, linearised, SURE_RAD, np.ones_like(reached)
        )
        surface = torch.from_numpy(np.pad(spline.values(coefficients, cell), missing, "edge"))
        # A surface that has slipped a fringe somewhere is incoherent along a seam.
        if (wide_blur(coherence(whole, surface)[None], 6.0)[0].numpy()[hole] > FAINT).mean() > 0.998:
            return surface
    return None

"""Finding where a surface sends back no light, though speckle is full of dark grains."""

import math
from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor

from labgi_models.fringe.smoothing import gaussian_blur

DARK = 0.56  # of the amplitude around it. A lens spills a third of that into a gap two grains wide
BLACK = 0.35  # of it: no clump of dark grains is this dark for 10 px each way
SPILL = 0.2  # of the amplitude nearby: a wide area that is darker holds only what the lens spills into it
CHANCE = 4.0  # standard deviations of speckle's log amplitude along a line
LINE_CELLS = 19  # of 2 × 2 px: the length over which a gap must be dark
WIDEST_CELLS = 5  # of 8 × 8 px. A wider dark area is a level of its own, and is judged by its phase
DIRECTIONS = 8


def surrounding_level(amplitude: Tensor) -> Tensor:
    """The mean of an (H, W) amplitude around each pixel, with gaps filled in and wide steps kept."""
    cells = F.avg_pool2d(amplitude[None], 8, ceil_mode=True)[0].cpu().numpy()
    # The erosion keeps a bright area from reaching into a dim one, and undoes the closing's bias.
    level = ndimage.grey_erosion(ndimage.grey_closing(cells, WIDEST_CELLS), 3)
    return F.interpolate(torch.from_numpy(level).to(amplitude)[None, None], amplitude.shape, mode="bilinear")[
        0, 0
    ]


def dark_gaps(relative: Tensor, known: Tensor) -> Tensor:
    """Where an (H, W) amplitude, over its surrounding level, is low for longer than speckle is by chance.

    Pixels that are not `known` count as ordinary. A line under about 5 px wide is no gap.
    """
    cells = F.avg_pool2d(torch.where(known, relative, 1.0)[None], 2, ceil_mode=True)
    around = gaussian_blur(cells, 1.0)
    lines = _along_lines(around[0])
    logs = lines[:, ::4, ::4].clamp(min=1e-3).log().flatten()
    usual = logs.median()
    spread = 1.48 * float((logs - usual).abs().median())
    darkest, around = (each.cpu().numpy() / math.exp(usual) for each in (lines.amin(0), around[0]))
    seeds = darkest < min(DARK, math.exp(-CHANCE * spread))
    black = gaussian_blur(cells, 2.0)[0].cpu().numpy() < BLACK * math.exp(
        usual
    )  # a hole, too short for a line
    seeds |= black
    if not seeds.any():
        return torch.zeros_like(known)
    # Once a gap is certain, less will do to follow it.
    seeds = ndimage.binary_propagation(
        seeds, np.ones((3, 3)), seeds | (darkest < min(1.1 * DARK, math.exp(-2.0 * spread)))
    )
    found = (ndimage.maximum_filter(seeds, 3) & (around < 1.2 * DARK)) | (seeds & (around < 1))
    # One bright grain must not leave a bridge across a gap.
    found = ndimage.grey_closing(found, 4)
    labels, _ = ndimage.label(found, np.ones((3, 3)))
    lengths = [math.hypot(*(each.stop - each.start for each in box)) for box in ndimage.find_objects(labels)]
    is_long = np.array([0, *lengths]) >= min(2 * LINE_CELLS, 0.9 * min(labels.shape))
    found &= (is_long | (np.bincount(labels[black], minlength=len(is_long)) >= 4))[labels]
    if (found & ~black).any():
        # Bright grains can hide a stretch of a gap. It goes on where a line lies partly in it, and is dim.
        for _ in range(3):
            along = _along_lines(torch.from_numpy(found).to(cells))
            goes_on = ((along > 0.25) & (lines < 1.25 * DARK * math.exp(usual))).any(0).cpu().numpy()
            found |= goes_on & (around < 0.8)
        found = ndimage.grey_closing(found, 4)
    return _enlarged(found, 2, known)


def wide_shadows(amplitude: Tensor, known: Tensor) -> Tensor:
    """Dark areas too wide to be gaps. The light that spills into them has the phase of other places."""
    total, share = gaussian_blur(
        F.avg_pool2d(torch.stack([amplitude, known.to(amplitude)]), 4, ceil_mode=True), 1.0
    )
    cells = torch.where(share > 0.5, total / share, torch.nan).cpu().numpy()
    smooth = ndimage.uniform_filter(np.nan_to_num(cells), 5)
    bright = np.minimum(ndimage.maximum_filter(smooth, 21), np.quantile(smooth, 0.99)) / 1.2
    dark = cells < SPILL * bright
    seeds = ndimage.binary_erosion(dark, np.ones((3, 3)), border_value=1)
    if not seeds.any():
        return torch.zeros_like(known)
    found = ndimage.binary_propagation(seeds, mask=dark | (cells < SPILL * np.quantile(smooth, 0.9)))
    found = ndimage.binary_dilation(found, iterations=3, mask=cells < 1.2 * DARK * bright)
    return _enlarged(ndimage.grey_closing(found, 3), 4, known)


def _enlarged(cells: NDArray[np.bool_], factor: int, like: Tensor) -> Tensor:
    pixels = cells.repeat(factor, 0).repeat(factor, 1)[: like.shape[0], : like.shape[1]]
    return torch.from_numpy(np.ascontiguousarray(pixels)).to(like.device)


def _along_lines(cells: Tensor) -> Tensor:
    """The means (DIRECTIONS, H, W) of (H, W) cells along a line through each."""
    padded = F.pad(cells[None, None], (LINE_CELLS // 2,) * 4, mode="replicate")
    return F.conv2d(padded, _lines().to(cells))[0]


@cache
def _lines() -> Tensor:
    """Kernels (DIRECTIONS, 1, n, n) that average along a line."""
    offsets = torch.arange(LINE_CELLS, dtype=torch.float32) - LINE_CELLS // 2
    angles = torch.arange(DIRECTIONS, dtype=torch.float32)[:, None, None] * math.pi / DIRECTIONS
    beside = offsets[:, None] * angles.cos() + offsets * angles.sin()
    kernels = (1 - beside.abs()).clamp(min=0) * (torch.hypot(offsets[:, None], offsets) < LINE_CELLS / 2)
    return (kernels / kernels.sum((1, 2), keepdim=True))[:, None]

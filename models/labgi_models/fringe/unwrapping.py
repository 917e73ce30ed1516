"""From a wrapped phase to a continuous one, where the data allow it."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from skimage.restoration import unwrap_phase

from labgi_models.errors import ModelError
from labgi_models.fringe.cuts import without_cuts
from labgi_models.fringe.phase_filter import residues

Mask = NDArray[np.bool_]
Map = NDArray[np.float32]
TURN = np.float32(2 * np.pi)
SMALLEST_PART = 0.05  # of the largest part's area


class Unwrapped(NamedTuple):
    phase: Map  # NaN where there is no answer
    parts: int  # unconnected areas, between which the number of whole turns is unknown
    torn: bool  # whether some fringes end inside the area, so that the count depends on the path


def unwrapped(wrapped: Map, usable: Mask) -> Unwrapped:
    """Unwrap the larger connected parts of `usable`, each with its rim within about π of zero."""
    phase, torn = _along_rows(wrapped), False
    has_jumps = (_jumps(phase) & usable).any()  # without them every path agrees, and this one is enough
    if has_jumps:
        usable, torn = without_cuts(residues(torch.from_numpy(wrapped)).numpy(), usable)
    labels, count = ndimage.label(usable)
    if not count:
        raise ModelError("No part of the area holds a phase above the noise. Check the mask and the frames.")
    areas = np.bincount(labels.ravel())[1:]
    parts = 1 + np.flatnonzero(areas >= SMALLEST_PART * areas.max())
    inside = np.isin(labels, parts)
    if has_jumps:
        phase = unwrap_phase(np.ma.array(wrapped, mask=~inside), rng=0).filled(np.nan).astype(np.float32)
        if (tears := _jumps(phase)).any():
            inside, torn = inside & ~ndimage.binary_dilation(tears, iterations=3), True
    for part in parts:
        area = labels == part
        phase[area] -= TURN * np.rint(_rim_median(phase, area) / TURN)
    phase[~inside] = np.nan
    return Unwrapped(phase, len(parts), torn)


def _rim_median(phase: Map, area: Mask) -> float:
    """Parts are mostly held at their edges, so this is the likeliest zero."""
    rims = []
    for values, inside in ((phase, area), (phase.T, area.T)):
        lines = np.flatnonzero(inside.any(1))
        rims += [values[lines, inside.argmax(1)[lines]], values[lines, -1 - inside[:, ::-1].argmax(1)[lines]]]
    return float(np.median(np.concatenate(rims)))


def _along_rows(wrapped: Map) -> Map:
    """Unwrap every row, and then shift it by the whole turns that most of its pixels vote for."""
    turns = np.zeros_like(wrapped)
    np.cumsum(np.rint(np.diff(wrapped, axis=1) / TURN), axis=1, out=turns[:, 1:])
    votes = np.rint(np.diff(wrapped - TURN * turns, axis=0) / TURN)
    turns[1:] += np.cumsum(np.rint(np.median(votes[:, ::8], axis=1)))[:, None]
    return wrapped - TURN * turns


def _jumps(phase: Map) -> Mask:
    """Both sides of every step of more than π."""
    found = np.zeros(phase.shape, bool)
    for marks, values in ((found, phase), (found.T, phase.T)):
        steep = np.abs(np.diff(values, axis=0)) > np.pi + 1e-3
        marks[1:] |= steep
        marks[:-1] |= steep
    return found


def fitted_plane(values: NDArray[Any]) -> Map:
    """The least-squares plane through the finite values."""
    rows, columns = np.nonzero(np.isfinite(values))
    every = slice(None, None, 1 + len(rows) // 200_000)
    rows, columns = rows[every], columns[every]
    design = np.stack([np.ones(len(rows)), rows, columns], 1)
    offset, down, across = np.linalg.lstsq(design, values[rows, columns])[0]
    height, width = values.shape
    return np.asarray(offset + down * np.arange(height)[:, None] + across * np.arange(width), np.float32)

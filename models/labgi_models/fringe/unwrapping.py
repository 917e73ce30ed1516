"""From a wrapped phase to a continuous one, where the data allow it."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from skimage.graph import MCP_Geometric
from skimage.measure import block_reduce
from skimage.restoration import unwrap_phase

from labgi_models.errors import ModelError
from labgi_models.fringe.phase_filter import residues
from labgi_models.fringe.splines import Spline

Mask = NDArray[np.bool_]
Map = NDArray[np.float32]
TURN = np.float32(2 * np.pi)
SMALLEST_PART_PX = 200  # smaller islands are mostly noise that passed by chance
MOST_PARTS = 20  # of those that are joined by their slopes
GRID_CELLS = 40_000  # cuts are sought on a grid of about this many cells, so that large maps stay quick
MOST_CUTS = 100  # a map that needs more is noise, and its remaining tears are blanked as they are


class Unwrapped(NamedTuple):
    phase: Map  # NaN where there is no answer
    parts: NDArray[np.int32]  # from 1, the areas between which the number of whole turns is unknown; or 0
    torn: bool  # whether some fringes end inside the area, so that the count depends on the path
    continued: bool  # whether a part's whole turns were estimated from the slopes around it


def unwrapped(
    wrapped: Map, usable: Mask, bridges: Mask | None = None, surface: Mask | None = None
) -> Unwrapped:
    """Unwrap the connected parts of `usable`, each with its rim within about π of zero.

    Args:
        wrapped: (H, W), finite.
        usable: Where the phase is wanted, and sound.
        bridges: Where fringes may also be counted, though the result is left blank.
        surface: What is lit and wanted. A part that lies within another on it, as a summit does above a flank
            of lost fringes, takes the whole turns that continue the other's slope.
    """
    passable = usable if bridges is None else usable | bridges
    phase, torn = _along_rows(wrapped), False
    has_jumps = (jumps(phase) & passable).any()  # without them every path agrees, and this one is enough
    if has_jumps:
        passable, torn = _without_cuts(residues(torch.from_numpy(wrapped)).numpy(), passable)
    labels, _ = ndimage.label(passable)
    areas = np.bincount(labels[usable], minlength=2)
    areas[0] = 0
    if not areas.any():
        raise ModelError("No part of the area holds a phase above the noise. Check the mask and the frames.")
    kept = np.flatnonzero(areas >= min(SMALLEST_PART_PX, areas.max()))
    numbers = np.zeros(labels.max() + 1, np.int32)
    numbers[kept[np.argsort(-areas[kept])]] = 1 + np.arange(len(kept))
    parts = numbers[labels]
    if has_jumps:
        phase = unwrap_phase(np.ma.array(wrapped, mask=parts == 0), rng=0).filled(np.nan).astype(np.float32)
        if (tears := jumps(phase)).any():
            parts[ndimage.binary_dilation(tears, iterations=3)], torn = 0, True
    parts *= usable
    for number, box in enumerate(ndimage.find_objects(parts), 1):
        if box is not None:
            area = parts[box] == number
            phase[box][area] -= TURN * np.rint(rim_median(phase[box], area) / TURN)
    phase[parts == 0] = np.nan
    continued = surface is not None and len(kept) > 1 and _continue_slopes(phase, parts, surface)
    return Unwrapped(phase, parts, torn, continued)


def _continue_slopes(phase: Map, parts: NDArray[np.int32], surface: Mask) -> bool:
    """Shift parts by the whole turns that make one smooth surface of them. Says whether any could be."""
    # An unlit gap holds only noise, as a flank does. But it runs out to the edge, and encloses nothing.
    enclosed = ndimage.binary_fill_holes(parts > 0) & surface
    groups, _ = ndimage.label(enclosed)
    cell = math.ceil(max(phase.shape) / 160)
    sampled, found = np.s_[cell // 2 :: cell, cell // 2 :: cell], False
    for group in np.unique(groups[parts > 0]):
        members = np.unique(parts[sampled][(groups[sampled] == group) & (parts[sampled] > 0)])[:MOST_PARTS]
        if len(members) < 2:
            continue
        areas = np.array([parts[sampled] == number for number in members])
        known, values = areas.sum(0) > 0, np.nan_to_num(phase[sampled])
        spline = Spline(known.shape, max(known.shape) / 32)
        factor = spline.factor(known, 1.0)
        # The fit is linear, so the offsets that leave it least cost solve a small system.
        columns = np.array([values * known, *areas[1:]], np.float64)
        rests = np.array([each - spline.values(spline.solve(factor, each)) for each in columns]) * known
        costs = np.tensordot(columns, rests, ((1, 2), (1, 2)))
        for number, offset in zip(members[1:], np.linalg.lstsq(costs[1:, 1:], -costs[1:, 0])[0], strict=True):
            phase[parts == number] += TURN * np.rint(offset / TURN)
        found = True
    return found


def _without_cuts(turns: Map, usable: Mask) -> tuple[Mask, bool]:
    """`usable` less its residues and the cuts that balance them, and whether any cut was needed.

    Where a fringe ends, unwrapping must tear somewhere. These branch cuts make the tear as short as possible.
    """
    usable = usable & ~ndimage.maximum_filter(turns != 0, 5)
    cell = math.ceil(math.sqrt(usable.size / GRID_CELLS))
    charges = np.pad(block_reduce(turns, cell), 1)
    blank = np.pad(block_reduce(~usable, cell, np.any), 1, constant_values=True)
    for cuts in range(MOST_CUTS):
        holes, _ = ndimage.label(blank, np.ones((3, 3)))  # hole 1 is the outside, which takes any charge
        net = np.bincount(holes.ravel(), charges.ravel())
        net[:2] = 0
        if not net.any():
            if not cuts:
                return usable, False
            break
        # Join one charged hole to the nearest of the other sign, or to the outside.
        start = np.unravel_index(np.argmax(net[holes] != 0), holes.shape)
        partners = np.flatnonzero(net * net[holes[start]] < 0)
        ends = [np.unravel_index(np.argmax(holes == hole), holes.shape) for hole in (1, *partners)]
        paths = MCP_Geometric(np.where(blank, 1e-3, 1.0))
        costs, _ = paths.find_costs([start], ends, find_all_ends=False)
        blank[tuple(np.transpose(paths.traceback(min(ends, key=lambda end: costs[end]))))] = True
    removed = blank[1:-1, 1:-1].repeat(cell, 0).repeat(cell, 1)
    return usable & ~removed[: usable.shape[0], : usable.shape[1]], True


def rim_median(phase: Map, area: Mask) -> float:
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


def jumps(phase: Map) -> Mask:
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

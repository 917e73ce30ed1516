"""Unwrapping along time: the phase of each state from that of the one before.

Each state's speckle is compared with a reference state's, after the phase that is known so far has been taken
out. What is left is the last step of the load, which is small, so fringes of any density are followed and no
point need stand still. Before the speckle decorrelates, the last state becomes the reference.

The phases from reference to reference are added up unfiltered, and only their sum is smoothed. So the
filter's bias does not add up.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from labgi_models.errors import ModelError
from labgi_models.fringe.one_state import even_gain, measured_phase
from labgi_models.fringe.phase_filter import trusted
from labgi_models.fringe.smoothing import gaussian_blur, wide_blur
from labgi_models.fringe.steps import completed
from labgi_models.fringe.surface_fit import CELL_PX, SurfaceFit, enlarged
from labgi_models.fringe.unwrapping import Map, Unwrapped, unwrapped

STEP_CELLS = 2.5  # σ of the blur that finds a step of the load
KNEE = 1.5  # times the mean size of a cell: its weight levels off above this
LOST = 0.45  # a coherence under which a place has no phase
RENEW = 0.88  # of each place's best coherence: the reference is renewed when some of the area falls below it
RENEW_SHARE = 0.03  # of the area
SURE_RAD = 0.1  # the largest standard deviation of a phase that is given, or else 1.5 times the usual one
ADRIFT_RAD = 1.0  # a place that is hidden until it is this uncertain has lost its count of fringes for good


class State(NamedTuple):
    phase: Map  # since the first reference; NaN where it is not reliable
    resolution_px: float = math.nan
    renewed: bool = False  # whether the state before it became the reference
    counted: Unwrapped | None = (
        None  # its step, if that was too large to follow and was unwrapped across the map
    )


class _Known(NamedTuple):
    """A state that was measured."""

    field: Tensor
    phase: Tensor  # smoothed, at the pixels
    cells: Tensor  # the same at the cells
    noisy: Tensor  # not smoothed, at the cells


class _Step(NamedTuple):
    """At the cells."""

    rest: Tensor  # complex: the field against the reference, less the phase so far and the step
    step: Tensor
    signal: Tensor
    coherence: Tensor


class Tracker:
    """Follows (H, W) complex speckle fields, on the CPU, from a first one that has the phase `start`."""

    def __init__(
        self, field: Tensor, known: Tensor, fwhm_px: float | None = None, start: Tensor | None = None
    ) -> None:
        self._shape = field.shape
        field, known = self._padded(field), self._padded(known)
        self._gain, unlit = even_gain(field.abs().square(), known)
        # Beside an edge, the light comes from one side only, and has the phase of that side.
        beside = ndimage.maximum_filter(_cells(unlit.float()).numpy() > 0, 3)
        self._area = (_cells(known.float()) == 1) & torch.from_numpy(~beside)
        phase = torch.zeros(field.shape) if start is None else self._padded(start)
        self._reference = self._last = _Known(field, phase, _cells(phase), _cells(phase))
        self._seen, self._best = self._area, torch.zeros(self._area.shape)
        self._std = torch.zeros(self._area.shape)
        self._can_renew, self._has_begun = False, False
        self._fit = SurfaceFit(fwhm_px)

    def follow(self, field: Tensor, known: Tensor) -> State:
        """The next state. A real `field` is one unstepped frame, less its background."""
        field, known = self._padded(field), self._padded(known)
        area = self._area if known.all() else self._area & (_cells(known.float()) == 1)
        found, renewed, counted = self._compared(field, known, area), False, None
        if (
            self._can_renew
            and _share((found.coherence < RENEW * self._best) & self._seen, area) > RENEW_SHARE
        ):
            self._renew()
            found, renewed = self._compared(field, known, area), True
        if self._is_too_large(found, area):
            found, counted = self._counted(field, known, area, found)
        seen = area & (found.coherence > LOST)
        if _share(seen, self._seen) < (
            0.2 if self._has_begun else 0.02
        ):  # a jolt, a blocked beam or a lost frame
            return State(np.full(self._shape, np.nan, np.float32), renewed=renewed)
        if not self._has_begun:
            self._area, self._has_begun = self._area & (seen | ~area | _small_holes(seen)), True

        rough = self._last.cells + found.step
        change = (found.rest.imag / (found.signal + 1e-12)).clamp_(-8, 8)
        noisy = torch.where(seen, rough + change + (self._reference.noisy - self._reference.cells), rough)
        surface = self._fit.fit(noisy, rough, seen, self._area)
        self._area = self._area & (seen | (surface.std_rad < ADRIFT_RAD)) & surface.std_rad.isfinite()
        self._last = _Known(field, surface.phase, surface.cells, noisy)
        self._seen, self._best = seen, torch.maximum(self._best, found.coherence * seen)
        self._can_renew = field.is_complex()

        # One state's estimate of the error can be low by chance, so that of the states before counts too.
        self._std = torch.maximum(surface.std_rad, torch.minimum(0.98 * self._std, 1.5 * surface.std_rad))
        sure = seen & (self._std < max(SURE_RAD, 1.5 * float(self._std[seen][::7].nanmedian())))
        phase = np.where(enlarged(sure.numpy()), surface.phase.numpy(), np.float32(np.nan))
        return State(phase[: self._shape[0], : self._shape[1]], surface.resolution_px, renewed, counted)

    def _product(self, field: Tensor, known: Tensor, step: Tensor | None = None) -> Tensor:
        """A field times the conjugate of what it would be, had nothing moved since the last state."""
        moved = self._last.phase - self._reference.phase + (0 if step is None else step)
        expected = self._reference.field * torch.complex(moved.cos(), moved.sin())
        field = field if field.is_complex() else completed(field, expected)
        return field * expected.conj() * (self._gain if known.all() else self._gain * known)

    def _compared(self, field: Tensor, known: Tensor, area: Tensor, first: Tensor | None = None) -> _Step:
        """With `first`, at the pixels, as a guess of the step."""
        rest = _cells(self._product(field, known, first)) * area
        # The brightest grains are held back, or one of them could pass for a feature.
        size = rest.real.square().add_(rest.imag.square()).sqrt_()
        held = 1 / (size + KNEE * wide_blur(size[None], 6.0)[0] + 1e-20)
        rest *= held
        along, across, size = gaussian_blur(torch.stack([rest.real, rest.imag, size * held]), STEP_CELLS)
        step = torch.atan2(across, along)
        if first is None and not field.is_complex():  # `completed` is right only close to the true phase
            return self._compared(field, known, area, _pixels(step))
        signal = torch.hypot(along, across)
        rest *= torch.complex(along, -across) / (signal + 1e-20)
        return _Step(rest, step if first is None else step + _cells(first), signal, signal / (size + 1e-20))

    def _is_too_large(self, found: _Step, area: Tensor) -> bool:
        """Whether the step holds fringes of its own, or has lost an area, where they may be too dense."""
        clear = area & (found.coherence > LOST)
        wraps = sum(
            int(((step.diff(dim=0).abs() > math.pi) & inside[1:] & inside[:-1]).sum())
            for step, inside in ((found.step, clear), (found.step.T, clear.T))
        )
        return wraps > 12 or _share(~clear, self._seen & area) > RENEW_SHARE

    def _counted(
        self, field: Tensor, known: Tensor, area: Tensor, found: _Step
    ) -> tuple[_Step, Unwrapped | None]:
        """A large step, filtered and unwrapped as a single state is."""
        wanted = torch.from_numpy(enlarged(area.numpy()))
        single = measured_phase(self._product(field, known), wanted)
        sound, surface = (trusted(single.quality) & wanted).numpy(), wanted.numpy()
        try:
            counted = unwrapped(single.phase.numpy(), sound, single.countable.numpy() & surface, surface)
        except ModelError:
            return found._replace(coherence=torch.zeros_like(found.coherence)), None
        if (
            np.nanmax(np.abs(counted.phase)) < 0.9 * math.pi
        ):  # the area was lost to a shadow, and not to fringes
            return found, None
        blank = np.isnan(counted.phase)
        nearest = ndimage.distance_transform_edt(blank, return_distances=False, return_indices=True)
        inside = _cells(torch.from_numpy(~blank).float()) == 1
        found = self._compared(field, known, area & inside, torch.from_numpy(counted.phase[tuple(nearest)]))
        return found._replace(coherence=found.coherence * inside), counted

    def _renew(self) -> None:
        """A place that the last state did not show keeps its old reference."""
        pixels = torch.from_numpy(enlarged(self._seen.numpy()))
        places = (pixels, pixels, self._seen, self._seen)
        self._reference = _Known(*map(torch.where, places, self._last, self._reference))
        self._can_renew = False

    def _padded(self, pixels: Tensor) -> Tensor:
        """To whole cells, by repeating the last row and column."""
        for axis, side in enumerate(self._shape):
            if side % CELL_PX:
                pixels = torch.cat([pixels, pixels.narrow(axis, side - 1, 1)], axis)
        return pixels


def _cells(pixels: Tensor) -> Tensor:
    rows = pixels[::2] + pixels[1::2]
    return (rows[:, ::2] + rows[:, 1::2]) / 4


def _pixels(cells: Tensor) -> Tensor:
    return cells.repeat_interleave(CELL_PX, 0).repeat_interleave(CELL_PX, 1)


def _share(some: Tensor, whole: Tensor) -> float:
    return int((some & whole).count_nonzero()) / max(1, int(whole.count_nonzero()))


def _small_holes(seen: Tensor) -> Tensor:
    labels, _ = ndimage.label(~seen.numpy())
    return torch.from_numpy((np.bincount(labels.ravel()) < 100)[labels])

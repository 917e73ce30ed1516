"""A wrapped phase, and the map that it unwraps to."""

import math
from dataclasses import dataclass, field
from numbers import Integral

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage

from labgi.data.errors import LabgiError, translated
from labgi.data.notices import Notice
from labgi.fringes.arrays import area
from labgi.fringes.derivatives import Axis, derived
from labgi.fringes.geometry import Geometry
from labgi_models.fringe.phase_filter import trusted
from labgi_models.fringe.unwrapping import Map, Mask, Unwrapped, fitted_plane, unwrapped

THIN_PX = 6  # fringes are counted across a line of a mask, or of missing data, up to this wide


@dataclass(frozen=True, slots=True, eq=False)
class WrappedPhase:
    """A filtered phase, and how far each pixel can be trusted.

    Attributes:
        continued_rad: `phase_rad`, with the filter's guess wherever that is blank.
        quality: The local coherence of the data with this phase: 1 for no noise, about 0 for only noise.
        known: False where there are no data, or no light.
        countable: Where fringes can be counted, even if the phase is too noisy to be given.
        resolution_px: The width at half height of the narrowest bump of 1 rad that the filter keeps.
        steps_rad: Each frame's phase step, as given or as measured.
        steps_std_rad: The standard error of each step that was measured.
        has_carrier: Whether the phase still holds a carrier's tilt, which `unwrap` removes.
        period_rad: The size of its jumps: 2π, or π for a map that was made with `atan`.
        notices: With the codes "steps", "carrier", "sign" and "doubtful".
    """

    continued_rad: Map = field(repr=False)
    quality: Map
    known: Mask
    countable: Mask
    resolution_px: float
    steps_rad: tuple[float, ...] = ()
    steps_std_rad: tuple[float, ...] = ()
    has_carrier: bool = False
    period_rad: float = 2 * math.pi
    notices: tuple[Notice, ...] = ()

    @property
    def phase_rad(self) -> Map:
        """(rows, columns), within half a period of 0. It is NaN where there are no data, or no light."""
        return self.continued_rad if self.known.all() else np.where(self.known, self.continued_rad, np.nan)

    @property
    def warnings(self) -> tuple[str, ...]:
        """The notices' sentences."""
        return tuple(map(str, self.notices))

    def unwrap(
        self, mask: ArrayLike | None = None, remove_tilt: bool = False, zero_at: tuple[int, int] | None = None
    ) -> "PhaseMap":
        """Unwrap the phase wherever it stands above the noise.

        Args:
            mask: (rows, columns), zero where the phase is to be ignored.
            remove_tilt: Subtract the least-squares plane.
            zero_at: A (row, column) that is known not to have moved. Fringes give no absolute order, so
                without it the area's rim is put within half a fringe of zero.
        """
        inside = None if mask is None else area(mask, self.known.shape)
        wanted = self.known if inside is None else self.known & inside
        surface = wanted if wanted.all() else ndimage.grey_closing(wanted, THIN_PX + 1)
        sound, scale = (
            trusted(torch.from_numpy(self.quality)).numpy(),
            np.float32(2 * math.pi / self.period_rad),
        )
        with translated():
            found = unwrapped(self.continued_rad * scale, sound & wanted, self.countable & surface, surface)
        phase = levelled(found.phase / scale, remove_tilt or self.has_carrier, zero_at)
        unreliable = np.isnan(phase) if inside is None else np.isnan(phase) & inside
        notices = [*self.notices, *unwrapping_notices(found)]
        if not self.has_carrier and _rises_out_of_sight(found.phase, wanted):
            text = (
                "The surface still rises or falls where its fringes are lost, so the greatest displacement "
                "is not in this map. Load in smaller steps, and record a series."
            )
            notices.append(Notice("lost-summit", text))
        return PhaseMap(phase, unreliable, found.parts, self, tuple(notices))


@dataclass(frozen=True, slots=True, eq=False)
class PhaseMap:
    """An unwrapped phase.

    Attributes:
        phase_rad: (rows, columns). It is NaN outside the mask and wherever it is `unreliable`.
        unreliable: True where there is no light, or the phase is lost in noise or lies on a cut.
        parts: The number of each pixel's part, from 1 for the largest, or 0 where it is blank. Whole fringes
            between two parts are unknown.
        wrapped: What it was unwrapped from.
        notices: Those of `wrapped`, and more with the codes "separate-parts", "fringes-end" and
            "lost-summit".
    """

    phase_rad: Map
    unreliable: Mask
    parts: NDArray[np.int32]
    wrapped: WrappedPhase
    notices: tuple[Notice, ...]

    @property
    def warnings(self) -> tuple[str, ...]:
        """The notices' sentences."""
        return tuple(map(str, self.notices))

    @property
    def resolution_px(self) -> float:
        """The width at half height of the narrowest bump of 1 rad that the filter keeps."""
        return self.wrapped.resolution_px

    def displacement(self, geometry: Geometry) -> Map:
        """The displacement that this interferometer saw, (rows, columns): in µm, or in µm/mm with a shear."""
        return derived(self.phase_rad, geometry)

    def slope(self, geometry: Geometry, pixel_size_um: float, along: Axis = "x") -> Map:
        """The slope of an out-of-plane displacement in µm/mm, along "x" (to the right) or "y" (downwards)."""
        return derived(self.phase_rad, geometry, "slope", pixel_size_um, along)

    def curvature(self, geometry: Geometry, pixel_size_um: float, along: Axis = "x") -> Map:
        """Its second derivative, in 1/m. It is negative on a hill."""
        return derived(self.phase_rad, geometry, "curvature", pixel_size_um, along)

    def strain(self, geometry: Geometry, pixel_size_um: float, along: Axis = "x") -> Map:
        """The derivative of in-plane displacement in µm/m: the normal strain, if the beams lie `along`."""
        return derived(self.phase_rad, geometry, "strain", pixel_size_um, along)


def _rises_out_of_sight(phase: Map, wanted: Mask) -> bool:
    """Whether the value that is furthest from zero lies on a slope, at the edge of a lost area."""
    row, column = np.unravel_index(np.nanargmax(np.abs(phase)), phase.shape)
    near = np.s_[max(0, row - 8) : row + 9, max(0, column - 8) : column + 9]
    rise, lost = np.nanmax(phase[near]) - np.nanmin(phase[near]), np.isnan(phase[near]) & wanted[near]
    if rise < 0.5 or lost.mean() < 0.15:
        return False
    # Noise that reaches the picture's edge may be beside the object, which can end on any gentle slope.
    return bool(rise > math.pi or ndimage.binary_fill_holes(np.isfinite(phase))[near][lost].all())


def unwrapping_notices(found: Unwrapped) -> list[Notice]:
    notices = []
    if (parts := int(found.parts.max())) > 1:
        text = f"The area is in {parts} separate parts. Whole fringes between them are unknown."
        if found.continued:
            text += (
                " A part that lies within lost fringes is placed by continuing the slopes around it, and may "
                "be off by whole fringes. To measure it, load in smaller steps and record a series."
            )
        notices.append(Notice("separate-parts", text))
    if found.torn:
        text = (
            "Fringes end inside the area, at a crack, an edge or in noise. The gap is left blank, and "
            "values across it may be off by whole fringes. Draw a mask that keeps to one side."
        )
        notices.append(Notice("fringes-end", text))
    return notices


def levelled(phase: Map, remove_tilt: bool, zero_at: tuple[int, int] | None) -> Map:
    """Less its best plane, and less its value at a point that did not move."""
    if remove_tilt:
        phase = phase - fitted_plane(phase)
    if zero_at is not None:
        row, column = checked_point(zero_at, phase.shape)
        if np.isnan(phase[row, column]):
            raise LabgiError(f"There is no phase at row {row}, column {column}. Put the zero on the object.")
        phase = phase - phase[row, column]
    return phase


def checked_point(point: tuple[int, int], shape: tuple[int, ...]) -> tuple[int, int]:
    """A (row, column) within a map."""
    if np.shape(point) != (2,) or not all(isinstance(each, Integral) for each in point):
        raise LabgiError(f"A point is a row and a column, as two whole numbers, and not {point!r}.")
    row, column = map(int, point)
    if not (0 <= row < shape[0] and 0 <= column < shape[1]):
        raise LabgiError(
            f"There is no phase at row {row}, column {column}: the picture has {shape[0]} rows and "
            f"{shape[1]} columns, counted from 0."
        )
    return row, column

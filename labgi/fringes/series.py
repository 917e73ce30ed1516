"""The phase of a series of loads, unwrapped along time."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from labgi.data.errors import LabgiError, translated
from labgi.data.notices import Notice
from labgi.files.limits import listed
from labgi.fringes.arrays import Frames, area, check_same_size, one_blas_thread, stack
from labgi.fringes.derivatives import Axis, derived
from labgi.fringes.films import cycle_length
from labgi.fringes.geometry import Geometry
from labgi.fringes.maps import checked_point, levelled, unwrapping_notices
from labgi.fringes.movies import Movie
from labgi.fringes.one_picture import carrier_notice
from labgi.fringes.phase import UNRELATED, check_resolution, phase_from_steps
from labgi.fringes.stepping import Steps, find_steps, given_steps
from labgi_models.compute import inference, stop_if_cancelled
from labgi_models.errors import ModelError
from labgi_models.fringe.carrier import off_axis_pupil, through_pupil
from labgi_models.fringe.steps import Radians, demodulated, is_reversed, measured_steps
from labgi_models.fringe.tracking import State, Tracker
from labgi_models.fringe.unwrapping import Map

UNSTEPPED = (
    "Frames that are not stepped, against one reference frame, cannot tell which way the surface moves. "
    "Step the phase at least for the reference, or make a film of the fringes with `labgi denoise`."
)


@dataclass(frozen=True, eq=False)
class PhaseSeries:
    """The unwrapped phase of every state, against the reference. States are numbered from 0.

    Attributes:
        maps: The phase, one state at a time: `maps[t]` is (rows, columns).
        resolution_px: For each state, the width at half height of the narrowest bump of 1 rad that is kept.
        steps_rad: The phase steps of the first stepped frames, as given or as measured.
        renewals: The states that became the reference, as the speckle began to decorrelate.
        notices: With the codes "steps", "carrier", "new-reference", "large-step", "lost-states", "lost-area",
            "separate-parts" and
            "fringes-end".
        times_s: Each state's time, if it came from a session.
    """

    maps: Movie
    resolution_px: tuple[float, ...]
    steps_rad: tuple[float, ...]
    renewals: tuple[int, ...]
    notices: tuple[Notice, ...]
    times_s: tuple[float, ...] = ()

    def __len__(self) -> int:
        return len(self.maps)

    @cached_property
    def phase_rad(self) -> Map:
        """(states, rows, columns), with NaN where it is not reliable. A long series is mapped from a file."""
        return self.maps.array()

    @property
    def unreliable(self) -> NDArray[np.bool_]:
        """(states, rows, columns): where the phase is NaN."""
        return np.array([np.isnan(each) for each in self.maps])

    @property
    def warnings(self) -> tuple[str, ...]:
        """The notices' sentences."""
        return tuple(map(str, self.notices))

    def displacement(self, geometry: Geometry) -> Map:
        """The displacement movie, (states, rows, columns): in µm, or in µm/mm with a shear."""
        return self._derived(geometry, "displacement")

    def slope(self, geometry: Geometry, pixel_size_um: float, along: Axis = "x") -> Map:
        """The slope of an out-of-plane displacement in µm/mm, along "x" (to the right) or "y" (downwards)."""
        return self._derived(geometry, "slope", pixel_size_um, along)

    def curvature(self, geometry: Geometry, pixel_size_um: float, along: Axis = "x") -> Map:
        """Its second derivative, in 1/m. It is negative on a hill."""
        return self._derived(geometry, "curvature", pixel_size_um, along)

    def strain(self, geometry: Geometry, pixel_size_um: float, along: Axis = "x") -> Map:
        """The derivative of in-plane displacement in µm/m: the normal strain, if the beams lie `along`."""
        return self._derived(geometry, "strain", pixel_size_um, along)

    def curves(
        self,
        points: Sequence[tuple[int, int]],
        geometry: Geometry | None = None,
        quantity: str = "displacement",
        pixel_size_um: float | None = None,
        along: Axis = "x",
    ) -> Map:
        """(states, points): a quantity at each (row, column). Without a geometry it is the phase."""
        places = np.array([checked_point(point, self.maps.shape[1:]) for point in points], int).reshape(-1, 2)
        return np.array(
            [derived(each, geometry, quantity, pixel_size_um, along)[*places.T] for each in self.maps]
        )

    def levelled(
        self, mask: ArrayLike | None = None, remove_tilt: bool = False, zero_at: tuple[int, int] | None = None
    ) -> "PhaseSeries":
        """Blank outside `mask`, and each state less its best plane, or its value at a (row, column)."""
        if mask is None and not remove_tilt and zero_at is None:
            return self
        inside = True if mask is None else area(mask, self.maps.shape[1:])
        point = None if zero_at is None else checked_point(zero_at, self.maps.shape[1:])
        if point and not any(np.isfinite(np.where(inside, each, np.nan)[point]) for each in self.maps):
            levelled(np.full(self.maps.shape[1:], np.nan, np.float32), False, point)  # says what is wrong

        def level(phase: Map) -> Map:
            phase = np.where(inside, phase, np.float32(np.nan))
            if np.isnan(phase if point is None else phase[point]).all():
                return np.full_like(phase, np.nan)
            return levelled(phase, remove_tilt, point)

        return replace(self, maps=Movie(map(level, self.maps)))

    def _derived(
        self, geometry: Geometry, quantity: str, size_um: float | None = None, along: Axis = "x"
    ) -> Map:
        return Movie(derived(each, geometry, quantity, size_um, along) for each in self.maps).array()


class Load(NamedTuple):
    """One state of a series."""

    frames: Frames
    reference: Frames | None = None  # if given, the phase begins again from 0 at these frames
    nominal_steps: Steps | None = None


def phase_series(
    states: Iterable[Frames],
    reference: Frames | None = None,
    steps: Steps = "unknown",
    *,
    nominal_steps: Steps | None = None,
    mask: ArrayLike | None = None,
    resolution_px: float | None = None,
) -> PhaseSeries:
    """The phase of a series of loads, unwrapped along time, so that no point need stand still.

    Args:
        states: (states, steps, rows, columns), or anything that yields each state's frames in turn. After
            stepped `reference` frames, or with an off-axis reference beam, a state can also be one frame.
            NaN or a masked pixel means no data.
        reference: Frames from before the load: the same steps, or the first alone. By default, the first
            state.
        steps: As for `phase_from_steps`. Unknown steps are measured for each state.
        nominal_steps: The steps that the rig was asked for. They settle the sign of measured ones.
        mask: (rows, columns), zero where the phase is to be ignored.
        resolution_px: The width at half height of the filter. By default it follows the noise.
    """
    if not isinstance(states, Iterable) or isinstance(states, str):
        raise LabgiError("Give the states as an array (state, step, row, column). `labgi phase` reads files.")
    if isinstance(states, np.ndarray) and states.ndim == 3:  # single frames, or one cycle after another
        known = 0 if reference is None or np.ndim(reference[0]) < 2 else len(reference)
        length = cycle_length(len(states), states.__getitem__, steps, known)
        states = states.reshape(-1, length, *states.shape[1:])
    loads = (Load(each, None if number else reference, nominal_steps) for number, each in enumerate(states))
    return follow_loads(loads, steps, mask, resolution_px)


@translated()
@inference()
@one_blas_thread()
def follow_loads(
    loads: Iterable[Load], steps: Steps, mask: ArrayLike | None, resolution_px: float | None
) -> PhaseSeries:
    """`phase_series`, where the reference and the stepping may change on the way."""
    check_resolution(resolution_px)
    follower, resolutions = _Follower(steps, mask, resolution_px), list[float]()
    renewals, large, lost = list[int](), list[int](), list[int]()
    restarts, areas = list[int](), [0, 0]  # the largest, and the last

    def phases() -> Iterator[Map]:
        for number, load in enumerate(loads):
            stop_if_cancelled()
            try:
                state = follower.follow(load)
            except (LabgiError, ModelError) as error:
                raise LabgiError(f"State {number}: {error}" if number else str(error)) from error
            if number and load.reference is not None:
                restarts.append(number)
            resolutions.append(state.resolution_px)
            if state.renewed and number:
                renewals.append(number - 1)
            if state.counted is not None:
                large.append(number)
                follower.tell(*unwrapping_notices(state.counted))
            if reliable := int(np.count_nonzero(np.isfinite(state.phase))):
                areas[:] = max(areas[0], reliable), reliable
            else:
                lost.append(number)
            yield state.phase

    maps = Movie(phases())
    if not len(maps):
        raise LabgiError("There are no states. Give an array (state, step, row, column).")
    if len(lost) == len(maps):
        raise LabgiError(UNRELATED)
    if large:
        text = (
            f"In reaching state {listed(large)}, the surface moved by over half a fringe. Its rim is taken "
            "to have moved less than that. If no part of the rim is fixed, load in smaller steps."
        )
        follower.tell(Notice("large-step", text))
    if restarts:
        text = (
            f"A new reference was taken at state {listed(restarts)}, where the phase begins again from 0, as "
            "it did live."
        )
        follower.tell(Notice("new-reference", text))
    if lost:
        text = f"State {listed(lost)} shows no speckle that matches the states before, and is left blank."
        follower.tell(Notice("lost-states", text))
    if areas[1] < 0.8 * areas[0]:
        text = f"By the last state, {1 - areas[1] / areas[0]:.0%} of the area is unreliable, and blank."
        follower.tell(Notice("lost-area", text))
    return PhaseSeries(
        maps, tuple(resolutions), follower.first_steps, tuple(renewals), tuple(follower.notices.values())
    )


class _Follower:
    """From each state's frames to its field, and on to the tracker."""

    def __init__(self, steps: Steps, mask: ArrayLike | None, resolution_px: float | None) -> None:
        self._steps, self._mask, self._resolution_px = steps, mask, resolution_px
        self.notices: dict[str, Notice] = {}
        self.first_steps: tuple[float, ...] = ()
        self._tracker: Tracker | None = None
        self._pupil: Tensor | None = None  # where the frames have an off-axis reference beam
        self._radians: Radians = np.zeros(0)
        self._field = self._background = torch.zeros(0)

    def tell(self, *notices: Notice) -> None:
        self.notices |= {each.code: each for each in notices if each.code not in self.notices}

    def follow(self, load: Load) -> State:
        if self._tracker is None or load.reference is not None:
            self._tracker = self._begin(load)
        values, known = stack(load.frames, "frame", may_be_even=True)
        check_same_size({"the reference": self._field.shape, "this state": known.shape})
        frames = torch.from_numpy(values)
        if len(frames) == 2:
            raise LabgiError("2 frames do not determine a phase. Give three or more stepped frames, or one.")
        frames *= float(self._background.mean()) / (float(frames.mean()) or 1)  # the laser's power may drift
        if self._pupil is not None:
            field = through_pupil(frames[0], self._pupil)
        else:
            field = frames[0] - self._background if len(frames) == 1 else self._demodulated(frames, load)
        return self._tracker.follow(field, torch.from_numpy(known))

    def _demodulated(self, frames: Tensor, load: Load) -> Tensor:
        radians = given_steps(self._steps, len(frames))
        if is_measured := radians is None:
            nominal = given_steps(load.nominal_steps, len(frames))
            usual = self._radians if len(self._radians) == len(frames) else given_steps("equal", len(frames))
            try:
                radians = measured_steps(frames, usual if nominal is None else nominal)
            except ModelError:  # a blocked beam, which the tracker leaves blank
                radians = usual
        assert radians is not None
        field = demodulated(frames, radians)[0]
        if is_measured and is_reversed(field, self._field):
            field = field.conj().resolve_conj()
        self._field = field
        return field

    def _begin(self, load: Load) -> Tracker:
        values, known = stack(load.frames if load.reference is None else load.reference, "reference frame")
        start = None
        if self._mask is not None:
            known = known & area(self._mask, known.shape)
        self._pupil = None
        if len(values) == 1 and (off_axis := off_axis_pupil(torch.from_numpy(values))):
            self._pupil, self._background = off_axis[0], torch.from_numpy(values[0])
            self._field = through_pupil(self._background, self._pupil)
            self.tell(carrier_notice(off_axis[1]))
            return Tracker(self._field, torch.from_numpy(known), self._resolution_px)
        if len(values) == 1:
            # One frame has no phase of its own, so the first state is measured against it and replaces it.
            values, known = stack(load.frames, "frame")
            if len(values) == 1 or load.reference is None:
                raise LabgiError(UNSTEPPED)
            wrapped = phase_from_steps(
                load.frames, load.reference, self._steps, nominal_steps=load.nominal_steps
            )
            first = wrapped.unwrap(self._mask)
            self.tell(*first.notices)
            known, start = (
                known & ~np.isnan(first.phase_rad),
                torch.from_numpy(np.nan_to_num(first.phase_rad)),
            )
        if len(values) == 2:
            raise LabgiError("2 frames do not determine a phase. Give three or more stepped frames.")
        frames = torch.from_numpy(values)
        found = find_steps(frames, self._steps, load.nominal_steps)
        self.tell(*found.notices)
        self._radians, self.first_steps = found.radians, self.first_steps or tuple(found.radians.tolist())
        self._field, self._background = demodulated(frames, found.radians)
        return Tracker(self._field, torch.from_numpy(known), self._resolution_px, start)

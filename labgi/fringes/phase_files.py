"""From files and sessions to a phase, by the method that they call for."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from numpy.typing import NDArray

from labgi.data.errors import LabgiError
from labgi.files.exported import is_export, open_recording
from labgi.fringes.arrays import MAX_FRAMES, check_same_size
from labgi.fringes.cycles import RecordedCycles, cycle_phase
from labgi.fringes.films import Film, cycle_length, open_film, picture_pixels
from labgi.fringes.maps import WrappedPhase
from labgi.fringes.one_picture import phase_from_carrier, phase_from_fringes
from labgi.fringes.phase import filtered_map, phase_from_steps
from labgi.fringes.series import Load, PhaseSeries, follow_loads
from labgi.fringes.stepping import Steps
from labgi.fringes.wrapped_maps import read_map
from labgi.sessions.layout import is_session
from labgi.sessions.session import Session

Progress = Callable[[float], object]


@dataclass(frozen=True, slots=True)
class PhaseJob:
    """What to measure, as the command and the window ask for it.

    Attributes:
        kind: "frames" are stepped, or one with a carrier. A "hill" or a "valley" is one picture of closed
            fringes.
        steps_per_state: In a series. By default it is found from the files.
        one_reference: Follow a session from its first reference on, through any later ones.
        at_shot: Measure only the cycle of a session that was on show after this many shots.
    """

    paths: Sequence[Path]
    reference: Sequence[Path] = ()
    kind: Literal["frames", "wrapped", "hill", "valley"] = "frames"
    steps: Steps = "unknown"
    nominal_steps: Steps | None = None
    steps_per_state: int | None = None
    resolution_px: float | None = None
    one_reference: bool = False
    at_shot: int | None = None
    device: str = "auto"

    @property
    def session(self) -> Session | None:
        return recording_in(self.paths[0]) if len(self.paths) == 1 else None

    def run(
        self, mask: NDArray[Any] | None = None, progress: Progress = lambda _: None
    ) -> WrappedPhase | PhaseSeries:
        """One state, still to be unwrapped, or a series. `progress` is told the part that is done."""
        if (session := self.session) is not None:
            return self._from_session(RecordedCycles(session), mask, progress)
        if self.one_reference or self.at_shot is not None:
            raise LabgiError("--one-reference and --at-shot are for a session, and the input is none.")
        film, before = open_film(self.paths, self.kind != "frames"), self._reference_frames()
        if self.kind != "frames" and (film.count > 1 or len(before) > 1):
            raise LabgiError("Give one picture, and at most one reference.")
        first = before[0] if before else None
        if self.kind == "wrapped":
            return self._from_map()
        if self.kind != "frames":
            return phase_from_fringes(film.read(0), self.kind, first, self.device, mask=mask)
        if film.count == 1 and len(before) <= 1:
            return phase_from_carrier(film.read(0), first, self.device, resolution_px=self.resolution_px)
        length = (
            self.steps_per_state or film.cycle or cycle_length(film.count, film.read, self.steps, len(before))
        )
        if length == film.count == 1:
            raise LabgiError(
                "One frame with a carrier takes one reference frame. Give stepped frames for both."
            )
        if length < film.count or length > MAX_FRAMES:
            return self._from_film(film, length, before, mask, progress)
        return phase_from_steps(
            film.frames(), before or None, self.steps, self.device,
            nominal_steps=self.nominal_steps, resolution_px=self.resolution_px,
        )  # fmt: skip

    def _reference_frames(self) -> list[NDArray[Any]]:
        film = open_film(self.reference, self.kind != "frames") if self.reference else None
        if film and film.count > MAX_FRAMES:
            raise LabgiError(f"The reference has over {MAX_FRAMES} frames. Give one cycle of steps.")
        return film.frames() if film else []

    def _from_map(self) -> WrappedPhase:
        (radians, period_rad, notices, finest_px), *others = (
            read_map(picture_pixels(each)) for each in (*self.paths, *self.reference)
        )
        for other in others:
            check_same_size({"the map": radians.shape, "the reference": other.radians.shape})
            radians, period_rad = radians - other.radians, min(period_rad, other.period_rad)
        resolution_px = finest_px if self.resolution_px is None else self.resolution_px
        return replace(filtered_map(radians, period_rad, self.device, resolution_px), notices=notices)

    def _from_film(
        self,
        film: Film,
        length: int,
        before: list[NDArray[Any]],
        mask: NDArray[Any] | None,
        progress: Progress,
    ) -> PhaseSeries:
        if length > MAX_FRAMES:  # a piston alone looks like one long cycle
            length = 1
        if film.count % length:
            raise LabgiError(
                f"{film.count} frames are no whole number of states of {length}. Remove the rest."
            )
        loads = (
            Load(film.frames(first, length), None if first else before or None, self.nominal_steps)
            for first in range(0, film.count, length)
        )
        return follow_loads(
            _counted(loads, film.count // length, progress), self.steps, mask, self.resolution_px
        )

    def _from_session(
        self, cycles: RecordedCycles, mask: NDArray[Any] | None, progress: Progress
    ) -> WrappedPhase | PhaseSeries:
        if self.reference or self.kind != "frames" or self.steps_per_state:
            raise LabgiError(
                "A session has its own references and steps. Give it alone, with no --reference."
            )
        numbers = cycles.stepped()
        if self.at_shot is not None:
            if (
                not 0 <= self.at_shot <= cycles.shots
                or (number := cycles.number_at(self.at_shot)) not in numbers
            ):
                raise LabgiError(
                    f"No cycle of steps was on show after {self.at_shot:,} of the {cycles.shots:,} shots. "
                    f"The first is whole after {cycles.stops[numbers[0]]:,}."
                )
            return cycle_phase(*cycles.as_seen(number), self.resolution_px)
        loads = _counted(cycles.loads(self.one_reference), len(numbers), progress)
        series = follow_loads(loads, self.steps, mask, self.resolution_px)
        return replace(series, times_s=tuple(cycles.times_s[numbers].tolist()))


def recording_in(path: Path) -> Session | None:
    """The session in a folder or an export, if it is one."""
    path = path.parent if path.name == "zarr.json" else path
    return open_recording(path) if is_session(path) or is_export(path) else None


def parse_steps(text: str) -> Steps:
    """The words unknown and equal, or degrees as typed: one step, or each frame's phase."""
    word = text.strip().lower()
    if word in ("", "unknown", "equal"):
        return "equal" if word == "equal" else "unknown"
    try:
        radians = [math.radians(float(part)) for part in re.split(r"[,;\s°]+", word) if part]
    except ValueError:
        raise LabgiError(f"The steps cannot be {text!r}. Give unknown, equal, 90, or 0,90,180,270.") from None
    return radians[0] if len(radians) == 1 else radians


def _counted(loads: Iterable[Load], count: int, progress: Progress) -> Iterator[Load]:
    for number, load in enumerate(loads):
        progress(number / count)
        yield load

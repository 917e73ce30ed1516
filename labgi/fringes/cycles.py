"""The whole cycles of phase steps among a run's shots, and what a session's cycles were compared with."""

import math
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from labgi.data.errors import LabgiError
from labgi.data.shots import Shots
from labgi.fringes.maps import WrappedPhase
from labgi.fringes.phase import phase_from_steps
from labgi.fringes.series import Load
from labgi.sessions.references import Comparison, Reference
from labgi.sessions.session import Session
from labgi_drivers.channels import FRAME, STEP, STEP_RAD

Read = Callable[[int, int, Collection[str]], Shots]  # as a ring and a session give their shots


@dataclass(frozen=True, slots=True, eq=False)
class Cycle:
    """One frame for each phase step, as floats: subtracting a camera's unsigned counts would wrap round."""

    frames: NDArray[np.float32]
    trigger: int  # of its last shot


class Cycles:
    """Those between two positions, numbered from 0. A run that does not step has cycles of one frame."""

    def __init__(self, read: Read, first: int, stop: int) -> None:
        labels = read(first, stop, (STEP, STEP_RAD))
        step = labels.channels.get(STEP, np.zeros(len(labels), np.int64))
        radians, places = labels.channels.get(STEP_RAD, np.zeros(len(labels))), np.arange(len(labels))
        lengths = np.rint(2 * math.pi * step / np.where(radians > 0, radians, np.inf)).astype(np.int64)
        # A cycle is whole if its steps count up from 0, all as parts of the same turn.
        follows = (np.diff(step, prepend=-2) == 1) & ((step == 1) | (np.diff(lengths, prepend=0) == 0))
        since = places - np.maximum.accumulate(np.where(follows, 0, places))
        is_still = (step == 0) & (np.concatenate([step[1:2], step[:-1]]) == 0 if len(step) > 1 else False)
        ends = np.flatnonzero(is_still | ((step > 0) & (step == lengths - 1) & (since == step)))
        self._read = read
        self.stops, self.lengths = first + ends + 1, np.maximum(lengths[ends], 1)
        self.triggers, self.times_s = labels.trigger[ends], labels.time_s[ends]
        self._first_triggers = labels.trigger[ends + 1 - self.lengths]
        changes = np.diff(self.lengths, prepend=0) != 0
        self.run_starts = np.maximum.accumulate(
            np.where(changes, np.arange(len(ends)), 0)
        )  # of equal stepping

    def __len__(self) -> int:
        return len(self.stops)

    def mean(self, number: int, average: int = 1, back: int = 0, oldest_trigger: int = 0) -> Cycle | None:
        """Of up to `average` cycles with the same stepping, which end `back` before that one."""
        oldest = max(self.run_starts[number], np.searchsorted(self._first_triggers, oldest_trigger))
        if not (numbers := range(max(oldest, number - back - average + 1), number - back + 1)):
            return None
        spans = ((int(self.stops[each] - self.lengths[each]), int(self.stops[each])) for each in numbers)
        total = sum(self._read(*span, (FRAME,)).channels[FRAME].astype(np.float32) for span in spans)
        return Cycle(np.asarray(total / np.float32(len(numbers))), int(self.triggers[numbers[-1]]))

    def compared(self, number: int, reference: Reference) -> tuple[Cycle, Cycle] | None:
        """A cycle and what it is compared with, both averaged. None if there are too few cycles yet."""
        how = reference.comparison
        cycle, before = (
            self.mean(number, how.average, 0, how.oldest_trigger),
            Cycle(reference.frames, how.trigger),
        )
        earlier = self.mean(number, how.average, how.rolling, how.oldest_trigger) if how.rolling else before
        return None if cycle is None or earlier is None else (cycle, earlier)


class RecordedCycles(Cycles):
    """A session's cycles so far, each with the reference that it had live."""

    def __init__(self, session: Session) -> None:
        if FRAME not in session.channels:
            raise LabgiError(f"{session.path} holds no camera frames.")
        super().__init__(session.shots, 0, len(session))
        self.session, self.shots = session, len(session)
        self._stored = list(session.record.references)
        self._starts = [each.comparison.from_trigger for each in self._stored]
        self._stored_reference = lru_cache(1)(session.reference)
        self._first_reference = lru_cache(1)(self._first_of_run)

    def number_at(self, position: int) -> int:
        """Of the last cycle that is whole after that many shots, or −1."""
        return int(np.searchsorted(self.stops, position, "right")) - 1

    def reference(self, number: int) -> Reference:
        """The one recorded for that cycle, or else the first cycle since the stepping changed."""
        index, start = bisect_right(self._starts, self.triggers[number]) - 1, int(self.run_starts[number])
        is_current = index >= 0 and (not start or self._starts[index] >= self.triggers[start])
        if is_current and len(self._stored[index].arrays) == self.lengths[number]:
            return self._stored_reference(index)
        return self._first_reference(start)

    def as_seen(self, number: int) -> tuple[Cycle, Cycle]:
        """A cycle and its reference, as they were live. Before a rolling one exists, it is its own."""
        if (pair := self.compared(number, self.reference(number))) is None:
            cycle = self.mean(number)
            assert cycle is not None
            return cycle, cycle
        return pair

    def stepped(self) -> list[int]:
        """The numbers of the cycles that give a phase."""
        if not (numbers := np.flatnonzero(self.lengths >= 3)).size:
            raise LabgiError(
                f"{self.session.path} holds no whole cycle of three or more phase steps. `labgi denoise` "
                "makes a film of its fringes. To measure the phase, record with --set stepping.steps=4."
            )
        return [int(number) for number in numbers]

    def loads(self, one_reference: bool = False) -> Iterator[Load]:
        """The stepped cycles. The phase begins again at each new reference, or only at the first one."""
        last: Cycle | None = None
        for number in self.stepped():
            cycle, reference = self.as_seen(number)
            is_new = last is None or (not one_reference and reference.trigger != last.trigger)
            yield Load(cycle.frames, reference.frames if is_new else None, "equal")
            last = reference

    def _first_of_run(self, start: int) -> Reference:
        cycle = self.mean(start)
        assert cycle is not None
        return Reference(Comparison(from_trigger=cycle.trigger, trigger=cycle.trigger), cycle.frames)


def cycle_phase(cycle: Cycle, reference: Cycle, resolution_px: float | None = None) -> WrappedPhase:
    """The phase change since the reference. The rig's nominal steps settle the sign of the measured ones."""
    check_stepped(cycle)
    before = reference.frames if len(reference.frames) == len(cycle.frames) else reference.frames[:1]
    return phase_from_steps(cycle.frames, before, nominal_steps="equal", resolution_px=resolution_px)


def check_stepped(cycle: Cycle) -> None:
    if len(cycle.frames) < 3:
        raise LabgiError("The phase is not being stepped. Choose three or more phase steps.")

"""Which pattern each shot belongs to, under a modulator that repeats its sequence by itself.

A marker finds the shots at which cycles begin. A shot is handed on once the next such start has come after a
whole number of cycles, so that a lost or a false trigger costs its cycle, and mispairs nothing.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from labgi.acquisition.cycle_search import CycleSearch
from labgi.acquisition.open_rig import OpenRig
from labgi.data.errors import LabgiError
from labgi.data.runs import Gap
from labgi.data.shots import Shots
from labgi_drivers.channels import BUCKET, SYNC
from labgi_drivers.errors import DeviceError
from labgi_drivers.protocols import ExternalModulatorInfo
from labgi_models.optics.patterns import PatternSequence

LONGEST_HOLD_S = 1.0  # the shots of a slower cycle are handed on unconfirmed, so that the image keeps up
PATIENCE_CYCLES = 4  # in a row without a sound start, before the run is given up
CONVINCING = 40.0  # as a log-likelihood; real pictures favour a wrong start by up to about 30


class Marker(Protocol):
    def starts(self, shots: Shots) -> list[int]:
        """The triggers at which cycles begin, as far as these further shots show."""


class SyncMarker:
    def __init__(self, period: int) -> None:
        self._period, self._high, self._last = period, False, 0

    def starts(self, shots: Shots) -> list[int]:
        high = shots.channels[SYNC]
        starts: list[int] = shots.trigger[high & ~np.r_[self._high, high[:-1]]].tolist()
        self._high, self._last = bool(high[-1]), max([self._last, *starts])
        if shots.trigger[-1] - self._last > PATIENCE_CYCLES * self._period:
            raise DeviceError(
                f"No sync pulse came in {PATIENCE_CYCLES} cycles of {self._period:,} patterns. Check its "
                "cable, and that it lasts into the first pattern's exposure; "
                'or set cycle_start = "data" in [slm].'
            )
        return starts


class DataMarker:
    """It keeps to a start until the buckets show another, so a blocked beam changes nothing."""

    def __init__(self, search: CycleSearch, period: int, patience_shots: float) -> None:
        self._search, self._period = search, period
        self._patience = max(patience_shots, PATIENCE_CYCLES * period)
        self._triggers, self._buckets = np.zeros(0, np.int64), np.zeros(0)
        self._window, self._found = 0, False

    def starts(self, shots: Shots) -> list[int]:
        self._triggers = np.r_[self._triggers, shots.trigger]
        self._buckets = np.r_[self._buckets, shots.channels[BUCKET].reshape(len(shots), -1).sum(1)]
        starts = []
        while shots.trigger[-1] >= self._window + self._period - 1:
            starts += self._next_window()
        kept = self._triggers >= self._window
        self._triggers, self._buckets = self._triggers[kept], self._buckets[kept]
        if not self._found and self._window > self._patience:
            raise DeviceError(
                "The buckets do not show where the cycle begins. Check that light reaches the detector, "
                "and that [patterns] names what the modulator plays. A faint object, or a short sequence, "
                "needs a sync line."
            )
        return starts

    def _next_window(self) -> list[int]:
        window, period = self._window, self._period
        inside = (window <= self._triggers) & (self._triggers < window + period)
        buckets = np.full(period, self._buckets[inside].mean() if inside.any() else 0.0)
        buckets[self._triggers[inside] - window] = self._buckets[inside]
        scores = self._search.log_likelihoods(buckets)
        best = int(scores.argmax())
        self._window += period
        if self._found and scores[best] - scores[0] < CONVINCING:
            return [window]
        if scores[best] - np.delete(scores, best).max(initial=0) < CONVINCING:
            return []
        # A slip may lie within this window, so the new count begins with the cycle after it.
        self._window = window + best + period * (self._found and 2 * best < period)
        self._found = True
        return [self._window]


class Cycles(NamedTuple):
    period: int  # patterns in a cycle
    new_marker: Callable[[], Marker]  # each arming needs its own


def prepare_cycles(rig: OpenRig, sequence: PatternSequence, period: int) -> Cycles:
    """Does the slow work once, before any device is armed."""
    if rig.info(ExternalModulatorInfo).cycle_start == "sync":
        if SYNC not in rig.channels:
            raise LabgiError(
                "Nothing shows where the modulator's cycle begins. Wire its sync output to a sync_channel in "
                '[bucket], or set cycle_start = "data" in [slm].'
            )
        return Cycles(period, lambda: SyncMarker(period))
    if sequence.kind == "raster" or BUCKET not in rig.channels or period < 2:
        raise LabgiError('cycle_start = "data" needs a [bucket], and no raster scan. Use a sync line.')
    search = CycleSearch(sequence, period)
    return Cycles(period, lambda: DataMarker(search, period, rig.limits.timeout_s * rig.timing.rate_hz))


class CycleLock:
    """Numbers shots by their place in the endless sequence, from 0 at the first start that it sees."""

    def __init__(self, marker: Marker, period: int, rate_hz: float, mark: Callable[[Gap], None]) -> None:
        self._marker, self._period, self._mark = marker, period, mark
        self._longest = LONGEST_HOLD_S * rate_hz  # in shots
        self._held: Shots | None = None
        self._start: int | None = None  # the trigger of the last start
        self._number = 0  # of the shot at that start
        self._next = 0  # the number after that of the last shot handed on
        self._slips = 0

    def take(self, shots: Shots) -> list[Shots]:
        """The shots that can now be handed on, with their numbers as their triggers."""
        if not len(shots):
            return []
        held = shots if self._held is None else Shots.joined([self._held, shots])
        ready = []
        for start in self._marker.starts(shots):
            if start == self._start:
                continue
            earlier, held = held[held.trigger < start], held[held.trigger >= start]
            if self._start is not None and (start - self._start) % self._period == 0:
                ready += self._numbered(earlier)
                self._number, self._slips = self._number + start - self._start, 0
            elif self._start is not None:
                self._slipped(start - self._start)
            self._start = start
        if self._start is not None:
            old = held.trigger < shots.trigger[-1] - self._longest
            ready, held = ready + self._numbered(held[old]), held[~old]
        self._held = held[-2 * self._period :] if self._start is None else held
        return ready

    def _numbered(self, shots: Shots) -> list[Shots]:
        assert self._start is not None
        numbers = shots.trigger - self._start + self._number
        new = Shots(numbers, shots.time_s, shots.channels)[numbers >= max(self._number, self._next)]
        self._next = int(new.trigger[-1]) + 1 if len(new) else self._next
        return [new] if len(new) else []

    def _slipped(self, triggers: int) -> None:
        period = self._period
        reason = f"Two cycles began {triggers:,} triggers apart, but [patterns] names {period:,} patterns."
        self._slips += 1
        if self._slips >= PATIENCE_CYCLES:
            raise DeviceError(f"{reason} Make them agree, and check the trigger and sync lines for noise.")
        reason += " A trigger was lost, or a false one counted."
        if self._next > self._number:
            self._mark(Gap(self._number, self._next, reason, kept=True))
        lost_from = max(self._number, self._next)
        self._number += period * max(1, round(triggers / period))
        if lost_from < self._number:
            self._mark(Gap(lost_from, self._number, reason))

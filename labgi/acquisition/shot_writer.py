"""One run's way into the ring, and its account of what was lost."""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import replace

from labgi.acquisition.ring import Ring
from labgi.data.runs import Gap, RunState, Status
from labgi.data.shots import Shots

_log = logging.getLogger(__name__)


class ShotWriter:
    """Written by the run's own thread. Other threads read `status` and set `halt`."""

    def __init__(self, wanted: int | None, announce: Callable[[int], None]) -> None:
        self.status = Status(RunState.STARTING)
        self.halt = threading.Event()
        self.announce = announce  # tells a simulated bench the next trigger's number, to time its motion
        self.ring: Ring | None = None  # once the devices are open
        self.next_trigger = 0
        self._wanted = wanted
        self._zero_s = time.perf_counter()
        self.started_unix_s = time.time()

    @property
    def complete(self) -> bool:
        return self._wanted is not None and self.status.shots >= self._wanted

    @property
    def going(self) -> bool:
        return not (self.halt.is_set() or self.complete)

    def now_s(self) -> float:
        return time.perf_counter() - self._zero_s

    def write(self, shots: Shots) -> None:
        if self._wanted is not None:
            shots = shots[: self._wanted - self.status.shots]
        if len(shots) and self.ring is not None:
            self.next_trigger = int(shots.trigger[-1]) + 1
            count = self.status.shots + len(shots)
            self.status = replace(self.status, shots=count, lost=self.next_trigger - count)
            self.ring.write(shots)

    def count_losses(self, dropped_frames: int, missed_triggers: int) -> None:
        if dropped_frames or missed_triggers:
            self.status = replace(
                self.status,
                dropped_frames=self.status.dropped_frames + dropped_frames,
                missed_triggers=self.status.missed_triggers + missed_triggers,
            )

    def mark(self, gap: Gap) -> None:
        _log.warning("Triggers %d to %d: %s", gap.start, gap.stop - 1, gap.reason)
        self.status = replace(self.status, gaps=(*self.status.gaps, gap))

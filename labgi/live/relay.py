"""A longer ring, for a source whose own is too short to hold the cycles of its basis."""

from typing import Self

from labgi.acquisition.ring import OverrunError, Ring
from labgi.acquisition.source import Source
from labgi.live.stage import Stage

KEPT_CYCLES = 4  # two for an image, and two that arrive while it is made
KEPT_BYTES = (2**24, 2**31)  # at least, since shots with no frames are tiny; and at most
_WAIT_S = 0.02


class Relay:
    """Copies every shot of a source into `ring`, and closes that when the run ends."""

    def __init__(self, source: Source, capacity: int) -> None:
        self.ring, self._theirs = Ring(source.info.channels, capacity), source.ring
        self._reader = self._theirs.reader("live images", self._theirs.oldest)
        self._copied = self._reader.position
        self.problem = ""
        self.stage = Stage("relay", self._step, self._failed)

    @classmethod
    def for_basis(cls, source: Source, period: int | None) -> Self | None:
        """None where the source's own ring will do."""
        if period is None:
            return None
        least, most = (size // source.info.shot_bytes for size in KEPT_BYTES)
        capacity = min(max(KEPT_CYCLES * period, least), most)
        return cls(source, capacity) if capacity > source.ring.capacity else None

    @property
    def is_level(self) -> bool:
        """Whether `ring` has all that the source's has, the end of the run included."""
        return self._copied >= self._theirs.written and self.ring.closed == self._theirs.closed

    def release(self) -> None:
        self._reader.close()

    def _step(self) -> float:
        if self._reader.finished:
            self.ring.close()
            return 1.0
        block = max(1, self.ring.capacity // 8)
        if self.ring.wait_for_room(block, _WAIT_S):
            try:
                self.ring.write(self._reader.read(block, _WAIT_S))
            except OverrunError:  # those shots then count as lost
                self._reader.position = self._theirs.written
            self._copied = self._reader.position
        return 0

    def _failed(self, problem: str) -> None:
        self.problem = problem

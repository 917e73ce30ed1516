"""The preallocated buffer between one writer and its readers.

A position counts the shots written before it. Arrays are copied outside the lock, so no reader can hold up
the writer; a reader checks afterwards that the writer did not reach what it was copying.
"""

import threading
from collections.abc import Collection, Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from labgi.data.errors import LabgiError
from labgi.data.shots import Shots
from labgi_drivers.channels import Channel

SMALLEST_RING = 8  # shots; readers take an eighth of a ring at a time


class OverrunError(LabgiError):
    """The shots that were asked for have been overwritten."""


class Ring:
    """The newest `capacity` shots of a run. `written` counts all its shots, and `closed` marks its end."""

    def __init__(self, channels: Mapping[str, Channel], capacity: int) -> None:
        self.capacity = capacity
        self._store = Shots.zeros(capacity, channels)
        self._changed = threading.Condition()
        self._readers: list[Reader] = []
        self._claimed = 0  # runs ahead of `written` while a block is being copied in
        self.written = 0
        self.closed = False

    @property
    def oldest(self) -> int:
        """The first position that can still be read."""
        return max(0, self._claimed - self.capacity)

    @property
    def fill(self) -> float:
        """The backlog of the slowest reader, from 0 to 1."""
        return min(1.0, self._backlog() / self.capacity)

    def write(self, shots: Shots) -> None:
        """Append shots over the oldest ones. Never waits."""
        for first in range(0, len(shots), self.capacity):
            block = shots[first : first + self.capacity]
            self._claimed = self.written + len(block)
            head, tail = self._slices(self.written, self._claimed)
            if tail.stop:
                self._store.put(tail, block[-tail.stop :])
                block = block[: -tail.stop]
            self._store.put(head, block)
            with self._changed:
                self.written = self._claimed
                self._changed.notify_all()

    def wait_for_room(self, count: int, timeout_s: float) -> bool:
        """Wait until `count` more shots would overrun no reader. For a writer that can pause: a replay."""
        with self._changed:
            return self._changed.wait_for(lambda: self._backlog() + count <= self.capacity, timeout_s)

    def close(self) -> None:
        """Mark the end of the run. What is in the ring stays readable."""
        with self._changed:
            self.closed = True
            self._changed.notify_all()

    def wait_for(self, written: int, timeout_s: float) -> bool:
        """Wait until that many shots have been written. False if the time ran out or the run ended first."""
        with self._changed:
            self._changed.wait_for(lambda: self.written >= written or self.closed, timeout_s)
            return self.written >= written

    def get(self, start: int, stop: int, channels: Collection[str] | None = None) -> Shots:
        """A copy of the shots from `start` up to `stop`, with all channels or only those named."""
        shots = self._copy(start, min(stop, self.written), channels)
        if start < self.oldest:
            raise OverrunError(f"Shot {start} has been overwritten: the ring holds {self.capacity} shots.")
        return shots

    def newest(self, count: int, channels: Collection[str] | None = None) -> Shots:
        """A copy of the last `count` shots, or of all so far if the run has taken fewer.

        Raises `OverrunError` if some of them have been overwritten. `recent` leaves those out instead.
        """
        wanted = min(count, self.written)
        if len(shots := self.recent(count, channels)) < wanted:
            raise OverrunError(
                f"The ring no longer has the last {wanted:,} shots: it holds {self.capacity:,}. Raise "
                "ring_mb in the rig's [timing], or use labgi.acquire or labgi.record, which keep every shot."
            )
        return shots

    def recent(self, at_most: int, channels: Collection[str] | None = None) -> Shots:
        """A copy of the last shots, as many as the ring still holds, up to `at_most`."""
        stop = self.written
        start = max(stop - at_most, stop - self.capacity, 0)
        return self._copy(start, stop, channels)[max(0, self.oldest - start) :]

    def reader(self, name: str, start: int | None = None) -> "Reader":
        """A cursor that sees every shot from `start` on; by default, from the next one written."""
        with self._changed:
            reader = Reader(self, name, self.written if start is None else start)
            self._readers.append(reader)
            return reader

    def _backlog(self) -> int:
        return self.written - min((reader.position for reader in self._readers), default=self.written)

    def _slices(self, start: int, stop: int) -> tuple[slice, slice]:
        first, count = start % self.capacity, max(0, stop - start)
        head = min(count, self.capacity - first)
        return slice(first, first + head), slice(0, count - head)

    def _copy(self, start: int, stop: int, channels: Collection[str] | None) -> Shots:
        head, tail = self._slices(start, stop)

        def copied(store: NDArray[Any]) -> NDArray[Any]:
            return np.concatenate([store[head], store[tail]])

        wanted = {n: copied(s) for n, s in self._store.channels.items() if channels is None or n in channels}
        return Shots(copied(self._store.trigger), copied(self._store.time_s), wanted)


class Reader:
    """One reader's place in a ring. It skips nothing: where it falls a whole ring behind, `read` raises."""

    def __init__(self, ring: Ring, name: str, position: int) -> None:
        self._ring = ring
        self.name = name
        self.position = position

    @property
    def finished(self) -> bool:
        """Whether the run has ended and every shot has been read."""
        return self._ring.closed and self.position >= self._ring.written

    def read(self, at_most: int, timeout_s: float, at_least: int = 1) -> Shots:
        """The next shots. Fewer than `at_least`, perhaps none, once the time is up or the run has ended."""
        ring = self._ring
        ring.wait_for(self.position + at_least, timeout_s)
        try:
            shots = ring.get(self.position, self.position + at_most)
        except OverrunError:
            raise OverrunError(
                f"The {self.name} fell more than {ring.capacity} shots behind the devices. "
                "Lower rate_hz, use a smaller camera region, or raise ring_mb in the rig's [timing]."
            ) from None
        with ring._changed:
            self.position += len(shots)
            ring._changed.notify_all()
        return shots

    def close(self) -> None:
        with self._ring._changed:
            self._ring._readers = [reader for reader in self._ring._readers if reader is not self]
            self._ring._changed.notify_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

"""The thread that writes a ring's shots to a session, and loses none."""

import errno
import logging
import shutil
import threading
import time
from contextlib import suppress
from pathlib import Path

from wakepy import keep

from labgi.acquisition.source import Source
from labgi.data.errors import LabgiError, translated
from labgi.data.runs import FinishReason
from labgi.sessions.chunks import CHUNK_BYTES
from labgi.sessions.writer import SessionWriter

COMMIT_S = 0.25  # with the time that a commit takes, well inside the second that a crash may cost
RESERVE_BYTES = 64 * 2**20  # left free, for closing the session and for the rest of the computer

_log = logging.getLogger(__name__)


def minutes_of_disk(folder: Path, bytes_per_s: float) -> float:
    existing = next(each for each in (folder.absolute(), *folder.absolute().parents) if each.exists())
    return max(0, shutil.disk_usage(existing).free - RESERVE_BYTES) / bytes_per_s / 60


class Recorder:
    """Records a started source from ring position `start`, until its run ends or `stop` is called.

    With `start` None it begins with the oldest shots that the ring can spare. If it cannot keep up, or the
    disk fills, it stops the source with an error, and the session stays good.
    """

    def __init__(self, source: Source, path: Path, notes: str = "", start: int | None = 0) -> None:
        self.path, self.notes = path, notes
        self.error: str | None = None
        self.keeps_awake: bool | None = None  # known once the thread has asked the system
        self._source, self._ring, self._info = source, source.ring, source.info
        self._end: int | None = None
        with translated():
            if not minutes_of_disk(path.parent, 1):
                raise LabgiError(f"The disk of {path} is full. Free some space, or choose another folder.")
            self._writer = SessionWriter(path, source.info, source.calibration, source.sequence, notes)
        self._start = start
        self._thread = threading.Thread(target=self._run, name="labgi recorder")
        self._thread.start()

    @property
    def shots(self) -> int:
        """How many are safely on disk."""
        return self._writer.record.shots

    @property
    def nbytes(self) -> int:
        return self.shots * self._info.shot_bytes

    @property
    def minutes_left(self) -> float:
        return minutes_of_disk(self.path, self._info.shot_bytes * self._info.rate_hz)

    def stop(self) -> None:
        """End the session with the shots taken so far. The source runs on. Returns at once."""
        if self._end is None:
            self._end = self._ring.written

    def wait(self, timeout_s: float | None = None) -> bool:
        """Whether the session has been closed."""
        self._thread.join(timeout_s)
        return not self._thread.is_alive()

    def _run(self) -> None:
        try:
            with keep.running(on_fail="pass") as awake:
                self.keeps_awake = bool(awake.active)
                self._record()
            run = self._writer.record.run
            self._writer.close(run.reason or FinishReason.STOPPED, run.message)
            return
        except LabgiError as error:
            cause = str(error)
        except OSError as error:
            full = error.errno in (errno.ENOSPC, errno.EDQUOT)
            cause = "The disk is full. Free some space." if full else f"Writing failed: {error.strerror}."
        except Exception as error:
            _log.exception("The recorder failed")
            cause = f"The recorder failed unexpectedly: {error!r}."
        self.error = f"{cause} {self.path} holds the first {self.shots:,} shots."
        with suppress(OSError):  # the last commit stands without it
            self._writer.close(FinishReason.FAILED, cause)
        if not self._ring.closed:
            self._source.stop(self.error)

    def _record(self) -> None:
        block = max(1, min(CHUNK_BYTES // self._info.shot_bytes, self._ring.capacity // 8))
        with self._ring.reader("recorder", self._first_position()) as reader:
            committed = time.monotonic()
            while not reader.finished and (self._end is None or reader.position < self._end):
                most = block if self._end is None else min(block, self._end - reader.position)
                try:
                    shots = reader.read(most, COMMIT_S / 4, at_least=most)
                except LabgiError:
                    self._commit()
                    raise
                self._writer.append(shots)
                if time.monotonic() - committed > COMMIT_S:
                    committed = time.monotonic()
                    self._commit()
                    if not self.minutes_left:
                        raise OSError(errno.ENOSPC, "No space left")
            self._commit()

    def _first_position(self) -> int:
        ring = self._ring
        if self._start is not None:
            return self._start
        if ring.closed:
            return ring.oldest
        # The very oldest shots would be overwritten before they were copied.
        return max(0, ring.written - ring.capacity * 3 // 4)

    def _commit(self) -> None:
        record, status = self._writer.record, self._source.status
        record.notes = self.notes
        # After a restart, the source speaks of its next run.
        if self._source.ring is self._ring and status.shots >= record.run.shots:
            record.run = status
            self._writer.calibrate(self._source.calibration)
        self._writer.commit()

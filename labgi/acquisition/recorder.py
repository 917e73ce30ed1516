"""The thread that writes a ring's shots to a session, and loses none."""

import errno
import logging
import queue
import shutil
import threading
import time
from contextlib import suppress
from pathlib import Path

from wakepy import keep

from labgi.acquisition.settings_history import SettingsHistory
from labgi.acquisition.source import Source
from labgi.data.errors import LabgiError, translated
from labgi.data.runs import FinishReason
from labgi.data.shots import Shots
from labgi.sessions.chunks import CHUNK_BYTES
from labgi.sessions.layout import SettingsChange
from labgi.sessions.writer import SessionWriter

COMMIT_S = 0.25  # with the time that a commit takes, well inside the second that a crash may cost
BUFFER_BYTES = 256 * 2**20  # of shots between the ring and the disk, at most
RESERVE_BYTES = 64 * 2**20  # left free, for closing the session and for the rest of the computer

_log = logging.getLogger(__name__)


def minutes_of_disk(folder: Path, bytes_per_s: float) -> float:
    existing = next(each for each in (folder.absolute(), *folder.absolute().parents) if each.exists())
    return max(0, shutil.disk_usage(existing).free - RESERVE_BYTES) / bytes_per_s / 60


class Recorder:
    """Records a started source from ring position `start`, until its run ends or `stop` is called.

    With `start` None it begins with the oldest shots that the ring can spare. If it cannot keep up, or the
    disk fills, it stops the source with an error, and the session stays good. `history` has the settings of
    the shots that were taken before the recorder was made.
    """

    _end: int | None
    _waiting: queue.Queue[Shots | Exception | None]  # None follows the last shots

    def __init__(
        self,
        source: Source,
        path: Path,
        notes: str = "",
        start: int | None = 0,
        history: SettingsHistory | None = None,
    ) -> None:
        self.path, self.notes = path, notes
        self.error: str | None = None
        self.keeps_awake: bool | None = None  # known once the thread has asked the system
        self._source, self._ring, self._info = source, source.ring, source.info
        self.pixel_size_um = self._info.pixel_size_um  # like the notes, it can be changed until the end
        self._history = history or SettingsHistory(source)
        self._start, self._end = self._first_position(start), None
        self._block = max(1, min(CHUNK_BYTES // self._info.shot_bytes, self._ring.capacity // 8))
        # Shots wait here while the disk is busy, and above all during the syncs that create the session.
        self._waiting = queue.Queue(max(1, BUFFER_BYTES // (self._block * self._info.shot_bytes)))
        self._triggers: tuple[int, int] | None = None  # the first and the last that were written
        self._abandoned = threading.Event()
        self._reading = threading.Thread(target=self._read, name="labgi recorder's reader")
        self._reading.start()
        try:
            with translated():
                if not minutes_of_disk(path.parent, 1):
                    raise LabgiError(
                        f"The disk of {path} is full. Free some space, or choose another folder."
                    )
                info = self._history.info_at(self._start)
                self._writer = SessionWriter(path, info, source.calibration, source.sequence, notes)
        except BaseException:
            self._stop_reading()
            raise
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
        finally:
            self._stop_reading()
        self.error = f"{cause} {self.path} holds the first {self.shots:,} shots."
        with suppress(OSError):  # the last commit stands without it
            self._writer.close(FinishReason.FAILED, cause)
        if not self._ring.closed:
            self._source.stop(self.error)

    def _read(self) -> None:
        try:
            with self._ring.reader("recorder", self._start) as reader:
                while not (reader.finished or self._abandoned.is_set()):
                    most = self._block if self._end is None else min(self._block, self._end - reader.position)
                    if most <= 0:
                        break
                    self._waiting.put(reader.read(most, COMMIT_S / 4, at_least=most))
                    self._history.note()
        except Exception as error:
            self._waiting.put(error)
        else:
            self._waiting.put(None)

    def _stop_reading(self) -> None:
        self._abandoned.set()
        while self._reading.is_alive():
            with suppress(queue.Empty):
                self._waiting.get(timeout=0.01)

    def _record(self) -> None:
        committed = time.monotonic()
        while isinstance(shots := self._waiting.get(), Shots):
            if len(shots) and not self._writer.appended:
                self._keep_truth(int(shots.trigger[0]))
            if len(shots):
                self._triggers = (self._triggers or (int(shots.trigger[0]),))[0], int(shots.trigger[-1])
            self._writer.append(shots)
            if time.monotonic() - committed > COMMIT_S:
                committed = time.monotonic()
                self._commit()
                if not self.minutes_left:
                    raise OSError(errno.ENOSPC, "No space left")
        self._commit()
        if shots is not None:
            raise shots

    def _keep_truth(self, trigger: int) -> None:
        if self._info.kind == "ghost" and (bench := getattr(self._source, "bench", None)) is not None:
            self._writer.keep_truth(bench.truth(trigger))

    def _first_position(self, start: int | None) -> int:
        ring = self._ring
        if start is not None:
            return start
        if ring.closed:
            return ring.oldest
        # The very oldest shots would be overwritten before they were copied.
        return max(0, ring.written - ring.capacity * 3 // 4)

    def _commit(self) -> None:
        record, status = self._writer.record, self._source.status
        record.notes, record.pixel_size_um = self.notes, self.pixel_size_um
        # After a restart, the source speaks of its next run.
        if self._source.ring is self._ring and status.shots >= record.run.shots:
            record.run = status
            self._writer.calibrate(self._source.calibration)
        changes = self._history.changes(self._start, self._start + self._writer.appended)
        record.changes = [SettingsChange(first_shot=shot, values=values) for shot, values in changes]
        for reference in self._history.references(*self._triggers) if self._triggers else ():
            if all(reference.comparison != each.comparison for each in record.references):
                self._writer.keep_reference(reference)
        self._writer.commit()

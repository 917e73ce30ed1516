"""Writing a session so that it is valid at every moment."""

import shutil
import time
from contextlib import suppress
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labgi import __version__
from labgi.data.calibration import Calibration
from labgi.data.errors import LabgiError
from labgi.data.runs import FinishReason, SourceInfo
from labgi.data.shots import Shots
from labgi.sessions.checksums import ChecksumWriter, crc32
from labgi.sessions.chunks import CHUNK_BYTES, Appender, write_array
from labgi.sessions.layout import (
    PATTERN_STACK,
    TIME,
    TRIGGER,
    TRUTH,
    Record,
    StoredCalibration,
    StoredReference,
    write_record,
)
from labgi.sessions.references import Reference
from labgi_drivers.channels import Channel
from labgi_models.atomic import partial_name, sync_folder, with_retries
from labgi_models.optics.patterns import PatternSequence


def check_new_session(path: Path) -> None:
    if path.exists():
        raise LabgiError(f"{path} already exists, and a session is never overwritten. Choose another name.")


class SessionWriter:
    """Shots are appended, and count once `commit` has synced them. `record` is saved with each commit."""

    def __init__(
        self,
        path: Path,
        info: SourceInfo,
        calibration: Calibration,
        sequence: PatternSequence | None = None,
        notes: str = "",
        chunk_shots: int = 4096,
    ) -> None:
        check_new_session(path)
        self.record = Record(
            labgi_version=__version__,
            simulated=info.simulated,
            notes=notes,
            pixel_size_um=info.pixel_size_um,
            channels=list(info.channels),
            source=info,
        )
        self.appended = 0
        self._calibration: Calibration | None = None
        self._reference: Reference | None = None
        self._stored: dict[str, tuple[NDArray[Any], str]] = {}
        # Built under another name, so that a crash leaves a session or nothing.
        self.path = partial_name(path)
        self.path.mkdir(parents=True)
        try:
            channels = {TRIGGER: Channel((), "int64"), TIME: Channel((), "float64"), **info.channels}
            self._arrays = {
                name: Appender(self.path / name, each.shape, each.dtype, chunk_shots)
                for name, each in channels.items()
            }
            self._checksums = ChecksumWriter(self.path, len(self._arrays))
            self._appenders = [*self._arrays.values(), self._checksums.appender]
            if sequence is not None:
                self._store_sequence(sequence)
            self.calibrate(calibration)
            self.commit()
            check_new_session(path)
            with_retries(lambda: self.path.rename(path))
        except BaseException:
            shutil.rmtree(self.path, ignore_errors=True)
            raise
        self.path = path
        sync_folder(path.parent)
        for appender in self._appenders:
            appender.array = replace(appender.array, folder=path / appender.array.folder.name)

    def append(self, shots: Shots) -> None:
        columns = {TRIGGER: shots.trigger, TIME: shots.time_s, **shots.channels}
        block = max(1, CHUNK_BYTES // self.record.source.shot_bytes)  # so that no span is long to check
        for start in range(0, len(shots), block):
            rows = [
                np.ascontiguousarray(columns[name][start : start + block], appender.array.dtype)
                for name, appender in self._arrays.items()
            ]
            for appender, values in zip(self._arrays.values(), rows, strict=True):
                appender.append(values)
            self._checksums.add(rows)
        self.appended += len(shots)

    def calibrate(self, calibration: Calibration) -> None:
        """Keep the calibration, if it is a new one. The earlier ones stay."""
        if calibration is self._calibration:
            return
        values, arrays = calibration.to_record()
        for name, array in arrays.items():
            if name not in self._stored or self._stored[name][0] is not array:
                stored_as = f"{name}_{len(self.record.calibrations)}"
                self._write_array(stored_as, array)
                self._stored[name] = array, stored_as
        names = {name: self._stored[name][1] for name in arrays}
        self.record.calibrations.append(
            StoredCalibration(first_shot=self.appended, values=values, arrays=names)
        )
        self._calibration = calibration

    def keep_reference(self, reference: Reference) -> None:
        """Add an ESPI reference. Frames that the last one had too are stored once."""
        stored = self.record.references
        if self._reference is not None and reference.frames is self._reference.frames:
            names = stored[-1].arrays
        else:
            names = [f"reference_{len(stored)}_{step}" for step in range(len(reference.frames))]
            for name, frame in zip(names, reference.frames, strict=True):
                self._write_array(name, frame)
        stored.append(StoredReference(comparison=reference.comparison, arrays=names))
        self._reference = reference

    def keep_truth(self, truth: NDArray[np.float32]) -> None:
        self._write_array(TRUTH, truth.reshape(-1, *truth.shape[-2:]))

    def commit(self) -> None:
        self._checksums.end_span()
        for appender in self._appenders:
            appender.sync()
        self._save(self.appended, self._checksums.appender.rows)

    def close(self, reason: FinishReason, message: str = "") -> None:
        """Say how the recording ended. Shots that were not committed are left out."""
        for appender in self._appenders:
            with suppress(OSError):  # only uncommitted rows can still be unwritten
                appender.close()
        self.record.ended, self.record.message = reason.value, message
        spans = self.record.checked_spans or 0
        self._save(self.record.shots, spans)
        self._checksums.appender.declare(spans)
        for appender in self._arrays.values():
            appender.declare(self.record.shots)

    def _save(self, shots: int, spans: int) -> None:
        counts = {"shots": shots, "checked_spans": spans, "updated_unix_s": time.time()}
        write_record(self.path, self.record.model_copy(update=counts))
        self.record.shots, self.record.checked_spans = shots, spans

    def _write_array(self, name: str, values: NDArray[Any]) -> None:
        write_array(self.path / name, values)
        self.record.array_checksums[name] = crc32(values)

    def _store_sequence(self, sequence: PatternSequence) -> None:
        settings = {each.name: getattr(sequence, each.name) for each in fields(sequence)}
        if (stack := settings.pop("stack")) is not None:
            self._write_array(PATTERN_STACK, stack)
        if not settings["balanced"]:  # the first readers of format 1 refuse a key that they do not know
            del settings["balanced"]
        self.record.sequence = settings

"""Reading a session, of any size, finished or still being written."""

import time
from collections.abc import Callable, Collection
from copy import deepcopy
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain, islice
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labgi.data.calibration import Calibration, PatternLookup
from labgi.data.errors import LabgiError, translated
from labgi.data.measurement import Measurement, measured, motion_clock, pairing_notices, shot_range
from labgi.data.shots import Shots
from labgi.data.stacks import BLOCK_BYTES, Stack
from labgi.sessions.checksums import Checksums, crc32
from labgi.sessions.chunks import MAX_ARRAY_BYTES, ChunkedArray
from labgi.sessions.layout import PATTERN_STACK, TIME, TRIGGER, TRUTH, Record, read_record, reading_session
from labgi.sessions.references import Reference
from labgi_drivers.channels import BUCKET, FRAME, OBJECT_FRAME, PATTERN
from labgi_models.optics.patterns import PatternSequence

SILENCE_S = 10.0  # a recorder commits several times a second, with or without new shots


def open_session(path: str | PathLike[str]) -> "Session":
    """Open a recorded session, finished or still being written.

    Args:
        path: The session's folder, such as "run.labgi".

    Returns:
        Its N raw shots: `frames` (N, H, W) in counts, read only where they are sliced, `buckets` (N,) in the
        detector's unit, `triggers` (N,) and `times_s` (N,). `measurement()` applies the calibration.
    """
    path = Path(path)
    return Session(path.parent if path.name == "zarr.json" else path)


class Session:
    """The shots that had been committed when it was opened or last refreshed."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._checksums = Checksums()
        self.refresh()

    def refresh(self) -> None:
        """Take in the shots recorded since."""
        with reading_session(self.path):
            record, self._arrays = self._open()
        self.record, self.info = record, record.source

    def __len__(self) -> int:
        return self.record.shots

    def __repr__(self) -> str:
        return f"Session({str(self.path)!r}, {len(self)} shots, {self.state})"

    @property
    def metadata(self) -> dict[str, Any]:
        """Settings, notes, losses and calibrations: the attributes of the Zarr group."""
        return self.record.model_dump(mode="json")

    @property
    def state(self) -> str:
        """One of completed, stopped, failed, recording, or interrupted (by a crash)."""
        silent = time.time() - self.record.updated_unix_s > SILENCE_S
        return self.record.ended or ("interrupted" if silent else "recording")

    @property
    def channels(self) -> dict[str, Stack]:
        """Everything recorded with each shot, raw, by name."""
        return dict(self._arrays)

    @property
    def frames(self) -> Stack:
        """The raw reference frames, or what the SLM showed if there was no reference camera."""
        return self.channels[FRAME] if FRAME in self._arrays else self._patterns(Calibration())

    @property
    def buckets(self) -> NDArray[np.float64]:
        """The raw readings of the detector, or the sums of a camera's bucket region."""
        if BUCKET in self._arrays:
            return self.channels[BUCKET][:]
        return self._buckets(Calibration(bucket_region=self.calibration.bucket_region), range(len(self)))

    @property
    def triggers(self) -> NDArray[np.int64]:
        """(N,), increasing, with a jump where shots were lost."""
        return self.channels[TRIGGER][:]

    @property
    def times_s(self) -> NDArray[np.float64]:
        """(N,), in seconds since the run began."""
        return self.channels[TIME][:]

    @property
    def calibration(self) -> Calibration:
        """The last one in use. It applies to every shot, since the shots are raw."""
        with reading_session(self.path):
            stored = self.record.calibrations[-1]
            return Calibration.from_record(
                stored.values, {name: self.array(folder) for name, folder in stored.arrays.items()}
            )

    @property
    def truth(self) -> NDArray[np.float32] | None:
        """A simulated object at the first shot, (H, W) or (3, H, W), before any region or binning.

        It is for scoring only. None for real data, and where the object was exchanged during the run.
        """
        exchanged = any("simulator.object" in change.values for change in self.record.changes)
        if exchanged or TRUTH not in self.record.array_checksums:
            return None
        colours = self.array(TRUTH)
        return colours[0] if len(colours) == 1 else colours

    @cached_property
    def sequence(self) -> PatternSequence | None:
        """The SLM's patterns, by number."""
        if (settings := self.record.sequence) is None:
            return None
        with reading_session(self.path):
            stack = self.array(PATTERN_STACK) if settings["kind"] == "stack" else None
            return PatternSequence(**{**settings, "shape": tuple(settings["shape"]), "stack": stack})

    @property
    def lookup(self) -> PatternLookup | None:
        return self.sequence.intensity if self.sequence else None

    @property
    def fixed_arrays(self) -> list[str]:
        """The names of the arrays that are not per shot: dark frames, a stack of patterns and the like."""
        names = {folder for each in self.record.calibrations for folder in each.arrays.values()}
        names |= {name for each in self.record.references for name in each.arrays}
        names |= {TRUTH} & self.record.array_checksums.keys()
        return sorted(names) + [PATTERN_STACK] * ((self.record.sequence or {}).get("kind") == "stack")

    def array(self, name: str) -> NDArray[Any]:
        """One of `fixed_arrays`."""
        with reading_session(self.path):
            array = ChunkedArray.open(self.path / name)
            if array.shape[0] * array.row_bytes > MAX_ARRAY_BYTES:
                raise LabgiError(f"{array.folder} declares a shape of {array.shape}. The session is damaged.")
            values = array.read(0, array.shape[0])
        if self.record.array_checksums.get(name) not in (None, crc32(values)):
            raise LabgiError(f"{array.folder} has changed since it was recorded. Copy the session again.")
        return values

    def reference(self, number: int) -> Reference:
        """One of the ESPI references that `record.references` lists, with its frames."""
        stored = self.record.references[number]
        frames = [self.array(name) for name in stored.arrays]
        if any(each.shape != self.frames.shape[1:] for each in frames):
            raise LabgiError(f"{self.path} is damaged: a reference has another size. Copy the session again.")
        return Reference(stored.comparison, np.array(frames, np.float32))

    def settings_at(self, shot: int) -> dict[str, dict[str, Any]]:
        """The rig's tables as they were at that shot, with whatever had been changed by then."""
        tables: dict[str, dict[str, Any]] = deepcopy(self.info.settings.get("rig", {}))
        for change in self.record.changes:
            for name, value in change.values.items() if change.first_shot <= shot else ():
                table, _, key = name.partition(".")
                tables.setdefault(table, {})[key] = value
        return tables

    @translated()
    def shots(self, start: int, stop: int, channels: Collection[str] | None = None) -> Shots:
        """Raw shots, with all channels or only those named."""
        names = [name for name in self.record.channels if channels is None or name in channels]
        trigger, time_s, *values = (self._arrays[name][start:stop] for name in (TRIGGER, TIME, *names))
        return Shots(trigger, time_s, dict(zip(names, values, strict=True)))

    def damage(self, progress: Callable[[float], object] | None = None) -> list[str]:
        """What is missing, cut short or changed, up to ten faults of each array.

        Only with `progress`, which is told the part done, is every shot read. Otherwise the last one is.
        """
        count, found = len(self), list[str]()
        step = max(1, 8 * BLOCK_BYTES // self.info.shot_bytes)
        with reading_session(self.path):
            arrays = {name: ChunkedArray.open(self.path / name) for name in self._arrays}
            faults = {
                name: [text for _, text in islice(each.faults(0, count), 10)] for name, each in arrays.items()
            }
            for start in range(0 if progress else max(0, count - 1), count, step):
                for name, known in faults.items():
                    known += islice(
                        self._checksums.damage(name, start, min(count, start + step)), 10 - len(known)
                    )
                if progress:
                    progress(start / count)
        for name in self.fixed_arrays:
            try:
                self.array(name)
            except LabgiError as error:
                found.append(str(error).partition(" Copy the session")[0])
        return list(dict.fromkeys([*chain(*faults.values()), *found]))

    def measurement(self, shots: slice = slice(None), calibration: Calibration | None = None) -> Measurement:
        """The patterns and buckets of these `shots`, under `calibration` or else the last one recorded."""
        if self.info.kind != "ghost":
            raise LabgiError(
                f"{self.path} is an ESPI session, with no buckets. Use `labgi phase` or `labgi denoise`."
            )
        if not len(self):
            raise LabgiError(f"{self.path} holds no shots.")
        rows, calibration = shot_range(shots, len(self)), calibration or self.calibration
        triggers = self.channels[TRIGGER][shots]
        notices = pairing_notices(self.record.run.gaps, triggers)
        origin = {
            "input": str(self.path),
            "simulated": self.record.simulated,
            "binning": calibration.binning,
            "pixel_size_um": (size := self.record.pixel_size_um) and size * calibration.binning,
            "calibration": calibration.to_record()[0],
        }
        patterns, buckets = self._patterns(calibration).part(rows), self._buckets(calibration, rows)
        basis = None
        if FRAME not in self._arrays and self.sequence and patterns.shape[1:] == self.sequence.image_shape:
            basis = self.sequence.basis(self.channels[PATTERN][shots])
        found = measured(
            patterns if basis is None else replace(basis, dtype=patterns.dtype),
            buckets,
            triggers,
            {name: each.part(rows) for name, each in self.channels.items()},
            calibration,
            self.frames.shape[1:],
        )
        time_s = motion_clock(self.channels[TIME][shots], self.record.simulated)
        return replace(found, notices=notices, origin=origin, lag=calibration.lag, time_s=time_s)

    def _open(self) -> tuple[Record, dict[str, Stack]]:
        """The record, and every array that has a row for each shot."""
        record = read_record(self.path)
        arrays = {name: ChunkedArray.open(self.path / name) for name in (TRIGGER, TIME, *record.channels)}
        for name, array in arrays.items():
            row = record.source.channels[name].shape if name in record.channels else ()
            if array.shape[0] < record.shots or array.shape[1:] != row:
                raise LabgiError(
                    f"{self.path} declares {record.shots:,} shots, but {name} has shape {array.shape}. "
                    "Copy the session again, once its recording has ended."
                )
        self._checksums.load(self.path, arrays, record.checked_spans, record.shots)
        return record, {
            name: Stack((record.shots, *array.shape[1:]), array.dtype, partial(self._checksums.read, name))
            for name, array in arrays.items()
        }

    def _patterns(self, calibration: Calibration) -> Stack:
        needed = {FRAME if FRAME in self._arrays else PATTERN}
        if calibration.registration is not None:
            needed.add(OBJECT_FRAME)
        return self._derived(needed, lambda shots: calibration.patterns(shots, self.lookup))

    def _buckets(self, calibration: Calibration, rows: range) -> NDArray[np.float64]:
        needed = {next(name for name in (BUCKET, OBJECT_FRAME, FRAME) if name in self._arrays)}
        return self._derived(needed, calibration.readings).part(rows)[:]

    def _derived(self, channels: set[str], derive: Callable[[Shots], NDArray[Any]]) -> Stack:
        """A stack computed from some channels, in blocks sized by what they take raw."""
        sample = derive(self.shots(0, 0, channels))
        raw_bytes = sum(each.nbytes for name, each in self.info.channels.items() if name in channels)
        block = max(1, 4 * BLOCK_BYTES // max(1, raw_bytes))

        def read(start: int, stop: int) -> NDArray[Any]:
            parts = [
                derive(self.shots(at, min(at + block, stop), channels)) for at in range(start, stop, block)
            ]
            return parts[0] if len(parts) == 1 else np.concatenate(parts)

        return Stack((len(self), *sample.shape[1:]), sample.dtype, read)

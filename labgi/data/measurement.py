"""Patterns with their buckets, ready for a reconstruction."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from io import BytesIO
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labgi.data.calibration import Calibration
from labgi.data.errors import LabgiError
from labgi.data.monitor import steadied
from labgi.data.notices import Notice
from labgi.data.runs import Gap
from labgi.data.stacks import Stack
from labgi_drivers.channels import CLIPPED, FRAME, MONITOR, OBJECT_FRAME
from labgi_models.optics.bases import BasisPatterns

_SHOWN_BUCKETS = 1000  # more would fill the plot solid


@dataclass(frozen=True, eq=False, repr=False)
class Measurement:
    """N shots, as `labgi.reconstruct` takes them. In a notebook it shows a pattern and the buckets.

    Attributes:
        patterns: (N, H, W). Those of a file or an SLM are read or computed only where they are sliced, and
            `patterns[:]` gives them all as an array.
        buckets: (N,) in the detector's unit, or (N, C) from a detector with several channels. NaN is a
            missing reading.
        triggers: (N,), the shots' increasing trigger numbers, with a jump where shots were lost.
        notices: What was inferred or is in doubt, each with a `code` and a `text`.
        origin: Where the shots came from, to be saved with each result.
        lag: In shots, if it was calibrated at the bench: `buckets[i + lag]` belongs to `patterns[i]`.
        object_frames: (N, H, W), of a camera in the object arm, for the estimator "frames".
        channels: From `labgi.acquire`, every raw channel by name, and "time_s". Otherwise empty.
        monitor: (N,), the laser's power in any unit, if a monitor read it.
        clipped: (N,), true where the detector was at its limit, if it says so.
        time_s: (N,), when each shot was taken, if there is a clock. A motion then follows it.
    """

    patterns: Stack | BasisPatterns | NDArray[Any]
    buckets: NDArray[np.float64]
    triggers: NDArray[np.int64]
    notices: tuple[Notice, ...] = ()
    origin: Mapping[str, Any] = field(default_factory=dict)
    lag: int | None = None
    object_frames: Stack | None = None
    channels: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    monitor: NDArray[np.float64] | None = None
    clipped: NDArray[np.bool_] | None = None
    time_s: NDArray[np.float64] | None = None

    @property
    def notes(self) -> tuple[str, ...]:
        """The sentences of `notices`."""
        return tuple(notice.text for notice in self.notices)

    def __len__(self) -> int:
        return len(self.buckets)

    def part(self, rows: range) -> "Measurement":
        """The shots in these rows."""
        if len(rows) == len(self):
            return self
        shots = slice(rows.start, rows.stop, rows.step)
        parts: dict[str, Any] = {"channels": {name: each[shots] for name, each in self.channels.items()}}
        for name in (each.name for each in fields(self)):
            match getattr(self, name):
                case Stack() as stack:
                    parts[name] = stack.part(rows)
                case BasisPatterns() as basis:
                    parts[name] = basis.take(shots)
                case np.ndarray() as array:
                    parts[name] = array[shots]
        return replace(self, **parts)

    def __repr__(self) -> str:
        _, rows, columns = self.patterns.shape
        shots = "simulated shots" if self.origin.get("simulated") else "shots"
        codes = f"; notices: {', '.join(notice.code for notice in self.notices)}" if self.notices else ""
        return f"Measurement({len(self):,} {shots} of {rows}×{columns}{codes})"

    def _repr_png_(self) -> bytes:
        from matplotlib.figure import Figure  # takes half a second to load

        figure, png, middle = Figure((7, 2.6), layout="constrained"), BytesIO(), len(self) // 2
        picture, trace = figure.subplots(1, 2, width_ratios=(1, 2))
        picture.imshow(self.patterns[middle], cmap="gray")  # a basis begins with a blank pattern
        picture.set(xticks=[], yticks=[], xlabel=f"Pattern {middle:,}")
        trace.plot(self.triggers[:_SHOWN_BUCKETS], self.buckets[:_SHOWN_BUCKETS], linewidth=0.7)
        trace.set(xlabel="Trigger", ylabel="Bucket")
        figure.suptitle(repr(self), fontsize="medium")
        figure.savefig(png, format="png")
        return png.getvalue()


def measured(
    patterns: Stack | BasisPatterns | NDArray[Any],
    readings: NDArray[np.float64],
    triggers: NDArray[np.int64],
    channels: Mapping[str, Stack | NDArray[Any]],
    calibration: Calibration,
    field_shape: tuple[int, ...] | None,
) -> Measurement:
    """A bench's shots, with what its monitor, its object camera and its detector's limit add to them.

    `field_shape` is that of the patterns before any region or binning. Without it there are no object frames.
    """
    power = seen = clipped = None
    if MONITOR in channels:
        power = calibration.power(channels[MONITOR][:])
        readings = readings if FRAME in channels else steadied(readings, power)
    if OBJECT_FRAME in channels and field_shape is not None:
        raw = frames if isinstance(frames := channels[OBJECT_FRAME], Stack) else Stack.of(frames)
        seen = calibration.object_frames(raw, field_shape, patterns.shape[1:])
    if CLIPPED in channels:
        flags = channels[CLIPPED][:]
        clipped = np.asarray(flags.any(tuple(range(1, flags.ndim))))
    return Measurement(patterns, readings, triggers, object_frames=seen, monitor=power, clipped=clipped)


def pairing_notices(gaps: Iterable[Gap], triggers: NDArray[np.int64]) -> tuple[Notice, ...]:
    """One for each of a run's gaps whose doubtful shots are among these."""
    return tuple(
        Notice("doubtful_pairing", f"Triggers {gap.start}:{gap.stop} may be wrongly paired: {gap.reason}")
        for gap in gaps
        if gap.kept and gap.start <= triggers[-1] and gap.stop > triggers[0]
    )


def motion_clock(time_s: NDArray[np.float64], is_simulated: bool) -> NDArray[np.float64] | None:
    """A run's times, if a motion can follow them. A simulated object moves with the triggers instead."""
    return time_s if not is_simulated and (np.diff(time_s) > 0).all() else None


def shot_range(shots: slice, count: int) -> range:
    rows = range(count)[shots]
    if not rows:
        raise LabgiError(f"That range holds none of the {count:,} shots. Choose one within 0:{count}.")
    return rows

"""What a camera, a bucket detector, a shot clock, a modulator and an analog output must do.

Rules for every device:

- Its constructor only stores its frozen settings. One thread makes every later call, `open` to `close`.
- `open` applies the settings and returns them as read back. `close` releases everything, is safe after a
  failed `open` or an unplugging, may be repeated, and never raises. A closed device can be opened again.
- Every wait has a time limit, and every expected failure is a `DeviceError`.
- A sensor declares its channels when it opens, and returns them by name. See `labgi_drivers.channels`.
- It reports only its own counter and its own time. Pairing is not its job.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, Literal, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from labgi_drivers.channels import FRAME, Channel

Trigger = Literal["clock", "camera", "software", "free"]
"""What starts an exposure: a wire from the shot clock (the rig's own, or an external one), a wire from the
reference camera's exposure output, a call of `trigger()`, or the device's own timer."""

DeviceKind = Literal["camera", "detector", "clock", "modulator", "output"]
Settings = TypeVar("Settings")


@dataclass(frozen=True, slots=True)
class Timing:
    """The timing that all devices of a rig share."""

    rate_hz: float  # when shots are fired one at a time, an upper limit
    exposure_us: float  # cameras expose, and detectors average, for this long after each trigger


@dataclass(frozen=True, kw_only=True)
class DeviceInfo:
    name: str  # for messages: model and serial number
    settings: Mapping[str, Any] = field(default_factory=dict)  # as read back; JSON values only


@dataclass(frozen=True, kw_only=True)
class SensorInfo(DeviceInfo):
    channels: Mapping[str, Channel]  # what each of its records holds, by name
    trigger: Trigger
    max_rate_hz: float | None = None
    rate_hz: float | None = None  # where it runs free
    timestamps: bool = False  # whether `Records.times_s` is given; only for a clock that never wraps
    id_period: int | None = None  # ids repeat after this many records: 65535 on GigE
    first_id: int | None = None  # the id of the first record after `start`, where that is known


@dataclass(frozen=True, kw_only=True)
class CameraInfo(SensorInfo):
    """Its channels include "frame". A camera can miss a trigger, which only its timestamps show."""

    bit_depth: int  # pixels run from 0 to 2**bit_depth - 1
    own_ids: bool = True  # False where its ids count the frames that arrived, and so hide a lost one

    @property
    def shape(self) -> tuple[int, ...]:
        return self.channels[FRAME].shape


@dataclass(frozen=True, kw_only=True)
class DetectorInfo(SensorInfo):
    """Its channels include "bucket". A detector counts every trigger that reaches it."""

    first_id: int | None = 0
    limits: tuple[float, float] | None = None  # where the bucket clips, in its unit; None if it never does


@dataclass(frozen=True, kw_only=True)
class ClockInfo(DeviceInfo):
    rate_hz: float  # after the card's rounding


@dataclass(frozen=True, kw_only=True)
class ModulatorInfo(DeviceInfo):
    shape: tuple[int, int]  # the largest pattern that fits, in macro-pixels
    settle_ms: float = 0.0  # the sequencer waits this long between `show` and the shot
    refresh_hz: float | None = None  # exposures are rounded up to whole periods of it


@dataclass(frozen=True, kw_only=True)
class SequenceModulatorInfo(ModulatorInfo, ClockInfo):
    capacity: int  # the most patterns that its memory holds


@dataclass(frozen=True, kw_only=True)
class ExternalModulatorInfo(DeviceInfo):
    """A modulator that other software runs. It repeats the rig's patterns, and sends a trigger with each."""

    cycle_start: Literal["sync", "data"]  # what shows the first pattern: the "sync" channel, or the buckets


@dataclass(frozen=True, kw_only=True)
class OutputInfo(DeviceInfo):
    limits_v: tuple[float, float]


@dataclass(frozen=True, slots=True)
class Records:
    """A sensor's answers to N triggers, oldest first. The arrays belong to the caller.

    Attributes:
        ids: (N,), the device's own count of its exposures, wraps included. A lost record leaves a jump.
        channels: For each channel that the device declared, an array (N, *shape) of the declared type.
        times_s: (N,), in seconds on the device's own clock, if it declared timestamps.
    """

    ids: NDArray[np.int64]
    channels: Mapping[str, NDArray[Any]]
    times_s: NDArray[np.float64] | None = None

    def __len__(self) -> int:
        return len(self.ids)


class Levels(Protocol):
    """Patterns (N, h, w) of uint8, computed where they are sliced. An array will do."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, patterns: slice, /) -> NDArray[np.uint8]: ...


class Device(Protocol):
    def open(self, timing: Timing) -> DeviceInfo: ...

    def close(self) -> None: ...


class Sensor(Device, Protocol):
    """A device that gives one record for each trigger."""

    def open(self, timing: Timing) -> SensorInfo: ...

    def start(self) -> None:
        """Discard anything waiting, and return once the next trigger will be answered."""

    def trigger(self) -> None:
        """Begin one exposure. Called only where the trigger is "software"."""

    def read(self, timeout_s: float) -> Records:
        """Return what has arrived as soon as there is any, or an empty block after `timeout_s` (0: at once).

        Raises `DataLostError` where records were lost without a trace in the device's counter.
        """

    def stop(self) -> None: ...


class Camera(Sensor, Protocol):
    def open(self, timing: Timing) -> CameraInfo: ...


class Detector(Sensor, Protocol):
    def open(self, timing: Timing) -> DetectorInfo: ...


class Clock(Device, Protocol):
    """The one source of triggers. `fire` may be called whenever the pulse train is not running."""

    def open(self, timing: Timing) -> ClockInfo: ...

    def start(self) -> None:
        """Begin the pulse train. Its first pulse leaves during this call."""

    def stop(self) -> None: ...

    def fire(self) -> None:
        """Send exactly one pulse, during this call."""


class Modulator(Device, Protocol):
    def open(self, timing: Timing) -> ModulatorInfo: ...

    def show(self, levels: NDArray[np.uint8], timeout_s: float) -> None:
        """Return once the pattern is confirmed on the panel, without waiting for it to settle.

        `levels` is (h, w) in macro-pixels. Level L transmits L/255, or delays the light by 2πL/255.
        """


class SequenceModulator(Clock, Protocol):
    """A modulator, such as a DMD, that plays patterns from its own memory and is itself the shot clock.

    Each `start` begins at the first pattern, and sends one pulse with each. After the last comes the first.
    """

    def open(self, timing: Timing) -> SequenceModulatorInfo: ...

    def load(self, levels: Levels) -> None:
        """Store the patterns (N, h, w), whose levels are those of `Modulator.show`."""


class ExternalModulator(Device, Protocol):
    def open(self, timing: Timing) -> ExternalModulatorInfo: ...


class AnalogOutput(Device, Protocol):
    """Drives a phase-stepping piezo."""

    def open(self, timing: Timing) -> OutputInfo: ...

    def write(self, volts: float) -> None:
        """Raises `DeviceError` outside `limits_v`."""


@dataclass(frozen=True)
class Driver(Generic[Settings]):
    """One entry of the table of drivers. Use the subclass for its kind of device, which mypy then checks.

    Attributes:
        settings: A frozen dataclass of the keys that a rig file may give. A ValueError from it refuses them.
        create: Makes the unopened device from those settings. Usually it is the device's class.
        simulated: Whether its data is made up. Runs and sessions with such a device are marked as simulated.
    """

    kind: ClassVar[DeviceKind]
    settings: type[Settings]
    create: Callable[[Settings], Device]
    simulated: bool = False


@dataclass(frozen=True)
class CameraDriver(Driver[Settings]):
    kind = "camera"
    create: Callable[[Settings], Camera]


@dataclass(frozen=True)
class DetectorDriver(Driver[Settings]):
    kind = "detector"
    create: Callable[[Settings], Detector]


@dataclass(frozen=True)
class ClockDriver(Driver[Settings]):
    kind = "clock"
    create: Callable[[Settings], Clock]


@dataclass(frozen=True)
class ModulatorDriver(Driver[Settings]):
    kind = "modulator"
    create: Callable[[Settings], Modulator | SequenceModulator | ExternalModulator]


@dataclass(frozen=True)
class OutputDriver(Driver[Settings]):
    kind = "output"
    create: Callable[[Settings], AnalogOutput]

"""The simulated devices. Like real ones, each reports only its own counter and its own time."""

import time
from collections import deque
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from labgi.rig import Rig
from labgi_drivers.channels import BUCKET, CLIPPED, FRAME, MONITOR, frame_channel, voltage_channels
from labgi_drivers.errors import DataLostError, DeviceError
from labgi_drivers.protocols import (
    CameraDriver,
    CameraInfo,
    ClockDriver,
    ClockInfo,
    DetectorDriver,
    DetectorInfo,
    ModulatorDriver,
    ModulatorInfo,
    OutputDriver,
    OutputInfo,
    Records,
    Timing,
    Trigger,
)
from labgi_models.optics.patterns import PatternSequence

if TYPE_CHECKING:
    from labgi.simulator.bench import Bench
    from labgi.simulator.optics import Light

Parts = tuple[NDArray[Any], ...]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NotNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
_POLL_S = 0.008  # rendering is cheaper in batches
_BUFFERED_BLOCKS = 256  # a real device's buffer is bounded too, and loses what is not read
_CLOCK_ERROR = 1 + 5e-5  # of a camera's quartz


@dataclass(frozen=True, slots=True)
class CameraSettings:
    trigger: Trigger = "clock"
    bit_depth: Annotated[int, Field(ge=8, le=16)] = 12
    gain_db: Annotated[float, Field(ge=-40, le=40)] = 0.0
    full_well_e: Positive = 10_000.0
    read_noise_e: NotNegative = 5.0
    black_level: Annotated[float, Field(ge=0, lt=1)] = 0.002  # of full scale
    hot_pixels: Annotated[int, Field(ge=0, le=64)] = 0
    max_rate_hz: Positive = 5000.0
    timestamps: bool = True
    id_period: Annotated[int, Field(ge=16)] = 65535  # as on GigE


@dataclass(frozen=True, slots=True)
class DetectorSettings:
    trigger: Trigger = "clock"
    gain_v: Annotated[float, Field(allow_inf_nan=False)] = 80.0  # for a field filled with a brightness of 1
    offset_v: Annotated[float, Field(allow_inf_nan=False)] = 0.05
    noise_v: NotNegative = 0.002
    photons_per_v: Positive = 1e6
    range_v: Positive = 10.0
    monitor: bool = False


@dataclass(frozen=True, slots=True)
class ClockSettings:
    pass


@dataclass(frozen=True, slots=True)
class ModulatorSettings:
    settle_ms: NotNegative = 2.0
    refresh_hz: Positive = 1000.0


@dataclass(frozen=True, slots=True)
class PiezoSettings:
    range_v: Positive = 10.0


class SimulatedDevice:
    bench: "Bench"

    def __init__(self, settings: Any) -> None:
        self.settings = settings

    def new_bench(self, rig: Rig, sequence: PatternSequence | None) -> "Bench":
        from labgi.simulator.bench import Bench  # needs torch, which reading a rig file does not

        return Bench(rig, sequence)

    def connect(self, bench: "Bench", role: str) -> None:
        self.bench, self.role = bench, role
        self.name = f"Simulated {role.replace('_', ' ')}"

    def close(self) -> None:
        pass

    def _working(self) -> bool:
        """False while stalled."""
        if self.bench.faults.unplugged == self.role:
            raise DeviceError(f"{self.name} is unplugged. Plug it in, then start again.")
        return self.bench.faults.stalled != self.role

    def _described(self) -> dict[str, Any]:
        self._working()
        return {"name": self.name, "settings": asdict(self.settings)}


class SimulatedSensor(SimulatedDevice):
    """What cameras and detectors share: arming, a bounded buffer, and reading."""

    def _open(self, timing: Timing) -> None:
        self.wire: Trigger = self.settings.trigger
        self._timing = timing
        self._armed = False
        self._count = 0
        self._waiting: deque[Parts] = deque(maxlen=_BUFFERED_BLOCKS)
        seeds = [self.bench.settings.seed, len(self.role)]
        self._noise, self._luck = np.random.default_rng(seeds).spawn(2)
        with self.bench.lock:
            self.bench.sensors[self.role] = self
            self.bench.exposure_s = timing.exposure_us / 1e6

    def sense(self, light: "Light") -> Parts:
        raise NotImplementedError

    def receive(
        self, signal: Parts, times_s: NDArray[np.float64], triggered: NDArray[np.bool_]
    ) -> NDArray[np.bool_]:
        """Take the pulses that reach this device, and say which it exposed."""
        raise NotImplementedError

    def start(self) -> None:
        self._working()
        with self.bench.lock:
            self._waiting.clear()
            self._count, self._armed = 0, True
            if self.wire == "free":
                self.bench.start_pulses(self._timing.rate_hz)

    def trigger(self) -> None:
        self._working()
        self.bench.trigger(self.role)

    def stop(self) -> None:
        self._armed = False
        if self.wire == "free":
            self.bench.stop_pulses()

    def close(self) -> None:
        with self.bench.lock:
            if self.bench.sensors.pop(self.role, None):
                self.stop()

    def _arrived(self, timeout_s: float) -> Parts | None:
        deadline = time.perf_counter() + timeout_s
        while True:
            self._working()
            if not self._waiting:
                if (left_s := deadline - time.perf_counter()) > 0 and self.bench.late_s < _POLL_S:
                    time.sleep(min(left_s, _POLL_S))
                self.bench.advance()
            if blocks := [self._waiting.popleft() for _ in range(len(self._waiting))]:
                return (
                    blocks[0] if len(blocks) == 1 else tuple(map(np.concatenate, zip(*blocks, strict=True)))
                )
            if time.perf_counter() >= deadline:
                return None

    def _listening(self) -> bool:
        return self._armed and self.role not in (self.bench.faults.stalled, self.bench.faults.unplugged)


class SimulatedCamera(SimulatedSensor):
    settings: CameraSettings

    def open(self, timing: Timing) -> CameraInfo:
        described, settings = self._described(), self.settings
        self._open(timing)
        channel = frame_channel(self.bench.frame_shape, settings.bit_depth)
        self._dtype = np.dtype(channel.dtype)
        self._black = np.full(self.bench.frame_shape, settings.black_level, np.float32)
        self._black.flat[self._luck.choice(self._black.size, settings.hot_pixels, replace=False)] = 0.4
        return CameraInfo(
            **described,
            channels={FRAME: channel},
            bit_depth=settings.bit_depth,
            trigger=settings.trigger,
            max_rate_hz=settings.max_rate_hz,
            rate_hz=timing.rate_hz if settings.trigger == "free" else None,
            timestamps=settings.timestamps,
            id_period=settings.id_period,
            first_id=1,
        )

    def sense(self, light: "Light") -> Parts:
        settings, full_scale = self.settings, 2**self.settings.bit_depth - 1
        seen = (light.reference if self.role == "camera" else light.transmitted).numpy()
        electrons = seen * np.float32(settings.full_well_e * self._timing.exposure_us / 1000)
        # Shot noise in its Gaussian limit, which holds wherever it stands above the read noise.
        noise = self._noise.standard_normal(seen.shape, np.float32)
        noise *= np.sqrt(electrons + np.float32(settings.read_noise_e**2))
        electrons += noise
        electrons *= np.float32(10 ** (settings.gain_db / 20) / settings.full_well_e * full_scale)
        electrons += self._black * full_scale + 0.5
        return (electrons.clip(0, full_scale, out=electrons).astype(self._dtype),)

    def receive(
        self, signal: Parts, times_s: NDArray[np.float64], triggered: NDArray[np.bool_]
    ) -> NDArray[np.bool_]:
        faults, luck = self.bench.faults, self._luck.random((len(times_s), 3))
        exposed = triggered & self._listening()
        if self.wire != "free":
            exposed &= luck[:, 0] >= faults.missed_triggers
        counts = self._count + exposed.cumsum()
        self._count = int(counts[-1])
        sent = exposed & (luck[:, 1] >= faults.dropped_frames)
        if sent.any():
            ids = (counts[sent] - 1) % self.settings.id_period + 1
            stamps_s = (times_s[sent] + 2e-6 * luck[sent, 2]) * _CLOCK_ERROR
            self._waiting.append((signal[0] if sent.all() else signal[0][sent], ids, stamps_s))
        return exposed

    def read(self, timeout_s: float) -> Records:
        nothing = np.zeros((0, *self.bench.frame_shape), self._dtype), np.zeros(0, np.int64), np.zeros(0)
        pixels, ids, stamps_s = self._arrived(timeout_s) or nothing
        return Records(ids, {FRAME: pixels}, stamps_s if self.settings.timestamps else None)


class SimulatedDetector(SimulatedSensor):
    settings: DetectorSettings

    def open(self, timing: Timing) -> DetectorInfo:
        described, settings = self._described(), self.settings
        self._open(timing)
        limits = (-settings.range_v, settings.range_v)
        self._channels = voltage_channels(settings.monitor)
        return DetectorInfo(**described, channels=self._channels, trigger=settings.trigger, limits=limits)

    def start(self) -> None:
        self._taken = 0
        super().start()

    def sense(self, light: "Light") -> Parts:
        settings = self.settings
        volts = settings.gain_v * light.transmitted.mean((1, 2)).double().numpy()
        noise = self._noise.standard_normal((2, len(volts)))
        volts += settings.offset_v + noise[0] * np.sqrt(
            settings.noise_v**2 + abs(volts) / settings.photons_per_v
        )
        monitor = 2.0 * light.power.double().numpy() + noise[1] * settings.noise_v / 10
        return volts.clip(-settings.range_v, settings.range_v), abs(volts) >= settings.range_v, monitor

    def receive(
        self, signal: Parts, times_s: NDArray[np.float64], triggered: NDArray[np.bool_]
    ) -> NDArray[np.bool_]:
        exposed = triggered & self._listening()
        if exposed.any():
            self._count += int(exposed.sum())
            self._waiting.append((*(part[exposed] for part in signal), np.array([self._count])))
        return exposed

    def read(self, timeout_s: float) -> Records:
        nothing = np.zeros(0), np.zeros(0, bool), np.zeros(0), np.array([self._taken])
        bucket, clipped, monitor, counts = self._arrived(timeout_s) or nothing
        first, self._taken = self._taken, self._taken + len(bucket)
        if counts[-1] != self._taken or 0 < self.bench.faults.overflow_shots < self._taken:
            raise DataLostError(f"The buffer of {self.name} overflowed.")
        values = {BUCKET: bucket, CLIPPED: clipped, MONITOR: monitor}
        return Records(np.arange(first, self._taken), {name: values[name] for name in self._channels})


class SimulatedClock(SimulatedDevice):
    def open(self, timing: Timing) -> ClockInfo:
        self._rate_hz = timing.rate_hz
        return ClockInfo(**self._described(), rate_hz=timing.rate_hz)

    def start(self) -> None:
        if self._working():
            self.bench.start_pulses(self._rate_hz)

    def fire(self) -> None:
        if self._working():
            self.bench.fire()

    def stop(self) -> None:
        self.bench.stop_pulses()

    def close(self) -> None:
        self.stop()


class SimulatedModulator(SimulatedDevice):
    settings: ModulatorSettings

    def open(self, timing: Timing) -> ModulatorInfo:
        return ModulatorInfo(**self._described(), shape=self.bench.shape, **asdict(self.settings))

    def show(self, levels: NDArray[np.uint8], timeout_s: float) -> None:
        if not self._working():
            time.sleep(timeout_s)
            raise DeviceError(f"{self.name} did not confirm a pattern. Check its cable, then start again.")
        if levels.ndim != 2 or np.greater(levels.shape, self.bench.shape).any():
            raise DeviceError(
                f"A pattern of {levels.shape} does not fit on {self.name}. Choose a smaller one."
            )
        self.bench.panel.show(levels, self.bench.settings)


class SimulatedPiezo(SimulatedDevice):
    settings: PiezoSettings

    def open(self, timing: Timing) -> OutputInfo:
        return OutputInfo(**self._described(), limits_v=(-self.settings.range_v, self.settings.range_v))

    def write(self, volts: float) -> None:
        if not abs(volts) <= self.settings.range_v:
            raise DeviceError(
                f"{volts:g} V is beyond the ±{self.settings.range_v:g} V of {self.name}. "
                "Lower volts_per_turn or start_v in [stepping]."
            )
        if self._working():
            self.bench.piezo_v = volts


DRIVERS = (
    CameraDriver(CameraSettings, SimulatedCamera, simulated=True),
    DetectorDriver(DetectorSettings, SimulatedDetector, simulated=True),
    ClockDriver(ClockSettings, SimulatedClock, simulated=True),
    ModulatorDriver(ModulatorSettings, SimulatedModulator, simulated=True),
    OutputDriver(PiezoSettings, SimulatedPiezo, simulated=True),
)

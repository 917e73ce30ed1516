"""The simulated devices. Like real ones, each reports only its own counter and its own time."""

import math
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from labgi.simulator.base import NotNegative, Parts, Positive, Pulses, SimulatedDevice, SimulatedSensor
from labgi.simulator.detector import DetectorSettings, SimulatedDetector
from labgi_drivers.channels import FRAME, frame_channel
from labgi_drivers.errors import DeviceError
from labgi_drivers.keys import Key
from labgi_drivers.protocols import (
    CameraDriver,
    CameraInfo,
    ClockDriver,
    ClockInfo,
    DetectorDriver,
    Levels,
    ModulatorDriver,
    ModulatorInfo,
    OutputDriver,
    OutputInfo,
    Records,
    SequenceModulatorInfo,
    Timing,
    Trigger,
)

if TYPE_CHECKING:
    from labgi.simulator.optics import Light

_SPARE_DEVIATES = 2**20


@dataclass(frozen=True, slots=True)
class CameraSettings:
    trigger: Annotated[Trigger, Key("What starts each exposure")] = "clock"
    bit_depth: Annotated[int, Field(ge=8, le=16), Key("Of each pixel")] = 12
    gain_db: Annotated[float, Field(ge=-40, le=40), Key("Of its amplifier")] = 0.0
    full_well_e: Annotated[Positive, Key("The electrons that fill a pixel", "Full well", rare=True)] = (
        10_000.0
    )
    read_noise_e: Annotated[NotNegative, Key("In electrons", "Read noise", rare=True)] = 5.0
    black_level: Annotated[float, Field(ge=0, lt=1), Key("A fraction of full scale", rare=True)] = 0.002
    hot_pixels: Annotated[int, Field(ge=0, le=64), Key("How many", rare=True)] = 0
    max_rate_hz: Annotated[
        Positive, Key("It misses triggers that come faster", "Highest rate", rare=True)
    ] = 5000.0
    timestamps: Annotated[bool, Key("It stamps each frame with its own time", rare=True)] = True
    id_period: Annotated[
        int, Field(ge=16), Key("Its frame counter wraps here, as on GigE", "Counter period", rare=True)
    ] = 65535


@dataclass(frozen=True, slots=True)
class ClockSettings:
    pass


@dataclass(frozen=True, slots=True)
class ModulatorSettings:
    settle_ms: Annotated[NotNegative, Key("The wait after each new pattern", only={"memory": (0,)})] = 2.0
    refresh_hz: Annotated[Positive, Key("Of the panel", only={"memory": (0,)}, rare=True)] = 1000.0
    memory: Annotated[
        int, Field(ge=0, le=2**24), Key("In patterns; with any, it is a DMD and the shot clock")
    ] = 0


@dataclass(frozen=True, slots=True)
class PiezoSettings:
    range_v: Annotated[Positive, Key("The most that it may be given, of either sign")] = 10.0


class SimulatedCamera(SimulatedSensor):
    settings: CameraSettings

    def open(self, timing: Timing) -> CameraInfo:
        described, settings = self._described(), self.settings
        self._open(timing)
        channel = frame_channel(self.bench.frame_shape, settings.bit_depth)
        self._dtype, self._stock = np.dtype(channel.dtype), np.zeros(0, np.float32)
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

    def sense(self, colours: "list[Light]") -> Parts:
        settings, full_scale = self.settings, 2**self.settings.bit_depth - 1
        arms = [(each.reference if self.role == "camera" else each.transmitted).numpy() for each in colours]
        seen = arms[0] if len(arms) == 1 else np.mean(arms, 0)
        electrons = seen * np.float32(settings.full_well_e * self._timing.exposure_us / 1000)
        # Shot noise in its Gaussian limit, which holds wherever it stands above the read noise.
        noise = electrons + np.float32(settings.read_noise_e**2)
        np.multiply(np.sqrt(noise, out=noise), self._deviates(seen.shape), out=noise)
        electrons += noise
        electrons *= np.float32(10 ** (settings.gain_db / 20) / settings.full_well_e * full_scale)
        electrons += self._black * full_scale + 0.5
        return (electrons.clip(0, full_scale, out=electrons).astype(self._dtype),)

    def _deviates(self, shape: tuple[int, ...]) -> NDArray[np.float32]:
        """Normal ones. A fast camera takes them from anywhere in a stock, since drawing them is slow."""
        if not self.bench.is_fast:
            return self._noise.standard_normal(shape, np.float32)
        size = math.prod(shape)
        if len(self._stock) < size + _SPARE_DEVIATES:
            self._stock = self._noise.standard_normal(2 * size + _SPARE_DEVIATES, np.float32)
        start = self._noise.integers(len(self._stock) - size)
        return self._stock[start : start + size].reshape(shape)

    def receive(self, signal: Parts, pulses: Pulses, triggered: NDArray[np.bool_]) -> NDArray[np.bool_]:
        faults, luck = self.bench.acting, self._luck.random((len(triggered), 2))
        exposed = triggered & self._listening()
        if self.wire != "free":
            exposed &= luck[:, 0] >= faults.missed_triggers
        counts = self._count + exposed.cumsum()
        self._count = int(counts[-1])
        sent = exposed & (luck[:, 1] >= faults.dropped_frames)
        if sent.any():
            ids = (counts[sent] - 1) % self.settings.id_period + 1
            stamps_s = self._stamps(pulses.times_s[sent])
            self._waiting.append((signal[0] if sent.all() else signal[0][sent], ids, stamps_s))
        return exposed

    def read(self, timeout_s: float) -> Records:
        nothing = np.zeros((0, *self.bench.frame_shape), self._dtype), np.zeros(0, np.int64), np.zeros(0)
        pixels, ids, stamps_s = self._arrived(timeout_s) or nothing
        return Records(ids, {FRAME: pixels}, stamps_s if self.settings.timestamps else None)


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
        self._working()

    def close(self) -> None:
        self.bench.stop_pulses()


class SimulatedModulator(SimulatedDevice):
    settings: ModulatorSettings

    def open(self, timing: Timing) -> ModulatorInfo:
        settle_ms, refresh_hz = self.settings.settle_ms, self.settings.refresh_hz
        return ModulatorInfo(
            **self._described(), shape=self.bench.shape, settle_ms=settle_ms, refresh_hz=refresh_hz
        )

    def show(self, levels: NDArray[np.uint8], timeout_s: float) -> None:
        if not self._working():
            time.sleep(timeout_s)
            raise DeviceError(f"{self.name} did not confirm a pattern. Check its cable, then start again.")
        _check_fit(self, levels.shape)
        self.bench.panel.show(levels, self.bench.settings)


class SimulatedDmd(SimulatedClock):
    settings: ModulatorSettings

    def open(self, timing: Timing) -> SequenceModulatorInfo:
        return SequenceModulatorInfo(
            **vars(super().open(timing)), shape=self.bench.shape, capacity=self.settings.memory
        )

    def load(self, levels: Levels) -> None:
        self._working()
        _check_fit(self, levels.shape[1:])  # the bench knows the rig's sequence, and plays that


def _modulator(settings: ModulatorSettings) -> SimulatedModulator | SimulatedDmd:
    return SimulatedDmd(settings) if settings.memory else SimulatedModulator(settings)


def _check_fit(modulator: SimulatedDevice, shape: tuple[int, ...]) -> None:
    if len(shape) != 2 or np.greater(shape, modulator.bench.shape).any():
        raise DeviceError(f"A pattern of {shape} does not fit on {modulator.name}. Choose a smaller one.")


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
    ModulatorDriver(ModulatorSettings, _modulator, simulated=True),
    OutputDriver(PiezoSettings, SimulatedPiezo, simulated=True),
)

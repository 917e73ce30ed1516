"""The simulated photodiode or photon counter, and what lies between its light and its numbers."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import scipy
from numpy.typing import NDArray
from pydantic import Field

from labgi.rig.simulation import Faults
from labgi.simulator.base import NotNegative, Parts, Positive, Pulses, SimulatedSensor
from labgi_drivers.channels import BUCKET, CLIPPED, MONITOR, voltage_channels
from labgi_drivers.errors import DataLostError
from labgi_drivers.keys import Key
from labgi_drivers.photons import PHOTON_CHANNELS, photon_limits, photon_records
from labgi_drivers.protocols import DetectorInfo, Records, Timing, Trigger

if TYPE_CHECKING:
    from labgi.simulator.optics import Light

Volts = NDArray[np.float64]  # (N, C)


@dataclass(frozen=True, slots=True)
class DetectorSettings:
    trigger: Annotated[Trigger, Key("What starts each reading")] = "clock"
    gain_v: Annotated[
        float,
        Field(allow_inf_nan=False),
        Key("The reading of a field filled with a brightness of 1", only={"photons_hz": (0,)}, rare=True),
    ] = 80.0
    offset_v: Annotated[
        float,
        Field(allow_inf_nan=False),
        Key("The reading in the dark", only={"photons_hz": (0,)}, rare=True),
    ] = 0.05
    noise_v: Annotated[
        NotNegative, Key("Of its amplifier, as a standard deviation", only={"photons_hz": (0,)})
    ] = 0.002
    photons_per_v: Annotated[
        Positive, Key("Sets its shot noise", "Photons a volt", only={"photons_hz": (0,)}, rare=True)
    ] = 1e6
    range_v: Annotated[Positive, Key("It clips here", only={"photons_hz": (0,)}, rare=True)] = 10.0
    monitor: Annotated[
        bool, Key("A second photodiode reads the laser's power", "Laser monitor", only={"photons_hz": (0,)})
    ] = False
    colours: Annotated[
        bool, Key("Three photodiodes, behind a red, a green and a blue filter", only={"photons_hz": (0,)})
    ] = False
    timestamps: Annotated[bool, Key("It stamps each reading with its own time", rare=True)] = False
    photons_hz: Annotated[
        float,
        Field(ge=0, le=1e12),
        Key(
            "Makes it a photon counter: the count rate from a field filled with a brightness of 1", rare=True
        ),
    ] = 0.0
    dark_hz: Annotated[
        float, Field(ge=0, le=1e9), Key("A photon counter's counts in the dark", "Dark counts", rare=True)
    ] = 100.0
    dead_time_ns: Annotated[
        float, Field(ge=0, le=1e6), Key("A photon counter's, after each count", rare=True)
    ] = 25.0

    def __post_init__(self) -> None:
        if self.photons_hz and (self.colours or self.monitor):
            raise ValueError("a photon counter has neither colours nor a monitor")


class _LowPass:
    """An RC filter, y[n] = m·y[n−1] + (1 − m)·x[n] with m = exp(−1/τ), which remembers its last output."""

    def __init__(self) -> None:
        self._last: Volts | None = None

    def __call__(self, volts: Volts, time_constant_shots: float) -> Volts:
        if time_constant_shots:
            memory = math.exp(-1 / time_constant_shots)
            last = volts[:1] if self._last is None else self._last
            volts = scipy.signal.lfilter([1 - memory], [1, -memory], volts, axis=0, zi=memory * last)[0]
        self._last = volts[-1:]
        return volts


class SimulatedDetector(SimulatedSensor):
    settings: DetectorSettings

    def open(self, timing: Timing) -> DetectorInfo:
        described, settings = self._described(), self.settings
        self._open(timing)
        self._response, self._coupling = _LowPass(), _LowPass()
        volts = voltage_channels(settings.monitor, 3 if settings.colours else 1)
        self._channels = PHOTON_CHANNELS if settings.photons_hz else volts
        return DetectorInfo(
            **described,
            channels=self._channels,
            trigger=settings.trigger,
            limits=photon_limits(timing.exposure_us / 1e6, settings.dead_time_ns)
            if settings.photons_hz
            else (-settings.range_v, settings.range_v),
            timestamps=settings.timestamps,
        )

    def start(self) -> None:
        self._taken = 0
        super().start()

    def sense(self, colours: "list[Light]") -> Parts:
        light = np.stack([each.transmitted.mean((1, 2)).double().numpy() for each in colours], 1)
        return light if self.settings.colours else light.mean(1, keepdims=True), colours[0].power.numpy()

    def receive(self, signal: Parts, pulses: Pulses, triggered: NDArray[np.bool_]) -> NDArray[np.bool_]:
        faults, exposed = self.bench.acting, triggered & self._listening()
        if self.settings.photons_hz:
            values = self._counted(signal[0][:, 0])
        else:
            values = self._measured(signal[0], signal[1], pulses.times_s, faults)
        readings = exposed * (
            1 - _one_in(faults.lost_trigger_shots, pulses) + _one_in(faults.false_trigger_shots, pulses)
        )
        if readings.any():
            shots = np.repeat(np.arange(len(readings)), readings)
            echoes_s = 5e-6 * (np.diff(shots, prepend=-1) == 0)
            stamps_s = self._stamps(pulses.times_s[shots] + echoes_s)
            self._count += len(shots)
            self._waiting.append(
                (np.array([self._count]), stamps_s, *(values[name][shots] for name in self._channels))
            )
        return exposed

    def read(self, timeout_s: float) -> Records:
        empty = (np.zeros((0, *each.shape), each.dtype) for each in self._channels.values())
        counts, stamps_s, *values = self._arrived(timeout_s) or (np.array([self._taken]), np.zeros(0), *empty)
        first, self._taken = self._taken, self._taken + len(stamps_s)
        if counts[-1] != self._taken or 0 < self.bench.acting.overflow_shots < self._taken:
            raise DataLostError(f"The buffer of {self.name} overflowed.")
        channels = dict(zip(self._channels, values, strict=True))
        return Records(
            np.arange(first, self._taken), channels, stamps_s if self.settings.timestamps else None
        )

    def _counted(self, light: NDArray[np.float64]) -> dict[str, Any]:
        settings, exposure_s = self.settings, self._timing.exposure_us / 1e6
        rates_hz = settings.photons_hz * abs(light) + settings.dark_hz
        counts = _pulses(rates_hz, exposure_s, settings.dead_time_ns / 1e9, self._luck.random(len(light)))
        return photon_records(counts, exposure_s, settings.dead_time_ns)

    def _measured(
        self, light: Volts, power: NDArray[np.float32], times_s: NDArray[np.float64], faults: Faults
    ) -> dict[str, Any]:
        settings = self.settings
        noise = self._noise.standard_normal((len(light), 2 * light.shape[1] + 1))
        shot_noise, amplifier_noise = np.hsplit(noise[:, 1:], 2)
        volts = settings.gain_v * light
        if photons := faults.photons_per_v:
            volts = np.sign(volts) * self._luck.poisson(abs(volts) * photons) / photons
        else:
            volts += shot_noise * np.sqrt(abs(volts) / settings.photons_per_v)
        volts = self._amplified(volts, faults) + settings.offset_v + settings.noise_v * amplifier_noise
        volts += faults.hum_v * np.sin(2 * math.pi * faults.hum_hz * times_s)[:, None]
        if faults.spikes or faults.dropouts:
            luck = self._luck.random((len(volts), 2))
            volts += faults.spike_v * (luck[:, :1] < faults.spikes)
            volts *= luck[:, 1:] >= faults.dropouts
        return {
            BUCKET: volts.clip(-settings.range_v, settings.range_v).reshape(
                -1, *self._channels[BUCKET].shape
            ),
            CLIPPED: (abs(volts) >= settings.range_v).any(1),
            MONITOR: 2.0 * power + noise[:, 0] * settings.noise_v / 10,
        }

    def _amplified(self, volts: Volts, faults: Faults) -> Volts:
        volts = self._response(volts, faults.response_shots)
        if faults.saturation_v:
            volts = volts.clip(-faults.saturation_v, faults.saturation_v)
        baseline = self._coupling(volts, faults.ac_coupling_shots)
        return (volts - baseline if faults.ac_coupling_shots else volts) * (-1 if faults.inverted else 1)


def _pulses(
    rates_hz: NDArray[np.float64], exposure_s: float, dead_s: float, luck: NDArray[np.float64]
) -> NDArray[np.int64]:
    """The counts of Poisson light, drawn by bisection from uniform numbers.

    There are at least k if k exponential waits fit into the exposure, less k − 1 dead times.
    """
    means = rates_hz * exposure_s
    low, high = np.zeros(len(luck), np.int64), (means + 8 * np.sqrt(means) + 20).astype(np.int64)
    while (high - low > 1).any():
        middle = (low + high + 1) // 2
        waits = rates_hz * np.maximum(exposure_s - (middle - 1) * dead_s, 0)
        reached = luck < scipy.special.gammainc(middle, waits)
        low, high = np.where(reached, middle, low), np.where(reached, high, middle)
    return low


def _one_in(shots: int, pulses: Pulses) -> NDArray[np.bool_] | int:
    """Whether each pulse is the last of so many."""
    return shots and (pulses.triggers + 1) % shots == 0

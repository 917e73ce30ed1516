"""A rig's devices while they are open, each on its own thread."""

import math
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, TypeVar, cast

import numpy as np

from labgi.acquisition.device_thread import DeviceThread
from labgi.acquisition.pairing import Columns
from labgi.acquisition.wiring import Master, SensorInfo, choose_master
from labgi.data import shots
from labgi.data.shots import Channel
from labgi.rig.tables import TimingTable
from labgi_drivers.errors import DataLostError, DeviceError
from labgi_drivers.protocols import (
    CameraInfo,
    ClockInfo,
    DetectorInfo,
    Device,
    DeviceInfo,
    Frames,
    ModulatorInfo,
    Readings,
    Sensor,
    Timing,
)

Records = Frames | Readings
T = TypeVar("T")
InfoT = TypeVar("InfoT", bound=DeviceInfo)
FRAME_CHANNELS = {"camera": shots.FRAME, "object_camera": shots.OBJECT_FRAME}
_SENSORS = ("camera", "object_camera", "bucket")  # each before those that may follow its exposure output
_DELIVERY_S = 0.25  # allowed for a record to reach the computer, beyond its exposure and readout
_STALE_FRAMES = 2  # a free-running camera may have one frame in readout and one in exposure


class OpenRig:
    master: Master

    def __init__(self, devices: Mapping[str, Device], limits: TimingTable) -> None:
        self.limits = limits
        self.timing = Timing(limits.rate_hz, limits.exposure_us)
        # The SLM and the clock come first, since they change the timing that the sensors are given.
        order = [role for role in ("slm", "clock", "piezo", *_SENSORS) if role in devices]
        self.threads: dict[str, DeviceThread[Any]] = {
            role: DeviceThread(role, devices[role], limits.timeout_s) for role in order
        }
        self.infos: dict[str, DeviceInfo] = {}
        self.fired_s = 0.0  # just before the last single pulse

    def open(self) -> None:
        """Open every device, or raise one error that lists all those that failed."""
        failures = []
        for role, thread in self.threads.items():
            try:
                info = thread.call(lambda device: device.open(self.timing), self.limits.start_timeout_s)
            except DeviceError as error:
                failures.append(f"[{role}] {error}")
                continue
            self.infos[role] = info
            self._adopt_timing(info)
        if failures:
            raise DeviceError("\n".join(failures))
        self.master = choose_master(self.sensors, self.infos, self.timing)
        lead = next(iter(self.sensors.values()))
        if isinstance(lead, CameraInfo) and self.master is Master.FREE and lead.rate_hz:
            self.timing = replace(self.timing, rate_hz=lead.rate_hz)

    def close(self) -> list[str]:
        """Release every device, and name those that are stuck."""
        roles = sorted(self.threads, key=lambda role: role != "clock")
        return [role for role in roles if not self.threads[role].close()]

    def info(self, role: str, kind: type[InfoT]) -> InfoT:
        return cast(InfoT, self.infos[role])

    @property
    def sensors(self) -> dict[str, SensorInfo]:
        return {role: cast(SensorInfo, self.infos[role]) for role in _SENSORS if role in self.infos}

    def channels(self) -> dict[str, Channel]:
        channels = {}
        for role, info in self.sensors.items():
            if isinstance(info, CameraInfo):
                channels[FRAME_CHANNELS[role]] = Channel(
                    info.shape, "uint8" if info.bit_depth <= 8 else "uint16"
                )
            else:
                channels |= {shots.BUCKET: Channel((), "float64"), shots.CLIPPED: Channel((), "bool")}
                channels |= {shots.MONITOR: Channel((), "float64")} if info.monitor else {}
        return channels

    def columns(self, role: str, records: Records) -> Columns:
        """A sensor's records under the names of their channels."""
        if isinstance(records, Frames):
            info = self.info(role, CameraInfo)
            if records.pixels.shape[1:] != info.shape:
                raise DeviceError(
                    f"{info.name} sent frames of {records.pixels.shape[1:]}, not {info.shape}. "
                    "Close any other program that uses it, then start again."
                )
            return {FRAME_CHANNELS[role]: records.pixels}
        if not np.isfinite(records.bucket).all():
            raise DeviceError(f"{self.info(role, DetectorInfo).name} gave NaN or infinity. Check its input.")
        monitor = {} if records.monitor is None else {shots.MONITOR: records.monitor}
        return {shots.BUCKET: records.bucket, shots.CLIPPED: records.clipped, **monitor}

    def arm(self) -> None:
        for role in reversed(self.sensors):
            self.threads[role].call(lambda sensor: sensor.start())

    def disarm(self) -> None:
        for role in self.sensors:
            self.threads[role].call(lambda sensor: sensor.stop())

    def single_shot(self) -> dict[str, Records]:
        """Fire once. Gives the one record of each sensor, or raises `ShotLostError` after re-arming."""
        sensors = self.sensors
        try:
            self._on_each(sensors, _drain, 0.0)
            self.fired_s = time.perf_counter()
            if "clock" in self.threads:
                self.threads["clock"].call(lambda clock: clock.fire())
            software = [role for role, info in sensors.items() if info.trigger == "software"]
            self._on_each(software, lambda sensor, _: sensor.trigger(), 0.0)
            free = any(info.trigger == "free" for info in sensors.values())
            take: Callable[[Any, float], Records] = _fresh if free else _next
            records = self._on_each(sensors, take, self.patience_s)
            if wrong := [role for role, block in records.items() if len(block) != 1]:
                raise ShotLostError(f"{sensors[wrong[0]].name} ([{wrong[0]}]) does not answer its trigger.")
        except DataLostError:
            # Otherwise a late record would be taken for the next shot's.
            self.disarm()
            self.arm()
            raise
        return records

    def _on_each(self, roles: Iterable[str], job: Callable[[Any, float], T], wait_s: float) -> dict[str, T]:
        futures = {role: self.threads[role].submit(lambda sensor: job(sensor, wait_s)) for role in roles}
        return {role: self.threads[role].result(each, 3 * wait_s) for role, each in futures.items()}

    @property
    def patience_s(self) -> float:
        """The time after a trigger by which every record should have arrived."""
        cameras = [info for info in self.sensors.values() if isinstance(info, CameraInfo)]
        readout_s = max((1 / (c.rate_hz or c.max_rate_hz or self.timing.rate_hz) for c in cameras), default=0)
        return self.timing.exposure_us / 1e6 + readout_s + _DELIVERY_S

    def _adopt_timing(self, info: DeviceInfo) -> None:
        if isinstance(info, ClockInfo):
            self.timing = replace(self.timing, rate_hz=info.rate_hz)
        elif isinstance(info, ModulatorInfo):
            exposure_us = self.timing.exposure_us
            if info.refresh_hz:  # the panel's flicker averages out only over whole periods
                exposure_us = math.ceil(exposure_us * info.refresh_hz / 1e6 - 0.01) or 1
                exposure_us *= 1e6 / info.refresh_hz
            rate_hz = min(self.timing.rate_hz, 1e6 / (1.05 * exposure_us + info.settle_ms * 1e3))
            self.timing = Timing(rate_hz, exposure_us)


class ShotLostError(DataLostError):
    """A sensor gave no record for a single pulse, or more than one."""


def _drain(sensor: Sensor, _: float) -> None:
    for _attempt in range(100):
        if not len(sensor.read(0.0)):
            return


def _next(sensor: Sensor, wait_s: float) -> Records:
    return sensor.read(wait_s)


def _fresh(camera: Any, wait_s: float) -> Frames:
    """A frame of a free-running camera whose exposure began after this call."""
    seen = 0
    while seen <= _STALE_FRAMES:
        frames: Frames = camera.read(wait_s)
        if not len(frames):
            return frames
        seen += len(frames)
    return Frames(frames.pixels[-1:], frames.ids[-1:])

"""A rig's devices while they are open, each on its own thread."""

import math
import re
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, TypeVar, cast

import numpy as np

from labgi.acquisition.device_thread import DeviceThread
from labgi.acquisition.pairing import EXPOSURE, TRIGGER, Columns
from labgi.acquisition.wiring import Master, choose_master
from labgi.rig.roles import channel_name, in_order
from labgi.rig.tables import TimingTable
from labgi.sessions.layout import PATTERN_STACK, TIME
from labgi_drivers.channels import BUCKET, FRAME, PATTERN, STEP, STEP_RAD, Channel
from labgi_drivers.errors import DataLostError, DeviceError
from labgi_drivers.protocols import (
    CameraInfo,
    ClockInfo,
    Device,
    DeviceInfo,
    ModulatorInfo,
    Records,
    Sensor,
    SensorInfo,
    Timing,
)

T = TypeVar("T")
InfoT = TypeVar("InfoT", bound=DeviceInfo)
_DELIVERY_S = 0.25  # allowed for a record to reach the computer, beyond its exposure and readout
_STALE_FRAMES = 2  # a free-running camera may have one frame in readout and one in exposure
_CHANNEL_NAME = re.compile(r"[a-z][a-z0-9_]*")  # it becomes a folder's name, on systems that ignore case too
_OWN_NAMES = (TRIGGER, TIME, EXPOSURE, PATTERN, PATTERN_STACK, STEP, STEP_RAD)


class OpenRig:
    """Each device is used for what it declares itself to be, so a modulator can also be the clock."""

    master: Master

    def __init__(self, devices: Mapping[str, Device], limits: TimingTable) -> None:
        self.limits = limits
        self.timing = Timing(limits.rate_hz, limits.exposure_us)
        self.threads: dict[str, DeviceThread[Any]] = {
            role: DeviceThread(role, devices[role], limits.timeout_s) for role in in_order(devices)
        }
        self.infos: dict[str, DeviceInfo] = {}
        self.sensors: dict[str, SensorInfo] = {}
        self.channels: dict[str, Channel] = {}  # of all the sensors, as they are recorded
        self.fired_s = 0.0  # just before the last single pulse

    def open(self) -> None:
        """Open every device, or raise one error that lists all those that failed."""
        failures = []
        for role, thread in self.threads.items():
            try:
                info = thread.call(lambda device: device.open(self.timing), self.limits.start_timeout_s)
                if isinstance(info, SensorInfo):
                    self._add_sensor(role, info)
            except DeviceError as error:
                failures.append(f"[{role}] {error}")
                continue
            self.infos[role] = info
            self._adopt_timing(info)
        if failures:
            raise DeviceError("\n".join(failures))
        self.master = choose_master(self.infos, self.timing)
        lead = next(iter(self.sensors.values()))
        if self.master is Master.FREE and lead.rate_hz:
            self.timing = replace(self.timing, rate_hz=lead.rate_hz)

    def close(self) -> list[str]:
        """Release every device, the clock first, and name those that are stuck."""
        roles = sorted(self.threads, key=lambda role: not isinstance(self.infos.get(role), ClockInfo))
        return [role for role in roles if not self.threads[role].close()]

    def has(self, kind: type[DeviceInfo]) -> bool:
        return any(isinstance(info, kind) for info in self.infos.values())

    def info(self, kind: type[InfoT]) -> InfoT:
        """That of the clock, the modulator or the output, which the rig must have."""
        return cast(InfoT, self.infos[self._role(kind)])

    def thread(self, kind: type[DeviceInfo]) -> DeviceThread[Any]:
        """Likewise, the thread that owns it."""
        return self.threads[self._role(kind)]

    def columns(self, role: str, records: Records) -> Columns:
        """A sensor's records, checked against what it declared, under the names that they are recorded by."""
        info, columns = self.sensors[role], {}
        for name, channel in info.channels.items():
            values = records.channels.get(name)
            if values is None:
                raise DeviceError(
                    f"{info.name} declared the channel {name!r}, but sent none. Correct its driver."
                )
            if values.shape != (len(records), *channel.shape) or values.dtype != channel.dtype:
                raise DeviceError(
                    f"{info.name} sent {values.shape} {values.dtype} as the {name} of {len(records)} shots, "
                    f"but declared {channel} for each. Close any other program that uses it, and start again."
                )
            if name == BUCKET and not np.isfinite(values).all():
                raise DeviceError(f"{info.name} gave NaN or infinity. Check its input.")
            columns[channel_name(role, name)] = values
        return columns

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
            if self.has(ClockInfo):
                self.thread(ClockInfo).call(lambda clock: clock.fire())
            software = [role for role, info in sensors.items() if info.trigger == "software"]
            self._on_each(software, lambda sensor, _: sensor.trigger(), self.patience_s)
            free = any(info.trigger == "free" for info in sensors.values())
            take = _fresh if free else _next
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

    def _role(self, kind: type[DeviceInfo]) -> str:
        return next(role for role, info in self.infos.items() if isinstance(info, kind))

    def _add_sensor(self, role: str, info: SensorInfo) -> None:
        needed = FRAME if isinstance(info, CameraInfo) else BUCKET
        if needed not in info.channels:
            raise DeviceError(f"{info.name} declares no channel {needed!r}. Correct its driver.")
        for declared, channel in info.channels.items():
            name = channel_name(role, declared)
            if name in (*_OWN_NAMES, *self.channels) or not _CHANNEL_NAME.fullmatch(name):
                raise DeviceError(
                    f"{info.name} cannot call a channel {name!r}. Its driver must choose a name that is not "
                    "taken, of small letters, digits and _."
                )
            self.channels[name] = channel
        self.sensors[role] = info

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


def _fresh(camera: Sensor, wait_s: float) -> Records:
    """A frame of a free-running camera whose exposure began after this call."""
    seen = 0
    while seen <= _STALE_FRAMES:
        frames = camera.read(wait_s)
        if not len(frames):
            return frames
        seen += len(frames)
    return Records(frames.ids[-1:], {name: values[-1:] for name, values in frames.channels.items()})

"""The tests that every driver must pass. They ship with labgi, so that other packages can run them.

They call each device directly, on one thread, and so need a rig whose devices are wired and free.
"""

import json
import time
from collections.abc import Callable
from os import PathLike
from typing import Any, TypeVar

import numpy as np

from labgi.acquisition.run import Acquisition
from labgi.rig import Rig, load_rig
from labgi.rig.roles import in_order
from labgi_drivers.channels import BUCKET, FRAME
from labgi_drivers.errors import DeviceError
from labgi_drivers.protocols import (
    CameraInfo,
    ClockInfo,
    DeviceInfo,
    ExternalModulatorInfo,
    ModulatorInfo,
    OutputInfo,
    Records,
    SensorInfo,
    SequenceModulatorInfo,
    Timing,
)

InfoT = TypeVar("InfoT", bound=DeviceInfo)
Ids = dict[str, list[int]]  # of each sensor's records, by role
_GENTLE_RATE_HZ = 100.0  # one thread reads every device, and keeps up with this


def check_drivers(rig: str | PathLike[str] | Rig) -> None:
    """Open a rig's devices, fire a few dozen shots, and check each against `labgi_drivers.protocols`.

    A modulator shows random patterns, and an output is set to the voltage nearest to 0 V.

    Args:
        rig: A rig file, the name of a shipped rig, or a `Rig`.

    Raises:
        AssertionError: A driver broke a rule. The message names the device and the rule.
        DeviceError: A device failed.
    """
    bench = _Bench(load_rig(rig))
    try:
        bench.open()
        _check_reopening(bench)
        _check_modulators(bench)
        _check_outputs(bench)
        _check_single_shots(bench)
        _check_pulse_train(bench)
    finally:
        bench.close()


def _require(holds: object, role: str, rule: str) -> None:
    if not holds:
        raise AssertionError(f"[{role}] breaks the driver contract: {rule}.")


class _Bench:
    def __init__(self, rig: Rig) -> None:
        devices = Acquisition(rig).create_devices()
        self.devices: dict[str, Any] = {role: devices[role] for role in in_order(devices)}
        self.timing = Timing(min(rig.timing.rate_hz, _GENTLE_RATE_HZ), rig.timing.exposure_us)
        self.timeout_s = rig.timing.timeout_s

    def open(self) -> None:
        self.infos: dict[str, DeviceInfo] = {
            role: device.open(self.timing) for role, device in self.devices.items()
        }
        self.sensors = self.having(SensorInfo)

    def close(self) -> None:
        for device in self.devices.values():
            device.close()

    def having(self, kind: type[InfoT]) -> dict[str, InfoT]:
        return {role: info for role, info in self.infos.items() if isinstance(info, kind)}

    def arm(self) -> None:
        for role in reversed(self.sensors):
            self.devices[role].start()

    def fire(self) -> None:
        for role in self.having(ClockInfo):
            self.devices[role].fire()
        for role, info in self.sensors.items():
            if info.trigger == "software":
                self.devices[role].trigger()
        time.sleep(1 / self.timing.rate_hz)

    def read(self, role: str, timeout_s: float) -> list[int]:
        records = self.devices[role].read(timeout_s)
        _check_records(role, records, self.sensors[role])
        return list(records.ids.tolist())

    def collect(self, count: int) -> Ids:
        """At least `count` records of each sensor."""
        ids: Ids = {role: [] for role in self.sensors}
        deadline = time.monotonic() + self.timeout_s + count / self.timing.rate_hz
        while waiting := [role for role in ids if len(ids[role]) < count]:
            _require(time.monotonic() < deadline, waiting[0], "each trigger must give a record")
            for role in ids:
                ids[role] += self.read(role, 0.01)
        return ids

    def steps(self, role: str, ids: list[int]) -> set[int]:
        period = self.sensors[role].id_period
        return set(np.diff(ids) % period if period else np.diff(ids))


def _check_records(role: str, records: Records, info: SensorInfo) -> None:
    _require(records.ids.dtype == np.int64 and records.ids.ndim == 1, role, "ids must be (N,) int64")
    names = ", ".join(info.channels)
    _require(records.channels.keys() == info.channels.keys(), role, f"read must return exactly {names}")
    for name, channel in info.channels.items():
        values = records.channels[name]
        declared = values.shape == (len(records), *channel.shape) and values.dtype == channel.dtype
        _require(declared, role, f"{name} must be {channel} for each record, in an empty block too")
    if isinstance(info, CameraInfo):
        _require(
            records.channels[FRAME].max(initial=0) < 2**info.bit_depth, role, "pixels must fit bit_depth"
        )
    else:
        _require(np.isfinite(records.channels[BUCKET]).all(), role, "buckets must be finite")
    _require((records.times_s is not None) == info.timestamps, role, "times_s must be given if declared")
    _require(records.times_s is None or (np.diff(records.times_s) > 0).all(), role, "times_s must rise")


def _check_reopening(bench: _Bench) -> None:
    before = bench.infos
    bench.close()
    bench.close()
    bench.open()
    for role, info in bench.infos.items():
        _require(info.name, role, "it must have a name")
        _require(not _fails(TypeError, json.dumps, dict(info.settings)), role, "settings must be JSON")
        same = all(
            getattr(info, part, None) == getattr(before[role], part, None)
            for part in ("name", "shape", "channels")
        )
        _require(same and info.settings.keys() == before[role].settings.keys(), role, "it must reopen alike")


def _check_modulators(bench: _Bench) -> None:
    random = np.random.default_rng(0)
    for role, info in bench.having(ModulatorInfo).items():
        modulator, too_large = bench.devices[role], np.zeros((info.shape[0] + 1, info.shape[1]), np.uint8)
        _require(info.settle_ms >= 0, role, "settle_ms must not be negative")
        if isinstance(info, SequenceModulatorInfo):
            refused = _fails(DeviceError, modulator.load, too_large[None])
            modulator.load(random.integers(0, 256, (min(4, info.capacity), *info.shape), np.uint8))
        else:
            refused = _fails(DeviceError, modulator.show, too_large, bench.timeout_s)
            for shape in [(1, 1), *[info.shape] * 6]:
                modulator.show(random.integers(0, 256, shape, np.uint8), bench.timeout_s)
        _require(refused, role, "a pattern that does not fit must raise DeviceError")


def _check_outputs(bench: _Bench) -> None:
    for role, info in bench.having(OutputInfo).items():
        output, (low, high) = bench.devices[role], info.limits_v
        output.write(min(max(0.0, low), high))
        for volts in (low - 0.01, high + 0.01, float("nan")):
            _require(_fails(DeviceError, output.write, volts), role, f"{volts:g} V must raise DeviceError")


def _check_single_shots(bench: _Bench) -> None:
    if bench.having(ExternalModulatorInfo):  # its triggers cannot be fired from here, so it must be playing
        bench.arm()
        for role, ids in bench.collect(10).items():
            _require(bench.steps(role, ids) == {1}, role, "each pulse must give the next id")
        return
    free = any(info.trigger == "free" for info in bench.sensors.values())
    for _ in range(2):
        bench.arm()
        for role in bench.sensors:
            _require(free or not bench.read(role, 0.02), role, "start must discard what was waiting")
        for _ in range(3):
            bench.fire()
        for role, ids in bench.collect(3).items():
            steps, first_id = bench.steps(role, ids), bench.sensors[role].first_id
            one_each = min(steps) >= 1 if free else len(ids) == 3 and steps == {1}
            _require(one_each, role, f"each trigger must give one record with the next id, not {ids}")
            _require(free or first_id in (None, ids[0]), role, f"ids must begin at first_id, not {ids[0]}")
        bench.fire()  # left unread
        for role in bench.sensors:
            bench.devices[role].stop()


def _check_pulse_train(bench: _Bench) -> None:
    if any(info.trigger in ("software", "free") for info in bench.sensors.values()):
        return
    for clock, info in bench.having(ClockInfo).items():
        _require(abs(info.rate_hz / bench.timing.rate_hz - 1) < 0.01, clock, "its rate must be within 1 %")
        bench.arm()
        bench.fire()
        bench.devices[clock].start()
        ids = bench.collect(10)
        bench.devices[clock].stop()
        bench.fire()
        deadline = time.monotonic() + bench.timeout_s + len(ids)
        for role in ids:
            while rest := bench.read(role, 0.2):
                ids[role] += rest
                _require(time.monotonic() < deadline, clock, "stop must end the pulses")
            _require(bench.steps(role, ids[role]) == {1}, role, "each pulse must give the next id")
        counts = {role: len(each) for role, each in ids.items()}
        _require(len(set(counts.values())) == 1, clock, f"all sensors must count the same pulses: {counts}")


def _fails(error: type[Exception], action: Callable[..., object], *arguments: object) -> bool:
    try:
        action(*arguments)
    except error:
        return True
    return False

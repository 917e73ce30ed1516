"""What every driver must do. LABGI_TEST_RIG=my-rig.toml runs this on a real bench instead of the doubles."""

import json
import os
import time
from contextlib import ExitStack

import numpy as np
import pytest

from labgi.acquisition.run import Acquisition
from labgi.rig import load_rig
from labgi_drivers.errors import DeviceError
from labgi_drivers.protocols import CameraInfo, Frames, Timing
from labgi_drivers.table import DRIVERS
from support import fake_holoeye
from support.hardware import PATIENCE_S, own_threads
from support.rigs import example, on_viky
from support.slmpy_server import SlmpyServer
from support.viky_wire import wire_up
from support.xvfb import xvfb

REAL_RIG = os.environ.get("LABGI_TEST_RIG")
RIGS = {
    "simulated": ["camera", "detector", "clock"],
    "simulated-slm": ["modulator"],
    "simulated-espi": ["output"],
    "two-cameras": ["camera", "clock"],
    "camera-photodiode": ["detector"],
    "espi-piezo": ["output"],
    "viky": [],
    "screen": ["modulator"],
    "holoeye-3": ["modulator"],
    "holoeye-4": ["modulator"],
    "slmpy": ["modulator"],
}


def rigs_with(kind=None):
    names = [name for name, kinds in RIGS.items() if kind is None or kind in kinds]
    return pytest.mark.parametrize("bench", [REAL_RIG] if REAL_RIG else names, indirect=True)


class Bench:
    def __init__(self, rig):
        self.rig = rig
        self.devices = Acquisition(rig).create_devices()
        self.sensors = {r: d for r, d in self.devices.items() if r in ("bucket", "object_camera", "camera")}
        self.timing = Timing(min(rig.timing.rate_hz, 100), rig.timing.exposure_us)

    def open(self):
        self.infos = {role: device.open(self.timing) for role, device in self.devices.items()}
        self.free = any(self.infos[role].trigger == "free" for role in self.sensors)

    def close(self):
        for device in self.devices.values():
            device.close()

    def need(self, role):
        if role not in self.devices:
            pytest.skip(f"the rig has no {role}")
        return self.devices[role]

    def arm(self):
        for role in sorted(self.sensors, key=lambda role: role == "camera"):  # it may clock the others
            self.sensors[role].start()

    def fire(self):
        if "clock" in self.devices:
            self.devices["clock"].fire()
        for role, sensor in self.sensors.items():
            if self.infos[role].trigger == "software":
                sensor.trigger()
        time.sleep(1 / self.timing.rate_hz)

    def collect(self, count):
        """At least `count` records of each sensor, as their counters."""
        counters, deadline = {role: [] for role in self.sensors}, time.monotonic() + PATIENCE_S
        while min(map(len, counters.values())) < count:
            assert time.monotonic() < deadline, counters
            for role, sensor in self.sensors.items():
                counters[role] += checked(sensor.read(0.01), self.infos[role])
        return counters


def checked(block, info):
    if isinstance(block, Frames):
        assert block.pixels.shape == (len(block), *info.shape)
        assert block.pixels.dtype == (np.uint8 if info.bit_depth <= 8 else np.uint16)
        assert block.pixels.max(initial=0) < 2**info.bit_depth and block.ids.dtype == np.int64
        assert (block.times_s is not None) == info.timestamps
        assert block.times_s is None or (np.diff(block.times_s) > 0).all()
        return block.ids.tolist()
    assert block.bucket.dtype == np.float64 and np.isfinite(block.bucket).all()
    assert block.clipped.shape == block.bucket.shape and block.clipped.dtype == bool
    assert (block.monitor is not None) == info.monitor
    return list(range(block.first, block.first + len(block)))


def steps(counter, info):
    period = info.id_period if isinstance(info, CameraInfo) else None
    return set(np.diff(counter) % period if period else np.diff(counter))


def double(name, request, stack):
    ni, folder, monkeypatch = map(request.getfixturevalue, ("ni", "tmp_path", "monkeypatch"))
    if name == "viky":
        request.getfixturevalue("viky")
        wire_up(ni, np.zeros((100, 100)), monkeypatch.setattr)
        return on_viky(ni)
    if name in ("two-cameras", "camera-photodiode", "espi-piezo"):
        for serial in ("REFERENCE-SERIAL", "OBJECT-SERIAL")[: 1 + (name == "two-cameras")]:
            request.getfixturevalue("plug_in")(serial)
        return example(name, ni)
    slm, environment = {"driver": name.split("-")[0]}, {}
    if name == "screen":
        slm["screen"], environment = "screen", stack.enter_context(xvfb(folder, (90, 160))).environment
    elif name == "slmpy":
        server = request.getfixturevalue("closed_later")(SlmpyServer((90, 160)))
        slm |= {"host": "127.0.0.1", "port": server.port, "panel": [90, 160]}
    else:
        environment = fake_holoeye.install(folder, int(name[-1]))
    for key, value in environment.items():
        monkeypatch.setenv(key, value)
    return example("slm-photodiode", ni, slm=slm)


@pytest.fixture
def bench(request):
    name = request.param
    with ExitStack() as stack:
        bench = Bench(load_rig(name) if REAL_RIG or "simulated" in name else double(name, request, stack))
        stack.callback(bench.close)
        bench.open()
        yield bench
    assert not own_threads()


def test_every_driver_is_covered():
    in_rigs = {("camera", "genicam")} | {(kind, "nidaq") for kind in ("detector", "clock", "output")}
    in_rigs |= {(kind, name.split("-")[0]) for name, kinds in RIGS.items() for kind in kinds}
    assert {(driver.kind, name) for name in DRIVERS for driver in DRIVERS[name]} <= in_rigs


@rigs_with()
def test_settings_are_read_back_and_the_same_after_reopening(bench):
    before = bench.infos
    bench.close()
    bench.close()
    bench.open()
    for role, info in bench.infos.items():
        assert info.name == before[role].name != ""
        assert json.loads(json.dumps(dict(info.settings))).keys() == before[role].settings.keys()
        assert getattr(info, "shape", None) == getattr(before[role], "shape", None)


@rigs_with()
def test_each_trigger_gives_one_record_and_none_outlives_a_restart(bench):
    for _ in range(2):
        bench.arm()
        if not bench.free:
            assert [len(sensor.read(0.02)) for sensor in bench.sensors.values()] == [0] * len(bench.sensors)
        for _ in range(3):
            bench.fire()
        for role, counter in bench.collect(3).items():
            if bench.free:
                assert min(steps(counter, bench.infos[role])) >= 1
            else:
                assert len(counter) == 3 and steps(counter, bench.infos[role]) == {1}
            assert role != "bucket" or counter[0] == 0
        bench.fire()  # left unread
        for sensor in bench.sensors.values():
            sensor.stop()


@rigs_with("clock")
def test_a_pulse_train_reaches_every_sensor_alike_and_stops(bench):
    clock = bench.need("clock")
    assert bench.infos["clock"].rate_hz == pytest.approx(bench.timing.rate_hz, rel=0.01)
    bench.arm()
    bench.fire()
    clock.start()
    counters = bench.collect(10)
    clock.stop()
    bench.fire()
    for role, sensor in bench.sensors.items():
        while rest := checked(sensor.read(0.2), bench.infos[role]):
            counters[role] += rest
            assert len(counters[role]) < 10_000, "the train did not stop"
        assert steps(counters[role], bench.infos[role]) == {1}
    assert len({len(counter) for counter in counters.values()}) == 1


@rigs_with("modulator")
def test_a_modulator_shows_what_fits_and_refuses_the_rest(bench):
    slm = bench.need("slm")
    rows, columns = bench.infos["slm"].shape
    with pytest.raises(DeviceError, match="fit"):
        slm.show(np.zeros((rows + 1, columns), np.uint8), PATIENCE_S)
    for shape in [(1, 1), *[(rows, columns)] * 6]:
        slm.show(np.random.default_rng(0).integers(0, 256, shape, np.uint8), PATIENCE_S)
    assert bench.infos["slm"].settle_ms >= 0


@rigs_with("output")
def test_an_output_keeps_within_its_limits(bench):
    piezo = bench.need("piezo")
    low, high = bench.infos["piezo"].limits_v
    piezo.write(min(max(0.0, low), high))
    for volts in (low - 0.01, high + 0.01, float("nan")):
        with pytest.raises(DeviceError):
            piezo.write(volts)

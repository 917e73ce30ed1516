"""What every driver must do. LABGI_TEST_RIG=my-rig.toml runs this on a real bench instead of the doubles."""

import os
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest

from labgi.doctor.contract import check_drivers
from labgi.rig import load_rig, rig_names
from labgi.simulator.devices import SimulatedCamera, SimulatedClock, SimulatedDetector
from labgi_drivers.table import DRIVERS
from support import fake_holoeye
from support.hardware import own_threads
from support.rigs import example, on_viky
from support.slmpy_server import SlmpyServer
from support.viky_wire import wire_up
from support.wires import Projector
from support.xvfb import xvfb

REAL_RIG = os.environ.get("LABGI_TEST_RIG")
RIGS = [
    "simulated", "simulated-slm", "simulated-espi", "two-cameras", "camera-photodiode", "espi-piezo", "viky",
    "screen", "holoeye-3", "holoeye-4", "slmpy", "simulated-dmd", "simulated-colour", "simulated-photons",
    "dmd-photodiode", "vialux-photodiodes", "photon-counter", "micro-manager", "serial-photodiode",
]  # fmt: skip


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
    if name == "dmd-photodiode":
        stack.enter_context(Projector(ni.wires, 100))
        return example(name, ni)
    if name == "vialux-photodiodes":
        request.getfixturevalue("alp")
        return example(name, ni)
    if name == "micro-manager":
        return example(
            name, ni, **{f"camera__{k}": v for k, v in request.getfixturevalue("demo_camera").items()}
        )
    if name in ("photon-counter", "serial-photodiode"):
        port = {"bucket__port": request.getfixturevalue("arduino").port} if "serial" in name else {}
        return example(name, ni, slm={"driver": "simulated"}, timing__exposure_us=1000, **port)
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


@pytest.mark.parametrize("name", [REAL_RIG] if REAL_RIG else RIGS)
def test_the_drivers_keep_the_contract(name, request):
    with ExitStack() as stack:
        check_drivers(name if REAL_RIG or "simulated" in name else double(name, request, stack))
    assert not own_threads()


def test_every_driver_is_covered():
    examples = (load_rig(name).devices.values() for name in RIGS if name in rig_names())
    in_rigs = {(choice.driver.kind, choice.name) for devices in examples for choice in devices}
    in_rigs |= {("modulator", name.split("-")[0]) for name in RIGS}
    assert {(driver.kind, name) for name in DRIVERS for driver in DRIVERS[name]} <= in_rigs


def spoiled(method, change):
    return lambda self, argument: change(method(self, argument))


@pytest.mark.parametrize(
    ("device", "method", "fault", "message"),
    [
        (SimulatedCamera, "read", lambda r: replace(r, ids=2 * r.ids), "camera.*next id"),
        (SimulatedCamera, "read", lambda r: replace(r, times_s=None), "camera.*times_s"),
        (
            SimulatedCamera,
            "read",
            lambda r: replace(r, channels={"frame": 1.0 * r.channels["frame"]}),
            "uint16",
        ),
        (
            SimulatedDetector,
            "read",
            lambda r: replace(r, channels={"bucket": r.channels["bucket"]}),
            "clipped",
        ),
        (SimulatedDetector, "read", lambda r: replace(r, ids=r.ids + 1), "bucket.*first_id"),
        (SimulatedClock, "open", lambda info: replace(info, rate_hz=50), "clock.*rate"),
    ],
)
def test_the_contract_names_a_broken_rule(device, method, fault, message, monkeypatch):
    monkeypatch.setattr(device, method, spoiled(getattr(device, method), fault))
    with pytest.raises(AssertionError, match=message):
        check_drivers("simulated")

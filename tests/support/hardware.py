"""Fixtures that put doubles where the real devices would be. Import the ones that a test needs."""

import threading
import time
from contextlib import ExitStack, closing
from pathlib import Path

import genicam
import pytest

from labgi_drivers.slm.network import hang_up
from support.fake_camera import FakeCamera, FakeHarvester
from support.ni_server import NiServer
from support.wires import Wires

VIKY = Path(genicam.__file__).parent / "viky.cti"
PATIENCE_S = 20


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.005)


def own_threads():
    """Those of the product. The doubles and gRPC keep their own."""
    return [thread.name for thread in threading.enumerate() if thread.name.startswith(("labgi", "slm-pipe"))]


@pytest.fixture
def wires():
    return Wires()


@pytest.fixture
def ni(wires):
    with closing(NiServer(wires)) as server:
        yield server


@pytest.fixture
def viky(monkeypatch):
    """The GenTL simulator, as the only producer. A GigE one would broadcast on the network."""
    if not VIKY.is_file():
        pytest.skip("this genicam wheel has no GenTL simulator")
    monkeypatch.setenv("GENICAM_GENTL64_PATH", str(VIKY.parent))
    # It asks for 10 MB a buffer whatever the region, and clears each one.
    monkeypatch.setattr("labgi_drivers.genicam.camera.BUFFERED_BYTES", 60e6)
    return VIKY


@pytest.fixture
def plug_in(wires, monkeypatch, tmp_path):
    """`plug_in(serial)` adds a fake camera to a fake producer."""
    cameras = []
    (tmp_path / "fake.cti").touch()
    monkeypatch.setenv("GENICAM_GENTL64_PATH", str(tmp_path))
    monkeypatch.setattr("harvesters.core.Harvester", lambda: FakeHarvester(cameras))

    def add(serial="A1", **options):
        cameras.append(FakeCamera(wires, serial, **options))
        return cameras[-1]

    return add


@pytest.fixture
def closed_later():
    """`closed_later(thing)` gives the thing, and closes it after the test."""
    with ExitStack() as stack:
        stack.callback(hang_up)
        yield lambda thing: stack.enter_context(closing(thing))

"""Fixtures that put doubles where the real devices would be. Import the ones that a test needs."""

import ctypes
import shutil
import sys
import threading
import time
from contextlib import ExitStack, closing
from pathlib import Path
from types import SimpleNamespace

import genicam
import mm_test_adapters
import pytest

from labgi.acquisition.run import Acquisition
from labgi.data.runs import FinishReason
from labgi_drivers.slm.network import hang_up
from support.arduino import Arduino, compile_sketch
from support.fake_alp import FakeAlp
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


def completed(rig, shots):
    """The source and the shots of a run that must complete."""
    run = Acquisition(rig)
    run.start(shots)
    try:
        assert run.wait(3 * PATIENCE_S)
    finally:
        run.stop()
    assert run.status.reason is FinishReason.COMPLETED, run.status.message
    return run, run.ring.newest(shots)


def failure(rig, fault):
    """The message with which a run ends, when `fault()` is called after its first shot."""
    with Acquisition(rig) as run:
        wait_until(lambda: run.status.shots or run.wait(0))
        assert run.status.shots, run.status.message
        fault()
        assert run.wait(PATIENCE_S) and run.status.reason is FinishReason.FAILED
    return run.status.message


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
def alp(wires, monkeypatch):
    """ViALUX's library, under the real ALP4lib."""
    library = FakeAlp(wires)
    monkeypatch.setattr("ALP4.ct", SimpleNamespace(**vars(ctypes) | {"CDLL": lambda path: library}))
    yield library
    library.halt()


@pytest.fixture
def demo_camera(tmp_path, monkeypatch):
    """The keys of Micro-Manager's own demo camera, in a rig file."""
    monkeypatch.setenv("PYMM_LOG_FILE", str(tmp_path / "core.log"))
    lines = ["Device,Hub,DemoCamera,DHub", "Device,Cam,DemoCamera,DCam", "Parent,Cam,Hub"]
    lines += ["Property,Core,Initialize,1", "Property,Core,Camera,Cam"]
    (tmp_path / "demo.cfg").write_text("\n".join(lines))
    return {"config": tmp_path / "demo.cfg", "folder": Path(mm_test_adapters.device_adapter_path())}


@pytest.fixture(scope="session")
def sketch(tmp_path_factory):
    if sys.platform == "win32" or not shutil.which("c++"):
        pytest.skip("needs pseudo-terminals and a C++ compiler")
    return compile_sketch(tmp_path_factory.mktemp("sketch"))


@pytest.fixture
def arduino(sketch, tmp_path):
    with closing(Arduino(sketch, tmp_path)) as board:
        yield board


@pytest.fixture
def closed_later():
    """`closed_later(thing)` gives the thing, and closes it after the test."""
    with ExitStack() as stack:
        stack.callback(hang_up)
        yield lambda thing: stack.enter_context(closing(thing))

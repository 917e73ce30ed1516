"""Against Micro-Manager's real core and its demo camera."""

import sys

import numpy as np
import pytest

from labgi import LabgiError
from labgi.acquisition.run import Acquisition
from labgi_drivers import micro_manager
from labgi_drivers.errors import DeviceError
from labgi_drivers.micro_manager import MicroManagerCamera, MicroManagerSettings
from labgi_drivers.protocols import Timing
from support.hardware import completed, failure
from support.rigs import example

TIMING = Timing(rate_hz=50, exposure_us=5000)


@pytest.fixture
def cores(monkeypatch):
    made, new_core = [], micro_manager._new_core
    monkeypatch.setattr(micro_manager, "_new_core", lambda folder: made.append(new_core(folder)) or made[-1])
    return made


@pytest.fixture
def rig(demo_camera):
    return example("micro-manager", None, **{f"camera__{key}": value for key, value in demo_camera.items()})


def test_the_settings_reach_the_camera_and_its_pixels_come_back(demo_camera, cores, closed_later):
    settings = MicroManagerSettings(
        **demo_camera, shape=(32, 48), properties={"PixelType": "16bit", "BitDepth": 12}
    )
    camera = closed_later(MicroManagerCamera(settings))
    info = camera.open(TIMING)
    assert (info.shape, info.bit_depth) == ((32, 48), 12)
    assert cores[0].getExposure() == 5 and list(cores[0].getROI()) == [232, 240, 48, 32]
    camera.start()
    camera.trigger()
    (frame,) = camera.read(0).channels["frame"]
    assert frame.std() > 0 and np.array_equal(frame, cores[0].getImage())


def test_a_free_running_camera_streams_at_the_rate_that_it_reports(rig):
    run, shots = completed(rig.changed({"camera.trigger": "free", "timing.exposure_us": 20_000}), 10)
    assert 10 < run.info.rate_hz < 60 and shots.trigger.tolist() == list(range(10))


def test_a_camera_that_hides_its_lost_frames_cannot_clock_a_bucket(rig):
    rig = rig.changed({"camera.trigger": "free", "bucket": {"driver": "simulated", "trigger": "camera"}})
    with pytest.raises(LabgiError, match="counts its own frames"):
        Acquisition(rig).start()


@pytest.mark.parametrize(
    ("trigger", "fault", "message"),
    [
        ("software", lambda core: core.setCameraDevice(""), "Check its cable"),
        ("software", lambda core: core.setExposure(2200), "did not answer"),
        ("free", lambda core: core.stopSequenceAcquisition(), "stopped by itself"),
    ],
)
def test_a_stall_or_a_vanished_camera_is_named_and_the_rig_starts_again(rig, cores, trigger, fault, message):
    rig = rig.changed({"camera.trigger": trigger})
    assert message in failure(rig.changed({"timing.timeout_s": 1}), lambda: fault(cores[0]))
    assert len(completed(rig, 3)[1]) == 3


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"camera": "Other"}, "Other"),
        ({"properties": {"Sparkle": 1}}, "Sparkle"),
        ({"properties": {"PixelType": "32bitRGB"}}, "8 or 16 bits"),
        ({"shape": (600, 16)}, "does not fit on 512×512"),
        ({"trigger": "free", "id_tag": "Count"}, "Choose id_tag from .*ImageNumber"),
    ],
)
def test_a_refusal_names_the_cure(demo_camera, closed_later, settings, message):
    with pytest.raises(DeviceError, match=message):
        closed_later(MicroManagerCamera(MicroManagerSettings(**demo_camera, **settings))).open(TIMING)


def test_what_is_missing_is_named(demo_camera, tmp_path, monkeypatch, closed_later):
    def opened(**changes):
        closed_later(MicroManagerCamera(MicroManagerSettings(**demo_camera | changes))).open(TIMING)

    with pytest.raises(DeviceError, match="Save a configuration"):
        opened(config=tmp_path / "absent.cfg")
    with pytest.raises(DeviceError, match="mmcore install"):
        opened(folder=tmp_path / "absent")
    with pytest.raises(DeviceError, match="DemoCamera"):
        opened(folder=tmp_path)
    monkeypatch.setitem(sys.modules, "pymmcore_plus", None)
    with pytest.raises(DeviceError, match="pip install pymmcore-plus"):
        opened()

import signal
import sys
from pathlib import Path

import numpy as np
import pytest
from harvesters.util.pfnc import Dictionary
from hypothesis import given
from hypothesis import strategies as st

from labgi_drivers.errors import DataLostError, DeviceError
from labgi_drivers.genicam.camera import GenicamCamera
from labgi_drivers.genicam.pixels import BIT_DEPTHS, unpack
from labgi_drivers.genicam.settings import CameraSettings
from labgi_drivers.protocols import Timing
from support.fake_camera import packed
from support.hardware import PATIENCE_S
from support.wires import Pulse, speckle

TIMING = Timing(rate_hz=100, exposure_us=500)
FREE = {"trigger": "free", "shape": (100, 120)}


@pytest.fixture
def opened(closed_later):
    def open_camera(timing=TIMING, **settings):
        camera = closed_later(GenicamCamera(CameraSettings(**{"shape": (16, 16), **settings})))
        return camera, camera.open(timing)

    return open_camera


def shoot(camera, wires, count):
    camera.start()
    for number in range(count):
        wires.send("/Dev1/PFI12", Pulse(number, 5 + number / 100))
    return camera.read(0)


@pytest.mark.parametrize("pixel_format", BIT_DEPTHS)
@given(rows=st.integers(1, 5), columns=st.integers(1, 11), padding=st.integers(0, 3))
def test_every_format_unpacks_at_any_width_and_padding(pixel_format, rows, columns, padding):
    pixels = np.random.default_rng(columns).integers(0, 2 ** BIT_DEPTHS[pixel_format], (rows, columns))
    runs = pixels if padding else [pixels.ravel()]
    raw = b"".join(packed(run, pixel_format) + b"\xff" * padding for run in runs) + b"chunk data"
    assert np.array_equal(unpack(np.frombuffer(raw, np.uint8), pixel_format, pixels.shape, padding), pixels)


@pytest.mark.parametrize("pixel_format", ["Mono12Packed", "Mono12p", "Mono10p"])
def test_unpacking_agrees_with_harvesters_where_that_works(pixel_format):
    raw = np.random.default_rng(0).integers(0, 256, 8 * 8 * BIT_DEPTHS[pixel_format] // 8, np.uint8)
    expected = Dictionary.get_proxy(pixel_format).expand(raw)
    assert np.array_equal(unpack(raw, pixel_format, (8, 8), 0).ravel(), expected)


def test_two_simulator_cameras_stream_at_once_and_close_apart(viky, opened):
    interrupt = signal.getsignal(signal.SIGINT)
    (first, info), (second, _) = opened(serial="0", **FREE), opened(serial="2", producer=viky, **FREE)
    assert signal.getsignal(signal.SIGINT) is interrupt
    assert (info.name, info.shape, info.bit_depth, info.timestamps) == ("Viky 0", (100, 120), 8, False)
    assert (info.rate_hz, info.max_rate_hz, info.settings["PixelFormat"]) == (100, 200, "Mono8")
    assert info.first_id in (1, None)  # None where a loaded machine made the simulator skip its first frame
    first.start()
    second.start()
    frames = first.read(PATIENCE_S)
    assert frames.channels["frame"].shape[1:] == (100, 120) and frames.channels["frame"].std() > 0
    first.close()
    assert len(second.read(PATIENCE_S)) and len(second.read(PATIENCE_S))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "several cameras.*'0' .Viky., '1'"),
        ({"serial": "9"}, "No camera has the serial '9'"),
        ({"serial": "0", "shape": (16, 100)}, "Height = 16.*100 to 800"),
        ({"serial": "0", "pixel_format": "Mono12"}, "Choose from .*Mono8"),
        ({"serial": "0", "gain_db": 3}, "no gain in dB"),
        ({"serial": "0", "trigger": "clock"}, "cannot be triggered"),
        ({"serial": "0", "features": {"Sparkle": 1}}, "no setting Sparkle"),
        ({"serial": "0", "features": {"Root": 1}}, "no setting Root"),
        ({"serial": "0", "features": {"BouncingBallSize": "big"}}, "whole number"),
        ({"serial": "0", "timing": Timing(201, 500)}, "reaches 200 frames"),
        ({"serial": "0", "timestamps": True}, "timestamps = false"),
        ({"producer": Path("absent.cti")}, "no GenTL producer at"),
    ],
)
def test_a_refusal_names_the_cure_and_frees_the_camera(viky, opened, closed_later, settings, message):
    with pytest.raises(DeviceError, match=message):
        opened(**FREE | settings)
    assert opened(serial="0", **FREE)[1].name == "Viky 0"


def test_a_camera_in_use_is_named(viky, opened):
    opened(serial="1", **FREE)
    with pytest.raises(DeviceError, match="Viky 1 is in use"):
        opened(serial="1", **FREE)


def test_a_broken_producer_hides_no_other(viky, opened, tmp_path, monkeypatch):
    (tmp_path / "broken.cti").write_text("not a library")
    monkeypatch.setenv("GENICAM_GENTL64_PATH", str(tmp_path))
    with pytest.raises(DeviceError, match=r"broken\.cti does not load"):
        opened()
    monkeypatch.setenv("GENICAM_GENTL64_PATH", str(viky.parent), prepend=":;"[sys.platform == "win32"])
    assert opened(serial="0", **FREE)[1].settings["producer"] == "viky.cti"


def test_missing_software_is_named(opened, monkeypatch, tmp_path):
    monkeypatch.setenv("GENICAM_GENTL64_PATH", str(tmp_path))
    with pytest.raises(DeviceError, match=f"no .cti file in .*{tmp_path.name}"):
        opened()
    monkeypatch.setitem(sys.modules, "harvesters.core", None)
    with pytest.raises(DeviceError, match="pip install harvesters"):
        opened()


@pytest.mark.parametrize("names", [{}, {"exposure": "ExposureTimeAbs", "gain": "GainAbs"}])
def test_whatever_a_viewer_left_behind_is_undone(plug_in, opened, names):
    nodes = plug_in(**names).nodes
    _, info = opened(shape=(16, 32), exposure_line="Line1", features={"BlackLevel": 4})
    expected = {
        names.get("exposure", "ExposureTime"): 500,
        names.get("gain", "Gain"): 0,
        "ExposureAuto": "Off",
        "GainAuto": "Off",
        "Gamma": 1,
        "BlackLevel": 4,
        "PixelFormat": "Mono12Packed",
        "OffsetY": 24,
        "OffsetX": 32,
        "TriggerSelector": "FrameStart",
        "TriggerMode": "On",
        "TriggerSource": "Line0",
        "TriggerActivation": "RisingEdge",
        "LineSource": "ExposureActive",
    }
    assert {name: nodes.get_node(name).value for name in expected} == expected
    assert expected.items() <= info.settings.items() and not nodes.BurstOn.value
    assert info.max_rate_hz == pytest.approx(1e6 / 660)


def test_a_camera_whose_only_trigger_starts_a_burst_takes_one_frame_for_each(plug_in, opened):
    nodes = plug_in(hikrobot=True).nodes
    opened(exposure_line="auto")
    expected = {
        "TriggerMode": "On",
        "AcquisitionBurstFrameCount": 1,
        "BinningHorizontal": "BinningHorizontal1",
        "LineSource": "ExposureStartActive",
        "StrobeEnabled": True,
    }
    assert {name: nodes.get_node(name).value for name in expected} == expected


@pytest.mark.parametrize(
    ("settings", "shape"), [({"shape": None}, (64, 96)), ({"shape": None, "corner": (10, 0)}, (52, 96))]
)
def test_the_region_defaults_to_the_rest_of_the_sensor(plug_in, opened, settings, shape):
    plug_in()
    assert opened(**settings)[1].shape == shape


@pytest.mark.parametrize(
    ("names", "settings", "message"),
    [
        ({}, {"shape": (18, 16)}, "in steps of 4"),
        ({}, {"corner": (0, 90)}, "OffsetX = 90.*0 to 80"),
        ({}, {"gain_db": 30}, "0 to 24"),
        ({}, {"trigger_line": "Line7"}, "Line2, Line0"),
        ({}, {"timing": Timing(100, 5)}, "ExposureTime = 5"),
        ({}, {"timing": Timing(100, 9900)}, "would miss shots"),
        ({"exposure": "ExposureTimeRaw"}, {}, "its own units"),
        ({"formats": ["BayerRG8"]}, {}, "monochrome"),
    ],
)
def test_a_setting_is_never_quietly_changed(plug_in, opened, names, settings, message):
    fake = plug_in(**names)
    with pytest.raises(DeviceError, match=message):
        opened(**settings)
    assert not fake.is_open


@pytest.mark.parametrize("counts_waiting", [True, False])
def test_frames_come_with_the_cameras_own_ids_and_times(plug_in, opened, wires, counts_waiting):
    fake = plug_in()
    fake.padding, fake.counts_waiting = 2, counts_waiting
    fake.faults = {1: "dropped", 2: "no height", 3: "incomplete", 5: "missed"}
    camera, info = opened()
    fake.frame_id = 65533
    frames, kept = shoot(camera, wires, 7), np.array([0, 2, 4, 6])
    assert info.id_period == 65535 and frames.ids.tolist() == [65534, 1, 3, 4]
    np.testing.assert_allclose(frames.times_s, 5 + kept / 100)
    assert np.array_equal(frames.channels["frame"], [speckle(Pulse(number, 0)) for number in kept])
    assert fake.borrowed == 0


def test_twelve_bits_at_the_top_of_mono16_are_brought_down(plug_in, opened, wires):
    plug_in(formats=["Mono16"]).scene = lambda pulse: speckle(pulse) << 4
    camera, info = opened()
    assert info.bit_depth == 12 and np.array_equal(
        shoot(camera, wires, 1).channels["frame"][0], speckle(Pulse(0, 0))
    )


@pytest.mark.parametrize(
    ("faults", "error", "message"),
    [
        ({3: "underrun"}, DataLostError, "out of buffers"),
        ({0: "incomplete"}, DataLostError, "first frame"),
        (dict.fromkeys(range(1, 30), "incomplete"), DeviceError, "only incomplete"),
        ({2: "empty"}, DeviceError, "another format or size"),
    ],
)
def test_a_loss_that_leaves_no_jump_in_the_ids_is_raised(plug_in, opened, wires, faults, error, message):
    fake = plug_in()
    fake.faults = faults
    camera, _ = opened()
    with pytest.raises(error, match=message):
        shoot(camera, wires, 30)
    assert fake.borrowed == 0 and len(shoot(camera, wires, 5)) == 5


def test_ids_that_run_on_from_one_start_to_the_next_give_no_first_id(plug_in, opened):
    plug_in()
    _, info = opened(trigger="free")
    assert info.first_id is None and info.rate_hz == 100


@pytest.mark.parametrize("trigger", ["clock", "free"])
@pytest.mark.parametrize("link", ["dropped", "incomplete"])
def test_a_bad_link_is_found_on_opening(plug_in, opened, monkeypatch, trigger, link):
    fake = plug_in()
    fake.link = link
    monkeypatch.setattr("labgi_drivers.genicam.camera.FIRST_FRAME_S", 0.01)
    with pytest.raises(DeviceError, match=r"firewall.*GevSCPSPacketSize"):
        opened(trigger=trigger)
    assert not fake.is_open


def test_timestamps_that_are_all_zero_are_not_trusted(plug_in, opened):
    plug_in().tick_hz = 0
    with pytest.raises(DeviceError, match="timestamps = false"):
        opened(timestamps=True)
    assert not opened()[1].timestamps

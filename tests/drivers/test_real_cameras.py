"""The set-up of a camera, against the descriptions of real ones."""

import pytest

from labgi_drivers.errors import DeviceError
from labgi_drivers.genicam.configure import configure
from labgi_drivers.genicam.lines import connect_lines
from labgi_drivers.genicam.nodes import Nodes
from labgi_drivers.genicam.settings import CameraSettings
from labgi_drivers.protocols import Timing
from support.real_descriptions import Description

IN, OUT = "Input", "Output"
SYNC_OUT = {"TriggerSource": "Line1", "SyncOutSelector": "SyncOut1", "SyncOutSource": "Exposing"}


def wired(trigger, output):
    return {"TriggerSource": trigger, "LineSelector": output, "LineMode": OUT, "LineSource": "ExposureActive"}


# Each model's lines as it comes, and how it must be left.
CAMERAS = {
    "AVT_GE1050C": ({}, SYNC_OUT | {"GainRaw": 0}),
    "AVT_Mako_G234B": ({}, SYNC_OUT | {"Gain": 0}),
    "Allied_Vision_1800_U-811m": (
        dict.fromkeys(["Line0", "Line1", "Line2", "Line3"], IN),
        wired("Line0", "Line1"),
    ),
    "Basler-a2A2600-20gmBAS": ({"Line1": IN, "Line2": IN, "Line3": IN}, wired("Line1", "Line2")),
    "Basler-acA1300-30gm": ({"Line1": IN, "Out1": OUT}, wired("Line1", "Out1")),
    "FLIR-BFS-U3-161S7M": ({"Line0": IN, "Line1": OUT, "Line2": IN, "Line3": IN}, wired("Line0", "Line1")),
    "PGR_GS3_U3_23S6M": ({"Line0": IN, "Line1": OUT, "Line2": IN, "Line3": IN}, wired("Line0", "Line1")),
    "ViewWorks_VNP604": (
        {"Line0": IN, "Line1": OUT},
        wired("Line0", "Line1") | {"BinningVertical": "X1", "TriggerSelector": "ExposureStart"},
    ),
}


@pytest.fixture
def set_up(shared_data):
    def run(model, rate_hz=20, **settings):
        description = Description(shared_data / "genicam" / f"{model}.xml.gz")
        if lines := CAMERAS[model][0]:
            description.lines(**lines)
        description.reach(50)
        camera = description.node_map()
        nodes, settings = Nodes(camera, model), CameraSettings(shape=(128, 128), **settings)
        rates = configure(nodes, settings, Timing(rate_hz, 1000))
        connect_lines(nodes, settings)
        return camera, rates

    return run


@pytest.mark.parametrize("model", CAMERAS)
def test_it_is_triggered_and_signals_on_lines_that_it_has(set_up, model):
    camera, _ = set_up(model, exposure_line="auto")
    expected = {"TriggerSelector": "FrameStart", "TriggerMode": "On", "Width": 128} | CAMERAS[model][1]
    assert {name: camera.get_node(name).value for name in expected} == expected


@pytest.mark.parametrize("model", CAMERAS)
def test_it_runs_free_at_the_rate_asked_for_and_no_faster_than_it_can(set_up, model):
    assert set_up(model, trigger="free")[1] == pytest.approx((50, 20), rel=1e-4)
    with pytest.raises(DeviceError, match="reaches 50 frames"):
        set_up(model, rate_hz=60)


def test_an_input_is_refused_as_the_output(set_up):
    with pytest.raises(DeviceError, match=r"cannot use Line1 as an output.*one of Out1"):
        set_up("Basler-acA1300-30gm", exposure_line="Line1")


@pytest.mark.parametrize("binning", [2, "X2"])
def test_features_override_the_binning(set_up, binning):
    assert set_up("ViewWorks_VNP604", features={"BinningVertical": binning})[0].BinningVertical.value == "X2"

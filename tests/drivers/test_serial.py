import sys
import time

import numpy as np
import pytest

from labgi_drivers.errors import DeviceError
from labgi_drivers.protocols import Timing
from labgi_drivers.serial_detector import SerialDetector, SerialSettings
from support.hardware import PATIENCE_S, completed, failure
from support.rigs import example

TIMING = Timing(rate_hz=10, exposure_us=1000)


@pytest.mark.parametrize("trigger", ["software", "clock"])
def test_each_trigger_gives_the_volts_on_the_pin(arduino, closed_later, trigger):
    detector = closed_later(
        SerialDetector(SerialSettings(port=arduino.port, trigger=trigger, full_scale_v=3.3))
    )
    assert detector.open(TIMING).limits == (0, 3.3)
    for number, reading in enumerate([0, 310, 1023]):
        arduino.shine(reading)
        detector.trigger() if trigger == "software" else arduino.pulse()
        record = detector.read(PATIENCE_S)
        assert record.ids.tolist() == [number] and record.channels["clipped"] == [reading == 1023]
        np.testing.assert_allclose(record.channels["bucket"], [reading / 310], atol=1e-6)


def test_a_trigger_during_an_exposure_spoils_both_shots_and_keeps_the_count(arduino, closed_later):
    detector = closed_later(SerialDetector(SerialSettings(port=arduino.port, trigger="clock")))
    detector.open(Timing(rate_hz=1, exposure_us=300_000))
    for pause_s in (0.1, 0.5, 0):
        arduino.pulse()
        time.sleep(pause_s)
    assert detector.read(PATIENCE_S).ids.tolist() == [2]


@pytest.mark.parametrize(("fault", "message"), [("stall", "does not answer"), ("close", "Check its cable")])
def test_a_stall_or_an_unplugging_is_named_and_the_rig_starts_again(arduino, fault, message):
    rig = example("serial-photodiode", None, slm={"driver": "simulated"}, bucket__port=arduino.port)
    rig = rig.changed({"timing.exposure_us": 1000})
    assert message in failure(rig, getattr(arduino, fault))
    arduino.close()
    arduino.plug_in()
    arduino.shine(1023 / 3)
    np.testing.assert_allclose(completed(rig, 3)[1].channels["bucket"], 5 / 3)


def test_what_is_missing_is_named(monkeypatch, tmp_path):
    monkeypatch.setattr("serial.tools.list_ports.comports", list)
    with pytest.raises(DeviceError, match="Plug the board in"):
        SerialDetector(SerialSettings()).open(TIMING)
    with pytest.raises(DeviceError, match="absent"):
        SerialDetector(SerialSettings(port=str(tmp_path / "absent"))).open(TIMING)
    monkeypatch.setitem(sys.modules, "serial", None)
    with pytest.raises(DeviceError, match="pip install pyserial"):
        SerialDetector(SerialSettings()).open(TIMING)

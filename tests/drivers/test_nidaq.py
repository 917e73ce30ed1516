import subprocess
import sys

import numpy as np
import pytest

from labgi_drivers.errors import DataLostError, DeviceError
from labgi_drivers.nidaq import session
from labgi_drivers.nidaq.clock import ClockSettings, NiClock
from labgi_drivers.nidaq.detector import DetectorSettings, NiDetector
from labgi_drivers.nidaq.output import NiOutput, OutputSettings
from labgi_drivers.nidaq.photon_counter import CounterSettings, NiPhotonCounter
from labgi_drivers.protocols import Timing
from support.ni_server import COUNTERS, INPUTS, NiServer
from support.wires import Pulse

TIMING = Timing(rate_hz=300, exposure_us=1000)


@pytest.fixture
def card(ni, closed_later):
    ni.volts = lambda pulse: pulse.number / 10

    def open_card(timing=TIMING, **settings):
        clock = closed_later(NiClock(ClockSettings(server=ni.address)))
        detector = closed_later(NiDetector(DetectorSettings(server=ni.address, **settings)))
        clock.open(timing)
        info = detector.open(timing)
        detector.start()
        return clock, detector, info

    return open_card


@pytest.mark.parametrize(("sampling", "samples"), [("burst", 50), ("counter", 50), ("single", 1)])
def test_each_scheme_gives_one_mean_for_each_pulse(ni, card, sampling, samples):
    ni.ripple = 0.5
    clock, detector, info = card(sampling=sampling, monitor_channel="Dev1/ai1")
    assert info.settings["samples_per_shot"] == samples
    for first in (0, 3):
        for _ in range(3):
            clock.fire()
        readings = detector.read(5)
        assert readings.ids[0] == first and readings.channels["monitor"].tolist() == [2, 2, 2]
        np.testing.assert_allclose(readings.channels["bucket"], np.arange(first, first + 3) / 10, atol=1e-12)


def test_software_timing_needs_no_counter_and_loses_no_unread_shot(card):
    _, detector, _ = card(trigger="software")
    for _ in range(3):
        detector.trigger()
    np.testing.assert_allclose(detector.read(5).channels["bucket"], [0, 0.1, 0.2])
    assert len(detector.read(0.01)) == 0


def test_one_clipped_sample_marks_its_shot_at_the_range_that_the_card_chose(ni, card):
    clock, detector, info = card(range_v=(-0.7, 0.7))
    ni.ripple = 0.85
    for _ in range(3):
        clock.fire()
    assert info.limits == (-1, 1) and detector.read(5).channels["clipped"].tolist() == [False, False, True]


def test_the_clock_reports_the_rate_that_the_card_made(ni, closed_later):
    clock = closed_later(NiClock(ClockSettings(server=ni.address, terminal="/Dev1/PFI3")))
    info = clock.open(TIMING)
    assert info.rate_hz == 1e6 / 3333 and info.settings["terminal"] == "/Dev1/PFI3"


@pytest.mark.parametrize("fault", ["overflow", "partial read"])
def test_lost_samples_are_raised_and_a_restart_mends_them(ni, card, fault):
    clock, detector, _ = card()
    clock.fire()
    if fault == "overflow":
        ni.overflow()
    ni.short_read = fault == "partial read"
    with pytest.raises(DataLostError, match="-200279" if fault == "overflow" else "-200284"):
        detector.read(5)
    detector.stop()
    detector.start()
    clock.fire()
    readings = detector.read(5)
    assert readings.ids[0] == 0 and readings.channels["bucket"] == pytest.approx([0.1])


def test_an_unplugged_card_says_so_and_still_closes(ni, card):
    clock, detector, _ = card()
    ni.unplugged = True
    for action in (clock.fire, lambda: detector.read(5)):
        with pytest.raises(DeviceError, match="removed or reset") as caught:
            action()
        assert not isinstance(caught.value, DataLostError)
    clock.close()
    detector.close()
    assert not ni.tasks


def test_a_server_that_hangs_meets_the_time_limit(ni, card, monkeypatch):
    _, detector, _ = card()
    with monkeypatch.context() as patch:
        patch.setattr(session, "CALL_LIMIT_S", 0.05)
        ni.hung = True
        with pytest.raises(DeviceError, match="no answer"):
            detector.read(0)
        ni.hung = False


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"channel": "Dev2/ai0"}, "no such card"),
        ({"channel": "Dev1/ai9"}, "no such channel"),
        ({"range_v": (0, 50)}, "range_v"),
        ({"trigger_terminal": "PFI0"}, "like /Dev1/PFI0"),
        ({"sample_rate_hz": 1e6}, "at most 250000"),
        ({"timing": Timing(1000, 1100)}, "would miss triggers"),
    ],
)
def test_a_refusal_names_the_cure(card, settings, message):
    with pytest.raises(DeviceError, match=message):
        card(**settings)


def test_a_busy_input_is_found_on_opening(card):
    card()
    with pytest.raises(DeviceError, match="another task"):
        card()


def test_a_card_that_cannot_retrigger_points_to_the_other_schemes(wires, closed_later):
    server = closed_later(NiServer(wires, "M"))
    with pytest.raises(DeviceError, match="sampling"):
        closed_later(NiDetector(DetectorSettings(server=server.address))).open(TIMING)


def test_an_m_series_card_has_no_counter_left_for_a_clock_beside_a_burst(wires, closed_later):
    server = closed_later(NiServer(wires, "M"))
    clock = closed_later(NiClock(ClockSettings(server=server.address)))
    clock.open(TIMING)
    closed_later(NiDetector(DetectorSettings(server=server.address, sampling="counter"))).open(TIMING)
    with pytest.raises(DeviceError, match=r'M-series.*sampling = "single"'):
        clock.fire()


@pytest.mark.parametrize("counter", ["ctr1", "cDAQ1/_ctr2"])
def test_a_cdaq_module_uses_the_counters_of_its_chassis(wires, closed_later, counter):
    server = closed_later(NiServer(wires, "cDAQ"))
    server.volts = lambda pulse: 0.25
    clock = closed_later(NiClock(ClockSettings(server=server.address, counter="cDAQ1/_ctr0")))
    settings = DetectorSettings(server=server.address, sampling="counter", burst_counter=counter)
    detector = closed_later(NiDetector(settings))
    clock.open(TIMING)
    detector.open(TIMING)
    detector.start()
    clock.fire()
    assert detector.read(5).channels["bucket"].tolist() == [0.25]
    assert [f"cDAQ1/_{counter[-4:]}"] in [task.channels for task in server.tasks.values()]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"channel": ("Dev1/ai2", "Dev1/ai0"), "monitor_channel": "Dev1/ai1"}, [[3, 0], [3, 0.1]]),
        ({"minus_channel": "Dev1/ai2"}, [-3, -2.9]),
    ],
)
def test_several_inputs_give_colours_or_a_difference(ni, card, settings, expected):
    ni.others = lambda pulse: (2, 3, 10.0 * pulse.number)
    clock, detector, _ = card(sync_channel="Dev1/ai3", **settings)
    clock.fire()
    clock.fire()
    channels = detector.read(5).channels
    np.testing.assert_allclose(channels["bucket"], expected, atol=1e-12)
    assert channels["sync"].tolist() == [False, True] and not channels["clipped"].any()


def test_timestamps_run_on_where_the_counter_wraps(wires, card):
    _, detector, _ = card(timestamp_counter="ctr1", trigger_terminal="/Dev1/PFI0")
    times_s, stamps_s = [1.0, 200.0, 214.7, 214.8, 400.0], []
    for number, time_s in enumerate(times_s):
        wires.send("/Dev1/PFI0", Pulse(number, time_s))
        stamps_s += detector.read(5).times_s.tolist()
    assert stamps_s == pytest.approx(times_s, abs=1e-7)


@pytest.mark.parametrize("trigger", ["clock", "software"])
def test_photons_are_counted_for_the_exposure_and_corrected_for_dead_time(ni, closed_later, trigger):
    rates_hz = np.array([0, 1e6, 1e7, 1e8])
    ni.photons = lambda pulse, seconds: round(seconds / (1 / max(rates_hz[pulse.number], 1) + 20e-9))
    clock = closed_later(NiClock(ClockSettings(server=ni.address)))
    counter = closed_later(
        NiPhotonCounter(CounterSettings(server=ni.address, dead_time_ns=20, trigger=trigger))
    )
    clock.open(TIMING)
    assert counter.open(TIMING).limits == pytest.approx((0, 50_000))  # 25,000 counts blind it half the time
    counter.start()
    for _ in rates_hz:
        clock.fire() if trigger == "clock" else counter.trigger()
    channels = counter.read(5).channels
    np.testing.assert_allclose(channels["bucket"][:3], rates_hz[:3] / 1000, rtol=1e-3)
    assert channels["counts"][2] == 8333 and channels["clipped"].tolist() == [False, False, False, True]


def test_the_piezo_is_relaxed_on_closing(ni):
    piezo = NiOutput(OutputSettings(server=ni.address))
    piezo.open(TIMING)
    piezo.write(np.float32(2.5))
    piezo.close()
    assert ni.written == [2.5, 0] and not ni.tasks


def test_cards_are_listed(ni):
    (card,) = session.list_cards(ni.address)
    assert (card.name, card.model, card.inputs) == ("Dev1", "PCIe-6323", INPUTS)
    assert card.counters == COUNTERS["X"]


def test_a_missing_package_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "nidaqmx", None)
    with pytest.raises(DeviceError, match="pip install nidaqmx"):
        NiClock(ClockSettings()).open(TIMING)


def test_the_table_loads_no_vendor_library():
    vendors = "{'nidaqmx', 'grpc', 'harvesters', 'genicam', 'PyQt6', 'ALP4', 'serial', 'pymmcore_plus'}"
    code = f"import sys, labgi_drivers.table; sys.exit(bool({vendors} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0

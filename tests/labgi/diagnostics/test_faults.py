import pytest

from labgi.diagnostics.calibrating import calibrate
from labgi.diagnostics.diagnosis import diagnose
from labgi.diagnostics.faults import Fault
from support.simulated import run, simulated

TWO, DMD = "simulated-two-cameras", "simulated-dmd"
DARK_SPELL = {"faults__blocked": "laser", "faults__from_shot": 150, "faults__until_shot": 250}
SLM = {
    "patterns__shape": [16, 16],
    "timing__rate_hz": 900,
    "slm__settle_ms": 0,
    "simulator__slm_response_ms": 0,
}
ESPI = {"simulator__shape": [64, 64], "timing__rate_hz": 900}
DRIFT = {"faults__laser_drift": 0.3, "faults__laser_drift_shots": 400}


@pytest.mark.parametrize(
    ("rig", "changes", "expected"),
    [
        ("simulated", {}, []),
        ("simulated-rotating", {}, []),
        (TWO, {}, []),
        (TWO, {"simulator__degrees_per_shot": 0.15}, []),
        ("simulated-slm", SLM, []),
        ("simulated-slm", SLM | {"patterns__kind": "phase", "patterns__mode": "far-field"}, []),
        ("simulated-espi", ESPI, []),
        ("simulated", {"bucket__gain_v": 0.5, "bucket__noise_v": 0.0002}, []),  # faint, but it answers
        ("simulated", {"camera__gain_db": 10}, [Fault.SATURATED]),
        ("simulated", {"bucket__range_v": 1}, [Fault.SATURATED]),
        ("simulated", {"faults__lag_shots": 2}, [Fault.LAG]),
        ("simulated", {"faults__blocked": "laser"}, [Fault.BLOCKED]),
        ("simulated", {"faults__blocked": "reference"}, [Fault.BLOCKED]),
        ("simulated", {"faults__blocked": "object"}, [Fault.BLOCKED]),
        ("simulated", {"faults__diffuser_stopped": True}, [Fault.STOPPED]),
        ("simulated", {"faults__smear": 3}, [Fault.SMEARED]),
        ("simulated", DRIFT, [Fault.DRIFT]),
        ("simulated", {"simulator__grain_px": 1.2}, [Fault.FINE_GRAIN]),
        ("simulated", {"faults__dropped_frames": 0.05}, [Fault.LOSING]),
        (
            "simulated",
            DRIFT | {"faults__smear": 3, "faults__lag_shots": 1},
            [Fault.SMEARED, Fault.DRIFT, Fault.LAG],
        ),
        ("simulated-slm", SLM | {"faults__blocked": "laser"}, [Fault.BLOCKED]),
        ("simulated-slm", SLM | {"faults__lag_shots": 2, "patterns__kind": "binary"}, [Fault.LAG]),
        ("simulated-slm", SLM | DRIFT, [Fault.DRIFT]),
        ("simulated", {"faults__false_trigger_shots": 250}, [Fault.SLIPPING]),
        ("simulated", {"faults__diffuser_turn_shots": 100}, [Fault.REPEATING]),
        ("simulated", {"faults__response_shots": 1}, [Fault.SLOW_DETECTOR]),
        ("simulated", {"faults__ac_coupling_shots": 30}, [Fault.AC_COUPLED]),
        ("simulated", {"faults__dropouts": 0.01}, [Fault.SPIKES]),
        ("simulated", {"faults__saturation_v": 1.0}, [Fault.SATURATED]),
        ("simulated", {"faults__inverted": True}, [Fault.INVERTED]),
        ("simulated", DARK_SPELL, [Fault.INTERRUPTED]),
        ("simulated-colour", {}, []),
        (DMD, {"patterns__kind": "fourier", "faults__lag_shots": 2}, [Fault.LAG]),
        (DMD, {"faults__background_drift": 0.3, "faults__background_drift_shots": 800}, [Fault.BACKGROUND]),
        (DMD, {"faults__inverted": True}, [Fault.INVERTED]),
        (DMD, DARK_SPELL, [Fault.INTERRUPTED]),
        ("simulated-espi", ESPI | {"simulator__brightness": 0.5}, [Fault.SATURATED]),
        (TWO, {"faults__mirrored": True}, [Fault.MIRRORED]),
        (TWO, {"faults__mirrored": True, "faults__rotation_deg": 180}, [Fault.MIRRORED]),
        (TWO, {"faults__magnification": 1.2}, [Fault.MAGNIFIED]),
        (TWO, {"faults__rotation_deg": 10}, [Fault.TURNED]),
        (TWO, {"faults__defocus_px": 2}, [Fault.DEFOCUSED]),
        (TWO, {"faults__lag_shots": 2}, [Fault.LAG]),
        (TWO, {"faults__blocked": "object"}, [Fault.BLOCKED]),
        (TWO, {"faults__diffuser_stopped": True}, [Fault.STOPPED]),
    ],
    ids=lambda value: ",".join(value)[-40:] if isinstance(value, dict) else None,
)
def test_each_fault_is_named_and_nothing_else(rig, changes, expected):
    source = simulated(rig, **changes)
    run(source, 40 if rig == "simulated-espi" else 400)
    assert [finding.fault for finding in diagnose(source)] == expected


def test_an_slm_that_has_not_settled_is_named():
    source = simulated("simulated-slm", **SLM | {"simulator__slm_response_ms": 6, "patterns__kind": "binary"})
    run(source, 400)
    assert Fault.UNSETTLED in [finding.fault for finding in diagnose(source)]


@pytest.mark.parametrize("shots", [1, 2, 9, 70])
def test_the_first_few_shots_of_a_healthy_run_raise_no_alarm(shots):
    source = simulated(TWO)
    run(source, shots)
    assert diagnose(source) == []


def test_hum_is_named_with_its_frequency():
    source = simulated(faults__hum_v=0.05, faults__hum_hz=60)
    run(source, 600)
    (symptom,) = diagnose(source)
    assert symptom.fault is Fault.HUM and "60 Hz" in symptom.advice


def test_blocking_the_laser_for_darks_raises_no_alarm():
    with simulated(timing__rate_hz=1000) as source:
        healthy = source.bench.faults
        assert source.ring.wait_for(200, 60)
        source.bench.faults = healthy.changed(blocked="laser")
        assert source.ring.wait_for(source.ring.written + 100, 60)
        calibrate(source, "darks")
        source.bench.faults = healthy
        assert source.ring.wait_for(source.ring.written + 300, 60)
    assert diagnose(source) == []

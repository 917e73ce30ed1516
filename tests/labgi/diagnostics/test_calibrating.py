import numpy as np
import pytest

from labgi import LabgiError, open_session
from labgi.acquisition.recorder import Recorder
from labgi.data.calibration import Calibration, Region
from labgi.diagnostics import slm_response
from labgi.diagnostics.calibrating import calibrate
from labgi.diagnostics.diagnosis import diagnose
from labgi.diagnostics.validity import after_changes, reuse, without
from labgi_models.optics.speckle_statistics import speckle_statistics
from support.simulated import run, simulated, worst_mismatch

SLM = {
    "patterns__shape": [8, 8],
    "timing__rate_hz": 900,
    "slm__settle_ms": 0,
    "simulator__slm_response_ms": 0,
}
SLOWER = {"timing__rate_hz": 1000}


def next_shots(source, count):
    with source.bench.lock:  # what was rendered before a change is then on its way to the ring
        skipped = source.bench.next_trigger
    assert source.ring.wait_for(skipped + count, 60)
    return source.ring.newest(count)


def block(source, where):
    source.bench.faults = source.bench.faults.changed(blocked=where)
    next_shots(source, 2)


def test_darks_and_the_offset_are_refused_in_the_light_and_applied_once_taken():
    with simulated(camera__black_level=0.05, camera__hot_pixels=3, bucket__offset_v=0.7, **SLOWER) as source:
        for name in ("darks", "offset"):
            with pytest.raises(LabgiError, match="still sees light"):
                calibrate(source, name)
        block(source, "laser")
        calibrate(source, "darks")
        done = calibrate(source, "offset")
        block(source, None)
        shots = next_shots(source, 128)
    assert (done.hot == (shots.channels["frame"].min(0) > 1500)).all()
    assert done.hot.sum() == 3
    assert done.bucket_offset == pytest.approx(0.7, abs=0.002)
    assert set(done.measured) == {"darks", "offset"}
    assert speckle_statistics(shots.channels["frame"]).g2 < 1.5
    assert speckle_statistics(source.measurement(shots)[0]).g2 == pytest.approx(2, rel=0.05)
    source.calibration = without(source.calibration, "darks")
    assert (source.calibration.dark, source.calibration.bucket_offset) == (None, done.bucket_offset)


def test_a_lit_monitor_is_not_taken_for_its_offset():
    with simulated("simulated-slm", **SLM) as source:
        block(source, "object")
        with pytest.raises(LabgiError, match="monitor has not gone dark"):
            calibrate(source, "offset")
        block(source, "laser")
        assert calibrate(source, "offset").monitor_offset == pytest.approx(0, abs=0.001)


def test_a_calibrated_lag_is_no_longer_a_fault_and_none_is_stored_without_a_signal():
    with simulated(faults__lag_shots=3, **SLOWER) as source:
        assert calibrate(source, "lag").lag == 3
        assert diagnose(source) == []
        block(source, "object")
        with pytest.raises(LabgiError, match="at no lag"):
            calibrate(source, "lag")
    assert source.calibration.lag == 3


@pytest.mark.parametrize("lag", [0, 2])
def test_an_slms_lag_is_measured_with_test_patterns_whatever_its_sequence(lag):
    with simulated("simulated-slm", **SLM, faults__lag_shots=lag) as source:
        assert calibrate(source, "lag").lag == lag


def test_registering_the_arms_gives_the_patterns_that_fell_on_the_object():
    arm = {"faults__mirrored": True, "faults__magnification": 1.2, "faults__rotation_deg": 15}
    with simulated("simulated-two-cameras", **arm, faults__shift_px=[2, -1], **SLOWER) as source:
        shots = next_shots(source, 100)
        assert worst_mismatch(source, shots) > 1
        calibrate(source, "arms")
    assert worst_mismatch(source, shots) < 0.3
    assert diagnose(source) == []


def test_the_settle_time_is_measured_and_then_kept():
    with simulated(
        "simulated-slm", **SLM | {"simulator__slm_response_ms": 5}, simulator__object="ring"
    ) as source:
        settle_ms = calibrate(source, "settle").settle_ms
        shots = next_shots(source, 6)
    assert 5 * np.log(100) * 0.6 < settle_ms < 5 * np.log(100) * 2.2
    assert np.diff(shots.time_s).min() > settle_ms / 1e3
    assert source.status.lost == 0
    assert source.ring.get(0, source.ring.written).channels["pattern"].tolist() == list(
        range(source.ring.written)
    )


def test_the_grey_table_straightens_a_curved_response(monkeypatch):
    monkeypatch.setattr(slm_response, "LONGEST_MS", 5.0)
    with simulated("simulated-slm", **SLM, simulator__slm_gamma=2.2, patterns__kind="uniform") as source:
        assert worst_mismatch(source, next_shots(source, 100)) > 0.3
        table = calibrate(source, "grey").grey_table
        assert worst_mismatch(source, next_shots(source, 104)[4:]) < 0.3
        block(source, "object")
        with pytest.raises(LabgiError, match="hardly changes"):
            calibrate(source, "grey")
    np.testing.assert_allclose((table / 255) ** 2.2, np.linspace(0, 1, 256), atol=0.015)


def test_a_calibration_needs_a_running_rig_that_has_its_devices():
    with simulated() as source, pytest.raises(LabgiError, match="nothing for the calibration"):
        calibrate(source, "settle")
    with pytest.raises(LabgiError, match="The run ended"):
        calibrate(source, "darks")


def test_calibrations_are_stored_with_a_session_and_reused_only_under_the_same_settings(tmp_path):
    with simulated(faults__blocked="laser", camera__hot_pixels=2) as first:
        calibrate(first, "darks")
        calibrate(first, "offset")
        recorder = Recorder(first, tmp_path / "run.labgi", start=first.ring.written)
        next_shots(first, 10)
    assert recorder.wait(60)
    session = open_session(tmp_path / "run.labgi")

    same, louder, longer = (
        simulated(camera__hot_pixels=2),
        simulated(camera__gain_db=3),
        simulated(timing__exposure_us=300),
    )
    for source in (same, louder, longer):
        run(source, 2)
    assert reuse(same, session.calibration, session.info) == []
    np.testing.assert_array_equal(same.calibration.dark, first.calibration.dark)
    assert same.calibration.measured == first.calibration.measured
    assert reuse(louder, session.calibration, session.info) == ["Dark frames and hot pixels"]
    assert (louder.calibration.dark, louder.calibration.bucket_offset) == (
        None,
        first.calibration.bucket_offset,
    )
    with pytest.raises(LabgiError, match="no calibration that fits"):
        reuse(longer, session.calibration, session.info)


@pytest.mark.parametrize(
    ("change", "left"),
    [
        ("timing.timeout_s", {"dark", "bucket_offset", "lag", "region"}),
        ("timing.exposure_us", {"lag", "region"}),
        ("camera.gain_db", {"bucket_offset", "lag", "region"}),
        ("camera.bit_depth", {"bucket_offset"}),
    ],
)
def test_a_change_of_settings_drops_the_calibrations_that_it_spoils(change, left):
    parts = {"dark": np.ones((8, 8)), "bucket_offset": 0.1, "lag": 1, "region": Region(0, 0, 4, 4)}
    kept = after_changes(Calibration(**parts), Calibration(), [change])
    assert {name for name in parts if getattr(kept, name) is not None} == left

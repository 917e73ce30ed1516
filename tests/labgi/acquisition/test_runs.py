import dataclasses
import json

import numpy as np
import pytest

from labgi import LabgiError
from support.simulated import run, simulated, worst_mismatch

LOSSY = {"faults__dropped_frames": 0.04, "faults__missed_triggers": 0.04, "camera__id_period": 50}
FREE_PAIR = {
    "camera__trigger": "free",
    "object_camera__driver": "simulated",
    "object_camera__trigger": "camera",
    "bucket": None,
    "clock": None,
}
SMALL_SLM = {
    "patterns__shape": [8, 8],
    "timing__rate_hz": 900,
    "slm__settle_ms": 0,
    "simulator__slm_response_ms": 0,
}


def test_a_healthy_run_has_every_shot_and_describes_itself():
    source = simulated()
    shots = run(source, 300)
    assert shots.trigger.tolist() == list(range(300))
    assert np.diff(shots.time_s) == pytest.approx(1 / 2000)
    assert (source.status.lost, source.status.gaps) == (0, ())
    assert worst_mismatch(source, shots) < 0.3
    described = json.loads(json.dumps(dataclasses.asdict(source.info)))
    assert described["simulated"] is True
    assert described["channels"]["frame"] == {"shape": [32, 32], "dtype": "uint16", "unit": "counts"}
    assert described["settings"]["devices"]["camera"]["bit_depth"] == 12


@pytest.mark.parametrize(
    ("name", "changes", "master"),
    [
        ("simulated", {}, "clock"),
        ("simulated", {"simulator__degrees_per_shot": 3}, "clock"),
        ("simulated", {"bucket__trigger": "camera"}, "clock"),
        ("simulated", {"bucket__trigger": "camera", "camera__trigger": "free", "clock": None}, "free"),
        ("simulated-two-cameras", {}, "clock"),
        ("simulated", FREE_PAIR, "free"),
    ],
)
def test_a_dropped_frame_or_missed_trigger_costs_one_shot(name, changes, master):
    source = simulated(name, **LOSSY, **changes)
    shots = run(source, 600)
    assert source.info.settings["master"] == master
    assert worst_mismatch(source, shots) < 0.3
    status = source.status
    assert status.lost == shots.trigger[-1] + 1 - 600
    rearmed = sum(gap.stop - gap.start for gap in status.gaps if not gap.kept)
    assert 10 < status.lost - rearmed <= status.dropped_frames + status.missed_triggers


def test_after_an_overflow_the_run_rearms_and_records_the_gap():
    source = simulated(faults__overflow_shots=1500)
    shots = run(source, 2500)
    assert worst_mismatch(source, shots) < 0.3
    jumps = np.flatnonzero(np.diff(shots.trigger) > 1)
    gaps = [gap for gap in source.status.gaps if gap.stop <= shots.trigger[-1]]
    assert [(gap.start, gap.stop) for gap in gaps] == [
        (shots.trigger[j] + 1, shots.trigger[j + 1]) for j in jumps
    ]
    assert "overflowed" in gaps[0].reason


def test_a_detector_that_counts_a_false_trigger_is_caught_at_the_end():
    source = simulated(faults__false_trigger_shots=50, faults__until_shot=51)
    with source:
        assert source.ring.wait_for(60, 60)
        assert source.ring.wait_for(source.ring.written + 50, 60)
    (gap,) = source.status.gaps
    assert gap.kept
    assert "different counts" in gap.reason


@pytest.mark.parametrize(
    "changes",
    [
        {"camera__timestamps": False},
        {"camera__trigger": "software", "bucket__trigger": "software", "clock": None},
    ],
)
def test_without_timestamps_or_a_clock_shots_are_fired_singly_and_still_pair(changes):
    source = simulated(faults__missed_triggers=0.02, faults__dropped_frames=0.02, **changes)
    shots = run(source, 80)
    assert source.info.settings["master"] == "sequencer"
    assert source.status.lost > 0
    assert worst_mismatch(source, shots) < 0.3


def test_an_slm_rig_needs_no_camera_and_a_full_basis_gives_the_object():
    source = simulated(
        "simulated-slm",
        **SMALL_SLM,
        simulator__beam_width=100,
        faults__laser_drift=0.4,
        faults__laser_drift_shots=37,
    )
    shots = run(source, 128)
    assert set(shots.channels) == {"pattern", "bucket", "clipped", "monitor"}
    patterns, buckets = source.measurement(shots)
    image = np.tensordot(buckets, 2 * patterns - 1, 1)
    assert np.corrcoef(image.ravel(), source.truth(0).ravel())[0, 1] > 0.9


def test_a_lost_slm_shot_is_fired_again_and_far_field_speckle_matches_the_camera():
    changes = {"patterns__mode": "far-field", "patterns__kind": "phase", "camera__driver": "simulated"}
    source = simulated("simulated-slm", **SMALL_SLM, **changes, faults__dropped_frames=0.05)
    shots = run(source, 40)
    assert shots.channels["pattern"].tolist() == list(range(40))
    assert source.status.lost > 0
    computed = source.sequence.intensity(shots.channels["pattern"])
    assert np.corrcoef(computed.ravel(), shots.channels["frame"].ravel())[0, 1] > 0.99


def test_exposures_last_whole_refresh_periods():
    source = simulated("simulated-slm", slm__refresh_hz=60, timing__exposure_us=20_000)
    run(source, 1)
    assert source.info.exposure_us == pytest.approx(2e6 / 60)


def test_one_camera_can_see_both_arms():
    regions = {"regions__reference": [0, 0, 32, 32], "regions__bucket": [0, 32, 32, 32]}
    source = simulated(bucket=None, **regions)
    assert worst_mismatch(source, run(source, 200)) < 0.3


@pytest.mark.parametrize(
    ("changes", "step_rad"),
    [
        ({}, 1.1 * np.pi / 2),
        ({"camera__trigger": "free"}, 1.1 * np.pi / 2),
        ({"piezo": None, "slm__driver": "simulated", "simulator__slm_response_ms": 0}, np.pi / 2),
    ],
)
def test_phase_steps_reach_the_frames_with_the_piezos_gain_error(changes, step_rad):
    still = {"simulator__shape": [48, 48], "simulator__load_swing_fringes": 0, "timing__rate_hz": 400}
    source = simulated("simulated-espi", stepping__steps=4, **still, **changes)
    shots = run(source, 8)
    assert shots.channels["step"].tolist() == [0, 1, 2, 3] * 2
    assert shots.channels["step_rad"][:4] == pytest.approx(np.arange(4) * np.pi / 2)
    a, b, c, d = shots.channels["frame"][4:].astype(float)
    cosine = ((a - d) * (b - c)).sum() / ((b - c) ** 2).sum() / 2 - 0.5  # Carré
    assert np.arccos(cosine) == pytest.approx(step_rad, abs=0.03)


def test_an_external_clock_must_start_after_the_devices_are_armed():
    source = simulated(clock=None)
    with source:
        source.wait(0.6)
        source.bench.start_pulses(2000)
        if source.ring.wait_for(200, 60):
            assert worst_mismatch(source, source.ring.get(0, 200)) < 0.3
        else:  # on a machine so busy that arming outlasted the wait
            assert "already running" in source.status.message


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"camera__max_rate_hz": 100}, "reaches 100 Hz"),
        ({"timing__exposure_us": 600}, "does not fit between shots"),
        ({"camera__trigger": "free"}, "shares no clock"),
        ({"camera__trigger": "camera"}, "no camera to follow"),
        ({"camera__timestamps": False, "clock": None}, "gives no timestamps"),
        (FREE_PAIR | {"object_camera__timestamps": False}, "gives no timestamps"),
        ({"camera__trigger": "software", "clock": None}, r"needs a \[clock\]"),
        ({"regions__reference": [20, 20, 20, 20]}, "does not fit in frames of 32×32"),
        ({"bucket": None}, r"needs a \[bucket\]"),
        ({"camera": None}, "needs the patterns"),
    ],
)
def test_a_rig_that_cannot_be_paired_is_refused_before_its_first_shot(changes, message):
    with pytest.raises(LabgiError, match=message):
        simulated(**changes).start()

"""Each flaw of the simulated bench, against the same shots without it."""

import numpy as np
import pytest

import labgi
from support.simulated import run, simulated

COUNT = 1200
QUIET = {"bucket__noise_v": 0, "bucket__photons_per_v": 1e18, "bucket__offset_v": 0}
SHOT = np.arange(COUNT)


def buckets(name="simulated-dmd", **faults):
    """Those of a detector with no noise and no offset, which gives no timestamps."""
    changes = {key if "__" in key else f"faults__{key}": value for key, value in faults.items()}
    return run(simulated(name, **QUIET | {"bucket__timestamps": False} | changes), COUNT).channels["bucket"]


@pytest.fixture(scope="module")
def clean():
    return buckets()


def rc_filter(volts, shots):
    filtered = [volts[0]]
    for value in volts[1:]:
        filtered.append(value + (filtered[-1] - value) * np.exp(-1 / shots))
    return np.array(filtered)


# 80 V for a brightness of 1, of which the beam has 0.1.
@pytest.mark.parametrize(
    ("faults", "expected"),
    [
        (
            {"laser_drift": 0.2, "laser_drift_shots": 500},
            lambda v: v * (1 + 0.2 * np.sin(2 * np.pi * SHOT / 500)),
        ),
        (
            {"background_drift": 0.05, "background_drift_shots": 700},
            lambda v: v + 0.4 * np.sin(np.pi * SHOT / 700) ** 2,
        ),
        ({"room_light": 0.03, "from_shot": 333}, lambda v: v + 0.24 * (SHOT >= 333)),
        (
            {"blocked": "laser", "from_shot": 401, "until_shot": 777},
            lambda v: v * ((SHOT < 401) | (SHOT >= 777)),
        ),
        ({"blocked": "object", "room_light": 0.01}, lambda v: np.full(COUNT, 0.08)),
        ({"saturation_v": 0.9}, lambda v: np.minimum(v, 0.9)),
        ({"inverted": True}, lambda v: -v),
    ],
)
def test_a_flaw_changes_each_bucket_by_its_formula(clean, faults, expected):
    assert np.abs(expected(clean) - clean).max() > 0.1
    np.testing.assert_allclose(buckets(**faults), expected(clean), atol=1e-5)


def test_a_slow_or_ac_coupled_detector_is_an_rc_filter(clean):
    np.testing.assert_allclose(buckets(response_shots=1.5)[50:], rc_filter(clean, 1.5)[50:], atol=1e-5)
    coupled = buckets(ac_coupling_shots=20)
    np.testing.assert_allclose(coupled[400:], (clean - rc_filter(clean, 20))[400:], atol=1e-5)


def test_hum_has_its_amplitude_and_frequency(clean):
    phase = 2 * np.pi * 60 * SHOT / 20_000
    waves = np.c_[np.cos(phase), np.sin(phase)]
    parts, residual, *_ = np.linalg.lstsq(waves, buckets(hum_v=0.3, hum_hz=60) - clean)
    assert np.hypot(*parts) == pytest.approx(0.3, rel=1e-4) and residual < 1e-6


def test_dropouts_and_spikes_strike_their_fraction_of_shots(clean):
    change = buckets(spikes=0.1, spike_v=2) - clean
    assert set(change.round(4)) == {0, 2} and (change > 1).mean() == pytest.approx(0.1, abs=0.03)
    volts = buckets(dropouts=0.2)
    np.testing.assert_allclose(volts[volts != 0], clean[volts != 0], atol=1e-5)
    assert (volts == 0).mean() == pytest.approx(0.2, abs=0.04)


def test_few_photons_are_whole_and_vary_as_much_as_their_mean(clean):
    photons = 20 * buckets(photons_per_v=20)
    np.testing.assert_allclose(photons, photons.round(), atol=1e-9)
    assert np.mean((photons - 20 * clean) ** 2) == pytest.approx(20 * clean.mean(), rel=0.12)


def test_the_card_marks_the_shots_that_it_clips(clean):
    shots = run(simulated("simulated-dmd", **QUIET, bucket__range_v=0.9), COUNT)
    np.testing.assert_array_equal(shots.channels["clipped"], clean >= 0.9)


def test_a_lag_can_be_long_and_slip_either_way(clean):
    np.testing.assert_allclose(buckets(lag_shots=300)[300:], clean[:-300], atol=1e-5)
    lost = buckets(lost_trigger_shots=500)
    np.testing.assert_allclose(lost[:-2], np.delete(clean, [499, 999]), atol=1e-5)
    doubled = buckets(false_trigger_shots=500)
    np.testing.assert_allclose(doubled, np.insert(clean, [499, 999], clean[[499, 999]])[:COUNT], atol=1e-5)


@pytest.mark.parametrize("kind", ["hadamard", "fourier"])
@pytest.mark.parametrize("changes", [{}, {"simulator__slm_gamma": 2.2}, {"faults__mirrored": True}])
def test_a_dmd_lights_the_object_with_each_pattern_in_turn(kind, changes):
    source = simulated("simulated-dmd", **QUIET, **changes, patterns__kind=kind, simulator__beam_width=100)
    patterns, volts = source.measurement(run(source, 600))
    shown = patterns ** changes.get("simulator__slm_gamma", 1)
    shown = shown[..., ::-1] if "faults__mirrored" in changes else shown
    np.testing.assert_allclose(volts, 8 * (shown * source.truth(0)).mean((1, 2)), atol=4e-3)  # 8 bits


def test_a_dmd_follows_a_turning_object():
    source = simulated("simulated-dmd", **QUIET, simulator__degrees_per_shot=0.1, simulator__beam_width=100)
    patterns, volts = source.measurement(run(source, 600))
    truths = np.array([source.truth(trigger) for trigger in range(600)])
    np.testing.assert_allclose(volts, 8 * (patterns * truths).mean((1, 2)), atol=0.01)


def test_each_colour_sees_its_own_object():
    source = simulated("simulated-colour", **QUIET, simulator__beam_width=100)
    patterns, volts = source.measurement(run(source, 300))
    truth = source.truth(0)
    assert truth.shape == (3, 16, 16) and np.abs(truth[0] - truth[1]).max() > 0.3
    np.testing.assert_allclose(volts, 8 * np.einsum("nij,cij->nc", patterns, truth) / 256, atol=1e-3)


def test_with_timestamps_a_lost_trigger_costs_only_its_own_shot(clean):
    source = simulated("simulated-dmd", **QUIET, faults__lost_trigger_shots=500)
    shots = run(source, COUNT - 2)
    np.testing.assert_array_equal(shots.channels["pattern"], np.delete(SHOT, [499, 999]))
    np.testing.assert_allclose(shots.channels["bucket"], np.delete(clean, [499, 999]), atol=1e-5)
    assert source.status.lost == 2


def test_a_balanced_bucket_is_the_difference_of_the_two_outputs():
    source = simulated(
        "simulated-dmd", **QUIET, patterns__balanced=True, patterns__set_size=200, simulator__beam_width=100
    )
    patterns, volts = source.measurement(run(source, 200))
    assert set(np.unique(patterns)) == {-1, 1} and len(np.unique(patterns, axis=0)) == 200
    np.testing.assert_array_equal(source.sequence.basis(range(200))[:], patterns)
    np.testing.assert_allclose(volts, 8 * (patterns * source.truth(0)).mean((1, 2)), atol=1e-3)


@pytest.mark.parametrize("dead_time_ns", [0, 100])
def test_a_photon_counter_misses_what_its_dead_time_hides(dead_time_ns):
    light = {"faults__blocked": "laser", "faults__room_light": 1, "bucket__dark_hz": 0}  # 5 MHz for 180 µs
    channels = run(simulated("simulated-photons", **light, bucket__dead_time_ns=dead_time_ns), 2000).channels
    blindness = 1 + 5e6 * dead_time_ns / 1e9
    assert channels["counts"].mean() == pytest.approx(900 / blindness, rel=0.003)
    assert channels["counts"].var() == pytest.approx(900 / blindness**3, rel=0.1)
    assert channels["bucket"].mean() == pytest.approx(900, rel=0.004)


def test_a_balanced_random_set_replays_from_its_session(tmp_path):
    patterns = {"patterns__kind": "binary", "patterns__set_size": 50, "patterns__set_repeats": 0}
    source = simulated(
        "simulated-dmd", **QUIET, **patterns, patterns__balanced=True, simulator__beam_width=100
    )
    found = labgi.record(source.rig, tmp_path / "run.labgi", 100).measurement()
    np.testing.assert_array_equal(found.patterns[:50], found.patterns[50:])
    np.testing.assert_allclose(
        found.buckets, 8 * (found.patterns[:] * source.truth(0)).mean((1, 2)), atol=1e-3
    )


def test_an_unplugged_dmd_takes_the_blame_for_the_silence():
    source = simulated("simulated-dmd", faults__unplugged="slm", faults__from_shot=100, timing__timeout_s=0.5)
    source.start()
    assert source.wait(60) and source.status.shots == 100 and "slm is unplugged" in source.status.message


def test_a_flaw_can_begin_during_a_run():
    with simulated() as source:
        assert source.ring.wait_for(50, 60)
        source.bench.faults = source.bench.faults.changed(inverted=True)
        assert source.ring.wait_for(source.ring.written + 1500, 60)
    assert (
        source.ring.get(0, 50).channels["bucket"].min() > 0 > source.ring.newest(50).channels["bucket"].max()
    )

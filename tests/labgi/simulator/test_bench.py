import threading

import imageio.v3 as imageio
import numpy as np
import pytest
import torch
from scipy import ndimage

from labgi import LabgiError
from labgi.rig.simulation import Faults, Simulation
from labgi.simulator.ground_glass import SlidingGlass
from support.simulated import run, simulated, worst_mismatch


def test_a_seed_fixes_the_frames_whatever_the_timing():
    first, second = (run(simulated(timing__rate_hz=rate), 100).channels["frame"] for rate in (1000, 2000))
    assert np.corrcoef(first.ravel(), second.ravel())[0, 1] > 0.99


def test_camera_noise_follows_the_photon_transfer_curve():
    frames = run(simulated(faults__diffuser_stopped=True, camera__black_level=0), 200).channels["frame"]
    lit = (frames.max(0) < 4095) & (frames.mean(0) > 100)
    counts_per_electron = np.polyfit(frames.mean(0)[lit], frames.var(0)[lit], 1)[0]
    assert counts_per_electron == pytest.approx(4095 / 10_000, rel=0.05)


def test_the_clipped_fraction_is_that_of_exponential_light():
    source = simulated(simulator__brightness=1.25, simulator__beam_width=100, camera__bit_depth=8)
    frames = run(source, 200).channels["frame"]
    assert frames.dtype == np.uint8
    assert (frames == 255).mean() == pytest.approx(np.exp(-2), rel=0.05)


def test_with_lag_k_bucket_i_plus_k_belongs_to_pattern_i():
    source = simulated(faults__lag_shots=3)
    patterns, buckets = source.measurement(run(source, 100))
    assert np.corrcoef((patterns * source.truth(0)).sum((1, 2))[:-3], buckets[3:])[0, 1] > 0.99


def test_the_object_turns_anticlockwise_and_slides_down_and_right():
    turning = simulated(simulator__degrees_per_shot=0.5)
    np.testing.assert_allclose(turning.truth(180), np.rot90(turning.truth(0)), atol=1e-4)
    sliding = simulated(simulator__pixels_per_shot=[0.03, 0.04], simulator__travel_px=5)
    start, far, back = (np.array(ndimage.center_of_mass(sliding.truth(n))) for n in (0, 100, 200))
    assert far - start == pytest.approx([3, 4], abs=0.01)
    assert back == pytest.approx(start, abs=0.01)


def test_a_drifting_speed_is_integrated():
    drifting = simulated(
        simulator__degrees_per_shot=0.5, simulator__speed_drift=0.5, simulator__speed_drift_shots=400
    )
    shots = (1 + 0.5 * np.sin(2 * np.pi * (np.arange(200) + 0.5) / 400)).sum()
    steady = simulated(simulator__degrees_per_shot=0.5 * shots / 200)
    np.testing.assert_allclose(drifting.truth(200), steady.truth(200), atol=0.01)


def test_the_object_changes_during_a_run_and_the_truth_follows():
    with simulated() as source:
        assert source.ring.wait_for(50, 60)
        seven = source.truth(0)
        with source.bench.lock:
            source.bench.settings = source.bench.settings.changed(object="ring", degrees_per_shot=1)
        assert source.ring.wait_for(source.ring.written + 1500, 60)
    shots = source.ring.newest(300)
    np.testing.assert_array_equal(source.truth(0), seven)
    assert np.abs(source.truth(shots.trigger[-1]) - seven).max() > 0.9
    assert worst_mismatch(source, shots) < 0.3


def test_the_users_picture_keeps_its_proportions(tmp_path):
    imageio.imwrite(tmp_path / "wide.png", np.full((50, 100), 255, np.uint8))
    truth = simulated(simulator__object=str(tmp_path / "wide.png")).truth(0)
    assert truth[8:24] == pytest.approx(1)
    assert truth.sum() == pytest.approx(16 * 32)
    with pytest.raises(LabgiError, match="Did you mean 'seven'"):
        simulated(simulator__object="sevn")


def test_a_looping_bench_repeats_real_shots():
    source = simulated(simulator__loop_shots=64)
    shots = run(source, 128)
    np.testing.assert_array_equal(shots.channels["frame"][:64], shots.channels["frame"][64:])
    assert worst_mismatch(source, shots) < 0.3


def test_a_bench_that_has_fallen_behind_renders_nothing_more_once_it_is_asked_to_stop():
    bench = simulated("simulated-dmd").bench
    bench.start_pulses(1e9)
    stopping = threading.Thread(target=bench.stop_pulses)
    with bench.lock:  # as a reader holds it, batch after batch
        bench.advance()
        stopping.start()
        while bench.late_s > 0:
            stopping.join(0.001)
        rendered = bench.next_trigger
        bench.advance()
    stopping.join()
    assert bench.next_trigger == rendered > 0


def test_a_sliding_glass_gives_independent_speckle_of_full_contrast():
    glass, settings = SlidingGlass((32, 40), 0), Simulation()
    frames = glass.patterns(torch.arange(900, 1300), settings, Faults()).flatten(1).numpy()
    assert (frames.mean(), frames.std()) == pytest.approx((1, 1), abs=0.1)
    assert np.abs(np.corrcoef(frames) - np.eye(400)).max() < 0.6

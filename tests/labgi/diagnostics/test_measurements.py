import imageio.v3 as imageio
import numpy as np
import pytest
from scipy import ndimage, signal

from labgi.diagnostics.arms import measure_arms
from labgi.diagnostics.light import drift
from labgi.diagnostics.settling import carry_over
from labgi_models.optics.patterns import PatternSequence
from labgi_models.optics.speckle_statistics import speckle_statistics


def pupil_speckle(count, grain_px, side=64, memory=0.0, seed=0):
    """Made without the simulator's code: a round pupil, whose autocovariance is an Airy pattern."""
    random, size = np.random.default_rng(seed), 2 * side
    frequencies = np.fft.fftfreq(size)
    pupil = np.hypot(frequencies[:, None], frequencies) < 1.029 / grain_px / 2
    waves = np.zeros((count, size, size), np.complex64)
    white = random.normal(size=(count, pupil.sum(), 2)) @ [1, 1j]
    waves[:, pupil] = signal.lfilter([1], [1, -memory], white, axis=0)
    light = np.abs(np.fft.ifft2(waves)[:, :side, :side]) ** 2
    return light / light.mean()


@pytest.mark.parametrize("grain_px", [2, 3, 5, 9])
def test_thermal_speckle_under_an_uneven_clipped_beam_agrees_with_theory(grain_px):
    radius = np.hypot(*np.mgrid[-28:36, -32:32])
    found = speckle_statistics(pupil_speckle(64, grain_px) * np.exp(-((radius / 30) ** 2)) * (radius < 26))
    assert found.grain_px == pytest.approx(grain_px, rel=0.1)
    assert found.contrast == pytest.approx(1, rel=0.05)
    assert found.g2 == pytest.approx(2, rel=0.05)
    assert abs(found.successive) < 0.1


def test_a_sum_of_four_patterns_has_half_the_contrast():
    found = speckle_statistics(pupil_speckle(128, 3).reshape(32, 4, 64, 64).sum(1))
    assert (found.contrast, found.g2) == pytest.approx((0.5, 1.25), rel=0.05)


def test_successive_frames_correlate_as_the_square_of_their_fields():
    assert speckle_statistics(pupil_speckle(128, 3, memory=0.8)).successive == pytest.approx(0.64, abs=0.05)


def test_still_speckle_has_a_grain_and_a_contrast_but_no_bunching():
    found = speckle_statistics(np.repeat(pupil_speckle(1, 3, side=128), 16, 0))
    assert (found.grain_px, found.contrast) == pytest.approx((3, 1), rel=0.1)
    assert (found.g2, found.successive) == pytest.approx((1, 1), abs=0.01)


@pytest.mark.parametrize("level", [0, 4095])
def test_flat_frames_have_no_statistics(level):
    assert np.isnan(speckle_statistics(np.full((16, 8, 8), level, np.uint16)).grain_px)


def test_measured_speckle_agrees_with_plain_pixel_statistics(shared_data):
    frames = imageio.imread(shared_data / "speckle" / "temporal.png").reshape(1000, 64, 64)[:128]
    found = speckle_statistics(frames)
    assert found.contrast == pytest.approx(np.median(frames.std(0) / frames.mean(0)), rel=0.1)
    assert 1 < found.grain_px < 3
    assert 0.3 < found.successive < 0.8


def test_two_cameras_of_different_sizes_are_registered_through_an_object():
    reference = pupil_speckle(96, 3)
    seen = ndimage.rotate(reference[:, :, ::-1], 20, axes=(1, 2), reshape=False, order=1)
    seen = ndimage.zoom(seen, (1, 1.25, 1.25), order=1, grid_mode=True, mode="grid-constant")
    seen = ndimage.shift(seen, (0, 3, -5), order=0)
    seen[:, :, 30:50] = 0
    arms = measure_arms(reference, seen)
    assert arms.registration.mirrored
    assert arms.registration.degrees == pytest.approx(20, abs=0.5)
    assert arms.registration.scale == pytest.approx(1.25, abs=0.01)
    assert arms.registration.shift == pytest.approx((3, -5), abs=0.2)
    assert arms.height > 0.9
    assert arms.width_px == pytest.approx(3, rel=0.2)


def test_unrelated_or_dark_cameras_are_not_registered():
    reference = pupil_speckle(64, 3, side=32)
    assert measure_arms(reference, pupil_speckle(64, 3, side=32, seed=1)) is None
    assert measure_arms(reference, np.zeros_like(reference)) is None
    assert measure_arms(np.zeros_like(reference), reference) is None


@pytest.mark.parametrize("kind", ["binary", "hadamard", "fourier"])
@pytest.mark.parametrize("carried", [0, 0.3])
def test_a_lingering_pattern_is_measured_from_ordinary_buckets(kind, carried):
    random, sequence, numbers = np.random.default_rng(0), PatternSequence(kind, (32, 32)), np.arange(1, 1024)
    settled = (sequence.intensity(numbers) * random.random((32, 32))).mean((1, 2))
    buckets = signal.lfilter([1 - carried], [1, -carried], settled - settled.mean()) + random.normal(
        0, 2e-4, 1023
    )
    assert carry_over(buckets + 1e-5 * numbers, numbers, sequence) == pytest.approx(carried, abs=0.08)


def test_drift_leaves_out_what_speckle_alone_would_give():
    powers = np.random.default_rng(0).normal(1, 0.3, (16, 32))
    assert drift(powers) == 0
    assert drift(powers * np.linspace(0.6, 1.4, 16)[:, None]) == pytest.approx(0.25, abs=0.05)

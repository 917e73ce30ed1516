import numpy as np
import pytest
from scipy import ndimage

import labgi
from labgi.ghost.options import Options
from labgi.ghost.streaming import StreamingReconstructor
from labgi_models.motion.poses import sharp_shots
from support.ghost import letter_f, measurement, similarity

SHAPE = (48, 48)


@pytest.mark.parametrize(("speed", "shape"), [(0.15, SHAPE), (-1.5, SHAPE), (2.6, (40, 56))])
def test_a_rotation_is_found_and_undone(speed, shape):
    patterns, buckets, truth = measurement(300, shape, degrees=lambda n: speed * n)
    result = labgi.reconstruct(patterns, buckets, "bayes", motion="rotation")
    assert result.motion.degrees_per_shot == pytest.approx(speed, rel=0.03)
    assert abs(result.motion.degrees_per_shot - speed) < 4 * result.motion.degrees_per_shot_error
    assert (
        similarity(result.values, truth)
        > 0.9
        > similarity(labgi.reconstruct(patterns, buckets, "bayes", motion="none").values, truth)
    )


def test_a_known_motion_is_merged_to_any_base_shot():
    patterns, buckets, truth = measurement(300, SHAPE, degrees=lambda n: 0.5 * n)
    result = labgi.reconstruct(patterns, buckets, "bayes", motion=labgi.Rotation(0.5), base_shot=180)
    assert similarity(result.values, np.rot90(truth)) > 0.9


@pytest.mark.parametrize("speed", [0.2, 1.5])
def test_an_unknown_centre_is_found(speed):
    patterns, buckets, _ = measurement(600, SHAPE, degrees=lambda n: speed * n, centre=(20.5, 26.5))
    assert labgi.reconstruct(patterns, buckets, "dgi", motion="rotation").motion.centre == pytest.approx(
        (20.5, 26.5), abs=0.5
    )


def test_a_lag_is_found_before_the_motion_is_known():
    patterns, buckets, _ = measurement(300, SHAPE, degrees=lambda n: 1.5 * n)
    result = labgi.reconstruct(patterns, np.roll(buckets, 2), "dgi", motion="rotation")
    assert (result.lag, result.motion.degrees_per_shot) == (2, pytest.approx(1.5, rel=0.01))


def test_a_translation_is_found_and_undone():
    patterns, buckets, truth = measurement(300, SHAPE, velocity=(-0.015, 0.03))
    result = labgi.reconstruct(patterns, buckets, "bayes", motion="translation")
    assert result.motion.pixels_per_shot == pytest.approx((-0.015, 0.03), abs=0.0015)
    assert similarity(result.values, truth) > 0.9


def test_a_live_run_follows_a_drifting_speed():
    patterns, buckets, _ = measurement(1300, degrees=lambda n: 0.5 * n + 1e-4 * n**2)
    reconstructor = StreamingReconstructor(Options("dgi", motion="rotation"), budget_s=100)
    for start in range(0, 901, 300):
        window = slice(start, start + 400)
        motion = reconstructor.update(
            labgi.Measurement(patterns[window], buckets[window], np.arange(1300)[window])
        ).motion
        assert motion.speed_at(200) == pytest.approx(0.5 + 2e-4 * (start + 200), rel=0.01)


RING = np.exp(-(((np.hypot(*(np.indices(SHAPE) - 23.5)) - 12) / 3) ** 2))


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({}, "is still"),
        ({"truth": RING, "degrees": lambda n: 0.5 * n}, "do not fix"),
        ({"shots": 30, "degrees": lambda n: 0.5 * n}, "too few"),
        ({"noise": 1e3}, "too little"),
    ],
)
def test_a_motion_that_the_data_cannot_fix_is_left_alone(options, reason):
    patterns, buckets, _ = measurement(shape=SHAPE, **options)
    result = labgi.reconstruct(patterns, buckets, "dgi", motion="rotation")
    assert result.motion is None
    assert reason in result.warnings[0]
    assert np.array_equal(result.values, labgi.reconstruct(patterns, buckets, "dgi").values)


def test_the_papers_estimators():
    patterns, buckets, _ = measurement(1000, (24, 24), degrees=lambda n: -0.4 * n)
    arm = patterns * np.stack(
        [ndimage.rotate(letter_f((24, 24)), -0.4 * n, reshape=False) for n in range(1000)]
    )
    for estimator, tolerance in (("frames", 0.05), ("images", 0.3)):
        result = labgi.reconstruct(
            patterns, buckets, "dgi", motion="rotation", estimator=estimator, object_frames=arm
        )
        assert result.motion.degrees_per_shot == pytest.approx(-0.4, rel=tolerance)


def test_the_limit_of_equation_7():
    assert sharp_shots(labgi.Rotation(-np.degrees(0.01)), radius_px=20, grain_px=3) == pytest.approx(15)
    assert sharp_shots(labgi.Translation((0.3, 0.4)), radius_px=20, grain_px=3) == pytest.approx(6)

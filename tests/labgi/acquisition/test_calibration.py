import json

import numpy as np
import pytest

from labgi import LabgiError
from labgi.data.calibration import Calibration, Region
from labgi.data.registration import Registration
from labgi.data.shots import Shots

FRAMES = np.random.default_rng(0).integers(0, 4096, (5, 9, 12)).astype(np.uint16)


def shots(**channels):
    return Shots(np.arange(5), np.zeros(5), channels)


def test_dark_hot_pixels_region_binning_and_offset_are_applied():
    hot = np.zeros((9, 12), bool)
    hot[0, :] = True
    dark = np.full((9, 12), 5000, np.float32)
    calibration = Calibration(dark=dark, hot=hot, region=Region(0, 2, 7, 9), binning=3, bucket_offset=0.5)
    patterns, buckets = calibration.measurement(shots(frame=FRAMES, bucket=np.ones(5)))
    expected = FRAMES[:, [1, 1, 2, 3, 4, 5], 2:11].reshape(5, 2, 3, 3, 3).mean((2, 4)) - 5000
    np.testing.assert_allclose(patterns, expected, rtol=1e-5)
    assert buckets.tolist() == [0.5] * 5


def test_the_object_cameras_region_is_the_bucket():
    calibration = Calibration(bucket_region=Region(1, 2, 3, 4), object_dark=np.ones((9, 12), np.float32))
    assert (
        calibration.buckets(shots(object_frame=FRAMES)).tolist()
        == (FRAMES[:, 1:4, 2:6].sum((1, 2)) - 12).tolist()
    )


@pytest.mark.parametrize(
    ("registration", "expected"),
    [
        (Registration(mirrored=True), lambda frames: frames[:, :, ::-1]),
        (Registration(degrees=90), lambda frames: np.rot90(frames, axes=(1, 2))),
        (Registration(shift=(2, 0)), lambda frames: np.pad(frames, ((0, 0), (2, 0), (0, 0)))[:, :9]),
    ],
)
def test_registration_follows_the_screens_conventions(registration, expected):
    np.testing.assert_allclose(
        registration.apply(FRAMES, expected(FRAMES).shape[1:]), expected(FRAMES), atol=0.05
    )


def test_a_calibration_survives_json():
    first = Calibration(
        region=Region(1, 2, 3, 4),
        dark=np.ones((9, 12), np.float32),
        lag=2,
        measured={"lag": "2027-01-02"},
        registration=Registration(True, 3.0, 1.1, (1.0, -2.0)),
    )
    values, arrays = first.to_record()
    second = Calibration.from_record(json.loads(json.dumps(values)), arrays)
    assert (second.region, second.registration, second.lag) == (first.region, first.registration, 2)
    np.testing.assert_array_equal(second.patterns(shots(frame=FRAMES)), FRAMES[:, 1:4, 2:6] - 1.0)


def test_a_dark_frame_of_another_size_is_refused():
    with pytest.raises(LabgiError, match="Take it again"):
        Calibration(dark=np.zeros((4, 4), np.float32)).patterns(shots(frame=FRAMES))

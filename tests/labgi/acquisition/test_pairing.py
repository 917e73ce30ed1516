import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from labgi.acquisition.numbering import Anchor, Numbering
from labgi.acquisition.pairing import EXPOSURE, TRIGGER, Pairing
from labgi_drivers.errors import DataLostError
from labgi_drivers.protocols import CameraInfo

RATE = 250.0


def camera(**changes):
    return CameraInfo(
        name="Camera", channels={}, bit_depth=8, trigger="clock", **{"timestamps": True} | changes
    )


def pieces(values, random):
    cuts = sorted({random.randrange(1, len(values)) for _ in range(len(values) // 3)})
    return np.split(np.asarray(values), cuts) if len(values) else []


@given(st.lists(st.sets(st.integers(0, 40)), min_size=1, max_size=3), st.randoms(use_true_random=False))
def test_a_shot_is_given_exactly_when_every_device_has_it_whatever_the_order_of_arrival(answered, random):
    blocks = {f"d{n}": pieces(sorted(triggers), random) for n, triggers in enumerate(answered)}
    pairing, given_shots = Pairing(dict.fromkeys(blocks, TRIGGER)), []
    while waiting := [device for device in blocks if blocks[device]]:
        device = random.choice(waiting)
        triggers = blocks[device].pop(0)
        pairing.add(device, {TRIGGER: triggers, device: triggers * 7})
        if (shots := pairing.take()) is not None:
            assert all((shots[device] == shots[TRIGGER] * 7).all() for device in blocks)
            given_shots += shots[TRIGGER].tolist()
    assert given_shots == sorted(set.intersection(*answered))


def test_a_detector_clocked_by_the_camera_is_joined_on_exposures():
    pairing = Pairing({"camera": TRIGGER, "bucket": EXPOSURE})
    # Trigger 1 was missed, and the frame of exposure 2 was dropped.
    pairing.add("camera", {TRIGGER: np.array([0, 2, 4]), EXPOSURE: np.array([0, 1, 3])})
    pairing.add("bucket", {EXPOSURE: np.arange(4), "bucket": np.array([10, 12, 13, 14])})
    shots = pairing.take()
    assert shots[TRIGGER].tolist() == [0, 2, 4]
    assert shots["bucket"].tolist() == [10, 12, 14]


@given(
    st.lists(st.sampled_from(["sent", "sent", "dropped", "missed"]), max_size=60),
    st.integers(1, 65535) | st.integers(65500, 65535),
    st.randoms(use_true_random=False),
)
def test_triggers_are_recovered_through_drops_misses_wraps_jitter_and_clock_drift(fates, primed_id, random):
    fates = np.array(["sent", *fates, "sent"])
    sent = np.flatnonzero(fates == "sent")
    ids = (primed_id + (fates != "missed").cumsum() - 1) % 65535 + 1
    times = 5.0 + (np.arange(len(fates)) * 1.0001 + [random.uniform(-0.1, 0.1) for _ in fates]) / RATE
    numbering = Numbering(camera(id_period=65535), RATE, Anchor(primed_id, 4.9, 0.1))
    found = [numbering.number(ids[rows], times[rows])[1] for rows in pieces(sent, random)]
    assert np.concatenate(found).tolist() == sent.tolist()
    assert numbering.dropped_frames == (fates == "dropped").sum()
    assert numbering.missed_triggers == (fates == "missed").sum()


def test_a_dropped_first_frame_is_seen_from_the_single_pulse_before_it():
    numbering = Numbering(camera(), RATE, Anchor(7, 1.0, 0.1))
    assert numbering.number(np.array([9, 10]), np.array([1.104, 1.108]))[1].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("ids", "times", "message"),
    [
        ([8, 9], [1.104, 1.108], "missed a trigger before its first frame"),
        ([8, 9], [1.100, 1.102], "does not fit"),
        ([8, 11], [1.100, 1.104], "does not fit"),
        ([8, 8], [1.100, 1.104], "repeated or ran backwards"),
        ([8, 9], [1.100, 101.100], "does not fit"),
    ],
)
def test_counts_that_cannot_be_reconciled_are_refused(ids, times, message):
    with pytest.raises(DataLostError, match=message):
        Numbering(camera(), RATE, Anchor(7, 1.0, 0.1)).number(np.array(ids), np.array(times))

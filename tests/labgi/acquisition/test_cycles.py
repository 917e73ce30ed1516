import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from labgi.acquisition.cycle_search import CycleSearch
from labgi.acquisition.cycles import CycleLock, DataMarker, SyncMarker
from labgi.data.shots import Shots
from labgi_drivers.errors import DeviceError
from labgi_models.optics.objects import named_object
from labgi_models.optics.patterns import PatternSequence

PERIOD = 240
SEQUENCES = {
    "hadamard": PatternSequence("hadamard", (16, 16), set_size=PERIOD),
    "binary": PatternSequence("binary", (16, 16), set_size=PERIOD, set_repeats=0),
}
SEARCHES = {name: CycleSearch(sequence, PERIOD) for name, sequence in SEQUENCES.items()}
SEVEN = named_object("seven", (16, 16)).numpy()
LIGHT = {name: (each.intensity(range(PERIOD)) * SEVEN).sum((1, 2)) for name, each in SEQUENCES.items()}


def locked(kind, shown, block=100, rate_hz=1e4, gain=1.0, period=PERIOD):
    """What is handed on, and the gaps, from a detector that answered the patterns with these true numbers."""
    marker = SyncMarker(PERIOD) if kind == "sync" else DataMarker(SEARCHES[kind], PERIOD, 0)
    light = LIGHT.get(kind, LIGHT["binary"])[shown % PERIOD]
    buckets = gain * light + np.random.default_rng(0).normal(5, 0.1, len(shown))
    channels = {"shown": shown, "sync": shown % period == 0, "bucket": buckets}
    shots, gaps = Shots(np.arange(len(shown)), np.zeros(len(shown)), channels), []
    lock = CycleLock(marker, PERIOD, rate_hz, gaps.append)
    blocks = [
        each for start in range(0, len(shots), block) for each in lock.take(shots[start : start + block])
    ]
    return Shots.joined(blocks), gaps


def mispaired(shots):
    return shots.trigger[(shots.trigger - shots.channels["shown"]) % PERIOD != 0]


@pytest.mark.parametrize("kind", ["sync", *SEQUENCES])
@given(
    st.integers(1, PERIOD), st.integers(3 * PERIOD, 5 * PERIOD), st.sampled_from([0, 2]), st.integers(50, 700)
)
def test_a_lost_or_a_false_trigger_anywhere_mispairs_nothing(kind, first, slip, readings, block):
    shown = np.repeat(first + np.arange(12 * PERIOD), np.where(np.arange(12 * PERIOD) == slip, readings, 1))
    shots, gaps = locked(kind, shown, block)
    assert not len(mispaired(shots)) and (np.diff(shots.trigger) > 0).all()
    assert len(shots) >= 6 * PERIOD and not any(gap.kept for gap in gaps)
    missing = np.setdiff1d(np.arange(shots.trigger[-1]), shots.trigger)
    assert missing.tolist() == [number for gap in gaps for number in range(gap.start, gap.stop)]


@pytest.mark.parametrize("kind", ["sync", "hadamard"])
def test_a_slow_cycle_is_handed_on_early_and_any_doubt_is_marked(kind):
    shots, gaps = locked(kind, np.delete(np.arange(10 * PERIOD), 3 * PERIOD + 30), block=10, rate_hz=60)
    (kept,) = (gap for gap in gaps if gap.kept)
    assert kept.start <= mispaired(shots).min() and mispaired(shots).max() < kept.stop < 7 * PERIOD


def test_a_blocked_beam_or_an_inverted_detector_does_not_lose_the_start():
    shown = np.arange(5, 12 * PERIOD)
    shots, gaps = locked("hadamard", shown, gain=-1.0 * ((shown < 4 * PERIOD) | (shown >= 8 * PERIOD)))
    assert not gaps and not len(mispaired(shots)) and len(shots) >= 9 * PERIOD


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("hadamard", {"gain": 0}, "do not show where"),
        ("sync", {"period": 10**6}, "No sync pulse"),
        ("sync", {"period": 241}, "241 triggers apart, but .patterns. names 240"),
    ],
)
def test_a_cycle_that_cannot_be_found_is_named(kind, options, message):
    with pytest.raises(DeviceError, match=message):
        locked(kind, np.arange(1, 10 * PERIOD), **options)

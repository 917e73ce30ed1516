from itertools import pairwise

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from labgi.live.accumulators import DenseAccumulator


@given(
    seed=st.integers(0, 2**16),
    lag=st.integers(-8, 8),
    window=st.none() | st.integers(4, 90),
    cuts=st.sets(st.integers(1, 149), max_size=40),
)
def test_any_blocks_losses_and_lag_give_the_covariance_of_the_right_pairs(seed, lag, window, cuts):
    random = np.random.default_rng(seed)
    triggers = np.sort(random.choice(180, 150, replace=False))
    patterns, buckets = random.integers(0, 4096, (150, 3, 5), np.uint16), random.normal(50, 1, 150)
    accumulator = DenseAccumulator(lag, window)
    for start, stop in pairwise([0, *sorted(cuts), 150]):
        accumulator.add(patterns[start:stop], buckets[start:stop], triggers[start:stop])

    bucket_at = dict(zip(triggers, buckets, strict=True))
    rows = [row for row, trigger in enumerate(triggers) if trigger + lag in bucket_at][-(window or 150) :]
    signal = np.array([bucket_at[triggers[row] + lag] for row in rows])
    expected = np.tensordot(signal - signal.mean(), patterns[rows].astype(float), 1) / len(rows)
    assert (accumulator.sums.count, accumulator.first, accumulator.last) == (
        len(rows),
        triggers[rows[0]],
        triggers[rows[-1]],
    )
    np.testing.assert_allclose(accumulator.sums.image("gi"), expected, atol=0.01)


def test_a_bright_stretch_leaves_no_trace_once_the_window_has_passed():
    random = np.random.default_rng(0)
    patterns, buckets = random.random((600, 4, 4)), random.random(600)
    patterns[:200] *= 1e6
    buckets[:200] *= 1e6
    accumulator = DenseAccumulator(0, 64)
    for start in range(0, 600, 25):
        rows = slice(start, start + 25)
        accumulator.add(patterns[rows], buckets[rows], np.arange(600)[rows])
    expected = np.tensordot(buckets[-64:] - buckets[-64:].mean(), patterns[-64:], 1) / 64
    np.testing.assert_allclose(accumulator.sums.image("gi"), expected, atol=1e-6)

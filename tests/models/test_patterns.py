import numpy as np
import pytest
import scipy.linalg
from hypothesis import given
from hypothesis import strategies as st

from labgi_models.errors import ModelError
from labgi_models.optics.patterns import PatternSequence

STACK = np.random.default_rng(0).integers(0, 256, (7, 5, 6), np.uint8)
SEQUENCES = [
    PatternSequence("uniform", (5, 7), seed=3),
    PatternSequence("binary", (5, 7), set_size=6, set_repeats=3, inverse_pairs=True),
    PatternSequence("hadamard", (4, 8)),
    PatternSequence("fourier", (5, 6), set_size=20),
    PatternSequence("phase", (6, 5), "far-field"),
    PatternSequence("stack", stack=STACK, inverse_pairs=True),
]


def signed(sequence):
    light = sequence.intensity(np.arange(sequence.period))
    return light[0::2] - light[1::2]


def sign_changes(patterns):
    return [(np.count_nonzero(np.diff(p[:, 0])), np.count_nonzero(np.diff(p[0]))) for p in patterns]


@pytest.mark.parametrize("sequence", SEQUENCES, ids=lambda s: s.kind)
@given(numbers=st.lists(st.integers(0, 99), max_size=12))
def test_a_pattern_depends_only_on_its_number(sequence, numbers):
    assert np.array_equal(sequence.levels(numbers), sequence.levels(np.arange(100))[numbers])
    assert sequence.intensity(numbers).shape == (len(numbers), *sequence.image_shape)


def test_stored_seeds_keep_their_meaning():
    stream = np.random.PCG64(5).random_raw(6).astype("<u8").view(np.uint8)
    assert np.array_equal(PatternSequence("uniform", (4, 4), seed=5).levels(2).ravel(), stream[32:])
    assert np.array_equal(
        PatternSequence("binary", (8, 8), seed=5).intensity(1).ravel(), np.unpackbits(stream[8:16])
    )


def test_a_random_set_repeats_within_a_batch_and_is_new_in_the_next():
    groups = (
        PatternSequence("uniform", (8, 8), set_size=10, set_repeats=3).levels(range(60)).reshape(6, 10, -1)
    )
    assert (groups[:3] == groups[0]).all() and (groups[3:] == groups[3]).all()
    assert len(np.unique(groups.reshape(60, -1), axis=0)) == 20


def test_natural_order_is_sylvesters():
    patterns = signed(PatternSequence("hadamard", (4, 8), order="natural"))
    assert np.array_equal(patterns.reshape(32, 32), scipy.linalg.hadamard(32))


@pytest.mark.parametrize(
    ("order", "cost"), [("sequency", lambda u, v: u + v), ("cake-cutting", lambda u, v: (u + 1) * (v + 1))]
)
def test_hadamard_orders_rise_in_two_dimensions(order, cost):
    patterns = signed(PatternSequence("hadamard", (16, 16), order=order))
    costs = [cost(u, v) for u, v in sign_changes(patterns)]
    assert costs == sorted(costs)
    flat = patterns.reshape(256, -1)
    assert np.array_equal(flat @ flat.T, 256 * np.eye(256))


@pytest.mark.parametrize("shape", [(8, 8), (5, 6), (7, 9)])
def test_fourier_patterns_are_a_complete_basis_of_single_rising_frequencies(shape):
    patterns = signed(PatternSequence("fourier", shape))
    flat = patterns.reshape(len(patterns), -1)
    flat = flat / np.linalg.norm(flat, axis=1, keepdims=True)
    np.testing.assert_allclose(flat @ flat.T, np.eye(flat.shape[1]), atol=0.01)
    radius = np.hypot(np.fft.fftfreq(shape[0])[:, None], np.fft.fftfreq(shape[1])).ravel()
    peaks = np.abs(np.fft.fft2(patterns)).reshape(len(patterns), -1).argmax(axis=1)
    assert (np.diff(radius[peaks]) > -1e-9).all()


def test_far_field_matches_the_transform_of_the_finely_sampled_mask():
    sequence = PatternSequence("phase", (8, 6), "far-field", zero_order_px=1.2)
    mask = np.kron(np.exp(2j * np.pi * sequence.shown(4)[0]), np.ones((32, 32)))
    exact = np.abs(np.fft.fftshift(np.fft.fft2(mask, (512, 384)))) ** 2 / 32**4 / 48
    exact = exact[256 - 8 : 256 + 8, 192 - 6 : 192 + 6]
    exact[7:10, 6] = exact[8, 5:8] = 0
    np.testing.assert_allclose(sequence.intensity(4)[0], exact, rtol=0.01, atol=1e-5)


@pytest.mark.parametrize("values", [(False, True), (0, 1), (0.0, 0.5), (0, 255), (0, 4095), (-1, 1)])
def test_stacks_on_any_scale_show_the_same(values):
    sequence = PatternSequence("stack", stack=np.where(STACK > 127, values[1], values[0]))
    assert sequence.shape == (5, 6) and sequence.paired == (values[0] < 0)
    assert np.array_equal(sequence.intensity(np.arange(7) * (1 + sequence.paired)), STACK > 127)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"kind": "hadamard", "mode": "far-field"}, "polarisers"),
        ({"kind": "phase"}, "far field"),
        ({"kind": "phase", "mode": "far-field", "inverse_pairs": True}, "inverse_pairs"),
        ({"kind": "hadamard", "shape": (48, 64)}, "powers of two"),
        ({"kind": "hadamard", "shape": (4, 4), "set_size": 34}, "only 32"),
        ({"kind": "hadamard", "set_size": 7}, "even"),
        ({"kind": "walsh"}, "Choose from"),
        ({"shape": (10**6, 2)}, "4096"),
        ({"set_repeats": 3}, "set_size"),
        ({"kind": "stack"}, "both or neither"),
        ({"kind": "stack", "stack": STACK[0]}, "pattern, row, column"),
        ({"kind": "stack", "stack": STACK * np.nan}, "NaN"),
        ({"kind": "stack", "stack": STACK / 40, "mode": "far-field"}, "integers"),
    ],
)
def test_unsuitable_settings_are_refused(settings, message):
    with pytest.raises(ModelError, match=message):
        PatternSequence(**settings)

"""Hadamard, Fourier and raster patterns as operators, and buckets with several channels."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import io, linalg

import labgi
from labgi.ghost.methods import METHODS
from labgi_models.optics.patterns import PatternSequence
from labgi_models.optics.recognition import recognise_basis
from support.benches import codes, fitted_db, fringes, light_of, noisy, pairs, scene, speckle, walsh
from support.ghost import dense_of, similarity

ORDERS = ("natural", "sequency", "cake-cutting", "zigzag", "walsh")
powers, sides = st.tuples(*[st.sampled_from([2, 4, 8, 64])] * 2), st.tuples(*[st.integers(3, 12)] * 2)
bases = st.one_of(
    st.builds(labgi.hadamard, powers, st.sampled_from(ORDERS), pairs=st.booleans()),
    st.builds(labgi.fourier, sides, st.sampled_from([3, 4])),
    st.builds(labgi.raster, sides),
    st.builds(lambda shape: PatternSequence("fourier", shape).basis(range(50)), sides),
)


@given(bases, st.integers(0, 99), st.booleans())
def test_every_operator_agrees_with_its_own_patterns_and_has_an_adjoint(basis, seed, as_dense):
    random = np.random.default_rng(seed)
    basis = basis.take(random.integers(len(basis), size=40))
    patterns, image, buckets = basis[:].astype(float), random.random(basis.shape[1:]), random.normal(size=40)
    if as_dense:
        dense = dense_of(patterns, buckets)
        forward, adjoint = dense.forward(torch.tensor(image)[None])[0], dense.adjoint(dense.buckets)[0]
    else:
        forward, adjoint = basis.forward(image), basis.adjoint(buckets)
    assert np.allclose(forward, np.tensordot(patterns, image), atol=1e-3)
    assert np.allclose(adjoint, np.tensordot(buckets, patterns, 1), atol=1e-4)


@given(bases, st.integers(0, 99))
def test_a_basis_is_recognised_in_any_order_and_unit_but_not_with_one_pattern_changed(basis, seed):
    array = 200.0 * basis[np.random.default_rng(seed).permutation(len(basis))[:60]] + 10
    if (found := recognise_basis(array)) is None:
        assert len(array) < 12 or basis.shape[1] * basis.shape[2] < 16  # too few to tell the levels
        return
    assert np.allclose(found[:], array, atol=1e-3)
    array[len(array) // 2] = np.random.default_rng(seed).choice([array.min(), array.max()], array.shape[1:])
    if array[0].size >= 64:  # in fewer pixels, one projection can agree by chance
        assert recognise_basis(array) is None


def test_the_patterns_are_those_of_the_textbooks():
    rows = linalg.hadamard(128)
    assert np.array_equal(labgi.hadamard((8, 16), "natural")[:].reshape(128, -1), rows)
    assert np.array_equal(labgi.hadamard((8, 16), [5, 0, 77])[:].reshape(3, -1), rows[[5, 0, 77]])
    changes = (np.diff(labgi.hadamard((8, 16), "walsh")[:].reshape(128, -1)) != 0).sum(1)
    assert changes.tolist() == list(range(128))
    zigzag = labgi.hadamard((8, 8), "zigzag", count=6)[:]
    across, down = ((np.diff(lines) != 0).sum(1).tolist() for lines in (zigzag[:, 0], zigzag[:, :, 0]))
    assert (down, across) == ([0, 0, 1, 2, 1, 0], [0, 1, 0, 0, 1, 2])
    assert np.array_equal(labgi.hadamard((4, 4), pairs=True)[:], pairs(labgi.hadamard((4, 4))[:]))
    assert np.allclose(labgi.fourier((8, 8), 3, 2)[3:], fringes(3, 3, 8)[3:6], atol=1e-6)
    assert np.array_equal(labgi.raster((3, 4))[:].reshape(12, 12), np.eye(12))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: labgi.hadamard((30, 32)), "powers of two"),
        (lambda: labgi.hadamard((32, 32), "snake"), "zigzag"),
        (lambda: labgi.hadamard((32, 32), [1, 1024]), "0 to 1,023"),
        (lambda: labgi.hadamard((32, 32), count=2000), "1 to 1,024"),
        (lambda: labgi.fourier((32, 32), steps=5), "3 or 4"),
        (lambda: labgi.raster((10**5, 10**5)), "limits"),
        (lambda: labgi.raster(64), "rows, columns"),
    ],
)
def test_a_wrong_basis_names_its_cause(make, message):
    with pytest.raises(labgi.LabgiError, match=message):
        make()


WHOLE = [
    labgi.hadamard((64, 64)),
    labgi.hadamard((64, 64), "natural", pairs=True),
    labgi.fourier((64, 64), 3),
    labgi.raster((64, 64)),
]


@pytest.mark.parametrize("patterns", WHOLE, ids=repr)
def test_a_whole_basis_keeps_bars_one_pixel_wide(patterns):
    truth = scene(64)
    truth[8:24, 8:24] = np.arange(16) % 2
    exact = labgi.reconstruct(patterns, patterns.forward(truth))
    assert np.allclose(exact.values, truth, atol=1e-4)
    assert (exact.fits, exact.notices) == (True, ())
    buckets = noisy(patterns.forward(truth), 15)
    best, plain = (labgi.reconstruct(patterns, buckets, method).values for method in ("auto", "lsq"))
    assert fitted_db(best, truth) > fitted_db(plain, truth) - 0.5
    assert similarity(best[8:24, 8:24], truth[8:24, 8:24]) > 0.95


@pytest.mark.parametrize("offset", [0, 40])
def test_masks_without_their_inverses_give_the_object_under_any_offset(offset):
    masks, truth = walsh() > 0, scene()
    assert np.allclose(
        labgi.reconstruct(masks, 2 * light_of(masks, truth) + offset).values, 2 * truth, atol=0.2
    )


@pytest.mark.parametrize("method", METHODS)
def test_every_method_runs_on_a_basis_too_large_for_a_matrix(method):
    patterns, truth = labgi.hadamard((256, 256), "sequency", count=600, pairs=True), scene(256)
    result = labgi.reconstruct(patterns, patterns.forward(truth), method)
    assert result.values.shape == (256, 256)
    assert similarity(result.values, truth) > (0.9 if method not in ("unet", "dncnn") else 0.5)


def test_an_array_gives_the_operators_image_which_beats_the_plain_inverse():
    patterns, truth = labgi.fourier((48, 40), count=150), scene(48)[:, :40]
    buckets = noisy(patterns.forward(truth))
    lazy, dense = (
        labgi.reconstruct(each, buckets).values for each in (patterns, np.uint8(np.rint(255 * patterns[:])))
    )
    assert similarity(lazy, dense) > 0.9995
    assert fitted_db(lazy, truth) > fitted_db(labgi.reconstruct(patterns, buckets, "lsq").values, truth) + 1


def test_repeats_only_help_and_count_as_repeats():
    once, truth = pairs(walsh(200)), scene()
    results = []
    for patterns in (once, np.tile(once, (5, 1, 1))):
        results.append(labgi.reconstruct(patterns, noisy(light_of(patterns, truth), 0, spread=2)))
    assert fitted_db(results[1].values, truth) > fitted_db(results[0].values, truth) + 1
    assert [result.trust.independent_shots for result in results] == [400, 400]
    assert results[1].trust.split_half > results[0].trust.split_half > 0.5
    assert results[1].trust.contrast_to_noise == pytest.approx(
        5**0.5 * results[0].trust.contrast_to_noise, rel=0.25
    )


@pytest.mark.parametrize(
    ("shown", "named"), [("zigzag", "cake-cutting"), ("natural", "walsh"), ("sequency", "natural")]
)
def test_a_wrong_order_does_not_fit_and_the_right_one_is_named(shown, named):
    buckets = noisy(labgi.hadamard((32, 32), shown).forward(scene()))
    result = labgi.reconstruct(labgi.hadamard((32, 32), named), buckets)
    assert not result.fits
    assert any(notice.code == "order" and shown in notice.text for notice in result.notices)


def test_scrambled_or_empty_buckets_of_a_basis_do_not_fit():
    patterns, random = labgi.hadamard((32, 32)), np.random.default_rng(0)
    buckets = patterns.forward(scene())
    assert "order" in codes(labgi.reconstruct(patterns, np.r_[buckets[0], random.permutation(buckets[1:])]))
    assert not labgi.reconstruct(patterns, random.normal(size=1024)).has_signal


@pytest.mark.parametrize("patterns", [speckle(300), pairs(walsh(300))], ids=["speckle", "pairs"])
def test_channels_share_one_scale_and_sign_and_keep_their_own_noise(patterns):
    truths = np.stack([scene(), 0.2 * scene(seed=1), scene(seed=2)])
    buckets = np.stack(
        [noisy(light_of(patterns, truth), snr) for truth, snr in zip(truths, (50, 50, 5), strict=True)], 1
    )
    result = labgi.reconstruct(patterns, 7 - 3 * buckets)
    assert (result.values.shape, result.inverted) == ((3, 32, 32), True)
    assert result.values.mean((1, 2)) == pytest.approx(3 * truths.mean((1, 2)), rel=0.1)
    for image, truth, channel in zip(result.values, truths, buckets.T, strict=True):
        assert (
            fitted_db(image, truth)
            > fitted_db(labgi.reconstruct(patterns, channel, result.method).values, truth) - 1
        )


def test_a_dead_channel_is_dark_and_spoils_no_other():
    patterns = speckle(200)
    buckets = noisy(light_of(patterns, scene()))
    live, dead = labgi.reconstruct(patterns, np.c_[buckets, np.full(200, 0.25)], "tv").values
    assert np.abs(dead).max() < 1e-6
    assert similarity(live, labgi.reconstruct(patterns, buckets, "tv").values) > 0.999


def test_the_measured_blocks_make_one_mosaic(shared_data):
    folder = shared_data / "ghost"
    buckets = io.loadmat(folder / "cameraman_cs_meas_0_10.mat")["cs_meas_0_10"].T
    rows = io.loadmat(folder / "phi_0_10_1089.mat")["phi"]
    patterns = rows.reshape(109, 33, 33).swapaxes(1, 2)
    blocks = labgi.reconstruct(patterns, buckets[:, ::6]).values
    totals = patterns.sum((1, 2)) - patterns.sum((1, 2)).mean()
    assert similarity(blocks.mean((1, 2)), totals @ buckets[:, ::6]) > 0.98
    alone = [labgi.reconstruct(patterns, buckets[:, block]).values.mean() for block in range(0, 120, 6)]
    assert alone == pytest.approx(blocks.mean((1, 2))[:20], abs=0.05 * float(blocks.max()))

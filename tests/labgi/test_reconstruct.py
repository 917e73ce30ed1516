import numpy as np
import pytest
from scipy import io, linalg, ndimage
from skimage import io as pictures

import labgi
from labgi.ghost.methods import METHODS, PRIORS
from labgi.ghost.options import Options
from labgi.ghost.streaming import StreamingReconstructor
from labgi_models.scoring import score
from labgi_models.training.images import read_images, resized
from support.ghost import letter_f, measurement, similarity


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("shots", "shape"), [(400, (32, 32)), (1100, (21, 45))])
def test_every_method_finds_the_object_and_leaves_clean_data_alone(method, shots, shape):
    patterns, buckets, truth = measurement(shots, shape)
    before = patterns.copy(), buckets.copy()
    result = labgi.reconstruct(patterns, buckets, method)
    assert similarity(result.values, truth) > (
        0.9 if method in ("auto", "tv", "bayes", "unrolled", "gfnn") else 0.45
    )
    assert (result.values.dtype, result.image.shape, result.image.min(), result.image.max()) == (
        np.float32,
        shape,
        0,
        1,
    )
    assert (result.has_signal, result.lag, result.warnings, result.shots) == (True, 0, (), shots)
    assert np.array_equal(patterns, before[0])
    assert np.array_equal(buckets, before[1])


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("shots", "shape"), [(2, (5, 5)), (30, (1, 7)), (40, (1, 1)), (60, (3, 90))])
def test_any_size_and_count_gives_finite_values(method, shots, shape):
    patterns, buckets, _ = measurement(shots, truth=np.random.default_rng(1).random(shape) ** 3)
    values = labgi.reconstruct(patterns, buckets, method).values
    assert values.shape == shape
    assert np.isfinite(values).all()


@pytest.mark.parametrize("method", ["bayes", "unrolled"])
def test_values_are_transmission_times_gain_in_any_unit(method):
    patterns, buckets, truth = measurement()
    plain = labgi.reconstruct(patterns, buckets, method).values
    assert plain[truth > 0.99].mean() == pytest.approx(0.3, rel=0.08)
    scaled = labgi.reconstruct((patterns * 60000).astype(">u2"), buckets * 1e-12 + 1e-9, method).values
    assert np.allclose(scaled * 6e16, plain, atol=0.02)


@pytest.mark.parametrize("lag", [-8, -1, 3, 8])
def test_a_lag_and_an_inverted_detector_are_found(lag):
    patterns, buckets, truth = measurement(150)
    result = labgi.reconstruct(patterns, -np.roll(buckets, lag), "bayes")
    assert (result.lag, result.inverted) == (lag, True)
    assert similarity(result.values, truth) > 0.8


def test_a_lag_counts_in_triggers_where_shots_were_lost():
    patterns, buckets, truth = measurement()
    kept = np.flatnonzero(np.random.default_rng(0).random(300) > 0.1)
    result = labgi.reconstruct(patterns[kept], np.roll(buckets, 4)[kept], "bayes", triggers=kept + 1000)
    assert result.lag == 4
    assert similarity(result.values, truth) > 0.9


def test_a_lag_that_appears_in_mid_run_is_caught_and_mended():
    patterns, buckets, truth = measurement(1500, (16, 16))
    result = labgi.reconstruct(patterns, np.r_[buckets[:900], 50, buckets[900:-1]], "lsq")
    assert "from 0 to 1" in result.warnings[0]
    assert result.shots > 1200
    assert similarity(result.values, truth) > 0.998


def test_spikes_and_dropouts_are_left_out():
    patterns, buckets, truth = measurement()
    buckets[[5, 140, 141]] = 1e6, 0, 0
    result = labgi.reconstruct(patterns, buckets, "bayes")
    assert result.outliers == (5, 140, 141)
    assert similarity(result.values, truth) > 0.9


def test_a_pinhole_in_speckle_has_no_outliers():
    patterns = np.random.default_rng(0).exponential(size=(3000, 12, 12))
    result = labgi.reconstruct(patterns, patterns[:, 3, 4], "dgi")
    assert result.outliers == ()
    assert (result.image > 0.5).sum() == 1


@pytest.mark.parametrize("order", ["natural", "cake", "shuffled"])
@pytest.mark.parametrize("paired", [False, True])
def test_hadamard_data_pass_unchanged(order, paired):
    rows = linalg.hadamard(16)
    patterns, truth = np.einsum("ui,vj->uvij", rows, rows).reshape(-1, 16, 16), letter_f((16, 16))
    changes = (np.diff(rows) != 0).sum(1) + 1
    keys = {
        "natural": np.arange(256),
        "cake": np.outer(changes, changes).ravel(),
        "shuffled": np.random.default_rng(0).random(256),
    }
    patterns = patterns[np.argsort(keys[order], kind="stable")]
    if paired:
        patterns = np.stack([patterns > 0, patterns < 0], 1).reshape(-1, 16, 16)
    result = labgi.reconstruct(patterns, (patterns * truth).sum((1, 2)) + 3)
    assert (result.warnings, result.has_signal) == ((), True)
    assert similarity(result.values, truth) > 0.99


@pytest.mark.parametrize("fault", ["shuffled", "drift", "flicker"])
def test_no_network_draws_where_there_is_no_image(fault):
    patterns, buckets, _ = measurement(200)
    random = np.random.default_rng(1)
    laser = 1 + 0.1 * random.standard_normal(200)
    patterns, buckets = {
        "shuffled": (patterns, random.permutation(buckets)),
        "drift": (patterns, laser.cumsum() - np.arange(200)),
        "flicker": (patterns * laser[:, None, None], laser),
    }[fault]
    result = labgi.reconstruct(patterns, buckets, "gfnn", "digits")
    assert (result.has_signal, result.method, result.lag) == (False, "dgi", 0)


def test_a_faint_image_shows_in_a_long_run():
    patterns, buckets, truth = measurement(8000, (16, 16), noise=5)
    result = labgi.reconstruct(patterns, np.roll(buckets, 2))
    assert (result.has_signal, result.lag) == (True, 2)
    assert similarity(result.values, truth) > 0.7


def test_trust_tells_an_image_from_noise_and_counts_repeats():
    patterns, buckets, _ = measurement(1200, (16, 16))
    good, noise = (labgi.reconstruct(patterns, y, "dgi").trust for y in (buckets, buckets[::-1]))
    assert good.split_half > 0.5 > 0.25 > abs(noise.split_half)
    assert good.contrast_to_noise > 3 > 1 > abs(noise.contrast_to_noise)
    assert good.held_out_residual < 0.1 < 0.9 < noise.held_out_residual
    assert good.independent_shots == pytest.approx(1200, rel=0.02)
    turns = np.arange(1200) % 200
    assert labgi.reconstruct(patterns[turns], buckets[turns], "dgi").trust.independent_shots == pytest.approx(
        200, rel=0.1
    )


def test_a_prior_that_does_not_fit_is_flagged():
    corners = np.zeros((64, 64))
    corners[:14, :14] = corners[-14:, -20:] = 1
    result = labgi.reconstruct(*measurement(128, truth=corners)[:2], prior="digits")
    assert not result.trust.prior_fits
    assert "does not fit" in result.warnings[0]


@pytest.mark.parametrize(("method", "least_db"), [("gfnn", 19.9), ("unrolled", 31)])
def test_the_digit_networks_beat_the_paper(shared_data, method, least_db):
    digits = resized(read_images(shared_data / "mnist" / "t10k-images-idx3-ubyte.gz")[-6:], 64).numpy()
    runs = [measurement(128, seed=seed, noise=0, truth=digit) for seed, digit in enumerate(digits)]
    assert (
        np.mean([score(labgi.reconstruct(p, b, method, "digits").image, t).psnr for p, b, t in runs])
        > least_db
    )


@pytest.mark.parametrize("prior", PRIORS)
@pytest.mark.parametrize("method", [name for name, method in METHODS.items() if method.takes_prior])
def test_every_prior_is_shipped_for_every_method_that_takes_one(method, prior):
    patterns, buckets, truth = measurement(200)
    result = labgi.reconstruct(patterns, buckets, method, prior)
    assert result.prior == prior
    assert similarity(result.values, truth) > 0.3


def test_the_measured_car(shared_data):
    file = io.loadmat(shared_data / "ghost" / "Car_half_roi_17_data.mat")
    result = labgi.reconstruct(file["vecs"].T.reshape(-1, 32, 32), file["data"])
    assert similarity(result.values, file["vecs"] @ file["data"].ravel()) > 0.99
    assert result.warnings == ()


def test_measured_speckle_gives_an_image_only_with_its_own_buckets(shared_data):
    frames = np.atleast_3d(pictures.imread(shared_data / "speckle" / "temporal.png"))[..., 0].reshape(
        -1, 64, 64
    )
    buckets = (frames * letter_f((64, 64))).sum((1, 2))
    assert similarity(labgi.reconstruct(frames[:400], buckets[:400]).values, letter_f((64, 64))) > 0.8
    assert not labgi.reconstruct(frames[:400], buckets[500:900]).has_signal


PATTERNS, BUCKETS, _ = measurement(40, (8, 8))


@pytest.mark.parametrize(
    ("patterns", "buckets", "options", "message"),
    [
        (PATTERNS, BUCKETS[:-1], {}, "40 patterns but 39 buckets"),
        (PATTERNS.T, BUCKETS, {}, "shot axis"),
        (PATTERNS, BUCKETS * np.nan, {}, "40 of the 40 buckets are NaN"),
        (np.where(np.arange(40)[:, None, None] == 7, np.inf, PATTERNS), BUCKETS, {}, "NaN.*shot 7"),
        (PATTERNS, np.ones(40), {}, "constant"),
        (np.ones((40, 8, 8)), BUCKETS, {}, "all the same"),
        (np.zeros((0, 8, 8)), [], {}, "empty"),
        (PATTERNS[:, 0], BUCKETS, {}, "shots, rows, columns"),
        (PATTERNS * 1j, BUCKETS, {}, "real numbers"),
        (np.broadcast_to(0, (40, 9000, 9000)), BUCKETS, {}, "limit"),
        (np.sign(PATTERNS - 0.6), BUCKETS, {"method": "ngi"}, "Use dgi"),
        (PATTERNS, BUCKETS, {"method": "gfn"}, "gfnn"),
        (PATTERNS, BUCKETS, {"method": "dgi", "prior": "digits"}, "takes no prior"),
        (PATTERNS, BUCKETS, {"prior": "digit"}, "digits"),
        (PATTERNS, BUCKETS, {"prior": __file__}, "not a weights file"),
        (PATTERNS, BUCKETS, {"lag": 1.5}, "whole number"),
        (PATTERNS, BUCKETS, {"lag": 40}, "no pairs"),
        (PATTERNS, BUCKETS, {"motion": "spin"}, "rotation"),
        (PATTERNS, BUCKETS, {"motion": labgi.Rotation(np.nan)}, "finite"),
        (PATTERNS, BUCKETS, {"motion": "rotation", "estimator": "frames"}, "object arm"),
        (PATTERNS, BUCKETS, {"triggers": np.zeros(40)}, "increasing"),
        (PATTERNS, BUCKETS, {"device": "cuda:99"}, "no GPU"),
    ],
)
def test_bad_input_names_its_cause(patterns, buckets, options, message):
    with pytest.raises(labgi.LabgiError, match=message):
        labgi.reconstruct(patterns, buckets, **options)


def test_a_follower_keeps_its_lag_through_a_blocked_beam_and_sheds_shots_to_hold_its_budget():
    patterns, buckets, _ = measurement(900, (16, 16))
    reconstructor, triggers = StreamingReconstructor(Options("bayes"), budget_s=1e-6), np.arange(900)
    result = reconstructor.update(labgi.Measurement(patterns, np.roll(buckets, 3), triggers))
    assert (result.lag, result.first_trigger, result.last_trigger) == (3, 900 - 512, 899)
    assert reconstructor.update(labgi.Measurement(patterns, buckets[::-1], triggers + 900)).lag == 3
    unhurried = StreamingReconstructor(Options(), budget_s=None).update(
        labgi.Measurement(patterns, buckets, triggers)
    )
    assert np.array_equal(unhurried.values, labgi.reconstruct(patterns, buckets).values)


@pytest.mark.parametrize("lag", [1, 2, 5])
def test_a_lag_is_found_in_a_basis_but_never_invented_from_its_middle(lag):
    rows = linalg.hadamard(32)
    changes = (np.diff(rows) != 0).sum(1) + 1
    basis = np.einsum("ui,vj->uvij", rows, rows).reshape(-1, 32, 32)[
        np.outer(changes, changes).ravel().argsort()
    ]
    patterns = np.stack([basis > 0, basis < 0], 1).reshape(-1, 32, 32)
    buckets = (patterns * np.roll(letter_f(), lag, 1)).sum((1, 2))
    assert labgi.reconstruct(patterns, np.roll(buckets, lag), "dgi").lag == lag
    windows = [slice(start, start + 256) for start in range(0, 1700, 170)]
    assert {labgi.reconstruct(patterns[window], buckets[window], "dgi").lag for window in windows} == {0}


def test_auto_takes_tv_only_where_it_is_better():
    box = np.zeros((64, 64))
    box[20:40, 15:45] = 1
    assert labgi.reconstruct(*measurement(100, truth=box)[:2]).method == "unrolled"
    exact = labgi.reconstruct(*measurement(400, truth=box, noise=0)[:2])
    assert (exact.method, score(exact.image, box).psnr > 40) == ("tv", True)


def test_auto_holds_no_contest_where_noise_or_full_sampling_decides(monkeypatch):
    assert labgi.reconstruct(*measurement(400, (20, 20), noise=0)[:2]).method == "tv"
    patterns, _, truth = measurement(600, (48, 48))
    patterns = ndimage.gaussian_filter(patterns, 1.5, axes=(1, 2))
    light = (patterns * truth).sum((1, 2))
    buckets = np.random.default_rng(0).normal(light, 0.1 * light.std())
    assert labgi.reconstruct(patterns, buckets).method == "unrolled"

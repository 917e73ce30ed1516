import pickle
import subprocess
import sys
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import io, linalg
from skimage import io as pictures

import labgi
from labgi.ghost.methods import METHODS, PRIORS
from labgi.ghost.options import Options
from labgi.ghost.streaming import StreamingReconstructor
from labgi_models.scoring import score
from labgi_models.training.images import read_images, resized
from support.benches import codes, fitted_db, light_of, noisy, scene, speckle
from support.ghost import letter_f, measurement, similarity

BASELINES = ("unet", "dncnn")


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("shots", "shape"), [(400, (32, 32)), (1100, (21, 45))])
def test_every_method_finds_the_object_and_leaves_clean_data_alone(method, shots, shape):
    patterns, buckets, truth = measurement(shots, shape)
    before = patterns.copy(), buckets.copy()
    result = labgi.reconstruct(patterns, buckets, method)
    textbook = similarity(np.tensordot(buckets - buckets.mean(), patterns, 1), truth)
    is_linear = method in ("gi", "dgi", "ngi", "lsq")
    assert similarity(result.values, truth) > (
        0.45 if is_linear else max(textbook + 0.1, 0.9 * (method not in BASELINES))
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
    patterns, buckets, truth = measurement(200, (64, 64))
    result = labgi.reconstruct(patterns, buckets, method, prior)
    assert result.prior == prior
    assert (
        similarity(result.values, truth)
        > similarity(labgi.reconstruct(patterns, buckets, "dgi").values, truth) + 0.25
    )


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
        (PATTERNS, np.ones((3, 40)), {}, "use buckets.T"),
        (PATTERNS, None, {}, "buckets are missing"),
        (PATTERNS, BUCKETS, {"monitor": BUCKETS[1:]}, "monitor must be 40"),
        (PATTERNS, BUCKETS, {"tv_weight": 0}, "above 0"),
        (PATTERNS, BUCKETS, {"method": "os:getcwd"}, "no method"),
        (PATTERNS, BUCKETS, {"method": lambda p, b: b}, "returned the shape"),
        (PATTERNS, BUCKETS, {"method": lambda p, b: 1 / 0}, "failed: ZeroDivisionError"),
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


def test_auto_keeps_up_with_the_best_linear_image_from_no_noise_to_a_long_faint_run():
    truth = scene(20)
    patterns = np.random.default_rng(0).integers(0, 2, (6000, 20, 20), np.uint8)
    for shots, snr_db in (150, 20), (900, 200), (900, 30), (6000, -15):
        buckets = noisy(light_of(patterns[:shots], truth), snr_db)
        auto, bayes, tv = (
            labgi.reconstruct(patterns[:shots], buckets, m).values for m in ("auto", "bayes", "tv")
        )
        assert min(fitted_db(auto, truth), fitted_db(tv, truth) + 0.5) > fitted_db(bayes, truth) - 1


def test_a_larger_weight_makes_tv_flatter():
    patterns, buckets, _ = measurement(noise=0.2)
    light, heavy = (labgi.reconstruct(patterns, buckets, "tv", tv_weight=w).values for w in (0.1, 30))
    assert np.abs(np.diff(heavy)).sum() < 0.8 * np.abs(np.diff(light)).sum()


def test_an_image_that_predicts_worse_than_the_textbook_does_not_fit():
    patterns = speckle(700, 24)
    buckets = noisy(light_of(patterns, scene(24)), 10)
    assert labgi.reconstruct(patterns, buckets).fits
    for method in ("lsq", lambda patterns, _: patterns[0]):
        result = labgi.reconstruct(patterns, buckets, method)
        assert (result.fits, codes(result)) == (False, {"worse_than_textbook"})


def test_auto_gives_an_object_with_negative_parts():
    truth = scene() - 0.3
    patterns = np.random.default_rng(0).normal(size=(380, 32, 32))
    result = labgi.reconstruct(patterns, noisy(light_of(patterns, truth)), flaws={"inverted": False})
    assert similarity(result.values, truth) > 0.93


@pytest.mark.parametrize("patterns", [speckle(200), measurement(200)[0]], ids=["speckle", "uniform"])
def test_an_evenly_bright_object_is_an_image_on_the_usual_scale(patterns):
    result = labgi.reconstruct(patterns, noisy(0.5 * light_of(patterns, np.ones((32, 32)))) + 3)
    assert (result.fits, result.notices) == (True, ())
    assert result.values.mean() == pytest.approx(0.5, rel=0.02)
    assert result.values.std() < 0.03


def test_the_measured_band_needs_no_help(shared_data):
    lines = (shared_data / "ghost" / "dmd_buckets.txt").read_text().split()
    buckets = np.array([float(line.removeprefix("np.float64(").rstrip(")")) for line in lines])
    patterns = np.load(shared_data / "ghost" / "dmd_patterns.npy")
    rows = np.c_[patterns[:-1].reshape(3999, -1), np.ones(3999)]
    result = labgi.reconstruct(patterns, buckets)
    assert (result.lag, result.inverted, result.fits) == (1, True, True)
    assert similarity(result.values, -np.linalg.lstsq(rows, buckets[1:])[0][:-1]) > 0.95


class Correlator(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.ones(()))

    def forward(self, patterns, buckets):
        return self.gain * torch.tensordot(buckets - buckets.mean(), patterns, 1)


def test_the_users_own_method_gets_the_corrected_shots_in_the_users_units():
    patterns, buckets, truth = measurement(400, (16, 16))
    calls = []

    def least_squares(patterns, buckets):
        calls.append((patterns, buckets))
        rows = np.c_[patterns.reshape(len(buckets), -1), np.ones(len(buckets))]
        return np.linalg.lstsq(rows, buckets)[0][:-1].reshape(patterns.shape[1:])

    clean = labgi.reconstruct(patterns, buckets, least_squares)
    assert (clean.method, len(calls), clean.fits) == ("least_squares", 1, True)
    assert np.array_equal(calls[0][0], patterns)
    assert np.allclose(calls[0][1], buckets)
    spoilt = np.roll(buckets, 2) + np.linspace(0, 9, 400)
    assert np.allclose(labgi.reconstruct(patterns, -spoilt, least_squares).values, 0.3 * truth, atol=0.03)
    by_module = labgi.reconstruct(patterns, buckets, Correlator())
    assert np.allclose(by_module.values / 400, labgi.reconstruct(patterns, buckets, "gi").values, atol=1e-4)


def test_a_result_is_small_and_can_be_pickled_and_shown():
    result = labgi.reconstruct(*measurement(400)[:2], "dgi")
    stored = pickle.dumps(result)
    assert len(stored) < 3 * result.values.nbytes
    assert pickle.loads(stored).trust == result.trust
    assert repr(result) == "Reconstruction(32×32 by dgi from 400 shots; fits)"
    assert formatted_png(result).shape == (256, 256)


def formatted_png(result):
    return pictures.imread(BytesIO(result._repr_png_()))


def test_a_coarser_grid_is_never_silent():
    patterns, buckets, _ = measurement(700, (96, 96))
    result = labgi.reconstruct(patterns, buckets, "unet")
    assert (result.grid, "coarse_grid" in codes(result)) == ((64, 64), True)


HOSTED = """
import numpy as np, torch, labgi
from support.ghost import measurement, similarity
methods = ("auto", "gfnn", "bayes")
torch.set_num_threads(1)
torch.set_default_dtype(torch.float64)
patterns, buckets, truth = measurement(200, degrees=lambda n: 0.5 * n)
still, basis = measurement(200)[1], labgi.fourier((32, 32), count=200)
with torch.autocast("cpu", torch.bfloat16):
    results = [labgi.reconstruct(patterns, still, m, p) for m in methods for p in ("general", "digits")]
    results += [labgi.reconstruct(patterns, still, m, lag=np.int64(0)) for m in ("tv", "unet")]
    results += [labgi.reconstruct(patterns, np.roll(still, 1) + np.sin(np.arange(200)))]
    results += [labgi.reconstruct(patterns, buckets, motion="rotation")]
    results += [labgi.reconstruct(patterns, measurement(200, velocity=(0.01, 0.02))[1], motion="translation")]
    results += [labgi.reconstruct(basis, np.roll(basis.forward(truth), 1))]
    assert labgi.acquire("simulated", shots=20).patterns.shape[0] == 20
assert torch.get_num_threads() == 1 and torch.get_default_dtype() == torch.float64
print(min(similarity(result.values, truth) for result in results))
"""


def test_a_host_programs_torch_settings_neither_break_labgi_nor_change():
    tests = Path(__file__).parents[1]
    run = subprocess.run([sys.executable, "-c", HOSTED], capture_output=True, text=True, cwd=tests)
    assert run.stderr == ""
    assert float(run.stdout) > 0.7

"""The default network, and the error that it and `bayes` state for each pixel."""

import numpy as np
import pytest
import tifffile
import torch
from scipy import ndimage
from skimage import data, transform

import labgi
from labgi.acquisition.run import Acquisition
from labgi.ghost.estimating import weights_for
from labgi_models.ghost.bayes import Problem
from labgi_models.ghost.priors import stationary_prior
from labgi_models.weights import shipped
from support.benches import fitted_db, light_of, noisy, speckle
from support.ghost import dense_of, letter_f, measurement

PHOTOGRAPH = transform.resize(data.camera(), (32, 32))
MASK = ndimage.rotate(letter_f(), 20, reshape=False, order=1)


def test_a_photograph_beats_total_variation_and_the_linear_image():
    patterns, buckets, _ = measurement(256, truth=PHOTOGRAPH, noise=0)
    auto, tv, bayes = (labgi.reconstruct(patterns, buckets, method) for method in ("auto", "tv", "bayes"))
    assert auto.method == "unrolled"
    assert fitted_db(auto.values, PHOTOGRAPH) > 1 + max(
        fitted_db(each.values, PHOTOGRAPH) for each in (tv, bayes)
    )


def test_more_shots_keep_improving_it():
    patterns, buckets, _ = measurement(900, truth=MASK, noise=0)
    scores = [fitted_db(labgi.reconstruct(patterns[:n], buckets[:n]).values, MASK) for n in (100, 300, 900)]
    assert np.diff(scores).min() > 5
    assert scores[-1] > 45


def test_rounds_can_stop_early_or_begin_from_the_last_image():
    patterns, buckets, _ = measurement(128, truth=MASK)
    network = weights_for("unrolled", "general", torch.device("cpu")).network
    earlier, now = (
        Problem.of(dense_of(patterns[:n], buckets[:n]), stationary_prior((32, 32))) for n in (116, 128)
    )
    cold, warm, whole = (
        fitted_db(network.solve(now, *how)[0][0].numpy(), MASK)
        for how in ((1,), (1, network.solve(earlier)[0]), ())
    )
    assert fitted_db(now.mean[0].numpy(), MASK) + 2 < cold < warm - 2
    assert warm > whole - 2.5


@pytest.mark.parametrize("method", ["auto", "bayes"])
@pytest.mark.parametrize("truth", [PHOTOGRAPH, MASK], ids=["photograph", "mask"])
@pytest.mark.parametrize("kind", ["speckle", "hadamard"])
def test_the_stated_error_has_the_size_and_the_place_of_the_real_one(method, truth, kind):
    patterns = (
        speckle(200) if kind == "speckle" else np.asarray(labgi.hadamard((32, 32), count=200, pairs=True))
    )
    result = labgi.reconstruct(patterns, 1e-6 * noisy(light_of(patterns, truth), 30), method)
    errors, std = (result.values / 1e-6 - truth).ravel(), result.std.ravel() / 1e-6
    assert np.mean(abs(errors) < 2 * std) > 0.87
    assert 0.5 < np.sqrt(np.mean(errors**2) / np.mean(std**2)) < 1.6
    assert np.mean(errors[std > np.quantile(std, 0.9)] ** 2) > 1.5 * np.mean(errors**2)


def test_each_channel_has_an_error_in_its_own_unit_and_a_correlation_has_none():
    patterns, buckets, _ = measurement(200)
    result = labgi.reconstruct(patterns, np.c_[buckets, 5 * buckets])
    assert result.std[1] == pytest.approx(5 * result.std[0], rel=0.02)
    assert labgi.reconstruct(patterns, buckets, "dgi").std is None


def test_the_plain_inverse_of_a_whole_basis_states_its_noise():
    patterns = labgi.hadamard((32, 32), pairs=True)
    buckets = patterns.forward(MASK) + np.random.default_rng(0).normal(size=len(patterns))
    result = labgi.reconstruct(patterns, buckets, "lsq")
    assert result.std == pytest.approx(np.full((32, 32), np.std(result.values - MASK)), rel=0.15)


def test_a_tiff_or_a_figure_carries_the_error(cli, tmp_path):
    patterns, buckets, _ = measurement(200)
    np.savez(tmp_path / "run.npz", patterns=patterns, buckets=buckets)
    expected, command = (
        labgi.reconstruct(patterns, buckets),
        ("reconstruct", tmp_path / "run.npz", "--std", "-o"),
    )
    assert [cli(*command, tmp_path / name).status for name in ("image.tif", "figure.svg")] == [0, 0]
    assert tifffile.imread(tmp_path / "image.tif") == pytest.approx(expected.values, abs=1e-3)
    assert tifffile.imread(tmp_path / "image.tif", series=1) == pytest.approx(expected.std, abs=1e-3)
    assert "Error (1σ)" in (tmp_path / "figure.svg").read_text(encoding="utf-8")
    assert "no room for each pixel's error" in cli(*command, tmp_path / "image.png").err
    assert "dgi has no error" in cli(*command, tmp_path / "dgi.tif", "--method", "dgi").err


def test_weights_with_a_fixed_number_of_rounds_serve_as_a_prior():
    patterns, buckets, truth = measurement(200)
    result = labgi.reconstruct(patterns, buckets, prior=shipped("unrolled-quick"))
    assert (result.method, result.std.shape) == ("unrolled", (32, 32))
    assert fitted_db(result.values, truth) > 25


def test_the_fine_bars_of_a_chart_are_not_taken_for_noise():
    chart = Acquisition(labgi.load_rig("simulated-dmd").changed({"patterns.shape": [64, 64]})).truth(0)
    patterns = labgi.hadamard((64, 64), count=410)
    auto, plain = (labgi.reconstruct(patterns, patterns.forward(chart), method) for method in ("auto", "lsq"))
    assert fitted_db(auto.values, chart) > fitted_db(plain.values, chart) + 6

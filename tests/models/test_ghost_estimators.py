from dataclasses import replace

import numpy as np
import pytest
import torch

from labgi_models.ghost.basis_system import BasisSystem
from labgi_models.ghost.bayes import Problem, least_squares
from labgi_models.ghost.coefficients import Coefficients
from labgi_models.ghost.correlation import CorrelationSums, correlate
from labgi_models.ghost.gfnn import GFNN
from labgi_models.ghost.linear_algebra import gram_matrix
from labgi_models.ghost.measurement import resampled
from labgi_models.ghost.priors import stationary_prior
from labgi_models.ghost.systems import (
    DualSystem,
    HeldOut,
    IterativeSystem,
    PrimalSystem,
    Projection,
    dense_system,
)
from labgi_models.optics.bases import fourier, hadamard, raster
from support.ghost import dense_of, measurement


def covariance(signal, patterns):
    return np.tensordot(signal - signal.mean(), patterns - patterns.mean(0), 1) / len(signal)


def test_correlations_match_their_formulas_under_a_huge_offset():
    patterns, buckets, _ = measurement(500, (8, 11))
    patterns, buckets = patterns * 100 + 60_000, buckets + 1e7
    exact = patterns.astype(float)
    total = exact.sum((1, 2))
    slope, offset = np.polyfit(total - total.mean(), buckets, 1)
    expected = {
        "gi": covariance(buckets, exact),
        "dgi": covariance(buckets - slope * total, exact),
        "ngi": covariance((buckets - offset + slope * total.mean()) / total, exact),
    }
    for kind, image in expected.items():
        found = correlate(dense_of(patterns, buckets), kind)[0]
        assert np.abs(found.numpy() - image).max() < 0.01 * image.std(), kind


def test_sums_slide_and_take_several_rows_of_buckets():
    patterns, buckets, _ = measurement(90, (6, 6))
    patterns, rows = torch.tensor(patterns), torch.tensor(np.stack([buckets, buckets[::-1]]))
    a, b, c = (CorrelationSums.of(patterns[i : i + 30], rows[:, i : i + 30]) for i in (0, 30, 60))
    window = a + b + c - a
    assert window.count == 60
    assert np.allclose(
        window.image("gi")[1], covariance(rows[1, 30:].numpy(), patterns[30:].numpy()), atol=1e-6
    )


def system_of(solver, dense, prior, held_out=None):
    if solver is PrimalSystem:
        return solver(dense, prior, held_out)
    return solver(Projection(dense, prior), dense.buckets, held_out)


def posterior_gain(prior, rows, noise):
    basis = prior.synthesise(torch.eye(len(prior.variances))).flatten(1).double().numpy()
    k = basis.T @ np.diag(prior.variances) @ basis
    return k @ rows.T @ np.linalg.inv(rows @ k @ rows.T + noise * np.eye(len(rows)))


@pytest.mark.parametrize("solver", [DualSystem, PrimalSystem, IterativeSystem])
def test_a_blind_channel_never_sees_the_held_out_shots(solver):
    patterns, buckets, _ = measurement(120, (8, 12))
    spoilt = np.r_[buckets[:100], buckets[:99:-1]]  # the same mean
    prior, held_out = stationary_prior((8, 12)), HeldOut(20, torch.tensor([False, True, True]))
    system = system_of(solver, dense_of(patterns, np.stack([buckets, buckets, spoilt])), prior, held_out)
    seeing, blind, other = prior.synthesise(system.step(prior.variances, 0.05)(torch.zeros(3, 96))).flatten(1)
    rows = (patterns - patterns.mean(0)).reshape(120, -1)
    assert np.allclose(seeing, posterior_gain(prior, rows, 0.05) @ (buckets - buckets.mean()), atol=3e-3)
    assert torch.allclose(blind, other, atol=3e-3)
    assert not torch.allclose(blind, seeing, atol=3e-3)


@pytest.mark.parametrize(
    "basis",
    [
        hadamard((8, 16), count=40),
        hadamard((8, 16)),
        fourier((8, 16), 4).take(slice(4, 120, 4)),
        raster((8, 16)),
    ],
    ids=repr,
)
def test_the_solver_of_a_basis_gives_the_textbook_posterior_mean(basis):
    basis = replace(
        basis,
        offset=0.0,
        weight=basis.weight / abs(basis.weight) / np.sqrt(basis.energy),
        dtype=np.dtype(float),
    )
    rows, prior = basis[:].reshape(len(basis), -1), stationary_prior((8, 16))
    values = rows @ measurement(2, (8, 16))[2].ravel()
    ones = torch.ones(len(basis), dtype=torch.float64)
    system = BasisSystem(Coefficients(basis, torch.tensor(values)[None], ones, ones[:1]), prior)
    image = prior.synthesise(system.fitter(prior.variances, (slice(None),))(ones[:1], 0.05).modes)
    assert np.allclose(image.flatten(), posterior_gain(prior, rows, 0.05) @ values, atol=0.01)


@pytest.mark.parametrize("shots", [40, 200])
@pytest.mark.parametrize("solver", [DualSystem, PrimalSystem, IterativeSystem])
def test_every_solver_gives_the_textbook_posterior_mean(solver, shots):
    patterns, buckets, _ = measurement(shots, (8, 12))
    dense, prior = dense_of(patterns, buckets), stationary_prior((8, 12))
    system = system_of(solver, dense, prior)
    a, y = (patterns - patterns.mean(0)).reshape(shots, -1), buckets - buckets.mean()
    gain = posterior_gain(prior, a, 0.05)
    start = torch.rand(1, 8, 12)
    step = prior.synthesise(system.step(prior.variances, 0.05)(prior.analyse(start)))
    assert np.allclose(step.flatten(), gain @ (y - a @ start.flatten().numpy()), atol=3e-3)
    fit = system.fitter(prior.variances, prior.bands)(torch.ones(len(prior.bands)).double(), 0.05)
    assert np.allclose(prior.synthesise(fit.modes).flatten(), gain @ y, atol=3e-3)
    # DualSystem estimates the trace from random probes, and IterativeSystem from the diagonal.
    tolerance = {PrimalSystem: 1e-3, DualSystem: 0.05, IterativeSystem: 0.1}[solver]
    assert float(fit.degrees_of_freedom.sum()) == pytest.approx(np.trace(gain @ a), rel=tolerance)


@pytest.mark.parametrize("shots", [50, 300])
def test_least_squares_matches_numpy(shots):
    patterns, buckets, _ = measurement(shots, (9, 10))
    a = (patterns - patterns.mean(0)).reshape(shots, -1).astype(float)
    expected = np.linalg.lstsq(a, buckets - buckets.mean(), rcond=1e-5)[0]
    prior = stationary_prior((9, 10))
    assert np.allclose(
        least_squares(dense_system(dense_of(patterns, buckets), prior), prior).flatten(), expected, atol=1e-3
    )


def test_a_coarser_grid_keeps_the_buckets():
    patterns, buckets, _ = measurement(5, (30, 50))
    dense = dense_of(patterns, buckets)
    small, image = dense.within(200), torch.rand(1, *dense.within(200).shape)
    assert small.pixels <= 200
    assert torch.allclose(
        (small.gather() * image).sum((1, 2)), (dense.gather() * resampled(image, dense.shape)).sum((1, 2))
    )


def test_the_first_layer_of_gfnn_is_a_convolution_over_the_folded_products():
    patterns, buckets, _ = measurement(20, (16, 16))
    network = GFNN(8, [16, 16], whiten=False).requires_grad_(False)
    network.mix.normal_()
    products = (buckets - buckets.mean())[:, None, None] * (patterns - patterns.mean(0))
    channels = torch.tensor(np.stack([products[i::8].sum(0) for i in range(8)])).float()
    expected = torch.nn.functional.conv2d(channels[None], network.mix[..., None, None])
    assert torch.allclose(
        network.first_layer(Problem.of(dense_of(patterns, buckets), stationary_prior((16, 16)))),
        expected,
        atol=1e-4,
    )


@pytest.mark.parametrize("shape", [(3, 5), (257, 300), (700, 129), (130, 2100)])
def test_the_blocked_product_matches_numpy(shape):
    values = np.random.default_rng(0).normal(size=shape[::-1]).T  # its rows are not contiguous
    rows = torch.tensor(values, dtype=torch.float32)
    assert np.allclose(gram_matrix(rows), values @ values.T, atol=1e-3)

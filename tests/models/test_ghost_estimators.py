import numpy as np
import pytest
import torch

from labgi_models.ghost.bayes import bayes, least_squares, problem_for
from labgi_models.ghost.correlation import CorrelationSums, correlate
from labgi_models.ghost.gfnn import GFNN
from labgi_models.ghost.gram import gram_matrix
from labgi_models.ghost.priors import stationary_prior
from labgi_models.ghost.projection import RECENT, project
from labgi_models.ghost.systems import IterativeSystem, PrimalSystem, DualSystem
from support.ghost import frame_of, measurement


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
        found = correlate(frame_of(patterns, buckets), kind)[0]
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


@pytest.mark.parametrize("shots", [40, 200])
@pytest.mark.parametrize("solver", [DualSystem, PrimalSystem, IterativeSystem])
def test_every_solver_gives_the_textbook_posterior_mean(solver, shots):
    patterns, buckets, _ = measurement(shots, (8, 12))
    frame, prior = frame_of(patterns, buckets), stationary_prior((8, 12))
    system = solver(frame, prior) if solver is PrimalSystem else solver(project(frame, prior), frame.buckets)
    basis = prior.synthesise(torch.eye(96)).flatten(1).double().numpy()
    k = basis.T @ np.diag(prior.variances) @ basis
    a, y = (patterns - patterns.mean(0)).reshape(shots, -1), buckets - buckets.mean()
    gain = k @ a.T @ np.linalg.inv(a @ k @ a.T + 0.05 * np.eye(shots))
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
    assert np.allclose(least_squares(frame_of(patterns, buckets)).flatten(), expected, atol=1e-3)


def test_a_coarser_grid_keeps_the_buckets():
    patterns, buckets, _ = measurement(5, (30, 50))
    frame = frame_of(patterns, buckets)
    small, image = frame.within(200), torch.rand(1, *frame.within(200).shape)
    assert small.pixels <= 200
    assert torch.allclose(
        (small.gather() * image).sum((1, 2)), (frame.gather() * frame.enlarge(image)).sum((1, 2))
    )


def test_the_first_layer_of_gfnn_is_a_convolution_over_the_folded_products():
    patterns, buckets, _ = measurement(20, (16, 16))
    network = GFNN(8, [16, 16], whiten=False).requires_grad_(False)
    network.mix.normal_()
    products = (buckets - buckets.mean())[:, None, None] * (patterns - patterns.mean(0))
    channels = torch.tensor(np.stack([products[i::8].sum(0) for i in range(8)])).float()
    expected = torch.nn.functional.conv2d(channels[None], network.mix[..., None, None])
    assert torch.allclose(
        network.first_layer(problem_for(frame_of(patterns, buckets), None)), expected, atol=1e-4
    )


@pytest.mark.parametrize("shape", [(3, 5), (257, 300), (700, 129), (130, 2100)])
def test_the_blocked_product_matches_numpy(shape):
    values = np.random.default_rng(0).normal(size=shape[::-1]).T  # its rows are not contiguous
    rows = torch.tensor(values, dtype=torch.float32)
    assert np.allclose(gram_matrix(rows), values @ values.T, atol=1e-3)


def test_repeated_patterns_share_their_work_and_nothing_else():
    patterns, buckets, _ = measurement(60, (8, 12))
    prior = stationary_prior((8, 12))
    first = project(frame_of(patterns, buckets), prior)
    assert project(frame_of(patterns.copy(), -buckets), prior) is first
    changed = patterns.copy()
    changed[31, 2, 3] += 0.01
    for other in (changed, patterns[::-1].copy(), patterns.reshape(60, 12, 8)):
        assert project(frame_of(other, buckets), prior) is not first

    bayes(frame_of(patterns, buckets))
    again = bayes(frame_of(patterns, buckets[::-1].copy()))
    RECENT.clear()
    assert torch.equal(again, bayes(frame_of(patterns, buckets[::-1].copy())))


def test_onednn_meets_few_shapes_since_it_keeps_memory_for_each(monkeypatch):
    shapes = set()

    def record(left, right, *_):
        shapes.add((left.shape, right.shape))
        return left.new_zeros(len(left), len(right))

    monkeypatch.setattr(torch.ops.mkldnn, "_linear_pointwise", record)
    for count, width in np.random.default_rng(0).integers(128, (900, 1500), (150, 2)):
        gram_matrix(torch.zeros(count, width))
    assert 0 < len(shapes) <= 49

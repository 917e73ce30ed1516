import numpy as np
import pytest
import torch

from labgi_models.fringe.protocols import bench_frames, pairs, paper_fringes, paper_speckle
from labgi_models.fringe.scenes import real_fringes, time_averaged_fringes
from labgi_models.optics.interferograms import as_phase, interfere, random_surface


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def test_the_paper_model_is_the_squared_difference_of_two_interferograms():
    """Eq. 7 against Eq. 5 and 6, from which it is derived, by the quantiles of the noise."""
    rng = np.random.default_rng(0)
    start, change, power = rng.uniform(-np.pi, np.pi, 90_000), 2.0, 45 + rng.exponential(10, 90_000)
    before, after = (power + 1 + 2 * np.sqrt(power) * np.cos(phase) for phase in (start, start + change))
    ours = paper_speckle(torch.full((300, 300), change), 45, 10, seeded())
    shares = [0.2, 0.5, 0.8, 0.99]
    assert np.quantile(ours, shares) == pytest.approx(np.quantile((after - before) ** 2, shares), rel=0.04)


def test_interference_follows_the_two_beam_law():
    phase = torch.linspace(0, 6, 20)
    light = interfere(torch.tensor(2 * np.exp(0.5j)), torch.tensor(3 + 0j), phase)
    assert light.numpy() == pytest.approx(13 + 12 * np.cos(phase.numpy() + 0.5), abs=1e-4)


@pytest.mark.parametrize("period", [5, 40])
def test_the_densest_fringes_have_the_period_asked_for(period):
    phase = as_phase(random_surface((200, 256), seeded(period)), period, seeded())
    assert 2 * np.pi / np.hypot(*np.gradient(phase.numpy())).max() == pytest.approx(period, rel=0.03)


def test_bench_speckle_comes_back_where_the_phase_is_a_whole_turn():
    before, after, phase = bench_frames((256, 256), seeded(3))
    difference = (after - before)[0].abs()
    assert difference[phase.cos() < -0.95].mean() > 2 * difference[phase.cos() > 0.95].mean()


@pytest.mark.parametrize("source", [paper_fringes, real_fringes, time_averaged_fringes])
def test_images_are_eight_bit_and_repeat_with_their_seed(source):
    for one, again in zip(pairs(source, 30, 4, (64, 80)), pairs(source, 30, 4, (64, 80)), strict=True):
        assert torch.equal(one.noisy, again.noisy)
        assert torch.equal(one.noisy, one.noisy.to(torch.uint8).float())
        assert 0 <= one.clean.min() <= one.clean.max() <= 1

import numpy as np
import pytest
import torch

from labgi_models.fringe import scenes
from labgi_models.fringe.noise_models import bench_frames, examples, paper_fringes, paper_speckle
from labgi_models.optics.interferograms import (
    as_phase,
    imaged,
    interfere,
    random_surface,
    rough_surface,
    surface_shape,
)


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


@pytest.mark.parametrize("round_pupil", [False, True])
def test_the_lens_makes_speckle_of_unit_power_and_the_grain_asked_for(round_pupil):
    surface = rough_surface(1, surface_shape((400, 400), 6), seeded())[0]
    light = imaged(surface, torch.zeros(400, 400), 6, round_pupil).abs().square().numpy()
    assert (light.mean(), light.std()) == pytest.approx((1, 1), abs=0.07)
    assert np.corrcoef(light[:, 3:].ravel(), light[:, :-3].ravel())[0, 1] == pytest.approx(0.5, abs=0.04)


@pytest.mark.parametrize("grains_per_fringe", [2, 4, 12])
def test_a_slope_decorrelates_speckle_by_the_overlap_of_two_pupils(grains_per_fringe):
    phase = (2 * np.pi / (2 * grains_per_fringe) * torch.arange(300.0)).expand(300, 300)
    surface = rough_surface(1, surface_shape((300, 300), 2), seeded())[0]
    before, after = (imaged(surface, each, 2, round_pupil=True) for each in (0 * phase, phase))
    shift = 1 / grains_per_fringe / (2 * 0.514)  # in the pupil's diameters
    overlap = 2 / np.pi * (np.arccos(shift) - shift * np.sqrt(1 - shift**2))
    assert (after * before.conj() * torch.exp(-1j * phase)).mean().real == pytest.approx(overlap, abs=0.03)


@pytest.mark.parametrize(
    "source",
    [
        paper_fringes,
        scenes.raw_frames,
        scenes.subtraction_fringes,
        scenes.plain_fringes,
        scenes.no_fringes,
        scenes.time_averaged_fringes,
        scenes.wrapped_map,
    ],
)
def test_examples_are_whole_and_repeat_with_their_seed(source):
    for one, again in zip(examples(source, 40, 4, (64, 80)), examples(source, 40, 4, (64, 80)), strict=True):
        assert torch.equal(one.noisy, again.noisy) and torch.isfinite(one.noisy).all()
        assert one.noisy.shape == one.clean.shape == (64, 80)
        assert 0 <= one.clean.min() <= one.clean.max() <= 1

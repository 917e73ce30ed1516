import numpy as np
import pytest
import torch

from labgi_models.fringe.consistency import checked
from labgi_models.fringe.levels import levelled
from support.fringes import bump, subtraction_fringes, tilt, truth

SHAPE = (200, 230)


def check(picture, fringes):
    given = levelled(torch.tensor(picture, dtype=torch.float32))
    found = checked(given, torch.tensor(fringes, dtype=torch.float32), torch.ones(SHAPE))
    return (each.numpy() for each in found)


@pytest.mark.parametrize("period", [5, 11, 45])
def test_erased_fringes_come_back(period):
    phase = tilt(SHAPE, period) + bump(SHAPE, 0.3)
    result, share = check(subtraction_fringes(phase, 1.3), np.full(SHAPE, 0.5))
    assert share.mean() > 0.9 and np.abs(result - truth(phase)).mean() < 0.13


def test_only_the_erased_part_is_replaced():
    phase = tilt(SHAPE, 9)
    halved = np.where(np.indices(SHAPE)[1] < 128, truth(phase), 0.5)
    result, share = check(subtraction_fringes(phase, 1.5), halved)
    assert not share[:, :64].any() and share[:, 160:].mean() > 0.9
    assert np.abs(result - truth(phase)).mean() < 0.08


@pytest.mark.parametrize("period", [7, 20, 50])
def test_invented_fringes_go(period):
    result, _ = check(subtraction_fringes(np.full(SHAPE, 2.0)), truth(tilt(SHAPE, period)))
    assert result.std() < 0.12


@pytest.mark.parametrize("seed", range(6))
def test_right_answers_are_left_alone(seed):
    grain, phase = 1.3 + seed / 2, bump(SHAPE, 6 - seed)
    for given, right in ((phase, truth(phase)), (np.full(SHAPE, 2.0), np.full(SHAPE, 0.5))):
        result, share = check(subtraction_fringes(given, grain, seed=seed), right)
        assert not share.any() and np.allclose(result, right)


def test_the_edges_of_an_object_are_no_fringes():
    rows, columns = np.indices(SHAPE)
    picture = (
        subtraction_fringes(np.full(SHAPE, 2.0))
        * (np.hypot(rows - 100, columns - 110) < 80)
        * (columns < 170)
    )
    assert not list(check(picture, np.full(SHAPE, 0.5)))[1].any()

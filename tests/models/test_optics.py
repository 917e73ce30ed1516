import numpy as np
import pytest
import torch

from labgi_models.errors import ModelError
from labgi_models.optics.objects import OBJECTS, named_object
from labgi_models.optics.speckle import speckle
from labgi_models.optics.warp import move, sample, sample_adjoint
from labgi_models.scoring import fitted, score


@pytest.mark.parametrize("grain", [2, 4, 6])
def test_speckle_has_thermal_statistics_and_its_grain(grain):
    frames = speckle(300, (48, 64), grain, torch.Generator().manual_seed(0)).numpy()
    assert frames.mean() == pytest.approx(1, abs=0.03)
    assert frames.std() == pytest.approx(1, abs=0.04)
    half = grain // 2
    assert np.mean((frames[..., half:] - 1) * (frames[..., :-half] - 1)) == pytest.approx(0.5, abs=0.04)
    assert frames.mean((1, 2)).std() > 0.02  # the total power varies, or the object's mean would be hidden


def test_a_positive_angle_turns_anticlockwise_and_shifts_are_row_then_column():
    image = torch.rand(9, 9)
    assert np.allclose(move(image, torch.tensor([90.0]))[0], np.rot90(image), atol=1e-5)
    shifted = move(image, torch.zeros(1), torch.tensor([[1.0, 2.0]]))[0]
    assert np.allclose(shifted[1:, 2:], image[:-1, :-2], atol=1e-5)


def test_the_adjoint_gives_the_same_buckets():
    image, patterns = torch.rand(14, 15), torch.rand(5, 12, 17)
    grid = 2.4 * torch.rand(5, 12, 17, 2) - 1.2
    direct = (sample(image[None], grid)[:, 0] * patterns).sum((1, 2))
    assert torch.allclose((sample_adjoint(patterns, grid, (14, 15)) * image).sum((1, 2)), direct, rtol=1e-4)


@pytest.mark.parametrize("name", OBJECTS)
def test_objects_are_transmissions_of_any_shape(name):
    image = named_object(name, (40, 56))
    assert (image.shape, image.min(), image.max()) == ((40, 56), 0, 1)


def test_an_unknown_object_lists_the_known_ones():
    with pytest.raises(ModelError, match="double-slit"):
        named_object("slit", (8, 8))


def test_scores():
    truth = np.random.default_rng(0).random((16, 16))
    assert score(truth + 0.1, truth).psnr == pytest.approx(20)
    assert score(truth + 0.1, truth).mae == pytest.approx(0.1)
    assert np.allclose(fitted(5 - 3 * truth, truth), truth)

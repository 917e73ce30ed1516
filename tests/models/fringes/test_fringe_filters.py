import numpy as np
import pytest
import torch
from scipy import ndimage
from torch import nn

from labgi_models.errors import ModelError
from labgi_models.fringe.ced import ced
from labgi_models.fringe.fpd_cnn import FpdCnn
from labgi_models.fringe.phase_filter import residues
from labgi_models.fringe.skeleton import centre_lines
from labgi_models.fringe.smoothing import gaussian_blur
from labgi_models.fringe.tiling import tiled
from labgi_models.fringe.unwrapping import unwrapped
from labgi_models.fringe.wff import wff

ROWS, COLUMNS = np.mgrid[:120, :150].astype(np.float32)


def noise(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(0))


def test_fpd_cnn_has_the_layers_of_the_paper():
    network = FpdCnn()
    assert len(network.stages) == 3
    for stage in network.stages:
        filters = [tuple(layer.weight.shape) for layer in stage if isinstance(layer, nn.Conv2d)]
        assert filters == [(64, 1, 5, 5), *[(64, 64, 5, 5)] * 6, (1, 64, 5, 5)]
        assert sum(isinstance(layer, nn.BatchNorm2d) for layer in stage) == 6
        assert [each.negative_slope for each in stage if isinstance(each, nn.LeakyReLU)] == [0.05] + [0.5] * 6
    assert sum(weight.numel() for weight in network.parameters()) == pytest.approx(1.86e6, rel=0.005)


def test_fpd_cnn_takes_other_stages_and_depths_within_limits():
    assert FpdCnn(2, 3, 8)(noise(2, 1, 9, 11), every_stage=True).shape == (2, 2, 9, 11)
    with pytest.raises(ModelError, match="stages"):
        FpdCnn(stages=10**9)


def test_the_blur_matches_scipy():
    image = noise(40, 50)
    expected = ndimage.gaussian_filter(image.numpy(), 2.0, mode="nearest", truncate=3)
    assert gaussian_blur(image, 2.0).numpy() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("shape", [(64, 64), (161, 97), (129, 300), (1, 257)])
def test_tiles_leave_no_trace_on_a_local_filter(shape):
    image = noise(1, *shape)
    assert torch.allclose(
        tiled(lambda t: gaussian_blur(t, 2), image, 64, 24), gaussian_blur(image, 2), atol=1e-5
    )


@pytest.mark.parametrize("shape", [(2, 45, 70), (1, 3, 5)])
def test_wff_without_a_threshold_returns_its_input(shape):
    for image in (noise(*shape), torch.view_as_complex(noise(*shape, 2))):
        assert torch.allclose(wff(image, threshold=0), image, atol=1e-4)


@pytest.mark.parametrize("method", [wff, ced])
@pytest.mark.parametrize("degrees", [0, 25, 45, 120])
def test_the_baselines_keep_dense_fringes_at_any_angle_and_in_a_batch(method, degrees):
    angle = np.radians(degrees)
    clean = torch.from_numpy(1 + np.cos(0.7 * (COLUMNS * np.cos(angle) + ROWS * np.sin(angle)))).float()
    noisy = clean + 0.5 * noise(2, *clean.shape)
    result = method(noisy)
    assert (result - clean)[:, 15:-15, 15:-15].std() < 0.5 / 2.5
    assert torch.allclose(result[1], method(noisy[1:])[0], atol=0.02)


def test_the_skeleton_is_the_ridge_of_each_fringe_out_to_the_border():
    lines = centre_lines((1 - np.cos(2 * np.pi * COLUMNS / 30)) / 2)
    assert [np.flatnonzero(row).tolist() for row in lines] == [[15, 45, 75, 105, 135]] * 120


@pytest.mark.parametrize("grey", [0.5, 0.85])
def test_even_grey_has_no_skeleton(grey):
    assert not centre_lines(grey + 0.02 * noise(80, 80).numpy()).any()


def test_a_fringe_that_ends_is_cut_by_the_shortest_way():
    vortex = np.arctan2(ROWS - 20.5, COLUMNS - 70.5)
    assert residues(torch.from_numpy(vortex)).nonzero().tolist() == [[20, 70]]
    phase, _, torn, _ = unwrapped(vortex, np.ones(vortex.shape, bool))
    assert torn
    assert np.isfinite(phase[30:]).all()
    assert np.nanmax(np.abs(np.diff(phase, axis=0))) < 1 and np.nanmax(np.abs(np.diff(phase, axis=1))) < 1

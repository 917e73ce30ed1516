import numpy as np
import pytest
import torch

import labgi
from labgi import LabgiError
from labgi.fringes.methods import METHODS
from labgi_models.fringe.noise_models import bench_fringes, examples, paper_fringes
from labgi_models.scoring import fitted, mean_score, score
from support.fringes import bump, stepped_speckle, subtraction_fringes, truth

PHASE = bump()
NOISY = subtraction_fringes(PHASE)


@pytest.mark.parametrize(
    ("method", "count", "psnr", "ssim"), [("unet", 20, 33.5, 0.99), ("fpd-cnn", 4, 27.88, 0.972)]
)
def test_the_networks_reach_their_scores_on_the_papers_fringes(method, count, psnr, ssim):
    mean = mean_score(
        score(labgi.denoise(case.noisy, method), case.clean) for case in examples(paper_fringes, count, 9)
    )
    assert mean.psnr > psnr and mean.ssim > ssim


def test_unet_reaches_its_scores_on_bench_fringes():
    mean = mean_score(score(labgi.denoise(case.noisy), case.clean) for case in examples(bench_fringes, 50, 9))
    assert mean.psnr > 26 and mean.ssim > 0.93


@pytest.mark.parametrize("method", METHODS)
def test_every_method_finds_the_fringes_whatever_the_gain_and_type(method):
    small = NOISY[:96, 40:130]
    result = labgi.denoise(small, method)
    assert result.dtype == np.float32 and 0 <= result.min() <= result.max() <= 1
    expected = truth(PHASE[:96, 40:130])
    assert score(fitted(result, expected), expected).psnr > score(fitted(small, expected), expected).psnr + 2
    for same in (small.astype(np.uint16) * 257, small * 1e-12, np.dstack([small] * 3 + [0 * small])):
        assert np.abs(labgi.denoise(same, method) - result).max() < 2e-3


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (2, 3), (33, 5)])
def test_any_size_comes_back_the_same_size(method, shape):
    result = labgi.denoise(np.random.default_rng(0).random(shape), method)
    assert result.shape == shape and np.isfinite(result).all()


def test_every_form_of_difference_serves():
    before, after = stepped_speckle(PHASE, [0], correlation=0.95)[:, 0].astype(float)
    signed = after - before
    hot = np.abs(signed)
    hot[::50, ::50] = 60_000
    for form in (np.abs(signed), signed, signed**2, np.abs(signed) + 1000, hot):
        assert score(labgi.denoise(form), truth(PHASE)).psnr > 19


@pytest.mark.parametrize("method", METHODS)
def test_two_camera_frames_are_subtracted_without_wrapping_round(method):
    (before,), (after,) = stepped_speckle(PHASE[:96, 40:130], [0], correlation=0.95)
    result = labgi.denoise(after, method, reference=before)
    assert np.corrcoef(result.ravel(), truth(PHASE[:96, 40:130]).ravel())[0, 1] > 0.6
    assert np.abs(labgi.denoise(after * 1e30, method, reference=before * 1e30) - result).max() < 2e-3
    assert not labgi.denoise(before, method, reference=before).any()


@pytest.mark.parametrize("method", ["unet", "wff", "ced"])
def test_what_is_outside_the_mask_has_no_effect(method):
    mask = np.indices(NOISY.shape)[1] < 110
    result = labgi.denoise(NOISY, method, mask=mask)
    glare = np.where(mask, NOISY, np.random.default_rng(0).normal(0, 5000, NOISY.shape))
    assert np.abs(labgi.denoise(glare, method, mask=mask) - result).max() < 2e-3
    assert not result[~mask].any() and np.corrcoef(result[mask], truth(PHASE)[mask])[0, 1] > 0.75


def test_strength_runs_from_the_picture_to_the_clean_fringes():
    none, half, full = (labgi.denoise(NOISY, strength=each) for each in (np.int64(0), np.float32(0.5), 1))
    assert np.corrcoef(none.ravel(), NOISY.ravel())[0, 1] > 0.98
    assert np.allclose(half, (none + full) / 2, atol=1e-5) and np.array_equal(full, labgi.denoise(NOISY))


def test_the_hosts_torch_settings_change_nothing():
    before, after = stepped_speckle(PHASE, [0, 1.6, 3.2, 4.8])
    carrier = np.cos(PHASE / 3 + np.arange(160))
    wide = np.tile(NOISY[:16], (1, 10))  # in tiles

    def results():
        return [
            *(labgi.denoise(NOISY[:64, :64], method) for method in METHODS),
            labgi.denoise(after[0], reference=before[0], mask=PHASE > 1, strength=0.9),
            labgi.denoise(wide, time_averaged=True),
            labgi.phase_from_steps(after, before).unwrap(zero_at=np.array([60, 90])).phase_rad,
            np.cos(labgi.phase_from_carrier(carrier).phase_rad),
            np.cos(labgi.filter_phase(np.angle(np.exp(1j * PHASE)))),
        ]

    expected, threads = results(), torch.get_num_threads()
    torch.set_default_dtype(torch.float64)
    try:
        with torch.autocast("cpu"):
            found = results()
    finally:
        torch.set_default_dtype(torch.float32)
    assert torch.get_num_threads() == threads
    for one, other in zip(found, expected, strict=True):
        assert one.dtype == np.float32 and np.allclose(one, other, atol=1e-3, equal_nan=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reference": NOISY[1:]}, "Different sizes"),
        ({"mask": NOISY[1:]}, "Different sizes"),
        ({"mask": 0 * NOISY}, "zero everywhere"),
        ({"strength": 50}, "from 0"),
        ({"strength": np.nan}, "from 0"),
        ({"strength": "high"}, "from 0"),
        ({"reference": NOISY, "time_averaged": True}, "takes no reference"),
    ],
)
def test_bad_options_say_what_is_wrong(options, message):
    with pytest.raises(LabgiError, match=message):
        labgi.denoise(NOISY, **options)


def test_a_cosine_about_zero_is_not_taken_for_a_signed_difference():
    noisy = np.random.default_rng(0).normal(-np.cos(PHASE), 0.2)
    assert score(labgi.denoise(noisy), truth(PHASE)).psnr > 20


@pytest.mark.parametrize(("side", "grain", "fringes"), [(600, 9, 3), (1000, 1.5, 2)])
def test_coarse_grains_and_broad_fringes_are_binned(side, grain, fringes):
    phase = bump((side, side + 3), fringes)
    assert score(labgi.denoise(subtraction_fringes(phase, grain)), truth(phase)).psnr > 19


def test_tiles_leave_no_seam():
    phase = 0.4 * np.arange(160)[:, None] + np.linspace(0, 20, 1600)
    error = labgi.denoise(subtraction_fringes(phase, 1.5)) - truth(phase)
    steps = np.abs(np.diff(error, axis=1)).mean(0)
    assert steps[1000:1050].max() < 3 * np.median(steps) and error[:, 1000:1050].std() < 1.5 * error.std()


@pytest.mark.parametrize(
    ("image", "method", "message"),
    [
        (np.full((9, 9), np.nan), "unet", "no data"),
        (np.ones((5, 9, 9)), "unet", "one image"),
        (np.ones((0, 9)), "unet", "one image"),
        ("picture.png", "unet", "real numbers"),
        (np.ones((9, 9), complex), "unet", "real numbers"),
        (NOISY, "median", "Choose from unet, fpd-cnn, wff, ced"),
    ],
)
def test_bad_input_says_what_is_wrong(image, method, message):
    with pytest.raises(LabgiError, match=message):
        labgi.denoise(image, method)

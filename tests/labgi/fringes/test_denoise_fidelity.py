"""The default denoiser neither erases what a picture shows, nor draws what it does not."""

import numpy as np
import pytest
from scipy import ndimage, special
from scipy.signal import find_peaks

import labgi
from labgi_models.scoring import score
from support.fringes import bump, grainy_field, imaged_frames, imaged_fringes, tilt, truth

SHAPE = (224, 256)
ROWS, COLUMNS = np.indices(SHAPE)
RADIUS = np.hypot(ROWS - 112, COLUMNS - 128)


def correlation(one, other):
    return np.corrcoef(one.ravel(), other.ravel())[0, 1]


def codes(result):
    return [notice.code for notice in result.notices]


@pytest.mark.parametrize(("grain", "period"), [(1.2, 5.5), (2, 9), (3, 14)])
def test_dense_fringes_are_kept(grain, period):
    phase = tilt(SHAPE, period) + bump(SHAPE, 0.5)
    picture = imaged_fringes(phase, grain)
    default, plain = (labgi.denoise(picture, method) for method in ("unet", "wff"))
    assert correlation(default, truth(phase)) > max(0.85, correlation(plain, truth(phase)))
    assert default.std() > 0.75 * truth(phase).std()


def test_faint_fringes_are_kept():
    phase = bump(SHAPE, 3) + tilt(SHAPE, 70)
    assert correlation(labgi.denoise(imaged_fringes(phase, 2, 0.6)), truth(phase)) > 0.9


def test_most_of_a_blister_is_kept_and_more_with_two_frames():
    kept = []
    for seed in range(8):
        sound = tilt(SHAPE, 40) + seed
        flawed = sound + 2 * np.exp(-(RADIUS**2) / 2 / 7**2)
        change, results = truth(flawed) - truth(sound), []
        for phase in (sound, flawed):
            before, after = imaged_frames(phase, 2, seed=seed)
            results.append([labgi.denoise(abs(after - 1.0 * before)), labgi.denoise(after, reference=before)])
        kept.append((np.diff(results, axis=0)[0] * change).sum((1, 2)) / (change**2).sum())
    one_picture, two_frames = np.mean(kept, 0)
    assert 0.7 < one_picture < two_frames < 1.1


def test_fringes_stay_broken_at_a_crack_which_is_marked():
    phase = 2 * np.pi * COLUMNS / 30 + np.pi * (ROWS > 100 + COLUMNS / 10)
    result = labgi.denoise(imaged_fringes(phase), full_output=True)
    distance = abs(ROWS - 100 - COLUMNS / 10)
    assert abs(result.fringes - truth(phase))[(distance > 3) & (distance < 8)].mean() < 0.13
    assert result.confidence[distance < 2].mean() < 0.7 < 0.9 < result.confidence[distance > 20].mean()


@pytest.mark.parametrize("load_rad", [1.0, 2.2])
def test_a_small_load_leaves_the_rim_dark_and_two_frames_show_its_size(load_rad):
    phase = load_rad * np.clip(1 - (RADIUS / 100) ** 2, 0, None) ** 2
    before, after = imaged_frames(phase)
    assert labgi.denoise(abs(after - 1.0 * before))[RADIUS > 105].mean() < 0.08
    both = labgi.denoise(after, reference=before)
    assert (
        both[RADIUS < 15].mean() == pytest.approx(truth(load_rad), abs=0.12)
        and both[RADIUS > 105].mean() < 0.03
    )


def test_two_frames_tell_the_beam_from_a_broad_fringe():
    phase = bump(SHAPE, 1.2)
    before, after = imaged_frames(phase, 2.5, 0.9) * np.exp(-(RADIUS**2) / 130**2)
    one, two = labgi.denoise(abs(after - before)), labgi.denoise(after, reference=before)
    assert score(two, truth(phase)).psnr > max(22, score(one, truth(phase)).psnr + 1.5)


def test_a_white_margin_does_not_darken_a_dim_picture():
    phase = bump(SHAPE, 4)
    framed = np.pad(imaged_fringes(phase) // 5, ((20, 9), (14, 14)), constant_values=255)
    assert score(labgi.denoise(framed)[20:-9, 14:-14], truth(phase)).psnr > 20


def test_newtons_rings_are_kept_down_to_three_pixels_and_the_lamp_is_no_fringe():
    phase = np.pi * RADIUS**2 / (3 * 110)
    lamp = 0.3 + np.exp(-((ROWS - 40) ** 2 + (COLUMNS - 60) ** 2) / 150**2)
    result = labgi.denoise(np.random.default_rng(0).normal(lamp * (2 + truth(phase)), 0.02))
    for inner in range(0, 110, 22):
        ring = (inner <= RADIUS) & (inner + 22 > RADIUS)
        assert abs(result - truth(phase))[ring].mean() < 0.12


def test_time_averaged_fringes_fade_only_if_the_user_says_so():
    amplitude = 14 * np.clip(1 - (RADIUS / 135) ** 2, 0, None)
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(1, 0.5, SHAPE), 0.8)
    picture = (0.05 + abs(special.j0(amplitude))) * noise
    inner = (amplitude > 6) & (amplitude < 12)
    assert labgi.denoise(picture)[inner].max() > 0.85
    assert abs(labgi.denoise(picture, time_averaged=True) - abs(special.j0(amplitude))).mean() < 0.05


@pytest.mark.parametrize("grain", [1.2, 2.5, 4, 6, 8])
def test_speckle_without_fringes_gets_none_and_says_so(grain):
    rng = np.random.default_rng(0)
    for _ in range(3):
        one, other = (abs(grainy_field(SHAPE, grain, rng)) ** 2 for _ in range(2))
        for picture in (one, abs(one - other)):
            result = labgi.denoise(picture, full_output=True)
            assert result.fringes.std() < 0.01 and codes(result) == ["no-fringes"]


def test_confidence_foretells_the_error():
    phase = tilt(SHAPE, 25) + bump(SHAPE, 2)
    lost = np.random.default_rng(0).uniform(0, 2 * np.pi, SHAPE) * (COLUMNS > 150)
    result = labgi.denoise(imaged_fringes(phase + lost), full_output=True)
    squared = (result.fringes - truth(phase)) ** 2
    assert result.unsure[:, 175:].mean() > 0.8 and result.unsure[:, :100].mean() < 0.02
    assert squared[~result.unsure].mean() < squared[result.unsure].mean() / 5
    assert result.fringes[:, 190:].std() < truth(phase).std() / 3 and "unsure" in codes(result)


@pytest.mark.parametrize(
    ("name", "line", "width_px"),
    [
        ("Corre40", np.s_[45:125, 117], (1.2, 4)),
        ("im11.tif", np.s_[30:165, 210], (3, 8)),
        ("im11.tif", np.s_[165:290, 210], (3, 8)),
        ("double1.bmp", np.s_[230:415, 450], (3, 8)),
        ("acetato_1.png", np.s_[85:300, 110], (3, 2)),
    ],
)
def test_real_fringes_are_all_there_at_full_contrast(shared_data, name, line, width_px):
    """The fringes are counted on the noisy picture, blurred along them. Every bright one must be bright."""
    noisy = labgi.read_image(shared_data / "fringes" / name)
    blurred = ndimage.gaussian_filter(noisy.astype(float), width_px)[line]
    valleys = find_peaks(-blurred, prominence=0.12 * blurred.mean())[0]
    clean = labgi.denoise(noisy)[line]
    found = find_peaks(-clean, prominence=0.25)[0]
    assert len(valleys) >= 3 and found == pytest.approx(valleys, abs=max(5, np.diff(valleys).mean() / 8))
    assert clean[found].max() < 0.2 and min(part.max() for part in np.split(clean, found)[1:-1]) > 0.8


def test_the_flat_field_of_a_real_shearogram_gets_no_fringes(shared_data):
    result = labgi.denoise(
        labgi.read_image(shared_data / "fringes/sample_fault_nostripes1.png")[:300, 900:1500]
    )
    assert result.std() < 0.03

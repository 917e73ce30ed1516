"""Ordinary inputs on which a phase map could be wrong with no warning."""

import numpy as np
import pytest
from matplotlib import colormaps
from PIL import Image
from scipy import ndimage

import labgi
from labgi import Geometry, LabgiError
from support.fringes import QUARTERS, RAD_PER_UM, Bench, bump, error_rad, gaussian

SHAPE = (128, 160)
ROWS, COLUMNS = np.indices(SHAPE)
NORMAL = Geometry(632.8, 0, 0)
PHASE = bump()
SHARE = (PHASE + np.pi) % (2 * np.pi) / (2 * np.pi)  # the wrapped phase, from 0 to 1


def codes(result):
    return [notice.code for notice in result.notices]


def measured(bench, height_um, **options):
    return labgi.phase_from_steps(bench.frames(height_um), bench.frames(), **options)


@pytest.mark.parametrize(("width", "speckled"), [(8, False), (12, True), (20, False), (45, True)])
def test_an_unlit_gap_is_blank_and_its_sides_are_separate(width, speckled):
    across = 0.95 * (COLUMNS - 80) + 0.31 * (ROWS - 64)
    result = measured(
        Bench(SHAPE, lit=abs(across) > width / 2, speckled=speckled), 0.6 * (across > 0)
    ).unwrap()
    assert codes(result) == ["separate-parts"] and {result.parts[64, 10], result.parts[64, 150]} == {1, 2}
    assert result.unreliable[abs(across) < width / 2 - 2].mean() > 0.97
    assert result.unreliable[abs(across) > width / 2 + 4].mean() < 0.02


def test_neither_thin_lines_nor_a_dim_half_split_a_surface():
    height_um, lines = 1.2 * gaussian(SHAPE, 28), (ROWS % 50 > 2) & (COLUMNS % 60 > 3)
    bench = Bench(SHAPE, lit=np.where(COLUMNS > 90, 0.1, 1))
    after, before = bench.frames(height_um), bench.frames()
    for result in (
        labgi.phase_from_steps(after, before).unwrap(lines),
        labgi.phase_from_steps(np.where(lines, after, np.nan), before).unwrap(),
    ):
        assert not result.notices and np.array_equal(np.isfinite(result.phase_rad), lines)
        assert np.nanquantile(np.abs(result.displacement(NORMAL) - height_um), 0.98) < 0.02


def test_a_summit_is_reached_over_a_steep_flank_or_is_said_to_be_lost():
    def peak(width_px):
        result = measured(Bench((200, 200), seed=2), 4 * gaussian((200, 200), width_px)).unwrap()
        return np.nanmax(result.displacement(NORMAL)), codes(result)

    assert peak(28)[0] == pytest.approx(4, abs=0.02)
    assert peak(14)[1] == ["lost-summit"]


def test_a_summit_within_a_ring_of_noise_continues_the_slopes_around_it():
    phase = 40 * gaussian(SHAPE, 40)
    noise = np.random.default_rng(0).uniform(0, 7, SHAPE) * (abs(np.hypot(ROWS - 64, COLUMNS - 80) - 32) < 9)
    result = labgi.phase_from_map(np.angle(np.exp(1j * (phase + noise)))).unwrap()
    assert result.phase_rad[64, 80] - result.phase_rad[0, 0] == pytest.approx(40 - phase[0, 0], abs=0.3)


def test_the_filter_follows_the_noise_and_can_be_set():
    def bump_nm(bench, **options):
        result = measured(bench, 0.1 * gaussian(SHAPE, 3), **options).unwrap()
        return 1000 * result.displacement(NORMAL)[63:66, 79:82].mean(), result.resolution_px

    # The middle nine pixels are 93 nm high, which the lens blurs to about 70.
    quiet, noisy = bump_nm(Bench(SHAPE, 1.5)), bump_nm(Bench(SHAPE, 1.5, noise=40))
    assert quiet[0] > 62 and quiet[1] < 3 and noisy[1] > 1.5 * quiet[1]
    assert (
        bump_nm(Bench(SHAPE, 1.5), resolution_px=1)[0] > 60 > 40 > bump_nm(Bench(SHAPE), resolution_px=20)[0]
    )
    with pytest.raises(LabgiError, match="resolution"):
        bump_nm(Bench(SHAPE), resolution_px=-1)


@pytest.mark.parametrize("power", [1, 2])
def test_the_steps_of_three_subtraction_pictures_are_measured_with_their_uncertainty(power):
    bench, steps = Bench(SHAPE, 1.6, speckled=True), np.radians([0, 55, 110])
    pictures = np.abs(bench.frames(PHASE / RAD_PER_UM, steps) - 1.0 * bench.frames(0, [0])) ** power
    result = labgi.phase_from_steps(pictures)
    assert result.steps_rad == pytest.approx(steps, abs=0.18) and 0 < max(result.steps_std_rad) < 0.17
    assert np.nanstd(result.unwrap().phase_rad - PHASE) < 0.25


def test_real_subtraction_pictures_agree_with_the_shift_of_their_fringes(shared_data):
    pictures = [labgi.read_image(shared_data / "fringes" / f"Corre4{number}") for number in range(3)]
    assert np.degrees(labgi.phase_from_steps(pictures).steps_rad) == pytest.approx([0, 55, 110], abs=10)
    assert not labgi.phase_from_steps(pictures, steps=np.radians(55)).notices


@pytest.mark.parametrize("degrees", [(0, 90, 40, 270), (0, -60, 180, 270), (0, 60, -80, -20)])
def test_a_step_that_is_jolted_backwards_keeps_the_sign(degrees):
    bench, height_um = Bench((64, 64)), 0.3 * gaussian((64, 64), 14)
    after = bench.frames(height_um, np.radians(degrees))
    for steps in (QUARTERS, np.radians(degrees)):
        result = labgi.phase_from_steps(after, bench.frames(0, steps))
        assert result.unwrap().displacement(NORMAL)[32, 32] == pytest.approx(0.3, abs=0.015)


def test_nominal_steps_settle_the_sign():
    frames = [100 + 80 * np.cos(PHASE + step) for step in -1.1 * QUARTERS]
    result = labgi.phase_from_steps(frames, nominal_steps=-np.pi / 2)
    assert result.steps_rad == pytest.approx(-1.1 * QUARTERS, abs=0.02)
    assert error_rad(result.unwrap().phase_rad, PHASE) < 0.03


def test_nan_and_masked_pixels_are_no_data():
    hole = np.hypot(ROWS - 50, COLUMNS - 60) < 15
    wrapped, fringes = np.angle(np.exp(1j * PHASE)), 1 - np.cos(PHASE)
    for spoil in (
        lambda each: np.where(hole, np.nan, each),
        lambda each: np.ma.array(each + 2 * hole, mask=hole),
    ):
        phase = labgi.phase_from_map(spoil(wrapped)).unwrap().phase_rad
        assert np.array_equal(np.isnan(phase), hole) and error_rad(phase, PHASE) < 0.03
        clean = labgi.denoise(spoil(fringes), "wff")
        assert not clean[hole].any() and np.abs(clean - fringes / 2)[~hole].mean() < 0.05


def coloured(name):
    return Image.fromarray(colormaps[name](SHARE, bytes=True)[..., :3])


GREY, LEVELS = Image.fromarray(np.uint8(256 * SHARE)), np.floor(SHARE * 64) / 64
SAVED = {
    "atan.npy": np.arctan(np.tan(PHASE)),
    "nan.npy": np.where(ROWS > 9, 360 * SHARE - 180, np.nan),
    "jet.png": coloured("jet"),
    "twilight.png": coloured("twilight"),
    "viridis.jpg": coloured("viridis"),
    "own.png": Image.fromarray(
        np.uint8(255 * np.dstack([LEVELS**2, LEVELS, 0.5 + 0.4 * np.sin(5 * LEVELS)]))
    ),
    "grey.jpg": GREY,
    "twice.png": GREY.resize((320, 256), Image.BILINEAR),
    "thrice.jpg": GREY.resize((480, 384), Image.BICUBIC),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_wrapped_map_is_read_as_people_save_it(cli, tmp_path, name):
    if name.endswith("npy"):
        np.save(tmp_path / name, SAVED[name])
    else:
        SAVED[name].save(tmp_path / name, quality=60)
    run = cli("phase", tmp_path / name, "--wrapped", "-o", tmp_path / "out.npy")
    assert run.status == 0, run.err
    found = np.load(tmp_path / "out.npy")
    error = found - ndimage.zoom(PHASE, len(found) / len(PHASE), order=1, grid_mode=True, mode="nearest")
    assert np.isfinite(error).mean() > 0.85 and np.nanstd(error) < (0.12 if "jpg" in name else 0.08)


def test_an_off_axis_pair_of_speckle_frames_gives_closed_fringes_with_their_sign():
    bench = Bench(SHAPE, 3.0, carrier=(0.9, 2.0))
    result = labgi.phase_from_carrier(*bench.frames(PHASE / RAD_PER_UM, [0]), *bench.frames(0, [0]))
    assert error_rad(result.unwrap().phase_rad, PHASE) < 0.12


def test_open_subtraction_fringes_are_a_carrier():
    bench, phase = Bench(SHAPE, 1.5, speckled=True), bump(fringes=0.7)
    before, flat, after = (
        bench.frames(each / RAD_PER_UM, [0])[0] for each in (0, 0.45 * COLUMNS, 0.45 * COLUMNS + phase)
    )
    level = labgi.phase_from_map(np.angle(np.exp(1j * phase))).unwrap(remove_tilt=True).phase_rad
    for pictures, expected in (
        ([abs(after - 1.0 * before)], level),
        ([after, before], level),
        ([abs(after - 1.0 * before), abs(flat - 1.0 * before)], phase),
    ):
        found = labgi.phase_from_carrier(*pictures).unwrap().phase_rad
        assert np.isfinite(found).mean() > 0.9 and np.nanstd(found - expected) < 0.25


def test_one_picture_of_closed_fringes_is_a_hill_or_a_valley(cli, tmp_path):
    bench = Bench(SHAPE, 1.6, speckled=True)
    before, after = (bench.frames(each / RAD_PER_UM, [0])[0] for each in (0, PHASE))
    hill = labgi.phase_from_fringes(after, "hill", reference=before).unwrap().phase_rad
    assert np.isfinite(hill).mean() > 0.95 and error_rad(hill, PHASE) < 0.2
    np.save(tmp_path / "fringes.npy", abs(after - 1.0 * before))
    assert "--hill" in cli("phase", tmp_path / "fringes.npy", "-o", tmp_path / "out.npy").err
    assert cli("phase", tmp_path / "fringes.npy", "--valley", "-o", tmp_path / "out.npy").status == 0
    assert np.nanstd(np.load(tmp_path / "out.npy") + PHASE) < 0.3
    with pytest.raises(LabgiError, match="no clear fringes"):
        labgi.phase_from_fringes(before, "hill")

import numpy as np
import pytest
import torch
from scipy import ndimage

import labgi
from labgi import LabgiError
from labgi.files.images import read_image
from labgi.fringes.geometry import Geometry, geometry_if_given
from labgi.fringes.one_picture import phase_from_carrier
from labgi.fringes.phase import phase_from_map, phase_from_steps
from labgi.fringes.wrapped_maps import looks_wrapped, read_map
from labgi_models.fringe.phase_filter import residues
from support.fringes import QUARTERS, bump, error_rad, stepped_speckle

PHASE = bump()
ROWS, COLUMNS = np.mgrid[:128, :160]


def wrapped(phase):
    return np.angle(np.exp(1j * phase))


def plain(steps, phase=PHASE):
    return np.array([100 + 80 * np.cos(phase + step) for step in steps])


@pytest.mark.parametrize("gain", [0.9, 1.0, 1.1])
@pytest.mark.parametrize("steps", ["unknown", "equal"])
def test_speckle_gives_displacement_within_a_fortieth_of_a_wavelength(gain, steps):
    height_um = bump() * 0.05
    before, after = stepped_speckle(4 * np.pi * height_um / 0.6328, gain * QUARTERS)
    measured = phase_from_steps(after, before, steps).unwrap().displacement(Geometry(632.8, 0, 0))
    assert np.isfinite(measured).all()
    assert np.std(measured - height_um) < 0.6328 / 40 / 3


@pytest.mark.parametrize(
    "steps", [(0, 2.0, 4.3), (0, 1.0, 2.5), (0, 0.8, 1.9, 2.6, 3.3), (0, 1.57, 3.14, 4.71, 6.28)]
)
def test_unknown_steps_are_measured(steps):
    before, after = stepped_speckle(PHASE, steps)
    for result in (phase_from_steps(after, before), phase_from_steps(plain(steps))):
        assert result.steps_rad == pytest.approx(steps, abs=0.07)
        assert error_rad(result.unwrap().phase_rad, PHASE) < 0.12


@pytest.mark.parametrize("steps", [-np.pi / 2, [0.5, -1.0, 2.0, 3.0]])
def test_given_steps_may_fall_or_come_in_any_order(steps):
    frames = plain(steps * np.arange(4) if np.isscalar(steps) else steps)
    result = phase_from_steps(frames, steps=steps)
    assert error_rad(result.unwrap().phase_rad, PHASE) < 0.03
    assert not result.warnings


def test_wrongly_given_steps_are_pointed_out():
    assert "0°, 90°, 180°" in phase_from_steps(plain(QUARTERS[:3]), steps="equal").warnings[0]


def test_one_reference_frame_is_enough():
    before, after = stepped_speckle(PHASE, QUARTERS)
    assert error_rad(phase_from_steps(after, before[0]).unwrap().phase_rad, PHASE) < 0.25


def test_less_than_a_fringe_needs_the_steps_given():
    frames = plain(QUARTERS, PHASE / 15)
    with pytest.raises(LabgiError, match="give the steps"):
        phase_from_steps(frames)
    assert error_rad(phase_from_steps(frames, steps="equal").unwrap().phase_rad, PHASE / 15) < 0.03


@pytest.mark.parametrize("carrier", [(0, 0.9), (0.8, 0.2), (-0.4, 1.2)])
def test_a_carrier_gives_the_phase_from_one_image(carrier):
    tilt, phase = carrier[0] * ROWS + carrier[1] * COLUMNS, bump(fringes=1.5)
    image, flat = plain([0], phase + tilt)[0], plain([0], tilt)[0]
    assert error_rad(phase_from_carrier(image, flat).unwrap().phase_rad, phase) < 0.1
    alone = phase_from_carrier(image).unwrap()
    assert (
        np.nanstd(alone.phase_rad - phase_from_map(wrapped(phase)).unwrap(remove_tilt=True).phase_rad) < 0.1
    )
    assert "sign" in alone.warnings[0]


@pytest.mark.parametrize(
    ("frames", "reference", "message"),
    [
        (
            [np.eye(20), np.eye(20), np.eye(21)],
            None,
            "Different sizes: frame 1 is 20×20 and frame 3 is 21×21",
        ),
        (plain([0, 0, 0]), None, "identical"),
        (plain([0, 1]), None, "three or more"),
        (plain([0, 0, 0, 0]) + np.random.default_rng(0).normal(size=(4, 128, 160)), None, "was stepped"),
        (plain([0, 0, 0]) + np.random.default_rng(0).normal(size=(3, 128, 160)), None, "was stepped"),
        (plain(QUARTERS), plain(QUARTERS)[:2], "Give 1, or 4"),
        (plain(QUARTERS), plain(QUARTERS)[:, :50], "Different sizes"),
        (plain(QUARTERS) * [[[1]], [[np.nan]], [[1]], [[1]]], None, "Frame 2 has no data"),
        (stepped_speckle(PHASE, QUARTERS, 3.5)[1], None, "Give reference frames"),
        (stepped_speckle(PHASE, QUARTERS, 3)[1], stepped_speckle(PHASE, QUARTERS, 3, seed=1)[0], "unrelated"),
    ],
)
def test_frames_without_an_answer_say_why(frames, reference, message):
    with pytest.raises(LabgiError, match=message):
        phase_from_steps(frames, reference)


@pytest.mark.parametrize(
    "phase", [bump(fringes=8), ((ROWS - 60) ** 2 + (COLUMNS - 80) ** 2) / 150, (COLUMNS - 80) ** 2 / 200]
)
def test_one_image_of_closed_fringes_is_refused(phase):
    with pytest.raises(LabgiError, match=r"closed fringes|open fringes"):
        phase_from_carrier(np.cos(phase))


@pytest.mark.parametrize("name", ["Corre40", "im11.tif"])
def test_real_closed_fringes_are_refused(shared_data, name):
    with pytest.raises(LabgiError, match=r"closed fringes|open fringes"):
        phase_from_carrier(read_image(shared_data / "fringes" / name))


def test_filtering_keeps_the_jumps_sharp_in_either_range_of_radians():
    noisy = PHASE + np.random.default_rng(0).normal(0, 0.9, PHASE.shape)
    for given in (wrapped(noisy), noisy % (2 * np.pi)):
        result = labgi.filter_phase(given)
        assert result.dtype == np.float32 and np.abs(result).max() <= np.float32(np.pi)
        assert np.std(wrapped(result - PHASE)) < 0.12 and np.abs(wrapped(result - PHASE)).max() < 1


def test_grey_levels_are_not_taken_for_radians():
    with pytest.raises(LabgiError, match="not radians"):
        labgi.filter_phase(np.arange(256, dtype=np.uint8).reshape(16, 16))


def test_the_automatic_mask_leaves_out_noise_and_a_drawn_one_shows_it():
    noisy = np.where(
        COLUMNS < 110, wrapped(PHASE), np.random.default_rng(0).uniform(-np.pi, np.pi, PHASE.shape)
    )
    filtered = phase_from_map(noisy)
    automatic, drawn = filtered.unwrap(), filtered.unwrap(ROWS < 64)
    assert np.isnan(automatic.phase_rad[:, 120:]).all() and np.isfinite(automatic.phase_rad[:, :100]).all()
    assert error_rad(automatic.phase_rad[:, :105], PHASE[:, :105]) < 0.05
    assert np.isnan(drawn.phase_rad[64:]).all()
    assert drawn.unreliable[:64, 120:].all() and not drawn.unreliable[64:].any()


def test_tilt_zero_and_separate_parts():
    filtered = phase_from_map(wrapped(0.2 * ROWS - 0.3 * COLUMNS))
    assert np.abs(filtered.unwrap(remove_tilt=True).phase_rad[8:-8, 8:-8]).max() < 0.03
    assert filtered.unwrap(zero_at=(10, 20)).phase_rad[60, 20] == pytest.approx(10, abs=0.03)
    assert "2 separate parts" in filtered.unwrap(abs(COLUMNS - 80) > 10).warnings[0]
    with pytest.raises(LabgiError, match="no phase at row 500"):
        filtered.unwrap(zero_at=(500, 0))


@pytest.mark.parametrize(
    ("geometry", "per_fringe"),
    [
        (Geometry(632.8, 0, 0), 0.3164),
        (Geometry(532, 60, 0), 0.532 / 1.5),
        (Geometry(532, 30, 0, in_plane=True), 0.532),
        (Geometry(532, 0, 0, shear_mm=5), 0.0532),
    ],
)
def test_what_one_fringe_is(geometry, per_fringe):
    assert geometry.per_radian * 2 * np.pi == pytest.approx(per_fringe)


def test_the_geometry_is_never_guessed():
    assert geometry_if_given(None, None, None) is None
    with pytest.raises(LabgiError, match="needs the illumination angle and the viewing angle"):
        geometry_if_given(632.8, None, None)
    with pytest.raises(LabgiError, match="in nanometres"):
        Geometry(0.6328, 0, 0)


@pytest.mark.parametrize(("turn", "dtype"), [(256, np.uint8), (4096, np.uint16), (1, float), (360, float)])
def test_a_wrapped_map_is_scaled_from_any_unit(turn, dtype):
    saved = ((PHASE + np.pi) % (2 * np.pi) / (2 * np.pi) * turn).astype(dtype)
    assert np.abs(wrapped(read_map(saved).radians - PHASE)).max() < 0.03


# The object as an ellipse (row, column, half height, half width), and a column that crosses its fringes.
@pytest.mark.parametrize(
    ("name", "ellipse", "path"),
    [
        ("ESPI4.tif", (270, 255, 220, 170), np.s_[120:300, 297]),
        ("membrane.tiff", (200, 350, 130, 230), np.s_[165:325, 400]),
        ("sample_fault_nostripes1.png", (250, 250, 230, 230), np.s_[50:205, 325]),
    ],
)
def test_real_wrapped_maps_lose_their_residues_and_no_fringe(shared_data, name, ellipse, path):
    raw = read_map(read_image(shared_data / "fringes" / name)).radians
    raw = raw[350:850, 850:1350] if len(raw) > 1000 else raw  # the fault, and not the empty plate around it
    rows, columns = np.indices(raw.shape)
    inside = np.hypot((rows - ellipse[0]) / ellipse[2], (columns - ellipse[1]) / ellipse[3]) < 1
    filtered = phase_from_map(raw)
    before, after = (
        residues(torch.from_numpy(p)).numpy()[inside].astype(bool).sum() for p in (raw, filtered.phase_rad)
    )
    assert after <= 0.05 * before
    phase = filtered.unwrap(inside).phase_rad
    assert np.isfinite(phase[inside]).mean() > 0.97
    assert max(np.nanmax(np.abs(np.diff(phase, axis=axis))) for axis in (0, 1)) < np.pi
    counted = np.unwrap(np.angle(ndimage.uniform_filter(np.exp(1j * raw), 5))[path])
    assert abs(counted[-1] - counted[0]) > 2 * np.pi
    assert phase[path][-1] - phase[path][0] == pytest.approx(counted[-1] - counted[0], abs=1)


def test_real_wrapped_maps_are_told_from_intensity_images(shared_data):
    found = {path.name for path in (shared_data / "fringes").iterdir() if looks_wrapped(read_image(path))}
    assert found == {"ESPI4.tif", "membrane.tiff", "sample_fault_nostripes1.png"}

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.special import erf

from labgi.data.errors import LabgiError
from labgi.data.measuring import line_profile, region_statistics
from labgi.files.figures import Picture, Plot, panel_figure, write_figure

ROWS, COLUMNS = np.mgrid[:96, :128]


@given(st.floats(2.5, 7), st.floats(-math.pi, math.pi), st.booleans())
def test_the_width_of_a_gaussian_is_the_textbook_one_at_any_angle(sigma, angle, is_dark):
    spot = np.exp(-((ROWS - 47.3) ** 2 + (COLUMNS - 60.6) ** 2) / (2 * sigma**2))
    centre, reach = np.array([47.3, 60.6]), 35 * np.array([math.sin(angle), math.cos(angle)])
    image = 1 - spot if is_dark else spot
    found = line_profile(image, centre - reach, centre + reach, pixel_size_um=10)
    assert (found.width, found.unit) == (pytest.approx(10 * 2.3548 * sigma, rel=0.04), "µm")
    assert math.isnan(found.period)


@pytest.mark.parametrize("visibility", [0.2, 0.6, 1.0])
def test_fringes_give_their_period_and_visibility_through_noise(visibility):
    noise = np.random.default_rng(0).normal(0, 0.05 * visibility, ROWS.shape)
    image = 1 - visibility * np.cos(2 * np.pi * COLUMNS / 20) + noise
    found = line_profile(image, (48, 0), (48, 120), thickness=31)
    assert (found.period, found.width) == pytest.approx((20, 10), rel=0.02)
    assert found.visibility == pytest.approx(visibility, abs=0.02)


def test_a_blurred_edge_rises_over_2_56_sigma_and_no_data_is_left_out():
    image = erf((COLUMNS - 50) / (4 * math.sqrt(2)))
    image[:, :5] = np.nan
    found = line_profile(image, (10, -20), (10, 100))
    assert found.edge == pytest.approx(2.563 * 4, rel=0.02)
    assert math.isnan(found.width) and np.isnan(found.values[found.distance < 24]).all()
    assert math.isnan(line_profile(np.ones((8, 8)), (0, 0), (7, 7)).edge)


def test_two_flat_slits_of_one_height_are_two_peaks():
    slits = ((np.abs(COLUMNS - 40) < 5) | (np.abs(COLUMNS - 70) < 5)) * (1 - 0.01 * (COLUMNS % 2))
    found = line_profile(slits, (5, 0), (5, 127))
    assert (found.width, found.period, found.visibility) == pytest.approx((9, 30, 1), rel=0.01)


def test_a_region_leaves_out_nan():
    found = region_statistics([[9, 9, 9], [9, 1, 3], [9, np.nan, 5]], (1, 1, 2, 2), 2.0)
    assert (found.mean, found.least, found.greatest, found.pixels, found.area) == (3, 1, 5, 3, 12)
    assert found.std == pytest.approx(math.sqrt(8 / 3))


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        ((np.ones((3, 8, 8)), (0, 0), (1, 1)), "one channel"),
        ((ROWS, (1, 1), (1, 1)), "two different ends"),
        ((ROWS, (0, 0), (0, 1e12)), "near the image"),
        ((ROWS, (0, 0), (1, 1), 1, -2), "pixel size"),
    ],
)
def test_a_wrong_line_is_refused(arguments, told):
    with pytest.raises(LabgiError, match=told):
        line_profile(*arguments)


def test_a_figure_keeps_levels_colours_and_text(tmp_path):
    reds = np.linspace((0, 0, 0), (1, 0, 0), 256)
    picture = Picture(np.array([[0.0, 1.0]]), r"$\bad{ & <b>", "Height (µm)", reds, (0, 2), 50)
    panels = [picture, Plot({"_mine": ([1, 2], [3, 4]), "tv": ([1, 2], [4, 5])}, "Shots", "PSNR (dB)")]
    drawn = panel_figure(panels).axes[0].images[0]
    assert drawn.to_rgba(1.0)[:3] == pytest.approx((0.5, 0, 0), abs=0.01)
    for suffix in ("svg", "png"):
        write_figure(tmp_path / f"a.{suffix}", panels, {"simulated": True})
    text = (tmp_path / "a.svg").read_text(encoding="utf-8")
    for words in (r"(a) $\bad{ &amp; &lt;b&gt;", "Height (µm)", ">50 µm<", "_mine", "Simulated data"):
        assert words in text
    with Image.open(tmp_path / "a.png") as png:
        assert png.width == 2100 and png.info["dpi"] == pytest.approx((300, 300), abs=0.1)
    with pytest.raises(LabgiError, match="already exists"):
        write_figure(tmp_path / "a.png", panels)

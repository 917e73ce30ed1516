import csv
import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

import labgi
from labgi import Geometry, LabgiError
from labgi.fringes import movies
from support.fringes import QUARTERS, RAD_PER_UM, Bench, gaussian

SHAPE = (80, 96)
ROWS, COLUMNS = np.indices(SHAPE)
NORMAL = Geometry(632.8, 0, 0)
OPTIONS = ("--wavelength-nm", 632.8, "--illumination-deg", 0, "--viewing-deg", 0)
HILL = 0.3 + 0.5 * gaussian(SHAPE, 25, (35, 55))
LOADS = np.arange(1, 11) / 10


def codes(result):
    return [notice.code for notice in result.notices]


def worst_nm(series, height_um, loads=LOADS):
    return 1000 * np.nanmax(np.abs(series.displacement(NORMAL) - loads[:, None, None] * height_um))


@pytest.fixture(scope="module")
def loaded():
    """The reference, and ten states."""
    bench = Bench(SHAPE)
    return bench.frames(), np.array([bench.frames(HILL * load) for load in LOADS])


def test_fifty_states_reach_four_micrometres_with_no_fixed_point_through_ageing_speckle():
    bench, loads = Bench(SHAPE, seed=1, speckled=True), np.arange(1, 51) / 50
    height_um, steps = 2.5 + 1.5 * gaussian(SHAPE, 28, (35, 55)), 1.1 * QUARTERS
    before = bench.frames(0, steps)

    def states():
        for load in loads:
            bench.age(0.997)
            yield bench.frames(height_um * load, steps)

    series = labgi.phase_series(states(), reference=before)
    assert series.phase_rad.shape == (50, *SHAPE) and series.renewals and not series.notices
    assert worst_nm(series, height_um, loads) < 20 and not series.unreliable[-1, 8:-8, 8:-8].any()


def test_parts_on_either_side_of_a_gap_keep_their_own_count():
    bench, height_um = Bench(SHAPE, lit=abs(COLUMNS - 48) > 5), np.where(COLUMNS > 48, 0.9, -0.3)
    series = labgi.phase_series([bench.frames(height_um * load) for load in LOADS], bench.frames())
    assert worst_nm(series, height_um) < 15
    assert series.unreliable[-1][:, 45:52].all() and series.unreliable[-1].mean() < 0.3


def test_a_blocked_beam_a_shadow_and_a_jolt_cost_only_their_own_states(loaded):
    before, states = loaded[0], np.ma.array(loaded[1], copy=True)
    states[3] = 3
    states[5, :, 20:40, 20:40] = np.ma.masked
    states[7] = Bench(SHAPE).frames(HILL * LOADS[7], np.radians([0, 90, 40, 270]))
    series = labgi.phase_series(states, before)
    assert codes(series) == ["lost-states"] and series.unreliable[3].all()
    assert series.unreliable[5, 20:40, 20:40].all() and series.unreliable[-1].mean() < 0.02
    assert worst_nm(series, HILL) < 15


def test_steps_of_several_fringes_are_counted_across_the_map():
    bench, height_um, loads = Bench(SHAPE), 1.5 * gaussian(SHAPE, 18), np.array([0.5, 1])
    series = labgi.phase_series([bench.frames(height_um * load) for load in loads], bench.frames())
    assert codes(series) == ["large-step"] and worst_nm(series, height_um, loads) < 20


@pytest.mark.parametrize("carrier", [(0, 0), (1.5, 1.9)], ids=["stepped reference", "off axis"])
def test_one_frame_is_enough_for_each_state(carrier):
    bench, loads = Bench(SHAPE, 3.0 if any(carrier) else 2.0, carrier=carrier), np.arange(1, 17) / 16
    before = bench.frames(0, [0] if any(carrier) else QUARTERS)
    series = labgi.phase_series(np.concatenate([bench.frames(HILL * load, [0]) for load in loads]), before)
    assert worst_nm(series, HILL, loads) < 20 and not series.unreliable[-1, 8:-8, 8:-8].any()


def test_a_film_is_never_taken_for_one_state(loaded):
    before, states = loaded
    film = states.reshape(-1, *SHAPE)
    with pytest.raises(LabgiError, match="phase_series"):
        labgi.phase_from_steps(film, before[0])
    assert worst_nm(labgi.phase_series(film, before[0]), HILL) < 20
    with pytest.raises(LabgiError, match="which way"):
        labgi.phase_series(states[:, 0], before[0])
    with pytest.raises(LabgiError, match="State 2: Different sizes"):
        labgi.phase_series([*states[:2], states[2, :, :40]], before)


def test_a_long_series_is_kept_on_disk(monkeypatch):
    monkeypatch.setattr(movies, "HELD_BYTES", 100_000)
    tracemalloc.start()
    movie = movies.Movie(np.full(SHAPE, number, np.float32) for number in range(300))
    whole, peak = movie.array(), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < whole.nbytes / 20 and movie[-2][0, 0] == 298
    del movie
    assert np.array_equal(whole[:, 5, 7], np.arange(300))


def test_slope_curvature_and_strain_have_their_units():
    x_mm, y_mm = COLUMNS * 0.1, ROWS * 0.1
    phase = RAD_PER_UM * (0.004 * x_mm**2 - 0.05 * y_mm)
    result, middle = labgi.phase_from_map(np.angle(np.exp(1j * phase))).unwrap(), np.s_[25:-25, 25:-25]
    assert result.slope(NORMAL, 100)[middle] == pytest.approx(0.008 * x_mm[middle], abs=0.001)
    assert result.slope(NORMAL, 100, "y")[middle] == pytest.approx(-0.05, abs=0.001)
    assert result.curvature(NORMAL, 100)[middle] == pytest.approx(0.008, abs=0.001)
    # At ±30°, a fringe is twice the displacement that it is out of plane.
    assert result.strain(Geometry(632.8, 30, 0, True), 100, "y")[middle] == pytest.approx(-100, abs=2)
    sheared = Geometry(632.8, 0, 0, shear_mm=2)
    assert result.curvature(sheared, 100, "y")[middle] == pytest.approx(-0.025, abs=0.001)
    with pytest.raises(LabgiError, match="in-plane"):
        result.strain(NORMAL, 100)


@pytest.mark.parametrize("layout", ["stack.tif", "states.npy", "frames", "folders"])
def test_the_command_finds_the_states_however_they_are_saved(cli, tmp_path, monkeypatch, loaded, layout):
    monkeypatch.chdir(tmp_path)
    before, states = loaded[0], loaded[1][:5]
    tifffile.imwrite("before.tif", before, photometric="minisblack")
    tifffile.imwrite("stack.tif", states.reshape(-1, *SHAPE), photometric="minisblack", compression="zlib")
    np.save("states.npy", states)
    for state, step in np.ndindex(states.shape[:2]):
        for path in (Path(f"frames/{4 * state + step}.png"), Path(f"folders/{state + 8} N/{step}.png")):
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(states[state, step]).save(path)
    run = cli("phase", layout, "--reference", "before.tif", *OPTIONS, "--point", "35,55", "-o", "w.tif")
    assert run.status == 0, run.err
    assert np.nanmax(np.abs(tifffile.imread("w.tif") - LOADS[:5, None, None] * HILL)) < 0.01
    header, *rows = csv.reader(Path("w-curves.csv").read_text(encoding="utf-8").splitlines())
    assert "(µm) at row 35 column 55" in header[1]
    assert [float(row[1]) for row in rows] == pytest.approx(0.8 * LOADS[:5], abs=0.005)


def test_a_session_from_before_references_were_recorded_gives_a_movie_and_a_report(cli, tmp_path):
    session = Path(__file__).parents[2] / "fixtures" / "format-1-espi.labgi"
    outputs = ("-o", tmp_path / "w.npy", "--figure", tmp_path / "report.svg", "--pixel-size-um", 500)
    run = cli("phase", session, *outputs)
    assert run.status == 0, run.err
    # The plate's load was half a fringe times sin²(π shot / 48), and a cycle is of four shots.
    load_um = 0.5 * 0.3164 * np.sin(np.pi * (np.arange(6) * 4 + 1.5) / 48) ** 2
    movie = np.load(tmp_path / "w.npy")
    assert movie[:, 20, 20] == pytest.approx(load_um - load_um[0], abs=0.015)
    assert json.loads((tmp_path / "w.npy.json").read_text())["simulated"] is True
    figure = (tmp_path / "report.svg").read_text(encoding="utf-8")
    assert all(each in figure for each in (">x (mm)<", "Along the line (mm)", "Time (s)", 'id="contours"'))
    assert cli("denoise", session, "--method", "wff", "-o", tmp_path / "clean.tif").status == 0
    assert tifffile.imread(tmp_path / "clean.tif").shape == (6, 40, 40)


def test_a_folder_of_frames_is_denoised_into_one_film_against_a_rolling_reference(cli, tmp_path, loaded):
    frames = loaded[1][:4, 0]
    for number, frame in enumerate(frames):
        Image.fromarray(frame).save(tmp_path / f"{number}.png")
    output = tmp_path / "out" / "film.tif"
    assert cli("denoise", tmp_path, "--rolling", 2, "--method", "wff", "-o", output).status == 0
    assert np.array_equal(tifffile.imread(output)[3], labgi.denoise(frames[3], "wff", reference=frames[1]))


@pytest.mark.parametrize("suffix", ["", ".mat"])
def test_a_stored_session_and_its_export_keep_their_references(cli, tmp_path, suffix):
    """It is the last 16 shots of that session, with references from its first and its fifth cycle."""
    session = Path(__file__).parents[2] / "fixtures" / "format-1-references.labgi"
    if suffix:
        assert cli("export", session, "-o", tmp_path / f"run{suffix}").status == 0
        session = tmp_path / f"run{suffix}"
    run = cli("phase", session, "--point", "20,20", "-o", tmp_path / "curve.csv")
    assert "state 2" in run.err
    load_um = 0.5 * 0.3164 * np.sin(np.pi * (np.arange(6) * 4 + 1.5) / 48) ** 2
    curve = np.loadtxt(tmp_path / "curve.csv", delimiter=",", skiprows=1, encoding="utf-8")[:, 2]
    assert curve == pytest.approx(load_um[2:] - load_um[[0, 0, 4, 4]], abs=0.015)

"""Free paths, known poses and movies."""

import csv
import json
import pickle

import av
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image
from scipy import ndimage

import labgi
from labgi.files.poses import read_poses
from labgi.live.motion import MotionTracker, PathHistory
from labgi.rig.simulation import Simulation
from labgi.simulator.scene import Scene
from labgi_models.motion.maps import BENDING
from support.ghost import similarity
from support.motion import LETTER, SHAPE, X, Y, moved, seen, wave, worst_likeness

SHOTS = 900
DEGREES, RIGHT = 25 * wave(SHOTS + 300, 800), 2 * wave(SHOTS + 300, 1100)


def codes(result):
    return [notice.code for notice in result.notices]


@pytest.fixture(scope="module")
def swing():
    """Its last 300 shots come after the result."""
    frames = moved(DEGREES, right=RIGHT)
    patterns, buckets = seen(frames)
    return patterns, buckets, frames, labgi.reconstruct(patterns[:SHOTS], buckets[:SHOTS], "bayes")


def test_a_swing_is_found_by_default_within_its_errors(swing):
    *_, frames, result = swing
    path = result.motion
    assert (path.model, len(path), result.fits, codes(result)) == ("rigid", SHOTS, True, [])
    for found, truth, errors, most in (
        (path.degrees, DEGREES, path.degrees_error, 1.5),
        (path.shifts[:, 1], RIGHT, path.shifts_error[:, 1], 0.2),
    ):
        assert np.abs(found - truth[:SHOTS]).mean() < most > errors.mean()
        assert np.std(found - truth[:SHOTS]) < most / 3
        assert np.mean(np.abs(found - truth[:SHOTS]) <= 3 * errors) > 0.9
    assert worst_likeness(result, frames[:SHOTS]) > 0.98 < similarity(result.values, frames[0])
    assert np.allclose(pickle.loads(pickle.dumps(result)).movie(0), result.values, atol=1e-4)


def test_the_tracker_draws_later_shots_and_says_when_the_object_is_gone(swing):
    patterns, buckets, frames, result = swing

    def shots(rows, readings=buckets):
        return labgi.Measurement(patterns[rows], readings[rows], np.arange(len(frames))[rows])

    tracker, history = MotionTracker(result), PathHistory()
    for stop in range(SHOTS + 25, len(frames), 25):
        now = tracker.update(shots(slice(stop - 30, stop)))
        assert similarity(now.values, frames[stop - 1]) > 0.96
        history.add(now)
    assert np.abs(history.rows[:, 1] - DEGREES[history.rows[:, 0].astype(int)]).mean() < 1.5
    other = seen(frames[:, ::-1])[1]
    assert MotionTracker(result).update(shots(slice(SHOTS, None), other)) is None


def _over_a_background():
    cover = np.clip(
        4 - np.hypot(Y - 7 * wave(SHOTS, 1200)[:, None, None], X - 8 * wave(SHOTS, 1200, 1.5)[:, None, None]),
        0,
        1,
    )
    return cover + (1 - cover) * (0.2 + 0.3 * LETTER)


def _bending():
    sway = 2 * wave(SHOTS, 600)[:, None, None]
    return moved(down=sway * np.cos(X / 4), right=sway * np.cos(Y / 5))


@pytest.mark.parametrize(
    ("model", "asked", "scene"),
    [
        ("affine", "auto", lambda: moved(scale=1 + 0.2 * wave(SHOTS, 1200, -1))),
        ("layers", "auto", _over_a_background),
        ("bending", "bending", _bending),
    ],
)
def test_each_model_draws_its_scene_sharp(model, asked, scene):
    frames = scene()
    result = labgi.reconstruct(*seen(frames), "bayes", motion=asked)
    assert result.motion.model == model
    assert (
        worst_likeness(result, frames) > 0.93 > min(similarity(frames.mean(0), each) for each in frames[::90])
    )


def test_a_steady_motion_is_reported_as_one():
    result = labgi.reconstruct(*seen(moved(-0.3 * np.arange(400))), "dgi")
    assert result.motion.degrees_per_shot == pytest.approx(-0.3, abs=4 * result.motion.degrees_per_shot_error)
    assert result.path.degrees[-1] == pytest.approx(-0.3 * 399, rel=0.02)


def test_a_long_run_is_followed_both_ways_from_where_it_moves():
    right = 3 * np.sin(np.clip((np.arange(5400) - 2400) / 900, 0, 1) * np.pi / 2) ** 2
    path = labgi.reconstruct(*seen(moved(right=right)), "dgi").motion
    assert np.abs(path.shifts - np.c_[0 * right, right]).mean() < 0.1


def test_a_swing_is_given_no_steady_speed(swing):
    result = labgi.reconstruct(*swing[:2], "dgi", motion="rotation")
    assert result.motion is None
    assert "moves, but not in a steady rotation" in result.warnings[0]


def test_a_change_that_is_no_motion_gets_no_path():
    frames = LETTER + LETTER[::-1, ::-1] * wave(SHOTS, 500)[:, None, None]
    result = labgi.reconstruct(*seen(frames), "dgi", motion="rigid")
    assert (result.motion, result.fits) == (None, False)
    assert "does not fit" in result.warnings[0]


def test_a_drifting_bench_is_not_a_motion():
    patterns, buckets = seen(np.broadcast_to(LETTER, (SHOTS, *SHAPE)))
    result = labgi.reconstruct(patterns, buckets * (1 + 0.03 * wave(SHOTS, 700)), "dgi")
    assert (result.motion, "drift" in codes(result)) == (None, True)
    assert np.array_equal(result.movie([0, 5]), [result.values] * 2)


@pytest.mark.parametrize(
    "cycle", [labgi.hadamard((32, 32), count=100, pairs=True), labgi.fourier((32, 32), count=50)]
)
def test_cycles_of_a_basis_show_a_motion_and_no_flaw(cycle):
    patterns, shots = cycle.take(np.tile(np.arange(len(cycle)), 8)), 8 * len(cycle)
    degrees = 25 * wave(shots, 2000)
    frames = np.pad(moved(degrees), ((0, 0), (2, 2), (0, 0)))
    buckets = (patterns[:] * frames).sum((1, 2)) + np.random.default_rng(0).normal(0, 0.1, shots)
    result = labgi.reconstruct(patterns, buckets, "bayes")
    assert codes(result) == []
    assert np.std(result.motion.degrees - degrees) < 1.5


def test_a_slide_that_changes_every_coefficient_is_not_taken_for_noise():
    cycle = labgi.hadamard((32, 32), "sequency", count=64)
    patterns, right = cycle.take(np.tile(np.arange(64), 14)), 3 * wave(896, 450)
    frames = np.pad(moved(right=right), ((0, 0), (2, 2), (0, 0)))
    buckets = (patterns[:] * frames).sum((1, 2)) + np.random.default_rng(0).normal(0, 0.1, 896)
    assert np.std(labgi.reconstruct(patterns, buckets, "bayes").path.shifts[:, 1] - right) < 0.3


def test_known_poses_turn_about_the_given_centre():
    degrees, (down, right) = 0.4 * np.arange(400), (-2, 3)
    turn = np.radians(degrees)
    shifts = (
        down - down * np.cos(turn) + right * np.sin(turn),
        right - right * np.cos(turn) - down * np.sin(turn),
    )
    frames, centre = moved(degrees, *shifts), (13.5 + down, 15.5 + right)
    for motion in (labgi.Rotation(0.4), (degrees + 300) % 360):
        result = labgi.reconstruct(*seen(frames), "bayes", motion=motion, centre=centre)
        assert worst_likeness(result, frames) > 0.97


def test_time_follows_the_clock():
    time_s = (np.arange(400) + 150 * (np.arange(400) >= 200)) / 500
    frames = moved(150 * time_s)
    result = labgi.reconstruct(*seen(frames), "bayes", motion="rotation", time_s=time_s)
    assert result.motion.degrees_per_shot == pytest.approx(0.3, rel=0.01)
    assert worst_likeness(result, frames) > 0.97


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"motion": np.zeros(7)}, "1,200 shots but 7 poses"),
        ({"motion": np.zeros((1200, 5))}, "shape"),
        ({"motion": [0, np.nan]}, "first at shot 1"),
        ({"motion": labgi.Rotation(1, (3, 4)), "centre": (5, 6)}, "only one"),
        ({"time_s": np.zeros(1200)}, "must increase"),
    ],
)
def test_bad_poses_are_refused(swing, options, cause):
    with pytest.raises(labgi.LabgiError, match=cause):
        labgi.reconstruct(*swing[:2], **options)


def test_a_movie_ends_with_its_path(swing):
    with pytest.raises(labgi.LabgiError, match="only from shot 0 to shot 899"):
        swing[3].movie([900])


def test_the_command_takes_an_encoders_column_and_saves_a_movie_and_a_path(swing, cli, tmp_path):
    patterns, buckets, frames = (each[:300] for each in swing[:3])
    np.save(tmp_path / "patterns.npy", patterns)
    table = np.c_[buckets, DEGREES[:300] * 10, RIGHT[:300]]
    np.savetxt(tmp_path / "run.csv", table, delimiter=";", header="bucket;Encoder;stage", comments="")
    given = [
        "reconstruct",
        tmp_path / "run.csv",
        "--patterns",
        tmp_path / "patterns.npy",
        "--column",
        "bucket",
    ]
    given += ["--method", "bayes", "-o", tmp_path / "image.tif", "--overwrite", "--frames", 10, "--movie"]
    columns = ["--pose-column", "degrees=encoder*0.1", "--pose-column", "right=stage"]
    run = cli(*given, tmp_path / "movie.tif", *columns, "--path", tmp_path / "path.csv", "--json")
    assert json.loads(run.out)["motion"]["model"] == "known"
    assert similarity(tifffile.imread(tmp_path / "movie.tif")[-1], frames[-1]) > 0.95
    rows = list(csv.DictReader((tmp_path / "path.csv").read_text().splitlines()))
    assert [float(row["degrees"]) for row in rows] == pytest.approx(DEGREES[:300], abs=1e-5)
    for name in ("movie.gif", "movie.mp4"):
        cli(*given, tmp_path / name, "--poses", tmp_path / "path.csv")
    with Image.open(tmp_path / "movie.gif") as gif, av.open(tmp_path / "movie.mp4") as mp4:
        decoded = [frame.to_ndarray(format="gray") for frame in mp4.decode(video=0)]
        assert gif.n_frames == len(decoded) == 10
    assert similarity(decoded[-1][4::8, 4::8], frames[-1]) > 0.95


def test_a_pose_column_is_known_however_it_is_spelt_and_another_unit_is_refused(tmp_path):
    (path := tmp_path / "stage.csv").write_text("Degrees;Down (px);RIGHT;volts\n1,5;2;3;9\n4,5;5;6;9\n")
    poses = read_poses(path, [])
    assert (poses.degrees.tolist(), poses.shifts.tolist()) == ([1.5, 4.5], [[2, 3], [5, 6]])
    path.write_text("degrees,right (mm)\n1.5,2\n3.5,4\n")
    with pytest.raises(labgi.LabgiError, match="may not be in pixels"):
        read_poses(path, [])
    assert read_poses(path, ["right=right (mm)*10"]).shifts[:, 1].tolist() == [20, 40]


def test_a_bending_map_is_inverted_and_its_jacobian_is_its_derivative():
    random = torch.Generator().manual_seed(0)
    pose = 0.6 * torch.randn(1, BENDING.size, generator=random, dtype=torch.float64) / BENDING.reach
    points = 15 * torch.randn(40, generator=random, dtype=torch.complex64)
    assert (BENDING.inverse(pose, BENDING.forward(pose, points)[0]) - points).abs().max() < 0.01
    slopes = torch.randn(BENDING.weights(pose).shape, generator=random, dtype=torch.complex128)
    expected = torch.autograd.functional.jacobian(
        lambda each: (BENDING.weights(each) * slopes.conj()).real.sum(), pose
    )
    assert torch.allclose(BENDING.jacobian(BENDING.weights(pose), slopes), expected)


def test_the_simulated_object_swings_grows_and_hides_its_background(tmp_path):
    def scene(**settings):
        return (
            Scene(Simulation(period_shots=400, **settings), (64, 64), tmp_path)
            .images(torch.tensor([0, 100]))
            .numpy()
        )

    still = scene()[0]
    assert similarity(scene(swing_degrees=30)[1], ndimage.rotate(still, 30, reshape=False, order=1)) > 0.99
    assert scene(approach=0.2, object_scale=0.5)[1].sum() == pytest.approx(0.6**2 * still.sum(), rel=0.02)
    for name in ("shake_px", "bend_px", "orbit_px"):
        assert 0 < similarity(scene(**{name: 3})[1], still) < 0.9
    behind = scene(background="chart")[0]
    assert (behind[still == 1] == 1).all()
    assert behind[still == 0].max() == pytest.approx(0.6)

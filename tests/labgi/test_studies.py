import csv
import json
from types import SimpleNamespace

import numpy as np
import pytest
import tifffile
from scipy.ndimage import gaussian_filter, shift

import labgi
from labgi import LabgiError, compare, record, sweep
from labgi.rig.loading import parse_values, value_text
from labgi.studies.plans import Steadiness
from labgi.studies.report import file_stems

SMALL = {
    "simulator.shape": [16, 16],
    "simulator.grain_px": 1.5,
    "timing.rate_hz": 4000,
    "timing.exposure_us": 200,
}
SETS = [part for key, value in SMALL.items() for part in ("--set", f"{key}={value}")]
SCENE = np.zeros((16, 16))
SCENE[3:12, 4:7] = SCENE[3:6, 4:13] = 1


def measured(patterns, noise=0.05, lag=0, drift=0.0):
    buckets = np.roll((patterns[:] * SCENE).sum((1, 2)), lag)
    buckets += np.random.default_rng(1).normal(0, noise, len(buckets)) + np.linspace(0, drift, len(buckets))
    return labgi.Measurement(patterns, 3 * buckets + 7, np.arange(len(buckets)))


def rows_of(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))


def perfect(patterns, buckets):
    return SCENE


def overfitted(patterns, buckets):
    """Explains the buckets that it is given exactly, and little else."""
    flat = patterns.reshape(len(patterns), -1)
    return np.linalg.lstsq(flat - flat.mean(0), buckets - buckets.mean())[0].reshape(16, 16)


@pytest.mark.parametrize(("lag", "drift"), [(0, 0), (3, 30)])
def test_held_out_buckets_rank_methods_as_the_truth_does(lag, drift):
    data = measured(np.random.default_rng(0).random((200, 16, 16)), lag=lag, drift=drift)
    methods = ["dgi", overfitted, perfect]
    residuals = [trial.held_out_residual for trial in compare(data, methods).trials]
    assert residuals[0] > residuals[1] > 0.25  # had it seen those buckets, it would score 0
    assert residuals[2] < 0.1
    dgi, _, best = compare(data, methods, truth=255 * SCENE).trials
    error = np.polyval(np.polyfit(dgi.result.values.ravel(), SCENE.ravel(), 1), dgi.result.values) - SCENE
    assert dgi.psnr_db == pytest.approx(-10 * np.log10(np.mean(error**2)), abs=0.01) and best.psnr_db > 100


def test_a_basis_is_scored_by_patterns_that_the_method_has_not_seen():
    lsq, tv = compare(measured(labgi.hadamard((16, 16), pairs=True), noise=0.01), ["lsq", "tv"]).trials
    assert lsq.held_out_residual > 0.8 and tv.held_out_residual < 0.5
    assert np.corrcoef(lsq.result.values.ravel(), SCENE.ravel())[0, 1] > 0.999  # from every shot


def test_the_command_scores_a_session_against_its_own_truth_and_goes_on_past_a_failure(cli, tmp_path):
    rig = labgi.load_rig("simulated", SMALL | {"optics.pixel_size_um": 5})
    path, out = record(rig, tmp_path / "a.labgi", 300).path, tmp_path / "out"
    assert cli("export", path, "-o", tmp_path / "a.mat").status == 0
    methods = ("--method", "dgi", "--method", "math:pow", "--method", "lsq")
    ended = cli("compare", tmp_path / "a.mat", *methods, "--shots", "40,300", "--binning", 2, "-o", out)
    assert ended.status == 1 and "2 of 6 failed" in ended.err
    rows = rows_of(out / "compare.csv")
    assert [(row["method"], row["shots"], row["image"]) for row in rows[3:5]] == [
        ("pow", "300", ""),
        ("lsq", "40", "lsq-40.tif"),
    ]
    assert float(rows[5]["psnr_db"]) > float(rows[4]["psnr_db"]) + 3
    with tifffile.TiffFile(out / "lsq-300.tif") as tiff:
        assert (
            json.loads(tiff.pages[0].description).items() >= {"pixel_size_um": 10, "simulated": True}.items()
        )
    assert len(list(out.iterdir())) == 4 + 2
    assert "already exists" in cli("compare", path, "-o", out).err
    assert "only 300 shots" in cli("compare", path, "--shots", 301, "-o", tmp_path / "b").err
    np.save(tmp_path / "truth.npy", SCENE[:9])
    assert (
        "The truth is 9" in cli("compare", path, "--truth", tmp_path / "truth.npy", "-o", tmp_path / "b").err
    )


def test_a_sweep_goes_on_past_a_run_that_fails_and_refuses_a_wrong_command(cli, tmp_path):
    given = ("sweep", "--rig", "simulated", *SETS, "--set", "live.method=dgi", "--shots", 100, "-o", tmp_path)
    assert "Did you mean" in cli(*given, "--set", "faults.unpluged=camera,bucket").err
    assert "exactly one key" in cli(*given).err and not list(tmp_path.iterdir())
    ended = cli(*given, "--set", "regions.binning=1,0,2")
    assert ended.status == 1 and "1 of 3 failed" in ended.err
    assert [row["regions.binning"] for row in rows_of(tmp_path / "sweep.csv")] == ["1", "0", "2"]
    assert tifffile.imread(tmp_path / "binning-2.tif").shape == (8, 8)
    assert "never overwritten" in cli(*given, "--set", "regions.binning=1,2").err


def test_a_cancelled_sweep_of_the_sampling_ratio_keeps_its_whole_cycles(tmp_path):
    rig = labgi.load_rig(
        "simulated-dmd", {"patterns.shape": [16, 16], "patterns.set_size": 8, "live.method": "lsq"}
    )
    study = sweep(
        rig,
        "patterns.sampling_ratio",
        [0.25, 1, 0.5],
        tmp_path,
        cycles=2,
        watch=lambda t: t and t.name == "1",
    )
    assert [trial.shots for trial in study.trials] == [2 * 2 * 64, 2 * 2 * 256]
    assert study.trials[1].psnr_db > study.trials[0].psnr_db + 3 and len(rows_of(tmp_path / "sweep.csv")) == 2


def test_a_plan_that_a_rig_cannot_follow_is_refused_before_any_shot(tmp_path):
    for rig, plan, told in (
        ("simulated", {"cycles": 2}, "never repeat"),
        ("simulated", {}, "Say when"),
        ("simulated", {"until_steady": 5}, "between 0 and 1"),
        ("simulated-espi", {"until_steady": 0.1}, "no ghost image"),
    ):
        with pytest.raises(LabgiError, match=told):
            record(rig, tmp_path / "a.labgi", **plan)
    assert not list(tmp_path.iterdir())


def test_the_change_of_a_growing_average_is_its_remaining_noise():
    readings = SCENE + np.random.default_rng(0).normal(0, 2, (4000, 16, 16))
    steadiness = Steadiness()

    def follow(count, has_signal=True):
        result = SimpleNamespace(values=5 * readings[:count].mean(0) + count, has_signal=has_signal)
        return steadiness.follow(
            SimpleNamespace(span=SimpleNamespace(count=count), reconstruction=result, options=0)
        )

    changes = {count: follow(count) for count in range(50, 4001, 50)}
    assert changes[4000] == pytest.approx(2 / np.sqrt(4000) / SCENE.std(), rel=0.2)
    assert changes[50] == follow(100) == follow(4000, has_signal=False) == np.inf  # nor after Clear


def test_a_recording_ends_by_itself_once_its_image_is_steady(tmp_path):
    rig = labgi.load_rig("simulated", SMALL | {"live.method": "dgi"})
    session = record(rig, tmp_path / "a.labgi", 10**6, until_steady=0.3)
    assert len(session) < 10**6
    assert (
        np.corrcoef(
            labgi.reconstruct(session.measurement(), method="dgi").values.ravel(), session.truth.ravel()
        )[0, 1]
        > 0.8
    )


@pytest.mark.parametrize("values", [[1, 2.5], ["dgi", "tv"], [[32, 32], [64, 64]], [True, False], [{"a": 1}]])
def test_a_list_of_values_reads_back(values):
    assert parse_values(", ".join(map(value_text, values))) == values


def test_no_value_leaves_the_folder_or_shares_a_file():
    stems = file_stems(["../../a", "A", "a", "a", "a_3"])
    assert len({stem.lower() for stem in stems}) == 5 and not any(
        "/" in stem or stem[0] == "." for stem in stems
    )


def test_the_command_reads_other_files_as_it_is_told_and_scores_them_against_a_picture(cli, tmp_path):
    data = measured(np.random.default_rng(0).random((300, 16, 16)))
    np.savez(tmp_path / "run.npz", A=data.patterns.reshape(300, -1), y=data.buckets)
    np.save(tmp_path / "truth.npy", SCENE.T)
    given = ("--column-major", "--shape", "16x16", "--truth", tmp_path / "truth.npy", "--method", "lsq")
    assert cli("compare", tmp_path / "run.npz", *given, "-o", tmp_path).status == 0
    assert float(rows_of(tmp_path / "compare.csv")[0]["psnr_db"]) > 25


def test_a_moving_object_is_scored_where_it_was_at_each_hidden_shot():
    patterns = np.random.default_rng(0).random((300, 16, 16))
    scenes = [shift(gaussian_filter(SCENE, 1), (0.01 * n, 0), order=1) for n in range(300)]
    data = labgi.Measurement(patterns, (patterns * scenes).sum((1, 2)), np.arange(300))
    motions = {"still": "none", "moving": labgi.Translation((0.01, 0))}
    still, moving = compare(data, {k: labgi.Options("bayes", motion=v) for k, v in motions.items()}).trials
    assert moving.held_out_residual < 0.3 * still.held_out_residual

import csv
import json

import numpy as np
import pytest
import scipy.io
import tifffile
from PIL import Image

RNG = np.random.default_rng(2)
SCENE = np.zeros((8, 10))
SCENE[1:6, 2:4] = SCENE[1, 2:8] = 1
PATTERNS = RNG.random((300, 8, 10))
BUCKETS = (PATTERNS * SCENE).sum((1, 2)) + RNG.normal(0, 0.02, 300)


def likeness(a, b):
    return np.corrcoef(np.ravel(a), np.ravel(b))[0, 1]


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("a.npz", patterns=PATTERNS, buckets=BUCKETS)


def test_the_car_needs_no_option_and_passes_unchanged(cli, shared_data):
    path = shared_data / "ghost" / "Car_half_roi_17_data.mat"
    record = json.loads(cli("reconstruct", path, "-o", "car.png", "--json").out)
    car = scipy.io.loadmat(path)
    assert likeness(Image.open("car.png"), car["vecs"] @ car["data"].ravel()) >= 0.99
    assert (record["lag"], record["inverted"], record["outliers"], record["warnings"]) == (0, False, [], [])


def test_the_band_is_found_behind_a_lag_and_an_inverted_detector(cli, shared_data):
    buckets, patterns = shared_data / "ghost" / "dmd_buckets.txt", shared_data / "ghost" / "dmd_patterns.npy"
    run = cli("reconstruct", buckets, "--patterns", patterns, "-o", "band.npy")
    assert "lag of 1" in run.err
    assert "inverted" in run.err
    readings = np.array([float(line[11:-1]) for line in buckets.read_text().split()])
    system = np.column_stack([np.load(patterns).reshape(4000, -1), np.ones(4000)])
    assert likeness(np.load("band.npy"), np.linalg.lstsq(system[:-1], -readings[1:])[0][:-1]) > 0.98


def test_a_range_a_region_and_binning(cli):
    options = ["--method", "gi", "--lag", "0", "--shots", "50:250", "--region", "0,2,6,8", "--binning", "2"]
    assert cli("reconstruct", "a.npz", "-o", "a.tif", "--pixel-size-um", 5, *options).status == 0
    binned = PATTERNS[50:250, :6, 2:].reshape(200, 3, 2, 4, 2).mean((2, 4))
    with tifffile.TiffFile("a.tif") as tiff:
        assert (
            likeness(tiff.asarray(), np.tensordot(BUCKETS[50:250] - BUCKETS[50:250].mean(), binned, 1))
            > 0.9999
        )
        record = json.loads(tiff.pages[0].description)
    assert (record["first_trigger"], record["shots"], record["pixel_size_um"]) == (50, 200, 10)


def test_many_inputs_go_on_past_a_bad_one(cli, tmp_path):
    (tmp_path / "bad.npz").write_text("not an archive")
    scipy.io.savemat("a.mat", {"patterns": PATTERNS, "buckets": np.roll(BUCKETS, 2)})
    run = cli(
        "reconstruct", "a.npz", "bad.npz", "a.mat", "-o", "out", "--format", "tif", "--metrics", "m.csv"
    )
    assert run.status == 1
    assert "1 of 3 inputs failed" in run.err
    rows = list(csv.DictReader((tmp_path / "m.csv").read_text().splitlines()))
    assert [(row["input"], row["lag"]) for row in rows] == [("a.npz", "0"), ("a.mat", "2")]
    assert all(likeness(tifffile.imread(row["output"]), SCENE) > 0.95 for row in rows)


def test_a_known_motion_is_passed_on(cli):
    run = cli(
        "reconstruct",
        "a.npz",
        "-o",
        "a.png",
        "--method",
        "dgi",
        "--pixels-per-shot",
        "0.001,-0.002",
        "--json",
    )
    assert json.loads(run.out)["motion"]["pixels_per_shot"] == [0.001, -0.002]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("missing.mat -o b.png", "does not exist"),
        ("a.npz -o taken.png", "already exists"),
        ("a.npz -o b.jpg", "suffix"),
        ("a.npz -o b.png --lag soon", "whole number"),
        ("a.npz -o b.png --shape 8", "rows×columns"),
        ("a.npz -o b.png --shots 400:", "none of the 300 shots"),
        ("a.npz -o b.png --region 5,5,9,9", "does not fit"),
        ("b.npy -o b.png", "--patterns"),
        ("b.npy --patterns p.npy -o p.npy --overwrite", "replace its input"),
        ("p.npy -o b.png", "no buckets"),
    ],
)
def test_mistakes_get_one_message(cli, tmp_path, arguments, cause):
    (tmp_path / "taken.png").write_text("mine")
    np.save("b.npy", BUCKETS)
    np.save("p.npy", PATTERNS)
    run = cli("reconstruct", *arguments.split())
    assert (run.status, run.err.count("\n")) == (1, 1)
    assert cause in run.err
    assert (tmp_path / "taken.png").read_text() == "mine"

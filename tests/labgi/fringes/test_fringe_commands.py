import json
import re

import numpy as np
import pytest
import tifffile
from PIL import Image

import labgi
from support.fringes import bump, error_rad, imaged_fringes, stepped_speckle, subtraction_fringes, tilt

PHASE = bump()
NOISY = subtraction_fringes(PHASE)
GEOMETRY = ("--wavelength-nm", 532, "--illumination-deg", 60, "--viewing-deg", 0)


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in").mkdir()


def test_every_kind_of_file_gives_the_same_fringes(cli, tmp_path):
    Image.fromarray(NOISY).save("in/a.png")
    Image.fromarray(NOISY).convert("RGB").save("in/a.bmp")
    Image.fromarray(NOISY).convert("RGBA").save("in/b.png")
    Image.fromarray(NOISY.astype(np.uint16) * 16).save("in/c.png")
    tifffile.imwrite("in/d.tif", NOISY / np.float32(255))
    np.save("in/e.npy", NOISY * 1e-9)
    assert cli("denoise", "in", "-o", "out", "--format", "tif").status == 0
    results = sorted((tmp_path / "out").iterdir())
    assert [path.stem for path in results] == ["a.bmp", "a.png", "b", "c", "d", "e"]
    for path in results:
        assert np.abs(tifffile.imread(path) - labgi.denoise(NOISY)).max() < 1e-3


def test_a_folder_run_goes_on_and_lists_its_failures(cli, tmp_path):
    Image.fromarray(NOISY).save("in/z.jpg", quality=95)
    (tmp_path / "in/cut.jpg").write_bytes((tmp_path / "in/z.jpg").read_bytes()[:900])
    (tmp_path / "in/text.png").write_text("not a picture")
    np.save("in/nan.npy", np.full((9, 9), np.nan))
    run = cli("denoise", "in", "-o", "out", "--skeleton", "--method", "wff")
    assert run.status == 1 and "3 of 4 files failed" in run.err
    assert all(name in run.err for name in ("cut.jpg", "text.png", "nan.npy"))
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["z-skeleton.png", "z.png"]


def test_neither_results_nor_inputs_are_overwritten(cli, tmp_path):
    Image.fromarray(NOISY).save("in/a.png")
    assert cli("denoise", "in/a.png", "-o", "a.tif").status == 0
    assert "already exists" in cli("denoise", "in/a.png", "-o", "a.tif").err
    assert cli("denoise", "in/a.png", "-o", "a.tif", "--overwrite").status == 0
    assert "would replace the input" in cli("denoise", "in", "-o", "in", "--overwrite").err
    assert np.array_equal(Image.open("in/a.png"), NOISY)


def test_the_command_says_how_much_is_unsure_and_the_figure_marks_it(cli, tmp_path):
    lost = np.random.default_rng(0).uniform(0, 2 * np.pi, (200, 240)) * (np.arange(240) > 140)
    Image.fromarray(imaged_fringes(tilt(lost.shape, 25) + lost)).save("half.png")
    Image.fromarray(imaged_fringes(tilt(lost.shape, 25))).save("whole.png")
    run = cli("denoise", "half.png", "-o", "half.svg", "--confidence")
    unsure = tifffile.imread("half-confidence.tif") < 0.75
    assert 0.3 < unsure.mean() < 0.55
    assert sum(map(int, re.findall(r"(\d+)% of the picture", run.err))) == pytest.approx(
        100 * unsure.mean(), abs=1.5
    )
    assert ">Unsure<" in (tmp_path / "half.svg").read_text(encoding="utf-8")
    assert cli("denoise", "whole.png", "-o", "whole.svg").err == ""


def test_a_stack_goes_frame_by_frame_against_its_reference(cli, tmp_path):
    frames = [stepped_speckle(PHASE * load, [0])[:, 0] for load in (0.5, 0.75, 1)]
    before, film = frames[0][0], np.stack([after for _, after in frames])
    tifffile.imwrite("film.tif", film, photometric="minisblack", compression="zlib")
    Image.fromarray(before).save("before.png")
    Image.fromarray(PHASE > 1).save("mask.png")
    given = ("denoise", "film.tif", "--reference", "before.png", "--mask", "mask.png", "--strength", 0.9)
    expected = [labgi.denoise(each, reference=before, mask=PHASE > 1, strength=0.9) for each in film]

    assert cli(*given, "-o", "out/clean.tif", "--skeleton", "--confidence").status == 0
    assert np.array_equal(tifffile.imread("out/clean.tif"), expected)
    assert (
        tifffile.imread("out/clean-skeleton.tif").shape
        == tifffile.imread("out/clean-confidence.tif").shape
        == film.shape
    )

    assert "clean-1.png to clean-3.png" in cli(*given, "-o", "out/clean.png").out
    assert np.abs(labgi.read_image("out/clean-3.png", unit=True) - expected[2]).max() < 0.003
    assert "would replace the input" in cli(*given, "-o", "in/../film.tif", "--overwrite").err


def test_a_stack_that_fails_half_way_leaves_no_file(cli, tmp_path):
    film = np.stack([NOISY] * 3).astype(np.float32)
    tifffile.imwrite("two.tif", film[:2], photometric="minisblack")
    film[1, 5, 5] = np.inf
    tifffile.imwrite("film.tif", film, photometric="minisblack")
    assert "film.tif, page 2: The image has infinity" in cli("denoise", "film.tif", "-o", "in/a.tif").err
    assert "has 2 pages" in cli("denoise", "film.tif", "--reference", "two.tif", "-o", "in/a.tif").err
    assert (
        "no confidence" in cli("denoise", "two.tif", "--method", "wff", "--confidence", "-o", "in/a.tif").err
    )
    assert not list((tmp_path / "in").iterdir())


def test_frames_become_micrometres_from_files_a_folder_or_a_stack(cli):
    before, after = stepped_speckle(PHASE, np.arange(4) * 1.7)
    tifffile.imwrite("before.tif", before, photometric="minisblack")
    np.save("after.npy", np.moveaxis(after, 0, -1))
    names = [f"in/{number}.png" for number in (8, 9, 10, 11)]
    for name, frame in zip(names, after, strict=True):
        Image.fromarray(frame).save(name)
    for frames in (names, ["in"], ["after.npy"]):
        run = cli("phase", *frames, "--reference", "before.tif", *GEOMETRY, "-o", "w.tif", "--overwrite")
        assert run.status == 0, run.err
        assert error_rad(tifffile.imread("w.tif") * 2 * np.pi * 1.5 / 0.532, PHASE) < 0.1
    with tifffile.TiffFile("w.tif") as saved:
        assert json.loads(saved.pages[0].description)["geometry"]["wavelength_nm"] == 532


def test_a_wrapped_map_with_a_mask_and_a_figure(cli, tmp_path):
    Image.fromarray(((PHASE + np.pi) % (2 * np.pi) * (256 / 2 / np.pi)).astype(np.uint8)).save("map.png")
    Image.fromarray(np.indices(PHASE.shape)[1] < 100).save("mask.png")
    assert cli("phase", "map.png", "--wrapped", "--mask", "mask.png", "-o", "phase.npy").status == 0
    phase = np.load("phase.npy")
    assert np.isnan(phase[:, 100:]).all() and error_rad(phase, PHASE) < 0.05
    assert cli("phase", "map.png", "--wrapped", *GEOMETRY, "-o", "figure.svg").status == 0
    assert "Out-of-plane displacement (µm)" in (tmp_path / "figure.svg").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["a.png"], "fringes"),
        (["a.png", "a.png", "a.png"], "identical"),
        (["a.png", "--wrapped"], "no 2π jumps"),
        (["a.png", "--wavelength-nm", "633"], "illumination angle"),
        (["a.png", "--steps", "ninety"], "steps cannot be"),
        (["in"], "no pictures"),
    ],
)
def test_no_answer_is_one_message_and_no_file(cli, tmp_path, arguments, message):
    Image.fromarray((127.5 + 127.5 * np.cos(PHASE)).round().astype(np.uint8)).save("a.png")
    run = cli("phase", *arguments, "-o", "out.tif")
    assert run.status == 1 and message in run.err
    assert not (tmp_path / "out.tif").exists()


def test_a_skeleton_and_another_result_never_share_a_name(cli, tmp_path):
    inputs = [tmp_path / "a.npy", tmp_path / "a-skeleton.npy"]
    for path in inputs:
        np.save(path, np.random.default_rng(0).random((48, 48)))
    run = cli("denoise", *inputs, "--skeleton", "--method", "ced", "--overwrite", "-o", tmp_path / "out")
    assert run.status == 1 and "would both be saved as" in run.err

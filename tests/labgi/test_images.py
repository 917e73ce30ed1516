import csv
import json
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from labgi import LabgiError
from labgi.data.measuring import scale_bar
from labgi.files.images import list_images, read_image, write_image
from labgi.files.output import new_file, write_csv

GREY = np.random.default_rng(0).integers(0, 256, (30, 40), dtype=np.uint8)
DEEP = GREY.astype(np.uint16) * 16 + 3


def channels(picture, count, axis=-1):
    return np.stack([picture] * count, axis)


def through_a_palette(grey):
    picture = Image.fromarray(255 - grey)
    picture.putpalette(bytes(255 - index for index in range(256) for _ in "RGB"))
    return picture


SAVED = {
    "grey.png": (lambda p: Image.fromarray(GREY).save(p), GREY),
    "deep.png": (lambda p: Image.fromarray(DEEP).save(p), DEEP),
    "deep-colour.png": (lambda p: p.write_bytes(imagecodecs.png_encode(channels(DEEP, 3))), DEEP),
    "alpha.png": (lambda p: Image.fromarray(GREY).convert("LA").save(p), GREY),
    "palette.png": (lambda p: through_a_palette(GREY).save(p), GREY),
    "mask.png": (lambda p: Image.fromarray(GREY > 99).save(p), (GREY > 99).astype(np.uint8)),
    "no-suffix": (lambda p: Image.fromarray(GREY).save(p, "BMP"), GREY),
    "lzw.tif": (lambda p: tifffile.imwrite(p, DEEP, compression="lzw", byteorder=">"), DEEP),
    "white.tif": (lambda p: tifffile.imwrite(p, 255 - GREY, photometric="miniswhite"), GREY),
    "planes.tif": (lambda p: tifffile.imwrite(p, channels(GREY, 3, 0), photometric="rgb"), GREY),
    "float.tif": (lambda p: tifffile.imwrite(p, GREY / 7 - 3), GREY / 7 - 3),
    "colour.npy": (lambda p: np.save(p, channels(GREY, 4)), GREY),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_picture_keeps_its_counts_and_a_cut_one_is_refused(tmp_path, name):
    save, expected = SAVED[name]
    path = tmp_path / name
    save(path)
    np.testing.assert_array_equal(read_image(path), expected, strict=True)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(LabgiError, match="cut short"):
        read_image(path)


def test_unit_scale_is_the_same_at_any_depth(tmp_path):
    Image.fromarray(GREY.astype(np.uint16) * 257).save(tmp_path / "deep.png")
    np.testing.assert_allclose(read_image(tmp_path / "deep.png", unit=True), GREY / 255, atol=1e-6)


def test_every_public_fringe_image_reads(shared_data):
    shapes = [read_image(path).shape for path in list_images(shared_data / "fringes")]
    assert len(shapes) == 10
    assert {(192, 239), (472, 724), (330, 428), (856, 1072)} <= set(shapes)


def test_bad_pictures_get_a_cause(tmp_path):
    (tmp_path / "text.png").write_text("hello")
    np.save(tmp_path / "nan.npy", np.where(GREY[0, 0] == GREY, np.nan, 1.0))
    tifffile.imwrite(tmp_path / "stack.tif", channels(GREY, 6, 0))
    for name, cause in [
        ("text.png", "not a picture"),
        ("nan.npy", "row 0, column 0"),
        ("stack.tif", "stack of"),
    ]:
        with pytest.raises(LabgiError, match=cause):
            read_image(tmp_path / name)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [10_000, 2_000_000_000])
def test_an_absurd_size_is_refused_from_the_header(tmp_path, side):
    path = tmp_path / "huge.png"
    Image.fromarray(GREY).save(path)
    data = bytearray(path.read_bytes())
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    path.write_bytes(data)
    with pytest.raises(LabgiError, match="pixels"):
        read_image(path)


def test_results_carry_their_settings(tmp_path):
    values, settings = GREY / 7 - 3, {"weights_sha256": "abc123", "lag": np.int64(1), "cnr": float("nan")}
    for suffix in ("tif", "npy", "png", "svg", "pdf"):
        write_image(tmp_path / f"a.{suffix}", values, GREY / 255, settings, pixel_size_um=100)
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "a.tif"), values.astype(np.float32), strict=True)
    np.testing.assert_array_equal(np.load(tmp_path / "a.npy"), values.astype(np.float32), strict=True)
    with Image.open(tmp_path / "a.png") as png, tifffile.TiffFile(tmp_path / "a.tif") as tiff:
        np.testing.assert_array_equal(png, GREY)
        texts = [png.text["Description"], tiff.pages[0].description, (tmp_path / "a.npy.json").read_text()]
    for text in texts:
        assert json.loads(text).items() >= {"weights_sha256": "abc123", "lag": 1, "cnr": None}.items()
    assert ">1 mm<" in (tmp_path / "a.svg").read_text(encoding="utf-8")
    assert b"abc123" in (tmp_path / "a.pdf").read_bytes()


def test_scale_bars_are_round():
    assert scale_bar(64, None) == (20, "20 px")
    assert scale_bar(128, 12.5) == (40, "500 µm")


def test_a_name_taken_during_the_work_is_not_overwritten(tmp_path):
    path = tmp_path / "a.txt"
    with pytest.raises(LabgiError), new_file(path) as partial:
        partial.write_text("new")
        path.write_text("old")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_text_in_a_table_is_never_a_formula(tmp_path):
    write_csv(tmp_path / "a.csv", ["name", "lag"], [["=1+1", -1]])
    assert list(csv.reader((tmp_path / "a.csv").read_text().splitlines()))[1] == ["'=1+1", "-1"]


def test_a_file_that_a_reader_holds_for_a_moment_is_replaced(tmp_path, sharing_violations):
    (tmp_path / "a.csv").write_text("old")
    sharing_violations(3)
    write_csv(tmp_path / "a.csv", ["new"], [], overwrite=True)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["new\n"]


@pytest.mark.parametrize("old", [[], ["old"]])
def test_a_file_that_stays_held_is_left_as_it_was(tmp_path, sharing_violations, old):
    for text in old:
        (tmp_path / "a.csv").write_text(text)
    sharing_violations(1000)
    with pytest.raises(LabgiError, match="Close any program that has it open"):
        write_csv(tmp_path / "a.csv", ["new"], [], overwrite=bool(old))
    assert [file.read_text() for file in tmp_path.iterdir()] == old


def test_a_new_file_has_no_name_until_its_contents_are_on_disk(tmp_path, monkeypatch):
    path, seen = tmp_path / "result.txt", []
    monkeypatch.setattr("os.fsync", lambda _: seen.append(path.read_text() if path.exists() else None))
    with new_file(path) as partial:
        partial.write_text("whole")
    assert seen[0] is None and "" not in seen and path.read_text() == "whole"

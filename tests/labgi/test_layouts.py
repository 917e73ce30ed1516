"""One measurement, written in the many ways that labs write it."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.linalg
import scipy.ndimage
import tifffile
from PIL import Image

import labgi
from labgi import LabgiError, load_measurement


def scene(rng, shape):
    """A textured picture, or a few boxes cut in a sheet."""
    if rng.random() < 0.5:
        layers = sum(w * scipy.ndimage.gaussian_filter(rng.normal(size=shape), w) for w in (1, 2, 4))
        return (layers - layers.min()) / np.ptp(layers)
    sheet = np.zeros(shape)
    for _ in range(rng.integers(2, 5)):
        (top, left), (height, width) = rng.integers(0, np.array(shape) - 3), rng.integers(3, 9, 2)
        sheet[top : top + height, left : left + width] = 1
    return sheet


def functions(recipe, shape):
    """Each recipe's patterns from −1 to 1, made without labgi."""
    natural = scipy.linalg.hadamard(shape[0] * shape[1])
    if recipe == "hadamard:natural":
        return natural
    if recipe == "randint:7":
        return 2 * np.random.RandomState(7).randint(0, 2, (384, natural.shape[1])) - 1
    if recipe == "hadamard:walsh":
        return natural[np.argsort((np.diff(natural) != 0).sum(1))]
    pictures = natural.reshape(-1, *shape)
    down, across = (np.diff(pictures[:, :, 0]) != 0).sum(1), (np.diff(pictures[:, 0]) != 0).sum(1)
    return natural[np.lexsort((np.where((down + across) % 2, down, across), down + across))]


def written(seed):
    """Write a file in a random layout. Give its options, and the pattern of each of its readings."""
    rng = np.random.default_rng(seed)

    def one_of(*choices):
        return choices[rng.integers(len(choices))]

    recipe = one_of(*["hadamard:natural", "hadamard:walsh", "hadamard:zigzag"] * 3, "randint:7")
    shape = one_of((16, 16), (16, 16), (32, 32), (16, 32)) if recipe.startswith("h") else (16, 16)
    picture, rows = scene(rng, shape), functions(recipe, shape)
    is_whole = recipe == "hadamard:natural" or rng.random() < 0.7
    numbers = np.arange(len(rows) // (1 if is_whole else one_of(2, 4)))
    shuffled = recipe.startswith("h") and rng.random() < 0.15
    numbers = rng.permutation(numbers) if shuffled else numbers
    pairs, loops = one_of(None, None, "alternating", "halves", "columns"), one_of(1, 1, 1, 2, one_of(3, 4))
    signs = np.ones(len(numbers))
    if pairs:
        axis = 0 if pairs == "halves" else 1
        numbers, signs = np.stack([numbers, numbers], axis).ravel(), np.stack([signs, -signs], axis).ravel()
    numbers, signs = np.tile(numbers, loops), np.tile(signs, loops)
    patterns = rows[numbers] * signs[:, None]
    light = (patterns > 0 if pairs or rng.random() < 0.5 else patterns) @ picture.ravel()
    readings = one_of(1, 0.01, 40) * (light + one_of(0, 30) + rng.normal(0, one_of(0, 0.05, 0.3), len(light)))

    width = 2 if pairs == "columns" else 1
    count, columns = len(readings) // width, {}
    if counter := one_of(None, "measurement_id", "time (s)"):
        columns[counter] = np.arange(1, count + 1) if "id" in counter else np.arange(count) / 50
    if shuffled:
        columns["row"] = numbers[::width] + one_of(0, 1)
    names = ("on", "off") if width == 2 else (one_of("V", "mean_adc", "bucket"),)
    columns |= dict(zip(names, readings.reshape(count, width).T, strict=True))
    if rng.random() < 0.3:
        columns[one_of("y", "B", "signal_temperature")] = rng.normal(20, 1, count)
    separator = one_of(",", ";", "\t")
    cells = [[f"{value:.7g}" for value in row] for row in zip(*columns.values(), strict=True)]
    lost, harm = int(rng.integers(1, count - 1)), one_of(None, None, "cell", "row")
    kept = np.ones(len(readings), bool)
    if harm == "cell" or (harm == "row" and shuffled):
        cells[lost][list(columns).index(names[0])], kept[lost * width] = one_of("", "OVLD", "nan"), False
    elif harm == "row":
        cells[lost], kept[lost * width : (lost + 1) * width] = None if counter else [], False
    lines = [separator.join(row) for row in [list(columns), *cells] if row is not None]
    Path("b.csv").write_text("\n".join(lines) + "\n")
    is_told = not is_whole or shape[0] != shape[1] or recipe == "randint:7" or rng.random() < 0.5
    story = f"{recipe} {shape} {is_whole=} {shuffled=} {pairs=} {loops=} {harm=} {is_told=} {lines[0]}"
    return {"patterns": recipe, "shape": shape if is_told else None}, patterns[kept], readings[kept], story


def outcome(seed):
    options, patterns, readings, story = written(seed)
    try:
        found = load_measurement("b.csv", **options)
    except LabgiError as error:
        assert "--" in str(error), f"{story}: {error}"
        return f"refused: {story}: {error}"
    assert found.buckets.ndim == 1, f"{story}: {found.origin['layout']}"
    assert "order" not in [notice.code for notice in found.notices], story
    read = np.isfinite(found.buckets)
    shown = found.patterns[:][read].reshape(read.sum(), -1) > 0
    assert np.array_equal(shown, patterns > 0), f"{story}: {found.origin['layout']}"
    np.testing.assert_allclose(found.buckets[read], readings, 1e-6)
    return "right"


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_random_layout_gives_each_reading_its_own_pattern_or_is_refused():
    outcomes = [outcome(seed) for seed in range(30)]
    assert outcomes.count("right") >= 29, outcomes


RNG = np.random.default_rng(5)
PICTURE = scene(np.random.default_rng(2), (16, 16))
NATURAL = scipy.linalg.hadamard(256)
WALSH = scipy.linalg.hadamard(16)[np.argsort((np.diff(scipy.linalg.hadamard(16)) != 0).sum(1))]


def spectrum(picture=PICTURE):
    return NATURAL @ picture.ravel() + RNG.normal(0, 0.02, 256)


def table(header, *columns):
    np.savetxt("b.csv", np.transpose(columns), "%.7g", ",", header=header, comments="")
    return "b.csv"


def assert_gives(found, picture=PICTURE):
    """By least squares, with an offset, on the patterns as they were read."""
    system = np.asarray(found.patterns, float).reshape(len(found), -1)
    images = np.linalg.lstsq(system, found.buckets)[0].T.reshape(picture.shape)
    assert np.corrcoef(images.ravel(), picture.ravel())[0, 1] > 0.99


@pytest.mark.parametrize("order", ["natural", "walsh"])
@pytest.mark.parametrize("half", [slice(16), slice(16, None)])
def test_an_object_in_one_half_is_not_taken_for_pairs_or_loops(order, half):
    picture = np.zeros((32, 32))
    picture[half, :16] = PICTURE
    readings = functions(f"hadamard:{order}", (32, 32)) @ picture.ravel()
    assert_gives(load_measurement(table("V", readings), f"hadamard:{order}", shape=(32, 32)), picture)


def test_pairs_are_found_under_a_flickering_lamp_and_a_lag():
    light = np.stack([NATURAL > 0, NATURAL < 0], 1).reshape(512, -1) @ PICTURE.ravel()
    readings = np.roll(light, 1) + 8 * np.sin(np.arange(512) / 18)
    layout = load_measurement(table("V", readings), "hadamard:natural").origin["layout"]
    assert (layout["pair_order"], layout["shape"]) == ("alternating", (16, 16))


@pytest.mark.parametrize("suffix", ["txt", "npy"])
def test_a_table_of_coefficients(suffix):
    for order, rows in [("sequency", WALSH), ("natural", scipy.linalg.hadamard(16))]:
        (np.save if suffix == "npy" else np.savetxt)(f"b.{suffix}", rows @ PICTURE @ rows.T)
        assert_gives(load_measurement(f"b.{suffix}", f"hadamard:{order}"))


def test_an_order_is_found_if_none_is_named_and_a_wrong_one_is_named(cli):
    path = table("V", (WALSH @ PICTURE @ WALSH.T).ravel())
    run = cli("reconstruct", path, "--patterns", "hadamard:walsh", "-o", "a.png")
    assert "order hadamard:walsh-2d far better" in run.err
    assert_gives(load_measurement(table("V", spectrum()), "hadamard"))


@pytest.mark.parametrize("steps", [3, 4])
def test_a_fourier_recipe_is_the_operator_and_its_steps_are_found(steps):
    patterns = labgi.fourier((16, 16), steps)
    found = load_measurement(
        table("V", np.tensordot(patterns[:], PICTURE) + 3), "fourier", shots=slice(0, 60)
    )
    assert isinstance(found.patterns, type(patterns))
    np.testing.assert_array_equal(found.patterns, patterns[:60])


def test_a_scan_follows_its_coordinates():
    y, x = np.divmod(np.arange(192), 16)
    x = np.where(y % 2, 15 - x, x)
    assert_gives(
        load_measurement(table("x (mm),y (mm),V", x / 10, y / 10, PICTURE[y, x]), "raster"), PICTURE[:12]
    )


def test_a_recipe_in_column_major_order():
    path = table("V", spectrum(PICTURE.T))
    assert_gives(load_measurement(path, "hadamard:natural", column_major=True))


def test_columns_that_all_hold_an_image():
    colours = np.stack([PICTURE, PICTURE[::-1], PICTURE.T])
    one, other, third = map(spectrum, colours)
    assert_gives(load_measurement(table("B,G,R", third, other, one), "hadamard:natural"), colours)
    assert_gives(load_measurement(table("532 nm,633 nm", one, other), "hadamard:natural"), colours[:2])
    assert_gives(load_measurement(table("left,bucket", other, one), "hadamard:natural"))
    assert_gives(load_measurement(table("adc,voltage", 400 * one, one), "hadamard:natural"))
    with pytest.raises(LabgiError, match=r"--channels\. Choose with --column: left, right"):
        load_measurement(table("left,right", one, other), "hadamard:natural")
    assert_gives(load_measurement("b.csv", "hadamard:natural", channels=True), colours[:2])


@pytest.mark.parametrize("turn", [np.asarray, np.transpose])
def test_a_matrix_of_buckets_is_saved_as_a_stack(cli, turn):
    cube = PICTURE * np.linspace(0.2, 1, 32)[:, None, None] + PICTURE.T * np.linspace(1, 0, 32)[:, None, None]
    np.save("b.npy", turn(np.array([spectrum(band) for band in cube])))
    for name in ("a.tif", "a.png"):
        assert cli("reconstruct", "b.npy", "--patterns", "hadamard:natural", "-o", name).status == 0
    assert np.corrcoef(tifffile.imread("a.tif").ravel(), cube.ravel())[0, 1] > 0.99
    assert Image.open("a.png").mode == "L"


def test_three_channels_make_a_colour_picture(cli):
    path = table("R,G,B", spectrum(), spectrum(PICTURE.T), RNG.normal(0, 0.02, 256))
    assert cli("reconstruct", path, "--patterns", "hadamard:natural", "-o", "a.png").status == 0
    red, _, blue = np.moveaxis(np.asarray(Image.open("a.png")), -1, 0)
    assert np.corrcoef(red.ravel(), PICTURE.ravel())[0, 1] > 0.99 and blue.max() < 10


@pytest.mark.parametrize(
    ("header", "by_columns"), [(b"MATLAB 5.0 MAT-file, Platform", True), (b"MATLAB", False)]
)
def test_square_flattened_patterns_are_read_as_their_writer_flattens(header, by_columns):
    patterns = RNG.random((300, 16, 16))
    flat = (patterns.mT if by_columns else patterns).reshape(300, -1)
    scipy.io.savemat("run.mat", {"A": flat, "y": np.tensordot(patterns, PICTURE)})
    Path("run.mat").write_bytes(header + Path("run.mat").read_bytes()[len(header) :])
    assert_gives(load_measurement("run.mat"))


@pytest.mark.parametrize("names", [[f"t{n / 4:g}" for n in range(20)], [f"run1.{n}" for n in range(1, 21)]])
def test_frames_named_by_times_or_by_two_counts_keep_their_order(names):
    Path("frames").mkdir()
    for number, name in enumerate(names):
        Image.fromarray(np.full((4, 4), number, np.uint8)).save(f"frames/{name}.png")
    assert load_measurement(table("V", RNG.random(20)), "frames").patterns[:, 0, 0].tolist() == list(
        range(20)
    )


def test_overwriting_never_replaces_a_frame_or_another_input(cli):
    Path("frames").mkdir()
    for number in range(20):
        Image.fromarray(RNG.integers(0, 256, (4, 4), np.uint8)).save(f"frames/{number}.png")
    frame, arguments = Path("frames/3.png").read_bytes(), ["--patterns", "frames", "--overwrite", "-o"]
    assert (
        "replace its input" in cli("reconstruct", table("V", RNG.random(20)), *arguments, "frames/3.png").err
    )
    assert Path("frames/3.png").read_bytes() == frame
    assert [cli("reconstruct", "b.csv", *arguments, "frames/image.png").status for _ in range(2)] == [0, 0]


@pytest.mark.parametrize(
    ("recipe", "side", "cause"),
    [("rand:1", 8000, "2048×2048"), ("hadamard:natural", 8192, "2048×2048"), ("rand:1", 2048, "GiB")],
)
def test_an_oversized_recipe_is_refused_before_it_is_computed(recipe, side, cause):
    path = table("V", RNG.random(300))
    tracemalloc.start()
    try:
        with pytest.raises(LabgiError, match=cause):
            load_measurement(path, recipe, shape=(side, side))
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()

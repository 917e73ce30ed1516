import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.linalg
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from labgi import LabgiError
from labgi.data.stacks import Stack
from labgi.files import layout
from labgi.files.importing import load_measurement

RNG = np.random.default_rng(1)
PATTERNS = RNG.integers(0, 256, (40, 6, 9), dtype=np.uint8)
OBJECT = RNG.random((6, 9))
BUCKETS = (PATTERNS * OBJECT).sum((1, 2))
LAST = np.moveaxis(PATTERNS, 0, -1)


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("patterns.npy", PATTERNS)
    np.savetxt("buckets.txt", BUCKETS)


def check(measurement, patterns=PATTERNS, buckets=BUCKETS):
    np.testing.assert_array_equal(measurement.patterns[:], patterns)
    np.testing.assert_array_equal(measurement.patterns[7:12], patterns[7:12])
    np.testing.assert_allclose(measurement.buckets, buckets)


def hdf5(path, **arrays):
    with h5py.File(path, "w") as file:
        for name, values in arrays.items():
            file.create_dataset(f"run/{name}", data=values, compression="gzip")


def mat73(path, **arrays):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, values in arrays.items():
            file[name] = np.atleast_2d(values).T
            file[name].attrs["MATLAB_class"] = np.bytes_("double")


def folder(path, frames, name="{}.png"):
    path.mkdir(exist_ok=True)
    for number, frame in enumerate(frames, 1):
        Image.fromarray(frame).save(path / name.format(number))
    return path


CONTAINERS = {
    "a.npz": np.savez_compressed,
    "a.h5": hdf5,
    "v73.mat": mat73,
    "v5.mat": lambda path, **arrays: scipy.io.savemat(path, arrays),
    "struct.mat": lambda path, **arrays: scipy.io.savemat(path, {"run": arrays}),
}


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("patterns", [PATTERNS, LAST, PATTERNS[..., None]], ids=["first", "last", "keras"])
@pytest.mark.parametrize("name", CONTAINERS)
def test_one_file_with_everything(name, patterns, lazy, monkeypatch):
    if lazy:
        monkeypatch.setattr(layout, "IN_MEMORY_BYTES", 0)
    CONTAINERS[name](name, patterns=patterns, measurements=BUCKETS, truth=OBJECT, t=np.arange(40.0))
    check(load_measurement(name))


def test_names_do_not_matter_where_only_one_reading_fits():
    np.savez("a.npz", PATTERNS, BUCKETS[None], OBJECT, 3.0)
    check(load_measurement("a.npz"))


def test_several_stacks_are_named():
    np.savez("a.npz", a=PATTERNS, b=PATTERNS[::-1], y=BUCKETS)
    with pytest.raises(LabgiError, match="--variable: a, b"):
        load_measurement("a.npz")
    check(load_measurement("a.npz", variable="a"))


@pytest.mark.parametrize("suffix", ["npy", "csv"])
@pytest.mark.parametrize("transposed", [False, True])
def test_flattened_patterns_need_a_shape_unless_square(suffix, transposed):
    flat = PATTERNS.reshape(40, -1).T if transposed else PATTERNS.reshape(40, -1)
    np.save("flat.npy", flat)
    np.savetxt("flat.csv", flat, "%d", ",")
    with pytest.raises(LabgiError, match="--shape: 6x9, 9x6"):
        load_measurement("buckets.txt", f"flat.{suffix}")
    check(load_measurement("buckets.txt", f"flat.{suffix}", shape=(6, 9)))
    check(load_measurement("buckets.txt", f"flat.{suffix}", shape=(9, 6), column_major=True), PATTERNS.mT)


def test_a_cube_is_not_guessed():
    cube = RNG.random((40, 40, 40))
    np.save("cube.npy", cube)
    with pytest.raises(LabgiError, match="--shot-axis: first, last"):
        load_measurement("buckets.txt", "cube.npy")
    check(load_measurement("buckets.txt", "cube.npy", shot_axis="last"), np.moveaxis(cube, 2, 0))


def test_a_folder_is_read_in_numerical_order_and_a_hole_is_reported(tmp_path):
    frames = folder(tmp_path / "frames", PATTERNS)
    Image.fromarray(PATTERNS[0]).save(frames / "dark.png")
    (frames / "._1.png").write_text("what macOS leaves behind")
    check(load_measurement("buckets.txt", frames))
    (frames / "17.png").unlink()
    with pytest.raises(LabgiError, match=r"between 16\.png and 18\.png"):
        load_measurement("buckets.txt", frames, trim=True)


@pytest.mark.parametrize(
    "how", [{}, {"compression": "lzw"}, {"imagej": True, "truncate": True}, {"byteorder": ">"}]
)
def test_tiff_stacks(how):
    tifffile.imwrite("stack.tif", PATTERNS, **how)
    check(load_measurement("buckets.txt", "stack.tif"))
    Path("stack.tif").write_bytes(Path("stack.tif").read_bytes()[:1500])
    with pytest.raises(LabgiError):
        load_measurement("buckets.txt", "stack.tif")


def test_an_object_camera_is_cropped_and_summed(tmp_path):
    seen = RNG.integers(0, 256, (40, 8, 8), dtype=np.uint8)
    tifffile.imwrite("object.tif", seen)
    np.savez("both.npz", reference=PATTERNS, object_arm=seen)
    folder(folder(tmp_path / "both", seen, "obj_{:03}.png"), PATTERNS, "ref_{:03}.png")
    for paths in (["object.tif", "patterns.npy"], ["both.npz"], ["both"]):
        found = load_measurement(*paths, bucket_region=(1, 2, 3, 4))
        check(found, buckets=seen[:, 1:4, 2:6].sum((1, 2)))


def test_inverse_pairs_are_found_from_their_constant_sum():
    inverse = ((255 - PATTERNS) * OBJECT).sum((1, 2))
    np.savetxt("pairs.txt", np.column_stack([BUCKETS, inverse]).ravel())
    check(load_measurement("pairs.txt", "patterns.npy"), buckets=BUCKETS - inverse)
    np.save("both.npy", np.stack([PATTERNS, 255 - PATTERNS], 1).reshape(80, 6, 9))
    check(load_measurement("pairs.txt", "both.npy", pairs=True), 2.0 * PATTERNS - 255, BUCKETS - inverse)


@pytest.mark.parametrize("count", [39, 41, 80, 400])
def test_unexplained_counts_are_an_error(count):
    np.savetxt("other.txt", RNG.random(count))
    with pytest.raises(LabgiError, match=f"40 patterns but {count} buckets"):
        load_measurement("other.txt", "patterns.npy")
    assert len(load_measurement("other.txt", "patterns.npy", trim=True)) == min(count, 40)


def test_raw_traces():
    trace = np.repeat(BUCKETS, 20)
    trace[20::20] = (BUCKETS[1:] + BUCKETS[:-1]) / 2  # still settling
    np.savetxt("even.txt", trace)
    check(load_measurement("even.txt", "patterns.npy"))

    time = np.arange(-33, 600) / 12.5
    inside = (time >= 0) & (time < 40)
    signal = np.where(inside, BUCKETS[np.clip(time.astype(int), 0, 39)], 0)
    sync = 5.0 * (inside & (time % 1 < 0.3)) + RNG.normal(0, 0.2, len(time))
    np.savetxt(
        "scope.csv", np.column_stack([time, signal, sync]), delimiter=",", header="Time,CH1,CH2", comments=""
    )
    check(load_measurement("scope.csv", "patterns.npy", column="CH1", sync="CH2"))
    timed = load_measurement(
        "scope.csv", "patterns.npy", column="CH1", samples_per_pattern=12.5, first_sample=33
    )
    np.testing.assert_allclose(timed.buckets, BUCKETS)


def test_named_bases():
    matrix = scipy.linalg.hadamard(64)
    scene = RNG.random(64)
    np.savetxt("basis.txt", matrix @ scene)
    check(load_measurement("basis.txt", "hadamard:natural"), matrix.reshape(64, 8, 8), matrix @ scene)
    walsh = load_measurement("basis.txt", "hadamard:walsh").patterns[:].reshape(64, 64)
    assert (np.diff(walsh) != 0).sum(1).tolist() == list(range(64))
    np.savetxt("pairs.txt", np.column_stack([(matrix > 0) @ scene, (matrix < 0) @ scene]).ravel())
    check(load_measurement("pairs.txt", "hadamard:natural"), matrix.reshape(64, 8, 8), matrix @ scene)
    with pytest.raises(LabgiError, match="hadamard:natural"):
        load_measurement("basis.txt", "hadamard")


def test_numpy_seeds():
    legacy = np.random.RandomState(42).randint(0, 2, (40, 5, 7))
    check(load_measurement("buckets.txt", "randint:42", shape=(5, 7)), legacy)
    modern = np.random.default_rng(3).integers(0, 2, (40, 5, 7))
    check(load_measurement("buckets.txt", "integers:3", shape=(5, 7)), modern)


def test_absurd_and_unwritten_arrays_are_refused():
    header = {"descr": "<f8", "fortran_order": False, "shape": (40, 10**6, 10**6)}
    with Path("huge.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
    with zipfile.ZipFile("huge.npz", "w") as archive:
        archive.write("huge.npy")
    with h5py.File("huge.h5", "w") as file:
        file.create_dataset("patterns", header["shape"], "f8", chunks=(1, 64, 64))
    with h5py.File("half.h5", "w") as file:
        file.create_dataset("patterns", PATTERNS.shape, "u1", chunks=(1, 6, 9))[:20] = PATTERNS[:20]
    causes = {"huge.npy": "cut short", "huge.npz": "GiB", "huge.h5": "only part", "half.h5": "only part"}
    for name, cause in causes.items():
        with pytest.raises(LabgiError, match=cause):
            load_measurement("buckets.txt", name)


def test_pickled_arrays_are_never_loaded():
    np.save("objects.npy", np.array([{"a": 1}] * 40))
    with pytest.raises(LabgiError, match="objects"):
        load_measurement("objects.npy", "patterns.npy")


@given(key=st.one_of(st.slices(40), st.integers(-40, 39), st.lists(st.integers(-40, 39), min_size=1)))
def test_a_stack_indexes_as_an_array_does(key):
    stack = Stack.of(PATTERNS)
    np.testing.assert_array_equal(stack[key], PATTERNS[key], strict=True)
    np.testing.assert_array_equal(stack[key, 1:3, 4], PATTERNS[key][..., 1:3, 4], strict=True)


@pytest.mark.parametrize("compression", [None, "lzw"])
def test_a_tiff_with_its_shots_last_is_read_only_when_told(compression):
    tifffile.imwrite("stack.tif", LAST, compression=compression)
    with pytest.raises(LabgiError, match="6 patterns"):
        load_measurement("buckets.txt", "stack.tif")
    check(load_measurement("buckets.txt", "stack.tif", shot_axis="last"))

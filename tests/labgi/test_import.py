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

from labgi import LabgiError, load_measurement
from labgi.data.stacks import Stack
from labgi.files import stored

RNG = np.random.default_rng(1)
PATTERNS = RNG.integers(0, 256, (40, 6, 9), dtype=np.uint8)
OBJECT = np.exp(-(np.hypot(*np.ogrid[-2:4, -5:4]) ** 2) / 12)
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
        monkeypatch.setattr(stored, "IN_MEMORY_BYTES", 0)
    CONTAINERS[name](name, patterns=patterns, measurements=BUCKETS, truth=OBJECT, t=np.arange(40.0))
    check(load_measurement(name))


@pytest.mark.parametrize("version", [5, 7.3])
def test_cell_arrays_of_patterns_and_of_readings(version):
    readings = [
        np.zeros((0, 0)) if number == 7 else np.array([[value]]) for number, value in enumerate(BUCKETS)
    ]
    cells = {"masks": list(PATTERNS), "y": readings}
    if version == 5:
        scipy.io.savemat("a.mat", {name: np.fromiter(each, object) for name, each in cells.items()})
    else:
        with h5py.File("a.mat", "w", userblock_size=512) as file:
            for name, each in cells.items():
                file.create_dataset(name, (40, 1), h5py.ref_dtype).attrs["MATLAB_class"] = np.bytes_("cell")
                for number, value in enumerate(each):
                    cell = file.create_dataset(
                        f"#refs#/{name}{number}", data=value.T if value.size else [0, 0]
                    )
                    cell.attrs.update({} if value.size else {"MATLAB_empty": 1})
                    file[name][number, 0] = cell.ref
    check(load_measurement("a.mat"), buckets=np.where(np.arange(40) == 7, np.nan, BUCKETS))


def test_a_mat_file_that_also_holds_an_object(shared_data):
    path = shared_data / "ghost" / "Jaszczak_Haar_4_128x128.mat"
    found = load_measurement(path, "raster", column="W")
    np.testing.assert_array_equal(found.buckets.reshape(128, 128), scipy.io.loadmat(path)["W"])


def test_a_measured_matrix_of_buckets_under_patterns_that_matlab_flattened(shared_data):
    buckets, patterns = (
        shared_data / "ghost" / f"{name}.mat" for name in ("cameraman_cs_meas_0_10", "phi_0_10_1089")
    )
    phi = scipy.io.loadmat(patterns)["phi"].reshape(109, 33, 33).mT
    check(load_measurement(buckets, patterns), phi, scipy.io.loadmat(buckets)["cs_meas_0_10"].T)


def test_names_do_not_matter_where_only_one_reading_fits():
    np.savez("a.npz", PATTERNS, BUCKETS[None], OBJECT, 3.0)
    check(load_measurement("a.npz"))


def test_of_several_stacks_the_one_that_gives_an_image_is_taken():
    np.savez("a.npz", patterns=PATTERNS[::-1], b=PATTERNS, y=BUCKETS)
    check(load_measurement("a.npz"))
    np.savez("a.npz", a=PATTERNS, b=PATTERNS[::-1], y=RNG.random(40))
    with pytest.raises(LabgiError, match="--variable: a, b"):
        load_measurement("a.npz")
    np.testing.assert_array_equal(load_measurement("a.npz", variable="b").patterns, PATTERNS[::-1])


@pytest.mark.parametrize("suffix", ["npy", "csv"])
@pytest.mark.parametrize("transposed", [False, True])
def test_the_image_gives_the_shape_of_flattened_patterns(suffix, transposed):
    flat = PATTERNS.reshape(40, -1).T if transposed else PATTERNS.reshape(40, -1)
    np.save("flat.npy", flat)
    np.savetxt("flat.csv", flat, "%d", ",")
    check(load_measurement("buckets.txt", f"flat.{suffix}"))
    check(load_measurement("buckets.txt", f"flat.{suffix}", shape=(9, 6)), PATTERNS.mT)
    assert (
        load_measurement("buckets.txt", f"flat.{suffix}", shape=(9, 6), column_major=False).patterns[1, 1, 0]
        == (PATTERNS[1, 0, 6])
    )
    np.savetxt("dark.txt", RNG.random(40))
    with pytest.raises(LabgiError, match="--shape: 6x9, 9x6"):
        load_measurement("dark.txt", f"flat.{suffix}")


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


def test_inverse_pairs_keep_both_readings():
    inverse = ((255 - PATTERNS) * OBJECT).sum((1, 2))
    np.savetxt("pairs.txt", np.column_stack([BUCKETS, inverse]).ravel())
    both = np.stack([PATTERNS, 255 - PATTERNS], 1).reshape(80, 6, 9)
    np.save("both.npy", both)
    np.savez("two.npz", neg=255 - PATTERNS, pos=PATTERNS)
    for patterns, pairs in [("patterns.npy", None), ("both.npy", True), ("two.npz", None)]:
        check(load_measurement("pairs.txt", patterns, pairs=pairs), both, np.loadtxt("pairs.txt"))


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
    masks = np.stack([matrix > 0, matrix < 0], 1).reshape(128, 8, 8)
    check(load_measurement("pairs.txt", "hadamard:natural"), masks, np.loadtxt("pairs.txt"))
    with pytest.raises(LabgiError, match="hadamard:natural"):
        load_measurement("basis.txt", "hadamard:usual")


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

"""Importing tables and stacks, beside the usual one-line readers."""

import tempfile
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import tifffile
from scipy import ndimage

import labgi
from benchmarks.measure import command, seconds, table
from labgi import LabgiError
from labgi.files.formats import open_arrays
from labgi.ghost.loading import load_measurement

Row = tuple[object, ...]
RNG = np.random.default_rng(0)


def tables(folder: Path) -> Iterator[Row]:
    for rows in (4000, 1_000_000):
        path, values = folder / "table.csv", np.column_stack([np.arange(rows), RNG.normal(size=(rows, 2))])
        np.savetxt(path, values, "%.7g", ",", header="index,bucket,monitor", comments="")
        german = folder / "german.csv"
        german.write_text(path.read_text().replace(",", ";").replace(".", ","))
        for name, file, options in (("1.5,2.5", path, {}), ("1,5;2,5", german, {"sep": ";", "decimal": ","})):
            readers = (partial(open_arrays, file), partial(pd.read_csv, file, **options))
            yield f"{rows:,} rows like {name}", *(1e3 * seconds(reader, 0.3) for reader in readers)


def layouts(folder: Path) -> Iterator[Row]:
    """Pairs in two columns beside an index, with neither the pairs nor the shape named."""
    for side in (16, 128, 1024):
        scene = ndimage.gaussian_filter(RNG.random((side, side)), side / 16)
        pairs = labgi.hadamard((side, side), "natural", pairs=True).forward(scene).reshape(-1, 2)
        path, rows = folder / "pairs.csv", np.column_stack([np.arange(len(pairs)), pairs])
        np.savetxt(path, rows, "%.9g", ",", header="index,on,off", comments="")
        found = load_measurement(path, "hadamard:natural")
        assert found.origin["layout"]["pair_order"] == "columns"
        readers = (partial(load_measurement, path, "hadamard:natural"), partial(open_arrays, path))
        yield f"{side}×{side}", *(1e3 * seconds(reader, 0.3) for reader in readers)


def stacks(folder: Path) -> Iterator[Row]:
    for shots in (500, 10_000):
        patterns = RNG.integers(0, 4096, (shots, 128, 128), dtype=np.uint16)
        np.savetxt(folder / "buckets.txt", patterns[:, 40:90, 60:64].sum((1, 2)))
        np.save(folder / "a.npy", patterns)
        tifffile.imwrite(folder / "a.tif", patterns)
        with h5py.File(folder / "a.h5", "w") as file:
            file["patterns"] = patterns
        for name, peer in (("a.npy", np.load), ("a.tif", tifffile.imread), ("a.h5", _read_hdf5)):
            files = (folder / "buckets.txt", folder / name)
            ours = seconds(partial(_read_all, *files), 0.3)
            theirs = seconds(partial(peer, folder / name), 0.3)
            whole = command(
                "reconstruct",
                files[0],
                "--patterns",
                files[1],
                "--method",
                "dgi",
                "-o",
                folder / "out.png",
                "--overwrite",
            )
            yield f"{shots:,} shots, {name[2:]}", 1e3 * ours, 1e3 * theirs, whole[0], round(whole[1])


def _read_all(buckets: Path, patterns: Path) -> None:
    for _ in load_measurement(buckets, patterns).patterns.blocks():
        pass


def _read_hdf5(path: Path) -> object:
    with h5py.File(path) as file:
        return file["patterns"][:]


def absurd(folder: Path) -> Iterator[Row]:
    with h5py.File(folder / "huge.h5", "w") as file:
        file.create_dataset("patterns", (10_000, 10**6, 10**6), "f8", chunks=(1, 64, 64))

    def refuse() -> None:
        with suppress(LabgiError):
            load_measurement(folder / "buckets.txt", folder / "huge.h5")
            raise AssertionError("it was not refused")

    yield "HDF5 that declares 80 PB", 1e3 * seconds(refuse, 0.1)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        table("Tables", ["File", "labgi (ms)", "pandas, told the layout (ms)"], tables(folder))
        table("Finding a layout", ["Basis", "In all (ms)", "Reading the file (ms)"], layouts(folder))
        header = ["Stack of 128×128", "labgi (ms)", "Its library, whole (ms)", "Command, dgi (s)", "Peak MB"]
        table("Stacks", header, stacks(folder))
        table("Refusal", ["File", "ms"], absurd(folder))


if __name__ == "__main__":
    main()

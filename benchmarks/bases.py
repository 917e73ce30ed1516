"""Hadamard and Fourier patterns through the API and the command line, beside a plain fast transform.

python -m benchmarks.bases [partial | whole]...

With LABGI_PEERS_PYTHON set, as for `benchmarks.ghost`, `partial` also runs spyrit's and deepinv's operators.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

import labgi
from benchmarks.measure import command, seconds, table
from benchmarks.protocols import Array, bench_objects
from labgi_models.scoring import fitted, score

PARTS = ((128, 4096), (256, 2048), (256, 16384))


def _photograph(side: int) -> Array:
    return bench_objects(4, side)[3]


def _db(image: Array, truth: Array) -> float:
    return score(fitted(image, truth), truth).psnr


def part() -> None:
    """A part of a basis, without noise."""

    def rows() -> Iterator[tuple[object, ...]]:
        for side, count in PARTS:
            truth, shape = _photograph(side), (side, side)
            for name, patterns in {
                "sequency": labgi.hadamard(shape, "sequency", count),
                "cake-cutting": labgi.hadamard(shape, count=count),
                "Fourier": labgi.fourier(shape, count=count // 4),
            }.items():
                buckets = patterns.forward(truth)
                lazy, plain = (
                    partial(labgi.reconstruct, patterns, buckets),
                    partial(patterns.adjoint, buckets - buckets[4:].mean()),
                )
                array = partial(labgi.reconstruct, patterns[:], buckets) if side == 128 else None
                times = (round(1e3 * seconds(run), 1) if run else "" for run in (lazy, array, plain))
                scores = (_db(labgi.reconstruct(patterns, buckets, m).values, truth) for m in ("auto", "lsq"))
                yield f"{count} of {side}², {name}", *times, *scores

    table(
        "ms, and fitted PSNR",
        ("patterns", "operator", "array", "fast transform", "`auto`", "plain inverse"),
        rows(),
    )
    if python := os.environ.get("LABGI_PEERS_PYTHON"):
        with tempfile.TemporaryDirectory() as folder:
            for side, count in PARTS:
                np.save(path := Path(folder, "truth.npy"), _photograph(side).astype(np.float32))
                subprocess.run(
                    [python, "-P", Path(__file__).with_name("basis_peers.py"), path, str(count)], check=True
                )


def whole() -> None:
    """The whole Hadamard basis, without noise and with noise at 10 dB."""

    def rows() -> Iterator[tuple[object, ...]]:
        for side in (256, 512, 1024):
            truth, patterns = _photograph(side), labgi.hadamard((side, side))
            light = patterns.forward(truth)
            for snr_db in (np.inf, 10):
                noise = (
                    light[1:].std() * 10 ** (-snr_db / 20) * np.random.default_rng(0).normal(size=len(light))
                )
                run = partial(labgi.reconstruct, patterns, light + noise)
                with tempfile.TemporaryDirectory() as folder:
                    np.save(path := Path(folder, "buckets.npy"), light + noise)
                    shell = command(
                        "reconstruct",
                        path,
                        "--patterns",
                        "hadamard:cake-cutting",
                        "-o",
                        Path(folder, "image.tif"),
                    )
                plain = partial(patterns.adjoint, light + noise)
                yield (
                    f"{side}², {snr_db}",
                    *(1e3 * seconds(each, 0.5) for each in (run, plain)),
                    *shell,
                    _db(run().values, truth),
                    _db(plain(), truth),
                )

    header = (
        "size, noise dB",
        "API ms",
        "fast transform ms",
        "command s",
        "its MB",
        "`auto` dB",
        "plain inverse dB",
    )
    table("A whole Hadamard basis", header, rows())


def main(names: Sequence[str] = ()) -> None:
    """Print the chosen tables."""
    parts = {"partial": part, "whole": whole}
    for name in names or parts:
        parts[name]()


if __name__ == "__main__":
    main(sys.argv[1:])

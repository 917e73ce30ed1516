"""The speed of ghost imaging through the API and the command line.

python -m benchmarks.ghost [peers | batches | correlation | sizes | motion]...

`peers` needs LABGI_PEERS_PYTHON, the interpreter of an environment with spyrit and deepinv.
"""

import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

import labgi
from benchmarks.measure import command, peak_memory_mb, seconds, table
from benchmarks.protocols import Array, Case, bench_objects, cases, detect, make_patterns, test_images
from labgi.ghost.options import Options
from labgi.ghost.streaming import StreamingReconstructor
from labgi_models.scoring import fitted, score
from labgi_models.training.images import data_set, resized

SIZES = ((32, 64), (64, 128), (64, 1280), (128, 1000), (512, 500), (32, 100_000), (128, 10_000))


def peers() -> None:
    """paper-static, with new patterns for every image."""
    test_set = list(cases(test_images("digits", 16), 128))

    def row(name: str, images: Sequence[Array], times: Sequence[float]) -> tuple[object, ...]:
        psnr = np.mean(
            [score(fitted(i, case.truth), case.truth).psnr for i, case in zip(images, test_set, strict=True)]
        )
        return name, 1e3 * float(statistics.median(times)), psnr

    def rows() -> Iterator[tuple[object, ...]]:
        for method in ("unrolled", "gfnn", "bayes"):
            calls = [partial(labgi.reconstruct, *case[:2], method, "digits") for case in test_set]
            yield row(
                f"`{method}`", [call().values for call in calls], [seconds(call, 1e-9) for call in calls]
            )
        if python := os.environ.get("LABGI_PEERS_PYTHON"):
            with tempfile.TemporaryDirectory() as folder:
                given, results = Path(folder, "given.npz"), Path(folder, "results.npz")
                patterns, _, truths = (np.array(column, np.float32) for column in zip(*test_set, strict=True))
                np.savez(
                    given, patterns=patterns, truths=truths, training=resized(data_set("digits")[:10_000], 64)
                )
                subprocess.run(
                    [python, "-P", Path(__file__).with_name("ghost_peers.py"), given, results], check=True
                )
                with np.load(results) as found:
                    yield from (row(name, found[name], found[f"{name}_s"]) for name in found.files[::2])

    table("16 digits, 128 shots of 64×64", ("method", "ms an image", "fitted PSNR"), rows())


def batches() -> None:
    """128 channels that share their patterns, as one batch group frame, against a call for each."""

    def rows() -> Iterator[tuple[object, ...]]:
        for shots, method, prior in (
            (128, "gi", "general"),
            (128, "bayes", "digits"),
            (128, "gfnn", "digits"),
            (128, "auto", "general"),
            (512, "auto", "general"),
        ):
            random = np.random.default_rng(0)
            patterns = make_patterns("speckle", shots, 64, random)
            light = patterns.reshape(shots, -1) @ np.reshape(test_images("digits", 128), (128, -1)).T
            buckets = random.normal(light, 0.05 * light.std(0))
            serial, batched = (
                seconds(partial(labgi.reconstruct, patterns, b, method, prior), 0.6)
                for b in (buckets[:, 0], buckets)
            )
            yield shots, method, 1e3 * serial, 1e3 * batched / 128, 128 * serial / batched

    table(
        "Serial against batched imaging at 64×64, ms an image",
        ("shots", "method", "serial", "batched", "gain"),
        rows(),
    )


def correlation() -> None:
    """`gi` with every check, against the bare product."""

    def rows() -> Iterator[tuple[object, ...]]:
        for side in (64, 128):
            counts, buckets, _ = _measurement(side, 20_000, "uniform")
            for patterns in (counts, counts.astype(np.float32)):
                runs = (
                    partial(labgi.reconstruct, patterns, buckets, "gi"),
                    partial(np.tensordot, buckets, patterns, 1),
                )
                yield f"{side}², {patterns.dtype}", *(1e3 * seconds(run, 1.5) for run in runs)

    table("20,000 dense patterns, ms", ("patterns", "`gi`", "`np.tensordot`"), rows())


def _numpy_dgi(patterns: Array, buckets: Array) -> Array:
    frames = patterns.astype(np.float64)
    total = frames.sum((1, 2))
    return np.tensordot(buckets - total * buckets.mean() / total.mean(), frames, 1) / len(frames)


def _measurement(side: int, shots: int, kind: str) -> Case:
    """Uniform patterns without noise, which is the slowest case for `auto`; or speckle at 25 dB."""
    truth, random = bench_objects(3, side, seed=5)[2], np.random.default_rng(side)
    if kind == "speckle":
        patterns = make_patterns(kind, shots, side, random).astype(np.uint16)
        return Case(patterns, detect(np.einsum("nij,ij->n", patterns, truth), 25, random), truth)
    patterns = random.integers(4096, size=(shots, side, side), dtype=np.uint16)
    return Case(patterns, np.einsum("nij,ij->n", patterns, truth), truth)


def sizes() -> None:
    """Every method on small and large inputs."""
    methods = ("dgi", "lsq", "bayes", "tv", "gfnn", "unrolled", "auto")

    def rows() -> Iterator[tuple[object, ...]]:
        for side, shots, kind in [(*size, "uniform") for size in SIZES] + [(64, 1280, "speckle")]:
            patterns, buckets, _ = _measurement(side, shots, kind)
            with peak_memory_mb() as peak:
                times = [
                    1e3 * seconds(partial(labgi.reconstruct, patterns, buckets, m), 0.2) for m in methods
                ]
            with tempfile.TemporaryDirectory() as folder:
                np.savez(Path(folder, "run.npz"), patterns=patterns, buckets=buckets)
                shell = command("reconstruct", Path(folder, "run.npz"), "-o", Path(folder, "image.png"))
            baseline = 1e3 * seconds(partial(_numpy_dgi, patterns, buckets), 0.2)
            yield (
                f"{side}², {shots}, {kind}",
                *(round(t) for t in (baseline, *times, peak[0], 1e3 * shell[0], shell[1])),
            )

    table(
        "ms for one image",
        ("size, shots", "NumPy DGI", *methods, "peak MB", "command", "its MB"),
        rows(),
    )


def motion() -> None:
    """The blind search, and tracking."""

    def rows() -> Iterator[tuple[object, ...]]:
        for side, shots in ((64, 300), (128, 300), (64, 3000), (64, 12_000)):
            (case,) = cases(test_images("digits", 1, side), shots, degrees_per_shot=0.15)
            blind = seconds(partial(labgi.reconstruct, *case[:2], "dgi", motion="rotation"), 0.8)
            reconstructor, newest = (
                StreamingReconstructor(Options("auto", motion="rotation")),
                np.arange(min(shots, 500)),
            )
            tracking = seconds(
                partial(
                    reconstructor.update,
                    labgi.Measurement(case.patterns[newest], case.buckets[newest], newest),
                ),
                1.2,
            )
            yield f"{side}², {shots}", 1e3 * blind, len(newest) / tracking

    table(
        "Rotation",
        ("size, shots", "blind search and `dgi`, ms", "tracking and `auto`, shots a second"),
        rows(),
    )


def main(names: Sequence[str] = ()) -> None:
    """Print the chosen tables."""
    parts = {part.__name__: part for part in (peers, batches, correlation, sizes, motion)}
    for name in names or parts:
        parts[name]()


if __name__ == "__main__":
    main(sys.argv[1:])

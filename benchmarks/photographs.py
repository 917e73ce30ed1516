"""Photographs, few photons, and the error of each pixel, through `labgi.reconstruct` with its defaults.

python -m benchmarks.photographs [quality | photons | errors]... [--count N]
"""

import argparse
import time
from pathlib import Path

import numpy as np
from skimage import io, transform

import labgi
from benchmarks.measure import table
from benchmarks.protocols import Array, bench_objects, detect, make_patterns
from labgi_models.optics.bases import BasisPatterns
from labgi_models.scoring import fitted, score

FOLDER = Path("../shared/data/photos")


def photographs(count: int, side: int) -> list[Array]:
    """The middle squares of the first pictures of BSD68."""
    squares = []
    for path in sorted(FOLDER.glob("*.png"))[:count]:
        picture = io.imread(path) / 255
        top, left = ((length - min(picture.shape)) // 2 for length in picture.shape)
        square = picture[top : top + min(picture.shape), left : left + min(picture.shape)]
        squares.append(transform.resize(square, (side, side), order=3).clip(0, 1))
    return squares


def coarsest_walsh(side: int, count: int) -> BasisPatterns:
    """The ±1 patterns that lie within a circle of sequency."""
    whole = labgi.hadamard((side, side), "natural")
    return whole.take(np.argsort((whole.half_periods**2).sum(0), kind="stable")[:count])


def _light(patterns: Array | BasisPatterns, truth: Array) -> Array:
    return patterns.forward(truth) if isinstance(patterns, BasisPatterns) else np.tensordot(patterns, truth)


def _psnr(result: labgi.Reconstruction, truth: Array) -> float:
    return score(fitted(result.values, truth), truth).psnr


def quality(count: int) -> None:
    """Without noise, with an unknown gain and offset."""
    random, rows = np.random.default_rng(0), []
    for name, patterns in {
        "1,024 binary of 64²": random.integers(0, 2, (1024, 64, 64)).astype(np.float32),
        "1,024 Walsh of 64²": coarsest_walsh(64, 1024),
        "4,096 Walsh of 128²": coarsest_walsh(128, 4096),
        "2,048 Walsh of 256²": coarsest_walsh(256, 2048),
    }.items():
        scores, times_ms = [], []
        for truth in photographs(count, patterns.shape[1]):
            buckets = detect(_light(patterns, truth), np.inf, random)
            begun = time.perf_counter()
            result = labgi.reconstruct(patterns, buckets)
            times_ms.append(1e3 * (time.perf_counter() - begun))
            scores.append(
                [_psnr(each, truth) for each in (result, labgi.reconstruct(patterns, buckets, "lsq"))]
            )
        rows.append((name, *(f"{psnr:.2f}" for psnr in np.mean(scores, 0)), f"{np.median(times_ms):.0f}"))
    table(f"{count} photographs, fitted PSNR", ("patterns", "auto", "lsq", "auto, ms"), rows)


def photons(count: int) -> None:
    """4,096 Hadamard pairs of 128×128, where a clear pixel passes ten photons in each shot."""
    random, patterns = np.random.default_rng(1), labgi.hadamard((128, 128), count=4096, pairs=True)
    scores = []
    for truth in photographs(count, 128):
        counts = random.poisson(10 * patterns.forward(truth).clip(0))
        scores.append([_psnr(labgi.reconstruct(patterns, counts, m), truth) for m in ("auto", "lsq")])
    row = [f"{psnr:.2f}" for psnr in np.mean(scores, 0)]
    table(f"{count} photographs at ten photons a pixel, fitted PSNR", ("auto", "lsq"), [row])


def errors(count: int) -> None:
    """The share of pixels within two `std`, and the squared error of the tenth with the largest `std`."""
    count, random, rows = max(1, count // 4), np.random.default_rng(2), []
    masks = [each for number, each in enumerate(bench_objects(2 * count)) if number % 4 < 3][:count]
    for kind, shots in [("speckle", 128), ("speckle", 1024), ("speckle", 4096), ("Walsh", 1024)]:
        patterns = make_patterns(kind, shots, 64, random) if kind == "speckle" else coarsest_walsh(64, shots)
        cells = []
        for objects in (masks, photographs(count, 64)):
            for method in ("auto", "bayes"):
                found = [_coverage(patterns, truth, method, random) for truth in objects]
                cells.append("{:.1f} % / {:.1f}".format(*np.mean(found, 0)))
        rows.append((f"{shots:,} {kind}", *cells))
    header = ("patterns", "masks, auto", "masks, bayes", "photographs, auto", "photographs, bayes")
    table(f"Within two std / the doubtful tenth's squared error over the mean, {count} objects", header, rows)


def _coverage(
    patterns: Array | BasisPatterns, truth: Array, method: str, random: np.random.Generator
) -> tuple[float, float]:
    light = _light(patterns, truth)
    result = labgi.reconstruct(
        patterns, light + 0.03 * light[1:].std() * random.normal(size=len(light)), method
    )
    assert result.std is not None
    squares, std = (result.values - truth).ravel() ** 2, result.std.ravel()
    return 100 * np.mean(squares < 4 * std**2), squares[
        std.argsort()[-len(std) // 10 :]
    ].mean() / squares.mean()


def main() -> None:
    """Run the parts that are named, or all."""
    parts = {part.__name__: part for part in (quality, photons, errors)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--count", type=int, default=24)
    given = parser.parse_args()
    for name in given.parts:
        parts[name](given.count)


if __name__ == "__main__":
    main()

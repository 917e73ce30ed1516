"""Frame merging on seeded test digits, through `labgi.reconstruct`.

python -m benchmarks.motion_accuracy [COUNT]
"""

import sys
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

import labgi
from benchmarks.ghost_accuracy import cell, scores
from benchmarks.measure import table
from benchmarks.protocols import Array, Case, cases, centre_of, moving, test_images

SPEED = 0.15


def _speed_row(name: str, found: list[Any], speed: float) -> tuple[object, ...]:
    speeds = np.array([motion.degrees_per_shot if motion else 0 for motion in found])
    errors = np.array([motion.degrees_per_shot_error if motion else 0 for motion in found])
    off = np.abs(speeds - speed)
    percent = 100 * off / abs(speed)
    return (
        name,
        f"{np.median(percent):.2f}",
        f"{np.quantile(percent, 0.9):.2f}",
        (speeds * speed > 0).sum(),
        (off < 2 * errors).sum(),
    )


def _motions(test_set: Iterable[Case], motion: str = "rotation", **options: Any) -> list[Any]:
    return [labgi.reconstruct(p, b, "dgi", motion=motion, **options).motion for p, b, _ in test_set]


def _speeds(digits: list[Array], paper: list[Case]) -> Iterator[tuple[object, ...]]:
    yield _speed_row("paper-rotating", _motions(paper), SPEED)
    for name, speed, conditions in (
        ("noise at 20 dB", SPEED, {"snr_db": 20}),
        ("ten times the speed, clockwise", -10 * SPEED, {}),
        ("the same, noise at 20 dB", -10 * SPEED, {"snr_db": 20}),
        ("speckle", SPEED, {"kind": "speckle"}),
        ("speckle, noise at 20 dB", SPEED, {"kind": "speckle", "snr_db": 20}),
    ):
        yield _speed_row(name, _motions(cases(digits, 300, degrees_per_shot=speed, **conditions)), speed)
    yield _speed_row("paper-rotating, estimator `images`", _motions(paper, estimator="images"), SPEED)
    found = []
    for patterns, buckets, truth in paper:
        arm = patterns * moving(truth, SPEED * np.arange(300), centre_of(0, 64, 0))
        found += _motions([Case(patterns, buckets, truth)], estimator="frames", object_frames=arm)
    yield _speed_row("paper-rotating, estimator `frames`", found, SPEED)


def _others(digits: list[Array]) -> Iterator[tuple[str, object]]:
    for speed in (SPEED, 10 * SPEED):
        found = _motions(cases(digits, 600, degrees_per_shot=speed, off_centre=6))
        near = sum(bool(m) and np.hypot(*(m.centre - centre_of(n, 64, 6))) < 1 for n, m in enumerate(found))
        yield f"a centre 6 px off is found within 1 px (600 shots, {speed}° a shot)", near
    fast = cases(digits, 302, degrees_per_shot=10 * SPEED)
    results = [labgi.reconstruct(p[2:], b[:-2], "dgi", motion="rotation") for p, b, _ in fast]
    yield "a lag of 2 is found at 1.5° a shot", sum(r.lag == 2 and r.motion is not None for r in results)
    velocity = (0.02, -0.03)
    found = _motions(cases(digits, 300, pixels_per_shot=velocity), "translation")
    off = [
        np.hypot(*np.subtract(m.pixels_per_shot, velocity)) / np.hypot(*velocity) if m else 1 for m in found
    ]
    yield (
        f"a translation is found within 5 % (median error {100 * np.median(off):.1f} %)",
        sum(e < 0.05 for e in off),
    )
    for kind in ("rotation", "translation"):
        results = [labgi.reconstruct(p, b, "dgi", motion=kind) for p, b, _ in cases(digits, 300)]
        yield (
            f"a still object is reported as still ({kind})",
            sum("is still" in " ".join(r.warnings) for r in results),
        )


def main(count: int = 50) -> None:
    """Print the errors of the motion, and the quality of the merged images."""
    digits = test_images("digits", count)
    paper = list(cases(digits, 300, degrees_per_shot=SPEED))
    header = ("case", "median error, %", "90th percentile", "right sign", "within 2σ")
    table(f"Speed of rotation, {count} digits", header, _speeds(digits, paper))
    table("Other motions", ("case", f"of {count}"), _others(digits))
    methods = ("bayes", "unrolled", "gfnn/digits", "unrolled/digits")
    plain, merged = (scores(paper, methods, motion=motion).mean(1) for motion in ("none", "rotation"))
    rows = (
        (m, cell(*a[2:]), cell(*b[:2]), cell(*b[2:])) for m, a, b in zip(methods, plain, merged, strict=True)
    )
    table("paper-rotating: PSNR / SSIM", ("method/prior", "no FMA, fitted", "FMA, raw", "FMA, fitted"), rows)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

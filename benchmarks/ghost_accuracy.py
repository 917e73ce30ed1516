"""Ghost image quality on the seeded test sets, through `labgi.reconstruct`.

python -m benchmarks.ghost_accuracy [static | bench | transfer | shots | verdict | fixed]... [--count N]
"""

import argparse
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from skimage import io

import labgi
from benchmarks.measure import table
from benchmarks.protocols import KINDS, Array, Case, bench_objects, cases, detect, make_patterns, test_images
from labgi_models.compute import find_device
from labgi_models.scoring import fitted, score
from labgi_models.training.loop import train
from labgi_models.training.recipe import Job
from labgi_models.training.recipes import RECIPES

MEASURED_SPECKLE = Path("../shared/data/speckle/temporal.png")
GENERAL = ("dgi", "lsq", "tv", "bayes", "gfnn", "unrolled", "auto")


def scores(test_set: Iterable[Case], methods: Sequence[str], **options: Any) -> Array:
    """(method, case, 4): raw PSNR and SSIM, then fitted. A method is written `name` or `name/prior`."""
    found = []
    for patterns, buckets, truth in test_set:
        results = (
            labgi.reconstruct(patterns, buckets, *method.split("/", 1), **options) for method in methods
        )
        found.append(
            [(*score(r.image, truth)[:2], *score(fitted(r.values, truth), truth)[:2]) for r in results]
        )
    return np.array(found).swapaxes(0, 1)


def cell(psnr: float, ssim: float) -> str:
    """One pair of scores in a table."""
    return f"{psnr:.2f} / {ssim:.3f}"


def measured_speckle() -> Array:
    """The 1000 measured frames."""
    return np.atleast_3d(io.imread(MEASURED_SPECKLE))[..., 0].reshape(-1, 64, 64).astype(np.float32)


def measured_cases(objects: list[Array], shots: int) -> Iterator[Case]:
    """Runs of measured speckle as the patterns, with bucket noise at 25 dB."""
    frames, random = measured_speckle(), np.random.default_rng(7)
    for truth in objects:
        patterns = frames[random.integers(len(frames) - shots) :][:shots]
        yield Case(patterns, detect(patterns.reshape(shots, -1) @ truth.ravel(), 25, random), truth)


def two_arm_cases(objects: list[Array], shots: int) -> Iterator[Case]:
    """The reference frames correlate only 0.8 with the light on the object."""
    random = np.random.default_rng(8)
    for both, _, truth in cases(objects, 2 * shots, "speckle"):
        patterns, light = both[:shots], 0.8 * both[:shots] + 0.6 * both[shots:]
        yield Case(patterns, detect(light.reshape(shots, -1) @ truth.ravel(), 25, random), truth)


def static(count: int) -> None:
    """paper-static."""
    for name in ("digits", "fashion"):
        methods = [
            "gi",
            "tv",
            "bayes",
            "unrolled",
            *(f"{m}/{name}" for m in ("bayes", "dncnn", "unet", "gfnn", "unrolled")),
        ]
        means = scores(cases(test_images(name, count), 128), methods).mean(1)
        rows = (
            (method, cell(*mean[:2]), cell(*mean[2:])) for method, mean in zip(methods, means, strict=True)
        )
        table(f"paper-static, {count} {name}: PSNR / SSIM", ("method/prior", "raw", "fitted"), rows)


def bench(count: int) -> None:
    """bench-static, by kind of object."""
    for shots in (128, 512):
        methods = ("dgi", "tv", "bayes", "gfnn", "unrolled")
        found = scores(cases(bench_objects(count), shots, "speckle", 25), methods)[..., 2:]
        rows = (
            (method, cell(*each.mean(0)), *(f"{each[kind::4, 0].mean():.2f}" for kind in range(4)))
            for method, each in zip(methods, found, strict=True)
        )
        table(f"bench-static, {shots} shots, {count} objects, fitted", ("method", "all", *KINDS), rows)


def transfer(count: int) -> None:
    """Benches unlike those of training."""
    methods, small, large = (
        ("dgi", "bayes", "unrolled", "auto"),
        bench_objects(count),
        bench_objects(count, 128),
    )
    sets = {
        f"{name}, {shots} shots": make
        for shots in (128, 512)
        for name, make in {
            "measured speckle": measured_cases(small, shots),
            "128×128": cases(large, shots, "speckle", 25),
            "arms correlate 0.8": two_arm_cases(small, shots),
        }.items()
    }
    rows = (
        (name, *(cell(*mean[2:]) for mean in scores(each, methods).mean(1))) for name, each in sets.items()
    )
    table(f"Other benches, {count} objects, fitted", ("bench", *methods), rows)


def shots(count: int) -> None:
    """From 32 shots to full sampling, each run being the start of the next."""
    objects = bench_objects(max(4, count // 25))
    for kind, snr_db in (("speckle", 25), ("uniform", np.inf)):
        full = list(cases(objects, 4096, kind, snr_db))
        rows = (
            (
                n,
                *(
                    f"{psnr:.2f}"
                    for psnr in scores((Case(p[:n], b[:n], t) for p, b, t in full), GENERAL).mean(1)[:, 2]
                ),
            )
            for n in (32, 64, 128, 256, 512, 1024, 2048, 4096)
        )
        table(f"Fitted PSNR, {kind}, noise {snr_db} dB, {len(objects)} objects", ("shots", *GENERAL), rows)


def verdict(count: int) -> None:
    """How often `has_signal` is true, at 128 shots."""
    random, objects, frames = np.random.default_rng(9), bench_objects(count), measured_speckle()

    def trials(source: str) -> Iterator[list[bool]]:
        for truth in objects:
            run = np.roll(frames, random.integers(len(frames)), 0)
            patterns = run[:128] if source == "measured" else make_patterns("speckle", 128, 64, random)
            light, other = (stack.reshape(128, -1) @ truth.ravel() for stack in (patterns, run[400:528]))
            noise = random.standard_normal((3, 128))
            laser = 1 + 10 ** random.uniform(-2, -1) * (
                noise[0] + np.sin(random.uniform(0.3, 3) * np.arange(128))
            )
            runs = [
                (patterns, detect(light, 25, random)),
                (patterns, random.permutation(light)),
                (patterns, noise[1].cumsum() + random.uniform(0, 3) * noise[2]),
                (patterns * laser[:, None, None], detect(laser, 30, random)),
                (patterns, other),
            ]
            yield [labgi.reconstruct(*run, "dgi").has_signal for run in runs]

    header = ("speckle", "an object", "shuffled", "drift alone", "flicker alone", "unrelated")
    table(
        f"has_signal in {count} trials",
        header,
        ((s, *np.sum(list(trials(s)), 0)) for s in ("simulated", "measured")),
    )


def fixed(count: int) -> None:
    """The paper's own GFNN, with one set of patterns for training and test. It trains for ten CPU minutes."""
    patterns, random = (
        make_patterns("uniform", 128, 64, np.random.default_rng(2027)),
        np.random.default_rng(3),
    )
    job = Job(find_device(), patterns=torch.from_numpy(patterns))
    weights = train(RECIPES["gfnn-digits-paper"], job, Path("runs/fixed-patterns"))
    digits = test_images("digits", count)
    test_set = (Case(patterns, detect(np.tensordot(patterns, each), np.inf, random), each) for each in digits)
    (mean,) = scores(test_set, [f"gfnn/{weights}"]).mean(1)
    table(
        f"gfnn-digits-paper on fixed patterns, {count} digits",
        ("raw", "fitted"),
        [(cell(*mean[:2]), cell(*mean[2:]))],
    )


def main(arguments: Sequence[str] = ()) -> None:
    """Print the chosen tables."""
    parts = {part.__name__: part for part in (static, bench, transfer, shots, verdict)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--count", type=int, default=200)
    given = parser.parse_args(arguments)
    for name in given.parts:
        (parts | {"fixed": fixed})[name](given.count)


if __name__ == "__main__":
    main(sys.argv[1:])

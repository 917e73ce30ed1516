"""What each flaw of a bench costs the default image, beside the textbook formula.

python -m benchmarks.flaws [--side 64] [--count 4]
"""

import argparse
from collections.abc import Callable, Iterator

import numpy as np
from scipy import ndimage, signal

import labgi
from benchmarks.measure import table
from benchmarks.protocols import Array, bench_objects, make_patterns
from labgi_models.scoring import fitted, score

Flaw = Callable[[Array, float, np.random.Generator], Array]  # of the light, and the signal's deviation


def _drift(light: Array, _: float, random: np.random.Generator) -> Array:
    wander = ndimage.gaussian_filter1d(random.normal(size=len(light)), len(light) / 15)
    return light * (1 + 0.05 * wander / wander.std())


def _hum(light: Array, spread: float, random: np.random.Generator) -> Array:
    return light + spread * np.sin(random.uniform(0.2, 1.2) * np.arange(len(light)))


def _slow(light: Array, *_: object) -> Array:
    return light.mean() + signal.lfilter([0.6], [1, -0.4], light - light.mean())


def _late(light: Array, *_: object) -> Array:
    return np.r_[[np.median(light)] * 2, light[:-2]]


FLAWS: dict[str, Flaw] = {
    "None": lambda light, *_: light,
    "5 % laser drift": _drift,
    "Hum as large as the signal": _hum,
    "A slow detector, 40 %": _slow,
    "AC coupling, 5 %": lambda light, *_: signal.lfilter([1, -1], [1, -0.95], light - light.mean()),
    "10 % of buckets clipped": lambda light, *_: np.minimum(light, np.quantile(light, 0.9)),
    "The last third blocked": lambda light, *_: light * (np.arange(len(light)) < len(light) * 2 / 3),
    "A lag of 2": _late,
    "Drift, hum, a slow detector and a lag": lambda light, *rest: _late(
        _slow(_hum(_drift(light, *rest), *rest))
    ),
}


def main() -> None:
    """Print fitted PSNR for each flaw and kind of pattern, as `auto` / textbook."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=64)
    parser.add_argument("--count", type=int, default=4)
    given = parser.parse_args()
    shape, objects = (given.side, given.side), bench_objects(given.count, given.side, seed=3)
    benches = {
        "768 of speckle": (make_patterns("speckle", 768, given.side, np.random.default_rng(0)), "dgi"),
        "512 Hadamard pairs": (labgi.hadamard(shape, count=512, pairs=True), "lsq"),
        "256 Fourier, 4 steps": (labgi.fourier(shape, count=256), "lsq"),
    }

    def scores(flaw: Flaw, patterns: Array, textbook: str) -> Iterator[list[float]]:
        for seed, truth in enumerate(objects):
            light, random = np.tensordot(patterns[:].astype(float), truth), np.random.default_rng(seed)
            spread = light[8:].std()
            buckets = flaw(light, spread, random)
            clipped = (
                buckets < light if flaw is FLAWS["10 % of buckets clipped"] else np.zeros(len(light), bool)
            )
            buckets = np.where(clipped, buckets, random.normal(buckets, spread / 10**1.5))
            results = (
                labgi.reconstruct(patterns, buckets),
                labgi.reconstruct(patterns, buckets, textbook, lag=0, flaws=False),
            )
            yield [score(fitted(result.values, truth), truth).psnr for result in results]

    rows = (
        (
            name,
            *(
                "{:.1f} / {:.1f}".format(*np.mean(list(scores(flaw, *bench)), 0))
                for bench in benches.values()
            ),
        )
        for name, flaw in FLAWS.items()
    )
    table(
        f"Fitted PSNR at {given.side}×{given.side}, noise at 30 dB: auto / textbook", ("flaw", *benches), rows
    )


if __name__ == "__main__":
    main()

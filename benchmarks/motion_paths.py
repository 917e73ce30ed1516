"""Free paths: their accuracy, their cost, and what the search for them costs a still object.

python -m benchmarks.motion_paths [accuracy | still | speed]...
"""

import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

import labgi
from benchmarks.measure import seconds, table
from labgi.live.motion import MotionTracker

Array = NDArray[Any]
SIDE, SHOTS, RUNS = 64, 2000, 6
Y, X = np.indices((SIDE, SIDE)) - (SIDE - 1) / 2


def _speckle(random: np.random.Generator, count: int) -> Array:
    """Of 3 px grain."""
    pupil = np.hypot(*np.meshgrid(*[np.fft.fftfreq(SIDE)] * 2)) <= 1 / 6
    spectra = np.zeros((count, SIDE, SIDE), np.complex64)
    spectra[:, pupil] = random.standard_normal((count, pupil.sum(), 2), np.float32).view(np.complex64)[..., 0]
    return np.abs(np.fft.ifft2(spectra, norm="ortho")) ** 2


def _mask(random: np.random.Generator) -> Array:
    """Four overlapping ellipses."""
    mask = np.zeros((SIDE, SIDE))
    for row, column, angle, long in random.uniform((-13, -13, 0, 6), (13, 13, np.pi, 12), (4, 4)):
        along = (Y - row + 1j * (X - column)) * np.exp(1j * angle)
        mask = np.maximum(mask, np.clip(3 * (1 - np.hypot(along.real / long, along.imag / 3)) + 0.5, 0, 1))
    return mask


def _poses(kind: str, random: np.random.Generator, count: int) -> Array:
    """(N, 3): degrees, down and right, counted from the first shot's."""
    wave = np.sin(2 * np.pi * np.arange(count) / random.uniform(800, 1400) + random.uniform(0, 7))
    wander = ndimage.gaussian_filter1d(random.normal(size=(count, 3)), 60, axis=0)
    sizes = {"still": (0, 0, 0), "swing": (30, 0, 0), "shuttle": (0, 0, 5)}
    poses = wander / wander.std(0) * (4, 2, 2) if kind == "jitter" else wave[:, None] * sizes[kind]
    return np.asarray(poses - poses[0])


def _frame(mask: Array, pose: Array) -> Array:
    source = (Y - pose[1] + 1j * (X - pose[2])) * np.exp(-1j * np.radians(pose[0]))
    return np.asarray(
        ndimage.map_coordinates(mask, np.add([source.real, source.imag], (SIDE - 1) / 2), order=1)
    )


def path_case(kind: str, seed: int, count: int, snr_db: float) -> tuple[Array, Array, Array, Array]:
    """Patterns, buckets, poses and the mask."""
    random = np.random.default_rng([seed, len(kind), count])
    patterns, mask, poses = _speckle(random, count), _mask(random), _poses(kind, random, count)
    if kind == "still":
        light = np.tensordot(patterns, mask)
    else:
        light = np.array(
            [np.vdot(each, _frame(mask, pose)) for each, pose in zip(patterns, poses, strict=True)]
        )
    return patterns, light + random.normal(0, light.std() * 10 ** (-snr_db / 20), count), poses, mask


def _fitted_psnr(image: Array, truth: Array) -> float:
    fitted = np.polyval(np.polyfit(image.ravel(), truth.ravel(), 1), image).clip(0, 1)
    return float(-10 * np.log10(np.mean((fitted - truth) ** 2)))


def _path_row(kind: str, snr_db: float) -> Iterator[object]:
    errors, covered = [], []
    for seed in range(RUNS):
        patterns, buckets, poses, _ = path_case(kind, seed, SHOTS, snr_db)
        path = labgi.reconstruct(patterns, buckets, "dgi").path
        assert path is not None
        errors.append(np.c_[path.degrees, path.shifts] - poses)
        covered.append(np.abs(errors[-1]) <= 2 * np.c_[path.degrees_error, path.shifts_error])
    squares = np.square(errors).mean(1)
    yield f"{kind}, {snr_db} dB"
    for each in (squares[:, 0], squares[:, 1:].sum(1)):
        yield f"{each.mean() ** 0.5:.2f} ({each.max() ** 0.5:.2f})"
    yield f"{100 * np.mean(covered):.0f}"


def _window_row(kind: str) -> tuple[object, ...]:
    patterns, buckets, poses, mask = path_case(kind, 0, SHOTS, 20)
    shots = [500, 1000, 1500]
    truths = [_frame(mask, poses[shot]) for shot in shots]

    def score(frames: Any) -> float:
        return float(np.mean([_fitted_psnr(*pair) for pair in zip(frames, truths, strict=True)]))

    def window(half: int) -> float:
        parts = (slice(shot - half, shot + half) for shot in shots)
        return score([labgi.reconstruct(patterns[p], buckets[p], motion="none", lag=0).values for p in parts])

    found = score(labgi.reconstruct(patterns, buckets).movie(shots))
    return kind, f"{found:.1f}", f"{max(map(window, (50, 100, 150, 250))):.1f}"


def accuracy() -> None:
    """Rigid paths against the truth, and their movies against the best sliding window."""
    kinds = ("swing", "shuttle", "jitter")
    header = ("path", "degrees RMS (worst run)", "px RMS (worst run)", "within 2σ, %")
    table(f"{RUNS} runs each", header, (tuple(_path_row(kind, db)) for db in (30, 20) for kind in kinds))
    table("Fitted dB, noise at 20 dB", ("path", "movie", "best window"), map(_window_row, kinds))


def still() -> None:
    """The time of a still object, with the search and without."""

    def row(count: int, method: str) -> tuple[object, ...]:
        run = partial(labgi.reconstruct, *path_case("still", 0, count, 25)[:2], method)
        return (
            count,
            method,
            *(f"{1e3 * seconds(partial(run, motion=each), 2):.1f}" for each in ("none", "auto")),
        )

    rows = (row(count, method) for count in (128, 512, 2000) for method in ("dgi", "auto"))
    table("A still object, ms", ("shots", "method", "motion none", "motion auto"), rows)


def speed() -> None:
    """The time of a swing, offline and for each live frame."""
    rows = []
    for count in (SHOTS, 10 * SHOTS):
        run = partial(labgi.reconstruct, *path_case("swing", 0, count, 30)[:2])
        rows.append((count, *(f"{seconds(partial(run, method), 1):.2f}" for method in ("dgi", "auto"))))
    table("A rigid path and its image, s", ("shots", "dgi", "auto"), rows)
    patterns, buckets, *_ = path_case("swing", 0, SHOTS, 30)
    result, triggers = labgi.reconstruct(patterns[:1000], buckets[:1000]), np.arange(SHOTS)

    def follow() -> None:
        tracker = MotionTracker(result)
        for part in (slice(start, start + 25) for start in range(1000, SHOTS, 25)):
            assert tracker.update(labgi.Measurement(patterns[part], buckets[part], triggers[part]))

    table("Live", ("ms to follow 25 shots and draw the object",), [(f"{1e3 * seconds(follow, 1) / 40:.1f}",)])


if __name__ == "__main__":
    parts = {part.__name__: part for part in (accuracy, still, speed)}
    for name in sys.argv[1:] or parts:
        parts[name]()

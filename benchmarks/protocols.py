"""The seeded test sets for ghost imaging. Training sees none of their objects or patterns.

Objects are drawn and moved with SciPy and scikit-image, not with the code that the estimators use.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from skimage import color, data, transform

from labgi_models.optics.speckle import beam_profile, speckle
from labgi_models.training.images import data_set

Array = NDArray[np.floating]
PHOTOGRAPHS = ("camera", "astronaut", "coins", "coffee", "chelsea", "rocket")
KINDS = ("slits", "rings", "silhouettes", "photographs")


class Case(NamedTuple):
    """One measurement, and the object at its first shot."""

    patterns: Array
    buckets: Array
    truth: Array


def test_images(name: str, count: int, side: int = 64) -> list[Array]:
    """The first test images of `digits` or `fashion`, resized bilinearly."""
    images = data_set(name, "t10k")[:count].numpy() / 255
    return [transform.resize(image, (side, side), order=1, mode="edge") for image in images]


def bench_objects(count: int, side: int = 64, seed: int = 0) -> list[Array]:
    """Slits, rings, silhouettes and photographs, in turn."""
    random, fine = np.random.default_rng(seed), 4 * side
    down, across = np.mgrid[-1 : 1 : fine * 1j, -1 : 1 : fine * 1j]
    objects = []
    for number in range(count):
        y, x = down - random.uniform(-0.15, 0.15), across - random.uniform(-0.15, 0.15)
        angle = random.uniform(0, np.pi)
        if number % 4 == 0:
            slits, pitch = random.integers(1, 4), random.uniform(0.3, 0.5)
            u, v = (
                (x * np.cos(angle) + y * np.sin(angle)) / pitch + slits / 2,
                y * np.cos(angle) - x * np.sin(angle),
            )
            image = (u > 0) & (u < slits) & (abs(u % 1 - 0.5) < random.uniform(0.17, 0.28)) & (abs(v) < 0.6)
        elif number % 4 == 1:
            image = abs(
                np.hypot(y, x * random.uniform(0.85, 1.15)) - random.uniform(0.3, 0.65)
            ) < random.uniform(0.06, 0.15)
        elif number % 4 == 2:
            horse = np.pad(
                ~data.horse(),
                [(36 + random.integers(60), 36 + random.integers(60)), random.integers(60, size=2)],
            )
            image = transform.rotate(horse.astype(float), random.uniform(-40, 40))[
                :, :: random.choice([-1, 1])
            ]
        else:
            photograph = getattr(data, PHOTOGRAPHS[number // 4 % len(PHOTOGRAPHS)])()
            grey = color.rgb2gray(photograph) if photograph.ndim == 3 else photograph / 255
            size = int(min(grey.shape) * random.uniform(0.6, 1))
            top, left = (random.integers(length - size + 1) for length in grey.shape)
            image = grey[top : top + size, left : left + size]
        objects.append(transform.resize_local_mean(image.astype(float), (side, side)))
    return objects


def make_patterns(kind: str, shots: int, side: int, random: np.random.Generator) -> Array:
    """`uniform` random patterns, or 12-bit `speckle` of 3 px grain under an uneven beam."""
    if kind == "uniform":
        return random.random((shots, side, side), np.float32)
    generator = torch.Generator().manual_seed(int(random.integers(2**62)))
    beam = beam_profile((side, side), 0.9, tuple(random.uniform(0.4, 0.6, 2)))
    return (speckle(shots, (side, side), 3.0, generator) * beam * 450).round().clamp(0, 4095).numpy()


def detect(light: Array, snr_db: float, random: np.random.Generator) -> Array:
    """Buckets with noise, and an unknown gain and offset."""
    noisy = light + light.std() * 10 ** (-snr_db / 20) * random.standard_normal(len(light))
    return noisy * 10 ** random.uniform(-3, 1) + random.uniform(-5, 5)


def cases(
    objects: list[Array],
    shots: int,
    kind: str = "uniform",
    snr_db: float = np.inf,
    degrees_per_shot: float = 0.0,
    off_centre: float = 0.0,
    pixels_per_shot: tuple[float, float] = (0.0, 0.0),
    seed: int = 2027,
) -> Iterator[Case]:
    """Each object under its own new patterns. A centre `off_centre` px away lies at `centre_of`."""
    for number, truth in enumerate(objects):
        random = np.random.default_rng([seed, number])
        patterns = make_patterns(kind, shots, len(truth), random)
        if degrees_per_shot or any(pixels_per_shot):
            centre = centre_of(number, len(truth), off_centre)
            scene = moving(truth, degrees_per_shot * np.arange(shots), centre, pixels_per_shot)
            light = np.einsum("nij,nij->n", patterns, scene, dtype=np.float64)
        else:
            light = patterns.reshape(shots, -1) @ truth.ravel()
        yield Case(patterns, detect(light, snr_db, random), truth)


def centre_of(number: int, side: int, off_centre: float) -> Array:
    """The centre of rotation in case `number`."""
    return (side - 1) / 2 + off_centre * np.array([np.sin(2.4 * number), np.cos(2.4 * number)])


def moving(
    image: Array, degrees: Array, centre: Array, pixels_per_shot: tuple[float, float] = (0, 0)
) -> Array:
    """The image at each shot, turned anticlockwise and slid: a cubic spline, sampled four times as finely."""
    fine = ndimage.zoom(np.pad(image, 2), 4, order=3, grid_mode=True, mode="grid-constant").astype(np.float32)
    scene = np.empty((len(degrees), *image.shape), np.float32)
    for shot, angle in enumerate(np.radians(degrees)):
        back = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        offset = centre - back @ (centre + shot * np.array(pixels_per_shot))
        ndimage.affine_transform(fine, 4 * back, 4 * (offset + 2.5) - 0.5, image.shape, scene[shot], order=1)
    return scene

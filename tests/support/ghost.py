"""Small ghost imaging measurements with known answers, made with NumPy and SciPy alone."""

import numpy as np
import torch
from scipy import ndimage

from labgi_models.ghost.measurement import DenseMeasurement


def letter_f(shape=(32, 32)):
    """An object with no symmetry."""
    image = np.zeros((16, 16))
    image[3:13, 4:6] = image[3:5, 4:12] = image[7:9, 4:10] = 1
    return ndimage.zoom(image, np.divide(shape, 16), order=1, grid_mode=True, mode="nearest")


def measurement(
    shots=300, shape=(32, 32), seed=0, noise=0.02, truth=None, degrees=None, centre=None, velocity=(0, 0)
):
    """Uniform patterns, buckets with a gain and an offset, and the object at the first shot."""
    random = np.random.default_rng(seed)
    truth = letter_f(shape) if truth is None else truth
    patterns = random.random((shots, *truth.shape), np.float32)
    scene = truth[None]
    if degrees is not None or any(velocity):
        angles = np.zeros(shots) if degrees is None else degrees(np.arange(shots))
        scene = np.stack([_moved(truth, a, centre, np.multiply(velocity, n)) for n, a in enumerate(angles)])
    light = (patterns * scene).sum((1, 2))
    return patterns, 0.3 * (light + noise * light.std() * random.standard_normal(shots)) + 7, truth


def _moved(image, degrees, centre, shift):
    """scipy's positive angle is anticlockwise on screen."""
    away = np.zeros(2) if centre is None else np.subtract(centre, (np.array(image.shape) - 1) / 2)
    turned = ndimage.rotate(ndimage.shift(image, -away, order=1), degrees, reshape=False, order=1)
    return ndimage.shift(turned, away + shift, order=1)


def dense_of(patterns, buckets, device="cpu"):
    return DenseMeasurement.of(torch.tensor(patterns, device=device), torch.tensor(buckets, device=device))


def similarity(first, second):
    return np.corrcoef(np.ravel(first), np.ravel(second))[0, 1]

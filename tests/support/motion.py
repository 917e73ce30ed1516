"""Moving scenes and their buckets, made with NumPy and SciPy alone."""

import numpy as np
from scipy import ndimage

from support.ghost import letter_f, similarity

SHAPE = (28, 32)
Y, X = np.indices(SHAPE) - (np.array(SHAPE)[:, None, None] - 1) / 2
LETTER = ndimage.gaussian_filter(letter_f(SHAPE), 0.5)


def wave(shots, period, phase=0.0):
    return np.sin(2 * np.pi * np.arange(shots) / period + phase)


def moved(degrees=0.0, down=0.0, right=0.0, scale=1.0, picture=LETTER):
    """(N, H, W), from series (N,), or (N, H, W) for a bend."""
    degrees, down, right, scale = (
        each[:, None, None] if np.ndim(each) == 1 else each for each in (degrees, down, right, scale)
    )
    angle, y, x = np.radians(degrees), (Y - down) / scale, (X - right) / scale
    rows, columns = y * np.cos(angle) + x * np.sin(angle), x * np.cos(angle) - y * np.sin(angle)
    return ndimage.map_coordinates(picture, [rows - Y[0, 0], columns - X[0, 0]], order=1)


def seen(frames, seed=0, noise=0.03):
    """Smooth random patterns, and buckets with a gain and an offset."""
    random = np.random.default_rng(seed)
    patterns = ndimage.gaussian_filter(random.random(frames.shape, np.float32), 0.8, axes=(1, 2))
    light = (patterns * frames).sum((1, 2))
    return patterns, 0.3 * (light + noise * np.diff(light).std() * random.standard_normal(len(light))) + 7


def worst_likeness(result, frames):
    shots = np.linspace(0.1, 0.9, 5) * len(frames) // 1
    return min(
        similarity(frame, frames[int(shot)]) for frame, shot in zip(result.movie(shots), shots, strict=True)
    )

"""Patterns of each kind, and the flaws of a real bench, made with NumPy and SciPy alone."""

import numpy as np
from scipy import linalg, ndimage, signal

SIDE = 32


def scene(side=SIDE, seed=0):
    """A grey object with edges: a few overlapping discs on a ramp."""
    random, (y, x) = np.random.default_rng(seed), np.mgrid[0 : 1 : 4j * side, 0 : 1 : 4j * side]
    image = 0.1 + 0.2 * x
    for row, column, radius, level in random.uniform((0.2, 0.2, 0.08, 0), (0.8, 0.8, 0.25, 1), (6, 4)):
        image[np.hypot(y - row, x - column) < radius] = level
    return image.reshape(side, 4, side, 4).mean((1, 3))


def speckle(shots, side=SIDE, seed=0):
    fields = ndimage.gaussian_filter(
        np.random.default_rng(seed).normal(size=(2, shots, side, side)), 1, axes=(2, 3), mode="wrap"
    )
    return np.square(fields).sum(0).astype(np.float32)


def walsh(count=None, side=SIDE):
    """±1 patterns from coarse to fine."""
    rows = linalg.hadamard(side, np.int8)
    rows = rows[np.argsort((np.diff(rows) != 0).sum(1))]
    u, v = np.divmod(np.argsort(np.square(np.mgrid[:side, :side]).sum(0), None, "stable")[:count], side)
    return rows[u, :, None] * rows[v, None, :]


def pairs(signed):
    return np.stack([signed > 0, signed < 0], 1).reshape(-1, *signed.shape[1:]).astype(np.uint8)


def fringes(count, steps, side=SIDE):
    waves = [(u, v) for u in range(1 - side // 2, side // 2) for v in range(side // 2) if v or u >= 0]
    waves = np.array(sorted(waves, key=lambda wave: np.hypot(*wave))[:count])
    turns = (
        np.tensordot(waves, np.mgrid[:side, :side] / side, 1)[:, None]
        + np.arange(steps)[:, None, None] / steps
    )
    return (0.5 + 0.5 * np.cos(2 * np.pi * turns)).reshape(-1, side, side)


def light_of(patterns, image):
    return np.tensordot(np.asarray(patterns, float), image)


def noisy(light, snr_db=30, seed=0, spread=None):
    """The noise is set against the fluctuation of all but the first shots, which in a basis are huge."""
    spread = spread or light[8:].std()
    return light + spread * 10 ** (-snr_db / 20) * np.random.default_rng(seed).normal(size=light.shape)


def slow(light, share):
    return light.mean() + signal.lfilter([1 - share], [1, -share], light - light.mean())


def ac_coupled(light, loss):
    return signal.lfilter([1, -1], [1, loss - 1], light - light.mean())


def late(buckets, lag):
    rows = np.arange(len(buckets)) - lag
    return np.where((rows >= 0) & (rows < len(buckets)), np.roll(buckets, lag), np.median(buckets))


def fitted_db(image, truth):
    """PSNR after the best gain and offset. A negative image scores as a blank one."""
    image, truth = np.ravel(image - image.mean()).astype(float), np.ravel(truth - truth.mean())
    gain = max(image @ truth, 0) / (image @ image)
    return -10 * np.log10(np.mean((gain * image - truth) ** 2) + 1e-14)


def codes(result):
    return {notice.code for notice in result.notices}

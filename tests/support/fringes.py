"""Fringes and speckle for tests, made with other code than the training generators."""

import numpy as np


def bump(shape=(128, 160), fringes=3.0):
    """A lopsided hill of phase on a slight tilt, so that flips and signs show."""
    rows, columns = np.mgrid[: shape[0], : shape[1]] / max(shape)
    return 2 * np.pi * fringes * np.exp(-((rows - 0.35) ** 2 + (columns - 0.6) ** 2) / 0.09) + 2 * columns


def tilt(shape, period_px):
    """The phase of straight, oblique fringes."""
    rows, columns = np.indices(shape)
    return 2 * np.pi * (0.8 * columns + 0.6 * rows) / period_px


def grainy_field(shape, grain_px, rng):
    """Speckle from a round pupil."""
    pupil = np.hypot(np.fft.fftfreq(shape[0])[:, None], np.fft.fftfreq(shape[1])) < 0.514 / grain_px
    field = np.fft.ifft2(pupil * (rng.normal(size=shape) + 1j * rng.normal(size=shape)))
    return field / np.sqrt(np.mean(np.abs(field) ** 2))


def stepped_speckle(phase, steps, grain_px=2.0, correlation=0.92, seed=0):
    """8-bit frames (steps, H, W) before and after a deformation."""
    rng = np.random.default_rng(seed)
    surface, reference, fresh = (grainy_field(phase.shape, grain_px, rng) for _ in range(3))
    moved = (correlation * surface + np.sqrt(1 - correlation**2) * fresh) * np.exp(1j * phase)
    light = [
        [np.abs(field * np.exp(1j * step) + reference) ** 2 for step in steps] for field in (surface, moved)
    ]
    counts = 22 * np.array(light) + rng.normal(3, 1.5, (2, len(steps), *phase.shape))
    return np.clip(np.rint(counts), 0, 255).astype(np.uint8)


def subtraction_fringes(phase, grain_px=2.0, correlation=0.95, seed=0):
    before, after = stepped_speckle(phase, [0], grain_px, correlation, seed)[:, 0].astype(int)
    return np.abs(after - before).astype(np.uint8)


def imaged_frames(phase, grain_px=2.0, correlation=1.0, seed=0):
    """8-bit frames before and after, from a surface that moves before a square pupil images it."""
    rng = np.random.default_rng(seed)
    surface, fresh = rng.normal(size=(2, *phase.shape)) + 1j * rng.normal(size=(2, *phase.shape))
    moved = (correlation * surface + np.sqrt(1 - correlation**2) * fresh) * np.exp(1j * phase)
    pupil = np.outer(*(abs(np.fft.fftfreq(side)) < 0.443 / grain_px for side in phase.shape))
    fields = np.fft.ifft2(np.fft.fft2([surface, moved]) * pupil) / np.sqrt(2 * pupil.mean())
    counts = 18 * abs(fields + 1.3) ** 2 + rng.normal(3, 1.2, fields.shape)
    return np.clip(np.rint(counts), 0, 255).astype(np.uint8)


def imaged_fringes(phase, grain_px=2.0, correlation=1.0, seed=0):
    before, after = imaged_frames(phase, grain_px, correlation, seed).astype(int)
    return np.abs(after - before).astype(np.uint8)


def truth(phase):
    return (1 - np.cos(phase)) / 2


def error_rad(measured, phase):
    """The RMS difference, less whole turns."""
    difference = measured - phase
    return np.sqrt(
        np.nanmean((difference - 2 * np.pi * np.rint(np.nanmedian(difference) / (2 * np.pi))) ** 2)
    )

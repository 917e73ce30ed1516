"""Fringes and speckle for tests, made with other code than the training generators."""

import numpy as np
from scipy import fft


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


RAD_PER_UM = 4 * np.pi / 0.6328  # lit and seen along the normal
QUARTERS = np.arange(4) * np.pi / 2


def gaussian(shape, width_px, centre=None):
    rows, columns = np.indices(shape)
    row, column = centre or (shape[0] / 2, shape[1] / 2)
    return np.exp(-((rows - row) ** 2 + (columns - column) ** 2) / (2 * width_px**2))


class Bench:
    """A rough surface that moves, is imaged through a round pupil, and meets a reference beam.

    `lit` is the surface's reflectivity. The beam is smooth, or `speckled`, and may have a `carrier` in
    rad/px.
    """

    def __init__(self, shape, grain_px=2.0, seed=0, lit=1.0, speckled=False, carrier=(0, 0), noise=1.5):
        self.rng, self.shape, self.noise = np.random.default_rng(seed), shape, noise
        self.amplitude = np.pad(np.sqrt(lit * np.ones(shape)), 8, "edge")
        down, across = (np.fft.fftfreq(side) for side in self.amplitude.shape)
        pupil = np.hypot(down[:, None], across) < 0.5 / grain_px
        self.pupil = (pupil / np.sqrt(pupil.mean())).astype(np.float32)
        self.surface = self._rough()
        beam = self._imaged(self._rough()) if speckled else 1.2
        self.beam = beam * np.exp(-1j * np.tensordot(carrier, np.indices(shape), 1))

    def age(self, correlation):
        """Change the surface's roughness for good."""
        self.surface = correlation * self.surface + np.sqrt(1 - correlation**2) * self._rough()

    def frames(self, height_um=0.0, steps=QUARTERS):
        """8-bit frames (steps, H, W)."""
        phase = np.pad(RAD_PER_UM * height_um * np.ones(self.shape), 8, "reflect", reflect_type="odd")
        cross = self._imaged(self.amplitude * self.surface * np.exp(1j * phase))
        light = np.array([abs(cross * np.exp(1j * step) + self.beam) ** 2 for step in steps])
        counts = 22 * light + 3 + self.noise * self.rng.standard_normal(light.shape, np.float32)
        return np.clip(np.rint(counts), 0, 255).astype(np.uint8)

    def _rough(self):
        return self.rng.normal(size=(*self.pupil.shape, 2)) @ [1, 1j] / np.sqrt(2)

    def _imaged(self, field):
        return fft.ifft2(fft.fft2(field.astype(np.complex64)) * self.pupil)[8:-8, 8:-8]

"""Pseudo-thermal speckle, and the beam that carries it."""

import math
from functools import lru_cache

import torch
from torch import Tensor


@lru_cache(maxsize=64)
def _propagator(length: int, grain_px: float) -> Tensor:
    """(length, modes): independent plane waves under a Gaussian pupil, to a unit-power field on one axis."""
    # The intensity's autocovariance is |μ|² = exp(−d²/w²), whose FWHM is 2w√ln2.
    width = grain_px / (2 * math.sqrt(math.log(2)))
    period = length + math.ceil(3 * width)  # so that opposite edges are independent
    frequencies = 2 * math.pi * torch.fft.fftfreq(period, dtype=torch.float32)
    aliases = frequencies + 2 * math.pi * torch.arange(-2, 3).float()[:, None]
    power = torch.exp(-((aliases * width) ** 2) / 2).sum(0)
    kept = power > 1e-3 * power.max()
    amplitude = (power[kept] / power[kept].sum()).sqrt()
    return torch.polar(amplitude.expand(length, -1), torch.arange(length)[:, None] * frequencies[kept])


def speckle_field(count: int, shape: tuple[int, int], grain_px: float, generator: torch.Generator) -> Tensor:
    """Complex Gaussian fields (count, H, W) of unit mean intensity.

    The grain is the FWHM of the intensity's autocovariance.
    """
    rows, columns = (_propagator(length, grain_px) for length in shape)
    waves = torch.randn(count, rows.shape[1], columns.shape[1], dtype=torch.complex64, generator=generator)
    return rows @ (waves @ columns.T)


def speckle(count: int, shape: tuple[int, int], grain_px: float, generator: torch.Generator) -> Tensor:
    """Speckle intensities (count, H, W), of mean 1 and contrast 1."""
    field = speckle_field(count, shape, grain_px, generator)
    return field.real.square() + field.imag.square()


def beam_profile(shape: tuple[int, int], width: float, centre: tuple[float, float] = (0.5, 0.5)) -> Tensor:
    """A Gaussian beam of peak 1. Its 1/e² radius `width` and its centre are fractions of the field."""
    rows, columns = (
        torch.exp(-2 * (((torch.arange(length) + 0.5) / length - middle) / width) ** 2)
        for length, middle in zip(shape, centre, strict=True)
    )
    return rows[:, None] * columns

"""Interference of two fields, and the deformations that show as fringes."""

import math

import torch
import torch.nn.functional as F
from scipy.fft import next_fast_len
from torch import Tensor

GREY = 0.5  # the mean of (1 − cos φ)/2 over every φ: the right answer where the phase cannot be known
UNKNOWN_VARIANCE = 1 / 8  # its variance over every φ: the squared error of that grey


def uniform(generator: torch.Generator, low: float = 0.0, high: float = 1.0) -> float:
    return low + (high - low) * torch.rand((), generator=generator).item()


def interfere(object_field: Tensor, reference_field: Tensor, phase_rad: Tensor) -> Tensor:
    """The intensity |O exp(iφ) + R|². A surface that moves towards the camera raises φ."""
    field = object_field * torch.complex(phase_rad.cos(), phase_rad.sin()) + reference_field
    return field.real.square() + field.imag.square()


def decorrelated(field: Tensor, fresh_field: Tensor, correlation: float) -> Tensor:
    """A speckle field of the same power whose correlation with `field` is `correlation`."""
    return correlation * field + math.sqrt(1 - correlation**2) * fresh_field


def rough_surface(count: int, shape: tuple[int, int], generator: torch.Generator) -> Tensor:
    """Fields (count, H, W) as they leave a rough surface: complex Gaussian, of unit power, and white."""
    return torch.randn(count, *shape, dtype=torch.complex64, generator=generator)


def surface_shape(shape: tuple[int, int], grain_px: float) -> tuple[int, int]:
    """The size of a surface that fills an image of `shape`, with a rim that the lens blurs into it."""
    rows, columns = (next_fast_len(side + math.ceil(4 * grain_px), real=True) for side in shape)
    return rows, columns


def imaged(surface: Tensor, phase_rad: Tensor, grain_px: float, round_pupil: bool = False) -> Tensor:
    """The speckle field on the camera, of unit power, from a surface that has moved by `phase_rad`.

    The surface moves first and the lens images it afterwards. A slope therefore shifts the spectrum across
    the pupil, and dense fringes decorrelate the speckle, as they do on a bench.

    Args:
        surface: Complex fields (..., H', W') from `rough_surface`, of the size that `surface_shape` gives.
        phase_rad: The phase change, (H, W) or one for each field.
        grain_px: The FWHM of the intensity's autocovariance.
        round_pupil: A hard round stop, in place of a Gaussian pupil.

    Returns:
        Complex fields (..., H, W).
    """
    height, width = phase_rad.shape[-2:]
    rows, columns = surface.shape[-2:]
    top, left = (rows - height) // 2, (columns - width) // 2
    rim = (left, columns - width - left, top, rows - height - top)
    phase = F.pad(phase_rad.reshape(-1, height, width), rim, mode="replicate")
    phase = phase.view(*phase_rad.shape[:-2], rows, columns)
    down, across = (torch.fft.fftfreq(side, dtype=torch.float32) * grain_px for side in (rows, columns))
    squared = down[:, None] ** 2 + across**2  # cycles per grain
    if round_pupil:
        pupil = (squared <= 0.514**2).float()  # the Airy pattern's FWHM is 0.514 / radius
    else:
        pupil = torch.exp(-(squared * math.pi**2 / math.log(16)).clamp(max=30))
    spectrum = torch.fft.fft2(surface * torch.complex(phase.cos(), phase.sin()))
    field: Tensor = torch.fft.ifft2(spectrum * (pupil / pupil.square().mean().sqrt()))
    return field[..., top : top + height, left : left + width]


def ideal_fringes(phase_rad: Tensor) -> Tensor:
    """(1 − cos Δφ)/2: what a denoiser should return."""
    return (1 - phase_rad.cos()) / 2


def bulge(shape: tuple[int, int]) -> Tensor:
    """The deflection (1 − r²)² of a clamped round plate under pressure, 1 at its centre."""
    rows, columns = (torch.linspace(-1, 1, side, dtype=torch.float32) for side in shape)
    return (1 - rows[:, None] ** 2 - columns**2).clamp(min=0) ** 2


def random_plane(shape: tuple[int, int], generator: torch.Generator) -> Tensor:
    """Signed distance from a random line across the image, in image sides."""
    angle = uniform(generator, 0, 2 * math.pi)
    rows, columns = (
        (torch.arange(side) - uniform(generator, 0.1, 0.9) * side) / max(shape) for side in shape
    )
    return rows[:, None] * math.cos(angle) + columns * math.sin(angle)


def random_surface(shape: tuple[int, int], generator: torch.Generator) -> Tensor:
    """Eq. 18 of the fringe paper: a random sum of a quadratic, Gaussians, and their products."""
    y, x = (torch.linspace(-1, 1, side) * side / max(shape) for side in shape)
    y = y[:, None]

    def quadratic() -> Tensor:
        a, b, c, d, e = torch.randn(5, generator=generator).tolist()
        values: Tensor = (a * y + b) * y + (c * x + d) * x + e * y * x
        return values

    surface = quadratic() * uniform(generator, 0, 0.6)
    for _ in range(int(uniform(generator, 1, 5))):
        width = 0.2 * 5 ** uniform(generator)
        down, across = (
            torch.exp(-(((axis - uniform(generator, -0.9, 0.9)) / (width * uniform(generator, 1, 2))) ** 2))
            for axis in (y, x)
        )
        term = down * across * uniform(generator, -2, 2)
        surface += term * quadratic() if uniform(generator) < 0.25 else term
    return surface


def as_phase(surface: Tensor, densest_period_px: float, generator: torch.Generator) -> Tensor:
    """`surface` scaled so that its densest fringes have the given period, plus a random offset."""
    steepest = (surface.diff(dim=0)[:, 1:].square() + surface.diff(dim=1)[1:].square()).max().sqrt()
    return surface * (2 * math.pi / densest_period_px / steepest) + uniform(generator, 0, 2 * math.pi)

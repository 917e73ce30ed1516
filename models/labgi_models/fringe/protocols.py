"""The two standard kinds of noisy fringe image, on which denoisers are trained and scored."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from labgi_models.optics.interferograms import (
    as_phase,
    decorrelated,
    ideal_fringes,
    interfere,
    random_surface,
    uniform,
)
from labgi_models.optics.speckle import beam_profile, speckle_field


class Pair(NamedTuple):
    noisy: Tensor
    clean: Tensor


Source = Callable[[tuple[int, int], Generator], Pair]


def eight_bit(image: Tensor) -> Tensor:
    """Stretched to 0..255 and rounded."""
    low, high = image.aminmax()
    return ((image - low) * (255 / (high - low))).round()


def paper_speckle(phase: Tensor, intensity: float, expectation: float, generator: Generator) -> Tensor:
    """Eq. 7 and 8 with a_r = 1 and φ_r = 0; a₀² is `intensity` plus exponential noise of `expectation`."""
    draws = torch.rand(2, *phase.shape, generator=generator)
    power = intensity - expectation * torch.log1p(-draws[0])
    return 8 * power * ideal_fringes(phase) * (1 - torch.cos(4 * math.pi * draws[1] + phase))


def paper_fringes(shape: tuple[int, int], generator: Generator) -> Pair:
    """Section 4.1.1 of the fringe paper, with a densest period of 5 to 12 px."""
    phase = as_phase(random_surface(shape, generator), uniform(generator, 5, 12), generator)
    noisy = paper_speckle(phase, uniform(generator, 1, 150), uniform(generator, 0, 50), generator)
    return Pair(eight_bit(noisy), ideal_fringes(phase))


def gaussian_fringes(shape: tuple[int, int], generator: Generator) -> Pair:
    """The paper's augmentation: clean fringes with white noise of 10 grey levels."""
    clean = paper_fringes(shape, generator).clean
    return Pair((255 * clean + 10 * torch.randn(shape, generator=generator)).clamp(0, 255).round(), clean)


def uneven_beam(shape: tuple[int, int], generator: Generator, narrowest: float = 0.9) -> Tensor:
    """An off-centre Gaussian of peak 1, whose 1/e² radius is at least `narrowest` image sides."""
    centre = (uniform(generator, 0.3, 0.7), uniform(generator, 0.3, 0.7))
    return beam_profile(shape, narrowest / uniform(generator, 0.35, 1), centre)


def speckle_frames(
    phase: Tensor,
    grain_px: float,
    correlation: float,
    generator: Generator,
    steps_rad: tuple[float, ...] = (0.0,),
) -> tuple[Tensor, Tensor]:
    """Two interfering speckle fields before and after a deformation, each (steps, H, W), of mean 1."""
    surface, reference, fresh = speckle_field(3, (phase.shape[0], phase.shape[1]), grain_px, generator)
    steps = torch.tensor(steps_rad)[:, None, None]
    moved = decorrelated(surface, fresh, correlation)
    return interfere(surface, reference, steps) / 2, interfere(moved, reference, phase + steps) / 2


def exposed(light: Tensor, mean_level: float, read_noise: float, generator: Generator) -> Tensor:
    """What an 8-bit camera reads where unit light gives `mean_level` grey levels."""
    noise = torch.randn(light.shape, generator=generator)
    return (light * mean_level).add_(noise, alpha=read_noise).clamp_(0, 255).round_()


def bench_frames(
    shape: tuple[int, int], generator: Generator, steps_rad: tuple[float, ...] = (0.0,)
) -> tuple[Tensor, Tensor, Tensor]:
    """Camera frames before and after a deformation, and its phase.

    Grain 1.5 to 3.5 px, field correlation 0.85 to 1, an uneven beam, read noise of 0.5 to 3 grey levels,
    8 bits, and a densest period of 6 to 12 grains.
    """
    grain = uniform(generator, 1.5, 3.5)
    phase = as_phase(random_surface(shape, generator), grain * uniform(generator, 6, 12), generator)
    light = torch.stack(speckle_frames(phase, grain, uniform(generator, 0.85, 1), generator, steps_rad))
    light *= uneven_beam(shape, generator)
    before, after = exposed(light, uniform(generator, 30, 70), uniform(generator, 0.5, 3), generator)
    return before, after, phase


def bench_fringes(shape: tuple[int, int], generator: Generator) -> Pair:
    """|I₁ − I₂| of `bench_frames`."""
    before, after, phase = bench_frames(shape, generator)
    return Pair((after - before)[0].abs(), ideal_fringes(phase))


PROTOCOLS: dict[str, Source] = {"paper-fringes": paper_fringes, "bench-fringes": bench_fringes}


def pairs(source: Source, count: int, seed: int, shape: tuple[int, int] = (256, 256)) -> list[Pair]:
    generator = Generator().manual_seed(seed)
    return [source(shape, generator) for _ in range(count)]

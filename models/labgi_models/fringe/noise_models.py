"""The standard noise models of fringe images, on which denoisers are trained and scored."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from labgi_models.optics.interferograms import (
    as_phase,
    decorrelated,
    ideal_fringes,
    imaged,
    interfere,
    random_surface,
    rough_surface,
    surface_shape,
    uniform,
)
from labgi_models.optics.speckle import beam_profile, speckle_field


class Example(NamedTuple):
    """A picture and what a denoiser should make of it. Every tensor is (H, W)."""

    noisy: Tensor
    clean: Tensor
    reference: Tensor | None = None  # the raw frame before the load; `noisy` is then the raw frame after it
    blank: Tensor | None = None  # 1 where the picture holds no fringes to find, so that `clean` is grey
    flaws: Tensor | None = None  # up to 1 on defects and cracks


Source = Callable[[tuple[int, int], Generator], Example]


def eight_bit(image: Tensor) -> Tensor:
    """Stretched to 0..255 and rounded."""
    low, high = image.aminmax()
    return ((image - low) * (255 / (high - low))).round()


def paper_speckle(phase: Tensor, intensity: float, expectation: float, generator: Generator) -> Tensor:
    """Eq. 7 and 8 with a_r = 1 and φ_r = 0; a₀² is `intensity` plus exponential noise of `expectation`."""
    draws = torch.rand(2, *phase.shape, generator=generator)
    power = intensity - expectation * torch.log1p(-draws[0])
    return 8 * power * ideal_fringes(phase) * (1 - torch.cos(4 * math.pi * draws[1] + phase))


def paper_fringes(shape: tuple[int, int], generator: Generator) -> Example:
    """Section 4.1.1 of the fringe paper, with a densest period of 5 to 12 px."""
    phase = as_phase(random_surface(shape, generator), uniform(generator, 5, 12), generator)
    noisy = paper_speckle(phase, uniform(generator, 1, 150), uniform(generator, 0, 50), generator)
    return Example(eight_bit(noisy), ideal_fringes(phase))


def gaussian_fringes(shape: tuple[int, int], generator: Generator) -> Example:
    """The paper's augmentation: clean fringes with white noise of 10 grey levels."""
    clean = paper_fringes(shape, generator).clean
    return Example((255 * clean + 10 * torch.randn(shape, generator=generator)).clamp(0, 255).round(), clean)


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
    through_lens: bool = False,
) -> Tensor:
    """Two interfering speckle fields before and after a deformation: (2, steps, H, W), of mean 1.

    With `through_lens` the phase comes before the lens, as on a bench. Without, it multiplies the image.
    """
    shape, still = (phase.shape[0], phase.shape[1]), torch.zeros_like(phase)
    steps = torch.tensor(steps_rad)[:, None, None]
    if through_lens:
        surface, other, fresh = rough_surface(3, surface_shape(shape, grain_px), generator)
        surfaces = torch.stack([surface, other, decorrelated(surface, fresh, correlation)])
        before, reference, after = imaged(surfaces, torch.stack([still, still, phase]), grain_px)
        phase = still
    else:
        before, reference, fresh = speckle_field(3, shape, grain_px, generator)
        after = decorrelated(before, fresh, correlation)
    return torch.stack([interfere(before, reference, steps), interfere(after, reference, phase + steps)]) / 2


def exposed(light: Tensor, mean_level: float, read_noise: float, generator: Generator) -> Tensor:
    """What an 8-bit camera reads where unit light gives `mean_level` grey levels."""
    noise = torch.randn(light.shape, generator=generator)
    return (light * mean_level).add_(noise, alpha=read_noise).clamp_(0, 255).round_()


def bench_frames(
    shape: tuple[int, int],
    generator: Generator,
    steps_rad: tuple[float, ...] = (0.0,),
    through_lens: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """Camera frames before and after a deformation, and its phase.

    Grain 1.5 to 3.5 px, field correlation 0.85 to 1, an uneven beam, read noise of 0.5 to 3 grey levels,
    8 bits, and a densest period of 6 to 12 grains.
    """
    grain = uniform(generator, 1.5, 3.5)
    phase = as_phase(random_surface(shape, generator), grain * uniform(generator, 6, 12), generator)
    light = speckle_frames(phase, grain, uniform(generator, 0.85, 1), generator, steps_rad, through_lens)
    light *= uneven_beam(shape, generator)
    before, after = exposed(light, uniform(generator, 30, 70), uniform(generator, 0.5, 3), generator)
    return before, after, phase


def bench_fringes(shape: tuple[int, int], generator: Generator) -> Example:
    """|I₁ − I₂| of `bench_frames`."""
    before, after, phase = bench_frames(shape, generator)
    return Example((after - before)[0].abs(), ideal_fringes(phase))


def lens_frames(shape: tuple[int, int], generator: Generator) -> Example:
    """The two raw frames of `bench_frames`, with the phase before the lens."""
    before, after, phase = bench_frames(shape, generator, through_lens=True)
    return Example(after[0], ideal_fringes(phase), before[0])


def lens_fringes(shape: tuple[int, int], generator: Generator) -> Example:
    """|I₁ − I₂| of `lens_frames`."""
    before, after, phase = bench_frames(shape, generator, through_lens=True)
    return Example((after - before)[0].abs(), ideal_fringes(phase))


def examples(source: Source, count: int, seed: int, shape: tuple[int, int] = (256, 256)) -> list[Example]:
    generator = Generator().manual_seed(seed)
    return [source(shape, generator) for _ in range(count)]

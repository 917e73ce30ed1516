"""Whether a residual holds an image that changes in time, which no flaw of the bench can imitate.

Each test gives the variance that such an image adds to a bucket, or 0 where it is not decisive.
"""

import math
from collections.abc import Iterator
from functools import lru_cache

import numpy as np
import scipy
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from labgi_models.bench_model.structure import Structure
from labgi_models.ghost.measurement import Shape, grid_within
from labgi_models.ghost.priors import cosines, stationary_prior
from labgi_models.motion.kinds import Series
from labgi_models.optics.bases import BasisPatterns

FEWEST_SHOTS = 96
SIDE = 32  # of the grid on which an image's slopes are taken
MODES = 48  # the coarsest, in which a change is looked for
GROUPS = (3, 6, 16, 30, 80, 400)  # the first so many columns are each tested together
# Of the greatest of some forty statistics. Noise alone passes the lower bar once in two hundred runs.
DEVIATIONS, HINT_DEVIATIONS = 4.4, 3.5
LINE_DEVIATIONS = 5.5  # of the greatest of hundreds
LINE = 4  # cosines in time
LONGEST_BLOCK = 16  # shots that are summed, which still resolves the fastest rotation
COARSE_FUNCTIONS = 24  # of a basis
CHANCE = 1e-3  # that noise is greater than a bound from a few readings


def affine_light(features: Tensor, factors: Tensor, shape: Shape) -> Tensor:
    """(N, 6): how the light `features @ factors` changes as the image shifts, turns, grows and shears.

    The features are the patterns' coarsest cosine modes (N, M), times the prior's amplitudes.
    """
    down, across, amplitudes = _cosine_modes(shape, len(factors))
    slopes = torch.stack(torch.gradient((down.T * (factors * amplitudes)) @ across))
    ramp = torch.linspace(-1, 1, SIDE, dtype=torch.float32)
    (down_y, across_y), (down_x, across_x) = slopes * ramp[:, None], slopes * ramp
    fields = torch.stack(
        [*slopes, across_y - down_x, down_y + across_x, across_x - down_y, across_y + down_x]
    )
    return features @ (((down @ fields) * across).sum(2) / amplitudes).T


@lru_cache(maxsize=16)
def _cosine_modes(shape: Shape, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Their factors (M, SIDE) down and across, and their amplitudes."""
    prior = stationary_prior(grid_within(shape, 128**2))
    order, waves = prior.order[:count], functional.pad(cosines(SIDE), (0, 0, 0, max(prior.shape)))
    return waves[order // prior.shape[1]], waves[order % prior.shape[1]], prior.variances[:count].sqrt()


def _deviations(means: Tensor, counts: Tensor) -> Tensor:
    """How far means of so many squared normal variables lie above 1 (Wilson and Hilferty)."""
    return (means.pow(1 / 3) - 1 + 2 / (9 * counts)) * (4.5 * counts).sqrt()


def changing_image(residual: Tensor, light: Tensor, columns: Tensor, bar: float = DEVIATIONS) -> float:
    """For random patterns. The residual's correlation image is followed in time, and should be white noise.

    Args:
        residual: (N,), of a fit.
        light: (N,), which that fit predicts. A change in proportion to it is one of the gain.
        columns: (N, K), the light of each way in which the image may change, the likeliest first.
        bar: In standard deviations.
    """
    count = len(residual)
    if count < FEWEST_SHOTS:
        return 0.0
    size = min(max(1, count // 256), LONGEST_BLOCK)
    blocks = count // size
    columns = torch.cat([light[:, None].float(), columns[:, : count // 5].float()], 1)[: blocks * size]
    columns -= columns.mean(0)
    columns /= columns.square().sum(0).sqrt().clamp_min(1e-30)
    factor = torch.linalg.cholesky_ex(columns.T @ columns + 1e-4 * torch.eye(columns.shape[1]).float()).L
    white = torch.linalg.solve_triangular(factor.T, columns, upper=True, left=False)[:, 1:]
    residual = residual[: blocks * size].float()
    energy = float(residual.square().mean())
    modes = torch.tensor(GROUPS).clamp_max(white.shape[1]).unique()
    bands = (2 ** torch.arange(int(math.log2(min(blocks // 2, count // 8))) + 1))[:, None]
    squares = white.square()

    def products(series: Tensor) -> Tensor:
        sums = (series.view(blocks, 1, size) @ white.view(blocks, size, -1))[:, 0]
        return torch.div(sums, (series.square() @ squares).sqrt().clamp_min(1e-30))

    def spectra(sums: Tensor) -> tuple[Tensor, Tensor]:
        """The mean power of the cosines up to each band's edge, and that in each narrow line."""
        waves = torch.view_as_real(torch.fft.rfft(torch.cat([sums, sums.flip(0)]), dim=0)[1:blocks])
        power = waves.square().sum(2).cumsum(1)[:, modes - 1] / (2 * modes)
        return power.cumsum(0)[bands[:, 0] - 1] / bands, power.unfold(0, LINE, LINE // 2).mean(2)

    def excess(sums: Tensor, levels: tuple[Tensor | float, ...]) -> float:
        (low, lines), counts = spectra(sums), (bands * modes, LINE * modes)
        is_low = _deviations(low / levels[0], counts[0]) > bar
        is_line = _deviations(lines / levels[1], counts[1]) > LINE_DEVIATIONS
        in_lines = ((lines - levels[1]) * counts[1] * is_line).sum(0).max()
        return float(((low - levels[0]) * counts[0] * is_low).max().maximum(in_lines)) / len(residual)

    sums = products(residual)
    if not excess(sums, (1.0, 1.0)):
        return 0.0
    # Patterns that resemble each other in time colour that noise, and do so with a shifted residual too.
    controls = [
        spectra(products(residual.roll(2 * int(share * count)))) for share in (0.09, 0.157, 0.283, 0.37)
    ]
    levels = tuple(torch.stack(each).mean(0).clamp_min(1) for each in zip(*controls, strict=True))
    return min(excess(sums, levels), 1.0) * energy


def changing_coefficients(
    residual: Tensor, basis: BasisPatterns, most_noise: float = math.inf, is_raw: bool = False
) -> float:
    """For cycles of a basis, whose coarse coefficients a motion changes from one showing to the next.

    Buckets that are still raw may hold a slip of the lag, which must spoil few of the changes.
    """
    found = 0.0
    for changes, count, noise in _between_cycles(residual, basis, is_raw):
        coarse, noise = _variance(changes[:count]), min(noise, most_noise)
        if coarse > 1.3 * noise * math.exp(3 * DEVIATIONS / math.sqrt(count)):
            usual = float(np.minimum(changes**2, 16 * coarse).mean())
            found = max(found, usual - noise, (coarse - noise) * count / len(changes))
    return found


def noise_between_cycles(buckets: Tensor, basis: BasisPatterns) -> float:
    """The most variance that their noise can have."""
    return min((noise for _, _, noise in _between_cycles(buckets, basis)), default=math.inf)


def _between_cycles(
    series: Tensor, basis: BasisPatterns, is_raw: bool = False
) -> Iterator[tuple[Series, int, float]]:
    """The changes over one cycle and over many, from coarse to fine; how many are coarse; and the noise.

    Noise changes the finest coefficients as much as any, and also the sums of inverses or of phase steps.
    So it does the total light, which a motion within the field leaves alone.
    """
    cycles = len(basis) / Structure.of_basis(basis).distinct_shots
    if cycles < (4.5 if is_raw else 2.5) or basis.kind == "raster":
        return
    pattern = basis.index * 12 + np.rint(np.angle(basis.weight) * (6 / np.pi)).astype(np.int64) % 12
    order, readings = np.argsort(pattern, kind="stable"), series.numpy()
    of_total = _most_noise(readings[(basis.index == 0) & (basis.weight.real > 0)])
    for apart in {1, 1 if is_raw else max(1, int(cycles / 4))}:
        earlier, is_repeat = np.full(len(order), -1), pattern[order[apart:]] == pattern[order[:-apart]]
        earlier[order[apart:]] = np.where(is_repeat, order[:-apart], -1)
        rows = np.flatnonzero((earlier >= 0) & (basis.index != 0))
        functions = basis.index[rows]
        count = min(COARSE_FUNCTIONS * len(rows) // max(1, len(np.unique(functions))), len(rows) // 4)
        if count >= FEWEST_SHOTS // 4:
            changes, noise = _between_partners((readings[rows] - readings[earlier[rows]]) / 2**0.5, functions)
            changes = changes[np.argsort(basis.fineness[rows])]
            yield changes, count, min(noise, of_total, _variance(changes[len(rows) // 2 :]))


def _between_partners(series: Series, functions: NDArray[np.int64]) -> tuple[Series, float]:
    """The series less what neighbouring shots of one function share, and the most noise that this holds."""
    starts = np.flatnonzero(np.diff(functions, prepend=-1))
    sizes = np.diff(starts, append=len(series))
    if np.median(sizes) < 2:
        return series, math.inf
    means = np.add.reduceat(series, starts) / sizes
    return series - means.repeat(sizes), _variance(np.diff(means)) * float(np.median(sizes))


def _most_noise(readings: Series) -> float:
    """The greatest variance of noise in which a few readings of one value could agree this well."""
    if len(readings) < 3 or not np.ptp(readings):
        return math.inf
    chi_squared = 2 * scipy.special.gammaincinv((len(readings) - 1) / 2, CHANCE)
    return float(len(readings) * readings.var() / chi_squared)


def _variance(series: Series) -> float:
    """From a low quantile, which neither spikes nor one sudden change can raise."""
    return float(np.quantile(series**2, 0.4)) / 0.275

"""A check of a denoiser's result against its input, which owes nothing to training.

Both are cut into overlapping windows. Fringes are a lone peak in a window's spectrum, and speckle is equally
strong in all directions, so each ring of frequencies gives the noise against which a peak is judged.
"""

from functools import lru_cache
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from labgi_models.fringe.smoothing import binomial_blur
from labgi_models.optics.interferograms import GREY, UNKNOWN_VARIANCE

WINDOW_PX = 64  # it sees fringes of up to 25 px
BROAD_BINNING = 4  # of a second look, which sees fringes of up to 100 px
BAND = (2.5, 0.42 * WINDOW_PX)  # cycles to a window: the beam is below, and a sensor's own patterns above
FRINGE_PEAK = 6.5  # times the noise's power, over a window and its neighbours; speckle reaches about 5
LONE_PEAK = 3.5  # times the power at other frequencies in its direction, where an edge or a line has as much
FAINTEST_FRINGE = 0.04  # RMS over the mean; a cover glass or a printer's screen draws fainter ones
VISIBLE = 0.12  # RMS of a result's fringes, a third of full contrast
SUPPORTED = 2.0  # standard deviations by which the input must follow the fringes that a result shows
DOUBTED = 0.25  # of a window's area; an edge or a crack makes less of it unsure
KEPT_SHARE = 0.05  # of the power of a window's fringes: the plain filter drops what is weaker
KEPT_POWER = 3.0  # times the noise's, in the window and over its neighbours: the plain filter's threshold

_HOP = WINDOW_PX // 2
_ALONG_THE_RAY = (0.45, 0.55, 0.65, 1.45, 1.6)  # of a peak's frequency; clear of its second harmonic


class _Bins(NamedTuple):
    """Tables over a window's flattened half spectrum."""

    taper: Tensor  # (WINDOW_PX, WINDOW_PX); the windows' tapers sum to 1
    in_band: Tensor  # 1 within BAND
    to_rings: Tensor  # (bins, rings), each column a weighted mean
    ring: Tensor  # each bin's ring
    ray: Tensor  # (bins, n): other bins in the same direction


def checked(picture: Tensor, fringes: Tensor, unsure: Tensor) -> tuple[Tensor, Tensor]:
    """Put a windowed Fourier filter's result in place of `fringes` wherever the picture contradicts them.

    That is where fringes remain in what was removed, or where the result's fringes are not in the picture.

    Args:
        picture: The levelled input, (H, W).
        fringes: A denoiser's result in 0..1, (H, W).
        unsure: True where the denoiser doubts itself. Where that is common, any fringes that the filter
            finds are preferred to its own.

    Returns:
        The fringes, and the share of each pixel that now comes from the filter, both (H, W).
    """
    # The root evens out the speckle's strength between bright and dark fringes.
    pair = torch.stack([picture.sqrt(), fringes])
    share = torch.zeros_like(fringes)
    if min(picture.shape) >= BROAD_BINNING * _HOP:
        # Blurred on the way, or fine fringes would come back as broad ones.
        halved = binomial_blur(binomial_blur(F.avg_pool2d(pair[None], 2, ceil_mode=True)))[0]
        if (broad := _correction(F.avg_pool2d(halved, BROAD_BINNING // 2, ceil_mode=True))) is not None:
            change, share = F.interpolate(broad[None], picture.shape, mode="bicubic")[0]
            pair[1] += change
    doubt = F.avg_pool2d(_padded(unsure[None].to(pair.dtype)), _HOP)
    lit = F.avg_pool2d(_padded(torch.ones_like(pair[:1])), _HOP)
    doubted = F.avg_pool2d(doubt - DOUBTED * lit, 2, 1).flatten() > 0
    if (fine := _correction(pair, doubted)) is not None:
        return pair[1] + fine[0], share.maximum(fine[1])
    return pair[1], share


def _correction(pair: Tensor, doubted: Tensor | None = None) -> Tensor | None:
    """What to add to a result, and the filter's share, as (2, H, W). None if every window passes.

    `pair` is the picture and the result. In the `doubted` windows the result is taken to explain nothing.
    """
    bins = _bins(pair.device)
    windows = _padded(torch.cat([pair, torch.ones_like(pair[:1])]))
    windows = windows.unfold(1, WINDOW_PX, _HOP).unfold(2, WINDOW_PX, _HOP)
    grid, (values, weights) = windows.shape[1:3], windows.flatten(1, 2).split((2, 1))
    weights = weights[0] * bins.taper
    tapered = values * bins.taper
    means = tapered.sum((-2, -1)) / weights.sum((-2, -1))
    given, drawn = torch.fft.rfft2(tapered.addcmul_(means[..., None, None], weights, value=-1)).flatten(-2)
    # By Parseval's theorem, this is the power in half a spectrum of a signal whose RMS is 1.
    unit_power = weights.square().sum((-2, -1)) * WINDOW_PX**2 / 2

    drawn_power, product = _power(drawn), (given.real * drawn.real).addcmul_(given.imag, drawn.imag)
    # Each twice: within the band, and with the broad changes too.
    overlap, totals = (torch.stack([each @ bins.in_band, each.sum(1)]) for each in (product, drawn_power))
    # A result that is nearly grey explains little, however well its faint trace fits.
    gain = overlap.clamp(min=0) / totals.maximum(VISIBLE**2 * unit_power)
    if doubted is not None:
        gain *= ~doubted
    explained = (gain * overlap).amax(0)
    removed = _power(given - gain[0, :, None] * drawn)
    # The geometric mean of exponential noise is exp(−γ) of its mean, and a few peaks hardly move it.
    noise = (1.781 * ((removed + 1e-12).log() @ bins.to_rings).exp())[:, bins.ring]

    # Faint fringes show only over several windows.
    significance = removed / noise * bins.in_band
    highest, peak = (_with_neighbours(significance, grid) * (significance > KEPT_POWER)).max(1)
    # At the picture's border the windows hold fewer grains between them, and chance goes further.
    highest *= _with_neighbours((unit_power / unit_power.max())[:, None], grid)[:, 0].sqrt()
    around = _with_neighbours(removed, grid)
    spread_power = (
        2.25 * removed.gather(1, peak[:, None])[:, 0]
    )  # the taper spreads a peak over this many bins
    erased = (
        (highest > FRINGE_PEAK)
        & (around.gather(1, peak[:, None])[:, 0] > LONE_PEAK * around.gather(1, bins.ray[peak]).mean(1))
        & (spread_power > explained)  # less is a harmonic, or a small error in a clean picture
        & (spread_power > (FAINTEST_FRINGE / 2 * means[0]) ** 2 * unit_power)
    )
    # The overlap's variance, had the picture been noise. With the taper, the nine windows count as two.
    chance = noise * drawn_power / 2
    variances = torch.stack([chance @ bins.in_band, chance.sum(1)])
    evidence, variance = _with_neighbours(torch.cat([overlap, variances]).T.contiguous(), grid).T.chunk(2)
    invented = (totals[0] > VISIBLE**2 * unit_power) & (evidence < SUPPORTED * variance.sqrt()).all(0)
    failed = erased | invented
    if not failed.any():
        return None

    significance = _power(given) / noise * bins.in_band
    significance = significance.minimum(_with_neighbours(significance, grid))
    is_strong = _power(given) > KEPT_SHARE * _power(given.gather(1, peak[:, None]))
    kept = given * ((significance > KEPT_POWER) & is_strong & erased[:, None])
    full_contrast = (UNKNOWN_VARIANCE * unit_power / _power(kept).sum(1).clamp(min=1e-12)).sqrt()
    waves = torch.fft.irfft2((kept * full_contrast[:, None]).view(len(kept), WINDOW_PX, -1))
    filtered, share = _overlap_added(torch.stack([waves, weights * failed[:, None, None]]), pair.shape[1:])
    return torch.stack([share * (GREY - pair[1]) + filtered, share])


@lru_cache(maxsize=4)
def _bins(device: torch.device) -> _Bins:
    down = torch.fft.fftfreq(WINDOW_PX, 1 / WINDOW_PX, dtype=torch.float32)
    down, across = torch.cartesian_prod(down, torch.arange(_HOP + 1, dtype=torch.float32)).T
    radius = torch.hypot(down, across)
    rings = torch.arange(int(radius.max()) + 2)
    to_rings = (
        torch.exp(-(((radius[:, None] - rings) / 1.5) ** 2).clamp(max=60) / 2) * (radius > 1.5)[:, None]
    )
    ratios = torch.tensor(_ALONG_THE_RAY, dtype=torch.float32)
    rows, columns = ((each[:, None] * ratios).round().long().clamp(-_HOP, _HOP) for each in (down, across))
    taps = torch.sin(torch.pi * (torch.arange(WINDOW_PX, dtype=torch.float32) + 0.5) / WINDOW_PX).square()
    tables = (
        taps[:, None] * taps,
        ((radius > BAND[0]) & (radius < BAND[1])).float(),
        to_rings / to_rings.sum(0),
        radius.round().long(),
        rows % WINDOW_PX * (_HOP + 1) + columns,
    )
    return _Bins(*(table.to(device) for table in tables))


def _padded(images: Tensor) -> Tensor:
    """(N, H, W) images with enough zeros around them that each pixel is in four windows."""
    height, width = images.shape[-2:]
    return F.pad(images, (_HOP, _HOP + -width % _HOP, _HOP, _HOP + -height % _HOP))


def _overlap_added(windows: Tensor, shape: torch.Size) -> Tensor:
    """(N, rows × columns, WINDOW_PX, WINDOW_PX) back to (N, H, W)."""
    height, width = shape
    padded = (height + -height % _HOP + WINDOW_PX, width + -width % _HOP + WINDOW_PX)
    summed = F.fold(windows.flatten(2).transpose(1, 2), padded, WINDOW_PX, stride=_HOP)
    return summed[:, 0, _HOP : _HOP + height, _HOP : _HOP + width]


def _with_neighbours(values: Tensor, grid: torch.Size) -> Tensor:
    """(rows × columns, N) values of the windows, each averaged with its eight neighbours by (1, 2, 1)."""
    rows, columns = (_neighbour_means(length, values.device) for length in grid)
    return (columns @ (rows @ values.view(grid[0], -1)).view(*grid, -1)).view(values.shape)


@lru_cache(maxsize=16)
def _neighbour_means(length: int, device: torch.device) -> Tensor:
    places = torch.arange(length, dtype=torch.float32)
    weights = (2 - (places[:, None] - places).abs()).clamp(min=0)
    return (weights / weights.sum(1, keepdim=True)).to(device)


def _power(spectra: Tensor) -> Tensor:
    return spectra.real.square().addcmul_(spectra.imag, spectra.imag)

"""A check of a denoiser's result against its input, which owes nothing to training.

Both are cut into overlapping windows. Fringes are a lone peak in a window's spectrum, and speckle is equally
strong in all directions, so each ring of frequencies gives the noise against which a peak is judged.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from scipy.special import gammainccinv
from torch import Tensor

from labgi_models.fringe.smoothing import binomial_blur
from labgi_models.optics.interferograms import GREY, UNKNOWN_VARIANCE

WINDOW_PX = 64  # it sees fringes of up to 25 px
BROAD_BINNING = 4  # of a second look, which sees fringes of up to 100 px
# Cycles to a window. The beam is below. Above are a sensor's own patterns, or what binning has weakened.
FINE_BAND, BROAD_BAND = (2.5, 27.0), (2.5, 13.0)
FALSE_PEAK = 1e-11  # the chance that one bin of Gaussian noise passes for fringes; speckle's is higher
FOLLOWED_PEAK = 0.6  # of that chance's power: fringes that were found are followed into the next window
LONE_PEAK = 3.5  # times the power at other frequencies in its direction, where an edge or a line has as much
FAINTEST_FRINGE = 0.04  # RMS over the mean; a cover glass or a printer's screen draws fainter ones
VISIBLE = 0.12  # RMS of a result's fringes, a third of full contrast
SUPPORTED = 2.0  # standard deviations by which the input must follow the fringes that a result shows
FILTER_CONFIDENCE = 0.87  # what the plain filter achieves on faint, even fringes
EVEN_FRINGES = 0.2  # of their power, at least, is in one peak; the filter is poor on fringes that curve more
KEPT_REACH = (2.5, 0.25)  # the plain filter keeps these cycles, and this share, around the peak's frequency
KEPT_POWER = 3.0  # times the noise's, in the window and over its neighbours: the plain filter's threshold

_HOP = WINDOW_PX // 2
_PEAK_BINS = 2.25  # over which the taper spreads one wave
_ALONG_THE_RAY = (0.45, 0.55, 0.65, 1.45, 1.6)  # of a peak's frequency; clear of its second harmonic


class _Bins(NamedTuple):
    """Tables over a window's flattened half spectrum."""

    taper: Tensor  # (WINDOW_PX, WINDOW_PX); the windows' tapers sum to 1
    frequency: Tensor  # (bins, 2): cycles to a window, down and across
    in_band: Tensor  # 1 within the band
    to_rings: Tensor  # (bins, rings), each column a weighted mean
    ring: Tensor  # each bin's ring
    ray: Tensor  # (bins, n): other bins in the same direction


def checked(picture: Tensor, fringes: Tensor, confidence: Tensor) -> tuple[Tensor, Tensor]:
    """Put a windowed Fourier filter's result in place of `fringes` wherever the picture contradicts them.

    That is where fringes remain in what was removed, or where the result's fringes are not in the picture.

    Args:
        picture: The levelled input, (H, W).
        fringes: A denoiser's result in 0..1, (H, W).
        confidence: The denoiser's own, (H, W). Where it is low, the filter replaces the result
            wherever it finds evenly spaced fringes.

    Returns:
        The fringes, and the share of each pixel that now comes from the filter, both (H, W).
    """
    # The root evens out the speckle's strength between bright and dark fringes.
    pair = torch.stack([picture.sqrt(), fringes])
    share = torch.zeros_like(fringes)
    if min(picture.shape) >= BROAD_BINNING * _HOP:
        # Blurred on the way, or fine fringes would come back as broad ones.
        halved = binomial_blur(binomial_blur(F.avg_pool2d(pair[None], 2, ceil_mode=True)))[0]
        binned = F.avg_pool2d(halved, BROAD_BINNING // 2, ceil_mode=True)
        if (broad := _Windows(binned, BROAD_BAND).correction()) is not None:
            change, share = F.interpolate(broad[None], picture.shape, mode="bicubic")[0]
            pair[1] += change
    margins = F.avg_pool2d(_padded(confidence[None] - FILTER_CONFIDENCE), _HOP)
    doubted = F.avg_pool2d(margins, 2, 1).flatten() < 0
    if (fine := _Windows(pair, FINE_BAND, doubted).correction()) is not None:
        return pair[1] + fine[0], share.maximum(fine[1])
    return pair[1], share


class _Windows:
    """The windows of `pair`, a picture and a result. In `doubted` ones the filter has the preference.

    Spectra are (windows, bins), and what is known of each window is (windows,).
    """

    def __init__(self, pair: Tensor, band: tuple[float, float], doubted: Tensor | None = None) -> None:
        self.pair, self.bins = pair, _bins(band, pair.device)
        windows = _padded(torch.cat([pair, torch.ones_like(pair[:1])]))
        windows = windows.unfold(1, WINDOW_PX, _HOP).unfold(2, WINDOW_PX, _HOP)
        self.grid = windows.shape[1:3]
        tapered = (windows * self.bins.taper).flatten(1, 2)
        tapered, self.tapers = tapered[:2], tapered[2]  # which are zero beyond the picture
        means = tapered.sum((-2, -1)) / self.tapers.sum((-2, -1))
        tapered.addcmul_(means[..., None, None], self.tapers, value=-1)
        self.mean = means[0]
        self.given, drawn = torch.fft.rfft2(tapered).flatten(-2)
        # By Parseval's theorem, this is the power in half a spectrum of a signal whose RMS is 1.
        self.unit_power = self.tapers.square().sum((-2, -1)) * WINDOW_PX**2 / 2

        self.drawn_power = _power(drawn)
        self.overlap = self._sums((self.given.real * drawn.real).addcmul_(self.given.imag, drawn.imag))
        # A result that is nearly grey explains little, however well its faint trace fits.
        gain = self.overlap.clamp(min=0) / self._sums(self.drawn_power).maximum(VISIBLE**2 * self.unit_power)
        self.explained = (gain * self.overlap).amax(0)
        if doubted is not None:
            gain *= ~doubted
            self.explained *= torch.where(doubted, EVEN_FRINGES, 1.0)
        self.removed = _power(self.given - gain[0, :, None] * drawn)
        # The geometric mean of exponential noise is exp(−γ) of its mean, and a few peaks hardly move it.
        rings = ((self.removed + 1e-12).log() @ self.bins.to_rings + np.euler_gamma).exp()
        self.noise = rings[:, self.bins.ring]

    def correction(self) -> Tensor | None:
        """What to add to the result, and the filter's share, as (2, H, W). None if every window passes."""
        erased, peak = self._erased()
        failed = erased | self._invented()
        if not failed.any():
            return None
        waves, tapers = self._waves(peak) * erased[:, None, None], self.tapers * failed[:, None, None]
        # Tapered again, or the windows' edges would show.
        layers = torch.stack([waves * self.bins.taper, tapers * self.bins.taper, tapers])
        summed, weights, share = _overlap_added(layers, self.pair.shape[1:])
        return torch.stack([share * (GREY + summed / (weights + 1e-3) - self.pair[1]), share])

    def _erased(self) -> tuple[Tensor, Tensor]:
        """Whether fringes remain in what was removed, and their bin, (windows, 1)."""
        significance = self.removed / self.noise * self.bins.in_band
        # Faint fringes show only over several windows.
        highest, peak = (self._with_neighbours(significance) * (significance > KEPT_POWER)).max(1, True)
        highest = highest[:, 0] / _least_peak(*self.pair.shape[1:], self.pair.device)
        is_beside_fringes = self._with_neighbours((highest > 1).to(highest.dtype)) > 0
        around = self._with_neighbours(self.removed)
        along_the_ray = around.gather(1, self.bins.ray[peak[:, 0]]).mean(1)
        power = _PEAK_BINS * self.removed.gather(1, peak)[:, 0]
        faintest = FAINTEST_FRINGE / 2 * self.mean.clamp(min=1)  # the root halves a contrast
        erased = (
            (highest > torch.where(is_beside_fringes, FOLLOWED_PEAK, 1.0))
            & (around.gather(1, peak)[:, 0] > LONE_PEAK * along_the_ray)
            & (power > self.explained)  # less is a harmonic, or a small error in a clean picture
            & (power > faintest**2 * self.unit_power)
        )
        return erased, peak

    def _invented(self) -> Tensor:
        """Whether the result shows fringes that the picture follows no better than noise would."""
        # With the taper, the nine windows count as two.
        variances = self._sums(self.noise * self.drawn_power / 2)
        evidence, variance = self._with_neighbours(torch.cat([self.overlap, variances]).T).T.chunk(2)
        is_visible = self.drawn_power @ self.bins.in_band > VISIBLE**2 * self.unit_power
        return is_visible & (evidence < SUPPORTED * variance.sqrt()).all(0)

    def _waves(self, peak: Tensor) -> Tensor:
        """The plain filter: what stands above the noise around each window's peak, at full contrast."""
        significance = _power(self.given) / self.noise * self.bins.in_band
        significance = significance.minimum(self._with_neighbours(significance))
        centre = self.bins.frequency[peak[:, 0]]
        distance = torch.cdist(centre, self.bins.frequency).minimum(torch.cdist(-centre, self.bins.frequency))
        is_near = distance < KEPT_REACH[0] + KEPT_REACH[1] * centre.norm(dim=1, keepdim=True)
        kept = self.given * ((significance > KEPT_POWER) & is_near)
        gain = (UNKNOWN_VARIANCE * self.unit_power / _power(kept).sum(1).clamp(min=1e-12)).sqrt()
        waves: Tensor = torch.fft.irfft2((kept * gain[:, None]).view(len(kept), WINDOW_PX, -1))
        return waves

    def _sums(self, spectra: Tensor) -> Tensor:
        """(2, windows): within the band, and with the broad changes too."""
        return torch.stack([spectra @ self.bins.in_band, spectra.sum(1)])

    def _with_neighbours(self, values: Tensor) -> Tensor:
        """(windows, ...) values, each averaged with its eight neighbours by (1, 2, 1)."""
        rows, columns = (_neighbour_means(length, values.device) for length in self.grid)
        return (columns @ (rows @ values.reshape(len(rows), -1)).view(*self.grid, -1)).view(values.shape)


@lru_cache(maxsize=4)
def _bins(band: tuple[float, float], device: torch.device) -> _Bins:
    down = torch.fft.fftfreq(WINDOW_PX, 1 / WINDOW_PX, dtype=torch.float32)
    down, across = torch.cartesian_prod(down, torch.arange(_HOP + 1, dtype=torch.float32)).T
    radius = torch.hypot(down, across)
    rings = torch.arange(int(radius.max()) + 2)
    to_rings = torch.exp(-((radius[:, None] - rings) / 1.5).square().clamp(max=60) / 2)
    to_rings *= (radius > 1.5)[:, None]  # the lowest bins hold the beam
    ratios = torch.tensor(_ALONG_THE_RAY, dtype=torch.float32)
    rows, columns = ((each[:, None] * ratios).round().long().clamp(-_HOP, _HOP) for each in (down, across))
    taps = torch.sin(torch.pi * (torch.arange(WINDOW_PX, dtype=torch.float32) + 0.5) / WINDOW_PX).square()
    tables = (
        taps[:, None] * taps,
        torch.stack([down, across], 1),
        ((radius > band[0]) & (radius < band[1])).float(),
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


@lru_cache(maxsize=16)
def _least_peak(height: int, width: int, device: torch.device) -> Tensor:
    """For each window, the power over the noise's that `_with_neighbours` exceeds only by FALSE_PEAK.

    It follows a gamma distribution. At the border and in small pictures the windows share most of their
    pixels, so they count as fewer, and chance goes further.
    """
    counts = []
    for length in (height, width):
        places = torch.arange(length, dtype=torch.float32) + 0.5
        offsets = (places - _HOP * torch.arange(math.ceil(length / _HOP) + 1)[:, None]) / _HOP
        tapers = F.normalize(torch.cos(math.pi / 2 * offsets.clamp(-1, 1)).square())
        means = _neighbour_means(len(tapers), places.device)
        counts.append(1 / ((means @ (tapers @ tapers.T).square()) * means).sum(1))
    independent = torch.outer(*counts).flatten().numpy()
    return torch.from_numpy(gammainccinv(independent, FALSE_PEAK) / independent).to(device, torch.float32)


@lru_cache(maxsize=16)
def _neighbour_means(length: int, device: torch.device) -> Tensor:
    places = torch.arange(length, dtype=torch.float32)
    weights = (2 - (places[:, None] - places).abs()).clamp(min=0)
    return (weights / weights.sum(1, keepdim=True)).to(device)


def _power(spectra: Tensor) -> Tensor:
    return spectra.real.square().addcmul_(spectra.imag, spectra.imag)

"""A run of dense patterns, of any length, as one number for each of the image's modes.

The exact sums ΦᵀΦ cost modes² a shot. Speckle is nearly the same everywhere, so ΦᵀΦ is nearly n times its
spectrum D. A new block of n shots then measures the modes as x + Φᵀ(y − Φx) / nD, for any image x that has
not seen it. What the approximation leaves wrong is in proportion to the error of x. So it fades as the image
improves, and the errors y − Φx show how much to trust each block.
"""

import math
from collections import deque
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from labgi_models.ghost.bayes import Problem
from labgi_models.ghost.likelihood import NOISE_RATIOS
from labgi_models.ghost.priors import Prior
from labgi_models.ghost.shot_block import ShotBlock, without
from labgi_models.ghost.systems import Channels, Fit, Fitter, Step, band_sums, per_mode

SPECTRUM_SHOTS = 512  # over which the spectrum is averaged
SAMPLED_SHOTS = 2  # of each block, for the spectrum
ERROR_SHOTS = 96  # over which the errors are averaged
BEAM_PARTS = 8  # along a side, over each of which the beam is taken to be even
DIMMEST = 0.25  # of the mean variance of a pixel; making up for less would only amplify noise
MARGIN = 1.4  # on the noise, since thousands of modes would show even a slight excess as detail
PARTS = 16  # in which a sliding window is summed


class DiagonalSystem(Channels):
    """Each mode is measured alone, as `count` shots of this power would measure it."""

    def __init__(self, modes: Tensor, power: Tensor, count: int, deviations: Tensor) -> None:
        super().__init__(deviations[:, None], None)  # only the size of the buckets is asked for
        self.modes, self.power, self.count = modes, power, count

    def select(self, channels: Tensor) -> "DiagonalSystem":
        return DiagonalSystem(self.modes[channels], self.power, self.count, self.buckets[channels, 0])

    def wiener(self, variances: Tensor, noise: float) -> Tensor:
        """(M,): how far the data fix each mode."""
        signal = variances * self.power * self.count
        return signal / (signal + noise)

    def unknown(self, variances: Tensor, noise: float) -> Tensor:
        return variances * (1 - self.wiener(variances, noise))

    def step(self, variances: Tensor, noise: float) -> Step:
        wiener = self.wiener(variances, noise)
        return lambda modes: wiener * (self.modes - modes)

    def gain(self, modes: Tensor) -> Tensor:
        seen = modes * self.power
        return (seen * self.modes).sum(1) / (seen * modes).sum(1).clamp_min(1e-30)

    def fitter(self, variances: Tensor, bands: tuple[slice, ...]) -> Fitter:
        def fit(gains: Tensor, noise: float) -> Fit:
            wiener = self.wiener(per_mode(gains, variances, bands), noise)
            misfit = ((1 - wiener) * self.modes).square() @ self.power * self.count
            return Fit(wiener * self.modes, band_sums(wiener, bands), misfit, (1 - wiener).sum())

        return fit


@dataclass(frozen=True, slots=True)
class Summed:
    """The sums at one moment, which any thread may solve."""

    prior: Prior
    modes: Tensor  # (C, M)
    spectrum: Tensor  # (M,)
    shots: float  # each counted by its weight
    noise: Tensor  # (C,): the variance of one such shot

    def problem(self) -> Problem:
        """For any method."""
        count, variances = max(1, round(self.shots)), self.prior.variances
        expected, squares = variances * self.spectrum, self.modes.square() * self.spectrum
        expected, noise = expected / expected.sum(), self.noise[:, None] / count
        signal = squares.sum(1, keepdim=True) + 1e-30
        for _ in range(8):  # MacKay's update of the prior's scale
            fixed = signal * expected / (signal * expected + noise)
            signal = (fixed**2 * squares / expected).sum(1, keepdim=True) / fixed.sum(1, keepdim=True) + 1e-30
        signal = signal[:, 0]
        system = DiagonalSystem(self.modes, self.spectrum, count, signal.sqrt())
        ratio = (self.noise / signal).double().clamp(float(NOISE_RATIOS[0]), float(NOISE_RATIOS[-1]))
        return Problem(self.prior, system, ratio, fixed.sum(1).double().clamp_min(1e-3), self.noise)


class _Part(NamedTuple):
    first: int  # trigger
    shots: int
    faded: float  # the shots, each counted by what is left of its weight
    weights: Tensor  # (C,), float64
    variances: Tensor  # (C,): of the weighted sum of the shots' errors
    modes: Tensor  # (C, M), float64: the weighted sum

    def then(self, later: "_Part", kept: float = 1.0) -> "_Part":
        return _Part(
            self.first,
            self.shots + later.shots,
            kept * self.faded + later.faded,
            kept * self.weights + later.weights,
            kept**2 * self.variances + later.variances,
            later.modes.add(self.modes, alpha=kept),
        )


class ModeSums:
    """The sums of every shot, of about the newest `window`, or of shots whose weight falls by e in `fading`.

    Args:
        prior: Its basis and its grid are those of the sums.
        shots: The first ones, which give the patterns' spectrum.
        images: (C, h, w), as an exact method made them of those shots.
        errors: (C,), the mean square by which those images miss the buckets of later shots.
    """

    def __init__(
        self,
        prior: Prior,
        shots: ShotBlock,
        images: Tensor,
        errors: Tensor,
        window: int | None = None,
        fading: int | None = None,
    ) -> None:
        self._prior, self._window, self._fading = prior, window, fading
        background, flat = shots.background(), shots.patterns.flatten(1)
        patterns = flat.addmm(background, background.T @ flat, alpha=-1).unflatten(1, prior.shape)
        sample, free = patterns[-SPECTRUM_SHOTS:], len(shots) - background.shape[1]
        self._beam = _beam(sample.square().mean(0))
        self._spectrum = self._spectrum_of(sample) * (len(shots) / free)
        self.errors, self._correlation = errors, 1.0
        # The images were fitted to these shots, so the residuals are too small. They give only a direction.
        residuals = without(background, shots.buckets - shots.light(images))
        residuals *= (errors / 4 / residuals.square().mean(1).clamp_min(1e-30)).sqrt().clamp_min(1)[:, None]
        modes, size = prior.analyse(images), max(1, (window or PARTS * len(shots)) // PARTS)
        self._parts: deque[_Part] = deque()
        for start in range(0, len(shots), size):
            rows = slice(start, start + size)
            projected = residuals[:, rows] @ patterns[rows].flatten(1)
            self._parts.append(self._part(shots[rows], projected, len(shots[rows]), modes))
        self._all = reduce(_Part.then, self._parts)

    @property
    def first(self) -> int:
        """The trigger of the oldest shot."""
        return self._all.first

    @property
    def shots(self) -> int:
        """How many they hold. A faded one counts for what is left of it."""
        return round(self._all.faded)

    def add(self, block: ShotBlock, background: Tensor, residuals: Tensor, modes: Tensor) -> None:
        """`residuals` (C, n) are the errors, less their background, of the image with these modes (C, M)."""
        flat, free = block.patterns.flatten(1), len(block) - background.shape[1]
        share, squares = free / (free + ERROR_SHOTS), residuals.square().sum(1)
        self.errors = self.errors.lerp(squares / free, share)
        rows = slice(len(block) // 2, len(block) // 2 + SAMPLED_SHOTS)
        sums = torch.cat([residuals, background.T]) @ flat
        sample = flat[rows] - background[rows] @ sums[len(residuals) :]
        found = self._spectrum_of(sample.unflatten(1, self._prior.shape)) * (len(block) / free)
        self._spectrum = self._spectrum.lerp(found, SAMPLED_SHOTS / SPECTRUM_SHOTS)
        # Frames that resemble their neighbours share their errors, which then add up faster than noise.
        projected = sums[: len(residuals)]
        expected = (squares.sum() * self._spectrum.sum()).clamp_min(1e-30)
        excess = float((projected.square() / self._beam).sum() / expected)
        self._correlation += (excess - self._correlation) * free / (free + SPECTRUM_SHOTS)
        self._keep(self._part(block, projected, free, modes))

    def snapshot(self) -> Summed:
        """Which later shots leave as it is."""
        whole = self._all
        noise = (MARGIN * whole.faded * whole.variances / whole.weights**2).float()
        modes = (whole.modes / whole.weights[:, None]).float()
        return Summed(self._prior, modes, self._spectrum, whole.faded, noise)

    def _spectrum_of(self, patterns: Tensor) -> Tensor:
        spectrum = self._prior.analyse(patterns * self._beam.rsqrt().view(self._prior.shape)).square().mean(0)
        return spectrum + 1e-7 * spectrum.mean()

    def _part(self, block: ShotBlock, projected: Tensor, free: int, modes: Tensor) -> _Part:
        gradient = self._prior.analyse((projected / self._beam).unflatten(1, self._prior.shape))
        errors = (self.errors.double() * max(1.0, self._correlation)).clamp_min(1e-30)
        measured = (gradient / self._spectrum).add_(modes, alpha=free).double() / errors[:, None]
        return _Part(int(block.triggers[0]), len(block), len(block), free / errors, free / errors, measured)

    def _keep(self, part: _Part) -> None:
        parts, window = self._parts, self._window
        if window is None:
            self._all = self._all.then(part, math.exp(-part.shots / self._fading) if self._fading else 1.0)
            return
        parts.append(parts.pop().then(part) if parts[-1].shots < window / PARTS else part)
        self._all = self._all.then(part)
        if self._all.shots > window and len(parts) > 1:
            parts.popleft()
            self._all = reduce(_Part.then, parts)


def _beam(variances: Tensor) -> Tensor:
    """(pixels,): the smoothed variance of the patterns, over its mean."""
    reach = max(variances.shape) // (2 * BEAM_PARTS)
    smooth = variances[None]
    for kernel, padding in (((2 * reach + 1, 1), (reach, 0)), ((1, 2 * reach + 1), (0, reach))):
        smooth = functional.avg_pool2d(smooth, kernel, 1, padding, count_include_pad=False)
    return (smooth / smooth.mean().clamp_min(1e-30)).clamp_min(DIMMEST).flatten()

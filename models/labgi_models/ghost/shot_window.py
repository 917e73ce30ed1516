"""The newest shots of a live run, solved exactly. Each new shot adds one row to their Gram matrices."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from labgi_models.ghost.bayes import Problem
from labgi_models.ghost.likelihood import DECISIVE, Spectrum
from labgi_models.ghost.linear_algebra import gram_matrix
from labgi_models.ghost.priors import Prior
from labgi_models.ghost.shot_block import ShotBlock, without
from labgi_models.ghost.systems import NOISE_SHOTS, DualSystem, Projection

KEPT_GRAMS = 3  # a method asks for the same few variances in every image


class Noise(NamedTuple):
    """What the likelihood of some shots says."""

    ratio: Tensor  # (C,): noise variance over signal variance
    freedom: Tensor  # (C,): the modes that are fixed, for each shot
    has_signal: bool
    shots: int


class _Projected(Projection):
    """Features less their background, whose Gram matrices follow from those of the raw ones."""

    def __init__(self, prior: Prior, raw: Tensor, background: Tensor, gram: Callable[[Tensor], Tensor]):
        self.prior, self._background, self._raw_gram = prior, background, gram
        self.features = raw.addmm(background, background.T @ raw, alpha=-1)
        self.power = self.features[-128:].square().mean(0)
        self._band_grams = []
        self._of_prior: Tensor | None = None

    def gram(self, variances: Tensor) -> Tensor:
        if variances is self.prior.variances and self._of_prior is not None:
            return self._of_prior
        gram, columns = self._raw_gram(variances), self._background
        across = gram @ columns
        across -= columns @ (columns.T @ across) / 2
        gram = gram.addmm(torch.cat([columns, across], 1), torch.cat([across, columns], 1).T, alpha=-1)
        self._of_prior = gram if variances is self.prior.variances else self._of_prior
        return gram


@dataclass(frozen=True)
class Windowed:
    """A window's shots at one moment. Any thread may ask for its `noise`."""

    system: DualSystem
    gram: Tensor  # under the prior
    background_terms: int

    @cached_property
    def noise(self) -> Noise:
        """Of the newest shots. This costs as much as two images."""
        spectrum, buckets = self._spectrum, self.system.buckets
        ratio, count = spectrum.noise_ratio(buckets[:, -NOISE_SHOTS:]), len(spectrum.values)
        return Noise(ratio, spectrum.degrees_of_freedom(ratio) / count, self.holds_image(buckets), count)

    def holds_image(self, buckets: Tensor) -> bool:
        """Whether any channel of buckets (C, N), less their background, follows the patterns."""
        return bool(self._spectrum.log_bayes_factors(buckets[:, -NOISE_SHOTS:]).max() > DECISIVE)

    @cached_property
    def _spectrum(self) -> Spectrum:
        return Spectrum.of_gram(self.gram[-NOISE_SHOTS:, -NOISE_SHOTS:], self.background_terms)

    def problem(self, noise: Noise) -> Problem:
        """With the noise of these shots, or of slightly older ones."""
        prior = self.system.projection.prior
        fixed = (noise.freedom * self.system.count).clamp(1e-3, len(prior.variances))
        return Problem(prior, self.system, noise.ratio, fixed)


class ShotWindow:
    """Holds blocks of shots, and does no work on them until `snapshot` is called."""

    def __init__(self, prior: Prior) -> None:
        self._prior = prior
        self.blocks: deque[ShotBlock] = deque()
        self._start = self._stop = 0  # numbers of the rows, counted from the first that was added
        self._features, self._features_stop = prior.variances[None][:0], 0
        self._middle: Tensor | None = None  # taken from every row, so that float32 keeps their differences
        self._grams: deque[tuple[Tensor, int, Tensor]] = deque(maxlen=KEPT_GRAMS)

    def __len__(self) -> int:
        return self._stop - self._start

    def add(self, block: ShotBlock, most: int) -> None:
        """Keep the newest `most` shots."""
        self.blocks.append(block)
        self._stop += len(block)
        while (excess := len(self) - most) > 0:
            oldest = self.blocks.popleft()
            self._start += min(excess, len(oldest))
            if len(oldest) > excess:
                self.blocks.appendleft(oldest[excess:])

    def snapshot(self) -> Windowed:
        """Its system is good only until the next one is taken."""
        if (missing := min(self._stop - self._features_stop, len(self))) > 0:
            new = self._prior.analyse(self.newest(missing).patterns_on(self._prior.shape))
            self._middle = new.mean(0) if self._middle is None else self._middle
            old = self._features[len(self._features) - (len(self) - missing) :]
            self._features, self._features_stop = torch.cat([old, new - self._middle]), self._stop
        shots = ShotBlock.joined([each.without_patterns() for each in self.blocks])
        background = shots.background()
        projection = _Projected(self._prior, self._features, background, self._gram)
        system = DualSystem(projection, without(background, shots.buckets))
        return Windowed(system, projection.gram(self._prior.variances), background.shape[1])

    def newest(self, count: int) -> ShotBlock:
        """At most this many shots, as one block."""
        parts: list[ShotBlock] = []
        for block in reversed(self.blocks):
            if count > 0:
                parts.insert(0, block[-count:])
            count -= len(block)
        return ShotBlock.joined(parts)

    def _gram(self, variances: Tensor) -> Tensor:
        features, stop = self._features, self._features_stop
        place = next((n for n, each in enumerate(self._grams) if torch.equal(each[0], variances)), None)
        kept = 0
        if place is not None:
            _, old_stop, old = self._grams[place]
            del self._grams[place]
            kept = len(features) - (stop - old_stop)
        if kept <= 0:
            gram = gram_matrix(features * variances.sqrt())
        else:
            strip = (features[kept:] * variances) @ features.T
            gram = torch.cat([torch.cat([old[-kept:, -kept:], strip[:, :kept].T], 1), strip])
        self._grams.append((variances, stop, gram))
        return gram

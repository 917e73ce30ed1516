"""Patterns in a prior's basis, with all that can be worked out before the buckets are known."""

from collections import deque
from collections.abc import Iterator
from functools import cached_property

import torch
from torch import Tensor

from labgi_models.ghost.frames import RESIDENT_VALUES, GroupFrame
from labgi_models.ghost.gram import outer
from labgi_models.ghost.likelihood import Spectrum
from labgi_models.ghost.priors import Prior

SUBSET = 512  # shots that choose the noise level, or its starting value
BAND_SHOTS = 2048  # up to which each band's part of the covariance is kept
KEPT, KEPT_VALUES = 3, 1 << 25  # projections that wait for their patterns to come again, and the size of each


class Projection:
    """Φ (N, M): the centred patterns of a frame, on the prior's grid and in its basis."""

    def __init__(self, frame: GroupFrame, prior: Prior) -> None:
        features = frame.on_grid(prior.shape).gather(prior.analyse)
        self.prior, self.features = prior, features.sub_(features.mean(0))
        self.power = torch.stack([part.square().sum(0) for part in features.split(64)]).sum(0) / len(frame)
        self.subset = frame.spread_rows(SUBSET)
        self._band_grams: list[Tensor] = []
        self._other: tuple[Tensor, Tensor] | None = None

    def gram(self, variances: Tensor) -> Tensor:
        """ΦKΦᵀ, which costs more than all that follows. The prior's own is kept, and the latest other one."""
        if variances is self.prior.variances:
            return self._prior_gram
        other = self._other
        if other is None or not torch.equal(other[0], variances):
            self._other = other = variances, outer(self.features * variances.sqrt())
        return other[1]

    def band_grams(self) -> Iterator[Tensor]:
        """The part of ΦKΦᵀ from each of the prior's bands."""
        parts = (
            outer(self.features[:, band] * self.prior.variances[band].sqrt()) for band in self.prior.bands
        )
        if not self._band_grams and len(self.features) <= BAND_SHOTS:
            self._band_grams = list(parts)
        return iter(self._band_grams or parts)

    @cached_property
    def _prior_gram(self) -> Tensor:
        parts = self.band_grams()
        total = next(parts).clone()
        for part in parts:
            total += part
        return total

    @cached_property
    def spectrum(self) -> Spectrum:
        """Of the covariance of the shots in `subset`, about their own mean."""
        gram = self._prior_gram
        if len(self.subset) < len(gram):
            gram = gram[self.subset][:, self.subset]
            gram = gram - gram.mean(0) - gram.mean(1, keepdim=True) + gram.mean()
        return Spectrum.of_gram(gram)


RECENT: deque[tuple[Tensor, Projection]] = deque(maxlen=KEPT)


def project(frame: GroupFrame, prior: Prior) -> Projection:
    """The projection of a frame. That of patterns which were seen just before is not worked out again."""
    size = len(frame) * (len(prior.variances) + (len(prior.bands) + 2) * len(frame))
    if size > KEPT_VALUES or len(frame) * frame.pixels > RESIDENT_VALUES:
        return Projection(frame, prior)
    mark = _fingerprint(frame)
    known = [each for seen, each in RECENT.copy() if each.prior is prior and torch.equal(seen, mark)]
    if known:
        return known[0]
    projection = Projection(frame, prior)
    RECENT.append((mark, projection))
    return projection


def _fingerprint(frame: GroupFrame) -> Tensor:
    """The shape, then each pattern's sum under fixed random weights."""
    weights = torch.randn(frame.pixels, generator=torch.Generator().manual_seed(0)).to(frame.buckets.device)
    sums = frame.gather(lambda patterns: patterns.flatten(1) @ weights)
    return torch.cat([sums.new_tensor(frame.shape), sums])

"""An image's power spectrum as a power law over a floor of white noise."""

import math
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

# As powers of the prior's own variances. Objects are white at most, or else fall at least half as fast.
SLOPES = torch.cat([torch.zeros(1), torch.linspace(0.5, 2, 13)]).double()
FLOORS = torch.cat([torch.zeros(1), torch.logspace(-1.5, 6, 31)]).double()  # over the finest signal
BIN_GROWTH = 1.4
ROUGHNESS = 0.15  # how far a real image's spectrum strays from a power law, as a share
SAMPLE = 1024  # values of a bin
PEAK = 24.0  # times a bin's median, beyond which a coefficient is a grating's line and is cut down


@dataclass(frozen=True, slots=True)
class PowerLaw:
    """Values with the variance `scale` × (prior variance) ^ `slope` + `floor`."""

    scale: float
    slope: float
    floor: float
    floor_odds: float  # the log Bayes factor of the floor, over a power law alone
    image_odds: float  # that of the power law, over a floor alone
    finest: float  # the power of the finest values, which no noise can exceed

    def variances(self, prior_variances: Tensor) -> Tensor:
        """The variances of values with these prior variances."""
        return self.scale * prior_variances.double() ** self.slope + self.floor

    @classmethod
    def fit(cls, values: Tensor, prior_variances: Tensor) -> list[Self]:
        """By Whittle's likelihood on bins, for each row of values (C, K) that run from coarse to fine."""
        count = values.shape[1]
        first = min(1, count - 1)  # the image's mean follows no law
        growing = (round(4 * BIN_GROWTH**step) for step in range(math.ceil(math.log(count, BIN_GROWTH))))
        edges = [first, *(edge for edge in growing if edge < 0.8 * count), count]
        starts, sizes = torch.tensor(edges[:-1]), torch.tensor(edges).diff()
        # Even samples of the large bins keep the cost down; the small ones repeat their values.
        picked = starts[:, None] + torch.arange(SAMPLE) * sizes[:, None] // SAMPLE
        squares = values[:, picked].double().square()
        typical = (
            squares[..., :: SAMPLE // 32]
            .median(2, keepdim=True)
            .values.maximum(squares.mean(2, keepdim=True) / 100)
        )
        power = squares.minimum(PEAK * typical).mean(2)
        power = power.clamp_min(
            1e-14 * values[:, :1].double().square().maximum(power.amax(1, keepdim=True)) + 1e-200
        )
        prior = prior_variances[picked].mean(1).double()
        signal = (prior / prior[-1]) ** SLOPES[:, None, None]
        shapes = signal + FLOORS[:, None]  # (slope, floor, bin)
        # However many values a bin has, it is no surer than the law is true.
        weights = 1 / (1 / sizes.double() + ROUGHNESS**2 / 2)
        scales = (1 / shapes) @ (weights * power).T / weights.sum()
        scores = -0.5 * (weights.sum() * scales.log() + (shapes.log() @ weights)[..., None])
        laws = []
        for channel, score in enumerate(scores.unbind(2)):
            slope, floor = divmod(int(score.argmax()), len(FLOORS))
            scale, best, power_of = (
                float(scales[slope, floor, channel]),
                float(score.max()),
                float(SLOPES[slope]),
            )
            odds = best - float(score[:, 0].max()), best - float(score[0, 0])
            level = scale / float(prior[-1]) ** power_of
            laws.append(cls(level, power_of, scale * float(FLOORS[floor]), *odds, float(power[channel, -1])))
        return laws

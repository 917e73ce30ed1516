"""Statistics of a series along the shots."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

SAMPLE = 1 << 15  # values that are enough for a quantile


class Span(NamedTuple):
    """The rows from `start` up to `stop`, and what they gain together."""

    gain: float
    start: int
    stop: int


def quantiles(values: Tensor, *levels: float) -> list[float]:
    """Of a sample, if the values are many."""
    # An odd stride, so that it does not pick the same member of every pair.
    return values[:: len(values) // SAMPLE | 1].quantile(values.new_tensor(levels)).tolist()


def robust_deviation(values: Tensor) -> float:
    """The standard deviation about zero of the Gaussian bulk of the values."""
    return quantiles(values.abs(), 0.6)[0] / 0.8416


def winsorised(values: Tensor, deviations: float = 4.0) -> Tensor:
    """The values about their median, with spikes cut down so that one of them cannot hide the rest."""
    centred = values - quantiles(values, 0.5)[0]
    reach = deviations * quantiles(centred.abs(), 0.8)[0] / 1.2816
    return centred.clamp(-reach, reach) if reach > 0 else centred


def student_cost(values: Tensor, scale: Tensor | float, freedom: float = 4.0) -> Tensor:
    """The negative log density of Student's t distribution, which forgives a few large values."""
    constant = math.lgamma(freedom / 2) - math.lgamma((freedom + 1) / 2) + math.log(math.pi * freedom) / 2
    log_scale = scale.log() if isinstance(scale, Tensor) else math.log(scale)
    return (freedom + 1) / 2 * ((values / scale).square() / freedom).log1p() + log_scale + constant


def best_span(gains: Tensor, edge_cost: float) -> Span:
    """The consecutive rows that gain most, less a cost for each of their ends that lies inside the run."""
    totals = torch.cat([gains.new_zeros(1), gains.cumsum(0)])
    opening, closing = totals + edge_cost, totals - edge_cost
    opening[0], closing[-1] = totals[0], totals[-1]
    lowest = opening.cummin(0)
    best, stop = (closing - lowest.values).max(0)
    return Span(float(best), int(lowest.indices[stop]), int(stop))


def spans(mask: Tensor) -> list[tuple[int, int]]:
    """The start and the stop of each run of true values."""
    edges = torch.nn.functional.pad(mask, (1, 1)).diff().nonzero()[:, 0].tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def cosine_columns(clock: Tensor, count: int) -> Tensor:
    """(N, count): the cosines of 1, 2, ... half-periods over the run."""
    phase = (clock.double() + 0.5) * (math.pi / float(clock[-1] + 1))
    return (phase[:, None] * torch.arange(1, count + 1)).cos_()


def on_clock(series: Tensor, clock: Tensor) -> Tensor:
    """A series (N, ...) with a row for every tick, which is zero where a shot was lost."""
    ticks = int(clock[-1]) + 1
    if ticks == len(series):
        return series
    return series.new_zeros(ticks, *series.shape[1:]).index_copy_(0, clock, series)

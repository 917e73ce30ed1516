"""Newton's method on a log likelihood, whose curvature also gives the uncertainties."""

from collections.abc import Callable
from itertools import combinations
from typing import NamedTuple

import torch
from torch import Tensor

REACH = 3.0  # the longest step, in units of the scales


class Peak(NamedTuple):
    """The best point found, its score, and each parameter's standard deviation (0 where it was fixed)."""

    point: Tensor
    score: float
    errors: Tensor


def maximise(
    score: Callable[[Tensor], Tensor], start: Tensor, scales: Tensor, free: list[int], rounds: int
) -> Peak:
    """Raise `score`, which takes points (C, K), over the `free` parameters.

    Each round fits a quadratic to points half a scale apart, and tries its summit.
    """
    count = len(free)
    axes = torch.eye(count, dtype=torch.float64)
    pairs = list(combinations(range(count), 2))
    stencil = torch.cat([axes, -axes, *((axes[i] + axes[j])[None] for i, j in pairs)])
    units = torch.zeros(count, len(start), dtype=torch.float64)
    units[range(count), free] = scales[free] / 2
    point, best, errors = start, float(score(start[None])), torch.zeros_like(start)
    for _ in range(rounds):
        points = point + stencil @ units
        scores = score(points).nan_to_num(neginf=-1e6)
        up, down, both = (scores - best).split([count, count, len(pairs)])
        curvature = -(up + down).diag()
        for value, (i, j) in zip(both, pairs, strict=True):
            curvature[i, j] = curvature[j, i] = up[i] + up[j] - value
        values, vectors = torch.linalg.eigh(curvature)
        errors = (units.T @ vectors / values.clamp_min(1e-4).sqrt()).norm(dim=1)
        step = vectors @ (vectors.T @ (up - down) / 2 / values.abs().clamp_min(1e-4))
        step *= (2 * REACH / step.norm().clamp_min(1e-12)).clamp_max(1)
        tried = point + torch.stack([step, step / 3] if step.norm() > 1.5 else [step]) @ units
        points, scores = torch.cat([points, tried]), torch.cat([scores, score(tried)])
        gain = float(scores.max()) - best
        if gain > 0:
            point, best = points[scores.argmax()], best + gain
        if gain < 0.3 or (step.norm() < 0.7 and values[0] > 0):
            break
    return Peak(point, best, errors)

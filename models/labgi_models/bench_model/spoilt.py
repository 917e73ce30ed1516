"""Evidence that readings are spoilt (spikes, clipping, a blocked beam) or unequally noisy (photon counts)."""

import math
from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from labgi_models.bench_model.fit import NEEDED, BenchFit, Proposal
from labgi_models.bench_model.light import GroupLight
from labgi_models.bench_model.series import best_span, quantiles, robust_deviation, student_cost

LEAST_SPIKE = 6.0  # robust deviations, which Gaussian noise passes twice in a billion shots
MOST_SPIKES = 0.2  # of the shots
TAIL = 24  # residuals that show how the tail falls off
LEAST_TIES = 4  # equal readings at an extreme, from which it may be the detector's limit
PLATEAU_SHARES = tuple(0.02 * 1.15**step for step in range(23))  # of the shots, from 2 to 45 %
SHORTEST_BLOCK = 8  # shots; fewer are dropouts


def propose_spikes(fit: BenchFit) -> Iterator[Proposal]:
    """Leave out the readings that the others contradict, and take back those that they no longer do."""
    run, bench = fit.run, fit.bench
    spare = 1 - fit.light.leverage
    judged = (fit.used & (spare > (0.1 if run.is_grouped else 0))) | (bench.spikes & fit.is_paired)
    if run.flaws.spikes is False:
        return
    if (impossible := _beyond_the_mean(fit) & ~judged).any():
        yield Proposal(math.inf, replace(bench, spikes=bench.spikes | impossible))
    if judged.sum() < TAIL + 8 or not fit.predicts:
        return
    # A reading that was left out is judged as a typical one would be, were it left out.
    typical = quantiles(spare[judged], 0.5)[0]
    sizes = (fit.residual * torch.where(fit.used, 1 / spare.clamp_min(1e-6), typical).sqrt()).abs()
    sizes = sizes if bench.variance is None else sizes / bench.variance.sqrt()
    deviation = max(robust_deviation(sizes[judged]), fit.least_noise, (run.count_unit or 0) * typical**0.5)
    is_far = judged & (sizes > LEAST_SPIKE * deviation)
    if is_far.any():
        is_far &= sizes > _end_of_tail(sizes[judged])
    if isinstance(fit.light, GroupLight) and is_far.any():
        # No bench is so linear that a small share of a large reading proves a fault.
        is_far &= fit.residual.abs() > 0.1 * fit.signal.abs() + 0.01 * fit.signal.abs().max()
        is_far = (is_far & bench.spikes) | _culprits(fit, fit.light, sizes * (is_far & fit.used))
    if not torch.equal(is_far, bench.spikes & fit.is_paired):
        share = float(sizes[is_far & ~bench.spikes].square().sum()) / fit.misfit
        gain = -0.5 * fit.freedom * math.log(max(1 - share, 1e-12)) - NEEDED * int((is_far & fit.used).sum())
        yield Proposal(max(gain, 1), replace(bench, spikes=is_far))


def _beyond_the_mean(fit: BenchFit) -> Tensor:
    """A few readings of a basis far larger than the fully lit pattern's, as no object can give."""
    basis, sizes = fit.run.basis, fit.cleaned.abs() * fit.used
    if basis is None or basis.kind == "raster":
        return sizes < 0
    mean = (sizes * torch.from_numpy(basis.index == 0)[fit.source]).max()
    is_sound = mean > LEAST_SPIKE * robust_deviation(sizes) and (sizes > 1.2 * mean).sum() <= LEAST_TIES
    return (sizes > 2 * mean) & is_sound


def _end_of_tail(sizes: Tensor) -> float:
    """The size beyond which no residual belongs with the rest, even if their tail is exponential."""
    lower, upper = quantiles(sizes, 0.9, 0.97)
    extrapolated = upper + (upper - lower) / math.log(10 / 3) * (math.log(0.03 * len(sizes)) + NEEDED)
    # Many spikes would lengthen that tail, but they stand off from it across a gap.
    top = sizes.topk(min(len(sizes), int(MOST_SPIKES * min(len(sizes), 1 << 16)) + TAIL + 1)).values
    following = top[1:].unfold(0, TAIL, 1)
    gaps = (
        top[: len(following)] - following[:, 0] > NEEDED * (following.mean(1) - following[:, -1])
    ).nonzero()
    return min(extrapolated, float(top[int(gaps[-1]) + 1])) if len(gaps) else extrapolated


def _culprits(fit: BenchFit, light: GroupLight, sizes: Tensor) -> Tensor:
    """Of the doubtful readings of each group that contradicts itself, the farthest from the level."""
    greatest = light.groups.greatest
    distance = fit.cleaned.abs() * (sizes > 0.8 * greatest(sizes))
    if (basis := fit.run.basis) is not None:
        # The fully lit pattern is the one that a run loses at its start, or that alone is clipped.
        is_lit = torch.from_numpy((basis.index == 0) & (basis.weight.real > 0))[fit.source]
        falls_short = (fit.cleaned * fit.signal > 0) & (fit.cleaned.abs() < fit.signal.abs())
        distance *= 1 + is_lit * torch.where(falls_short, 3.0, 0.3)
    # A second reading as far off on the same side could not be checked once the first is gone.
    above, farthest = fit.cleaned > 0, greatest(distance)
    return (distance > 0.95 * farthest) & (above == (greatest(distance * above) == farthest))


def propose_clipping(fit: BenchFit) -> Iterator[Proposal]:
    """Leave out the readings at the detector's limit, if the others say that the light lay beyond it."""
    run, bench = fit.run, fit.bench
    if run.flaws.clipping is False or (bench.clipped.any() and not bench.keeps_clipped):
        return
    marked = run.at_limit if run.at_limit is not None else torch.zeros_like(run.readable)
    usable, signs = run.readable & ~bench.spikes & ~bench.blocked, (1, -1)
    tied = torch.stack([_at_limit(sign * run.buckets, usable) for sign in signs]).any(0)
    is_sure = bool(marked.any() or tied.any())
    if not is_sure and fit.predicts:
        tied = torch.stack([_on_plateau(sign * run.buckets, usable) for sign in signs]).any(0)
    suspects = (marked | tied) & fit.is_paired
    if not suspects.any() or (fit.used & ~suspects).sum() < TAIL:
        return
    without = fit.changed(clipped=suspects, keeps_clipped=False, spikes=bench.spikes & ~suspects)
    outwards = (run.buckets - quantiles(run.buckets[without.used], 0.5)[0]).sign()
    beyond = -(without.residual * outwards)[suspects]
    # Where a whole group clips it predicts nothing, so there only the readings with a sound partner count.
    if isinstance(without.light, GroupLight):
        beyond = beyond[without.light.groups.is_predicted()[suspects]]
    # A sign test, since a few coefficients of a basis are far larger than the rest.
    deviations = float(beyond.sign().sum()) / math.sqrt(len(beyond) + 1)
    if run.flaws.clipping or (fit.predicts and deviations > (0 if marked.any() else 1.5)):
        yield Proposal(math.inf, without.bench)
    elif is_sure and not bench.clipped.any() and (marked.any() or not _is_natural(fit, tied)):
        yield Proposal(1, replace(bench, clipped=suspects, keeps_clipped=True))


def _on_plateau(readings: Tensor, usable: Tensor) -> Tensor:
    """The greatest readings, if they lie far closer together than as many again below them.

    Noise that is added after an amplifier has saturated leaves no two readings equal.
    """
    shares = [share for share in PLATEAU_SHARES if share * int(usable.sum()) >= TAIL // 2]
    levels = quantiles(readings[usable], 0.999, *(1 - times * share for share in shares for times in (1, 2)))
    top, *rest = levels
    ratios = [
        ((top - edge) / (edge - below + 1e-300), edge)
        for edge, below in zip(rest[::2], rest[1::2], strict=True)
    ]
    ratio, edge = min(ratios, default=(1, 0))
    return usable & (readings >= edge) & (ratio < 0.7)


def _is_natural(fit: BenchFit, tied: Tensor) -> bool:
    """Whether equal readings at an extreme need no limit: no photons at all, or a scan of a flat object."""
    run = fit.run
    is_dark = bool((run.buckets[tied] - run.zero).abs().max() < 1e-9)
    return is_dark or (run.basis is not None and run.basis.kind == "raster")


def _at_limit(readings: Tensor, usable: Tensor) -> Tensor:
    """The greatest readings, if they are tied far more often than the next, which come close under them."""
    values = readings[usable]
    tied = usable & (readings == values.max())
    ties = int(tied.sum())
    if LEAST_TIES <= ties <= len(values) - TAIL:
        below = values.topk(min(len(values), 4 * ties + TAIL)).values[ties:]
        levels, counts = below.unique_consecutive(return_counts=True)
        is_close = values.max() - levels[0] < 0.5 * values.std() and len(levels) >= 4
        if is_close and ties > 2 + 1.9 * counts[:8].max():
            return tied
    return torch.zeros_like(tied)


def propose_blocked(fit: BenchFit) -> Iterator[Proposal]:
    """Leave out a span in which the readings stop answering the patterns."""
    if fit.run.flaws.blocked is False or fit.used.sum() < 4 * SHORTEST_BLOCK or not fit.predicts:
        return
    for start, stop in _dark_spans(fit, fit.light) if isinstance(fit.light, GroupLight) else _flat_spans(fit):
        blocked = fit.bench.blocked.clone()
        blocked[start:stop] = True
        if (fit.used & blocked).sum() >= SHORTEST_BLOCK and (fit.used & ~blocked).sum() >= TAIL:
            yield Proposal(math.inf, replace(fit.bench, blocked=blocked, spikes=fit.bench.spikes & ~blocked))


def _flat_spans(fit: BenchFit) -> Iterator[tuple[int, int]]:
    """Where the change from shot to shot, which no level disturbs, is better predicted by nothing."""
    both = fit.used[1:] & fit.used[:-1]
    seen, missed = fit.cleaned.diff(), fit.left_out_residual.diff()
    scale = robust_deviation(missed[both]) + fit.least_noise
    span = best_span((student_cost(missed, scale) - student_cost(seen, scale)) * both, math.log(len(seen)))
    inside = torch.zeros_like(both)
    inside[span.start : span.stop] = True
    if span.gain > NEEDED and (both & inside).any() and (both & ~inside).sum() >= TAIL:
        # An object that moved is as badly predicted, but its buckets are not flat.
        quiet, usual, signal = (
            robust_deviation(v[both & rows])
            for v, rows in ((seen, inside), (seen, ~inside), (seen - missed, ~inside))
        )
        if quiet**2 < usual**2 - 0.6 * signal**2 and quiet < 0.8 * usual:
            yield span.start, span.stop + 1


def _dark_spans(fit: BenchFit, light: GroupLight) -> Iterator[tuple[int, int]]:
    """Where a pattern and its inverse both read as dark as the darkest, with nothing but noise between."""
    if not light.groups.fixes_level:
        return
    background = fit.bench.response.apply(fit.curve("hum")) + fit.curve("offset")
    readings = fit.bench.response.undo(fit.run.buckets - background)
    low, high = (float(each) for each in readings[fit.used].aminmax())
    for distance in (readings - low, high - readings):
        is_dark = distance < 0.15 * (high - low)
        if is_dark.sum() < SHORTEST_BLOCK:
            continue
        _, start, stop = best_span(torch.where(is_dark, 1.0, -4.0).double() * fit.used, 0)
        inside, outside = readings[start:stop][fit.used[start:stop]], fit.used.clone()
        outside[start:stop] = False
        if len(inside) < SHORTEST_BLOCK or outside.sum() < TAIL:
            continue
        # Inside, a group's members must differ no more than whole groups do from the next.
        within = robust_deviation(inside.diff())
        groups = light.structure.group[start:stop][fit.used[start:stop]]
        local = (groups.diff(prepend=groups[:1]) != 0).cumsum(0)
        sizes = torch.bincount(local)
        means = inside.new_zeros(len(sizes)).index_add_(0, local, inside) / sizes
        noise = robust_deviation(means.diff()) * float(sizes.double().mean().sqrt()) if len(means) > 2 else 0
        apart = abs(quantiles(readings[outside], 0.5)[0] - float(inside.median()))
        is_flat = within <= noise * (1.2 + 3 / math.sqrt(len(inside))) + fit.least_noise
        # A small object leaves many masks dark in a row, but then their inverses elsewhere make up for it.
        is_contradicted = (
            light.structure.is_adjacent or robust_deviation(fit.residual[start:stop]) > 0.1 * apart
        )
        if is_flat and is_contradicted and apart > max(4 * within, 0.25 * (high - low)):
            # Its edges may cut through a group, and a reading without partners could not be checked.
            touched = light.structure.neighbours.group
            rows = ((touched >= touched[start]) & (touched <= touched[stop - 1])).nonzero()
            yield int(rows[0]), int(rows[-1]) + 1


def propose_photon_noise(fit: BenchFit) -> Iterator[Proposal]:
    """Weigh counts by the inverse of their predicted mean, where that differs enough from shot to shot."""
    run, wanted = fit.run, fit.run.flaws.photon_noise
    if wanted is False or not (wanted or run.count_unit) or run.is_grouped or fit.bench.variance is not None:
        return
    errors, used = fit.left_out_residual, fit.used
    mean = run.buckets - errors - run.zero
    if (average := float(mean[used].mean())) <= 0:
        return
    variance = mean.clamp_min(0) / average + 0.2  # the prediction has errors of its own
    ratio = float((errors.square() / variance)[used].mean() / errors[used].square().mean())
    gain = -0.5 * (int(used.sum()) * math.log(ratio + 1e-300) + float(variance[used].log().sum()))
    fano = float(errors[used].square().mean()) / (average * (run.count_unit or 1))
    if wanted or (gain > NEEDED and 0.5 < fano < 2):
        yield Proposal(max(gain - NEEDED, 1), replace(fit.bench, variance=variance / variance[used].mean()))

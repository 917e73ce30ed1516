"""Evidence for the lag between patterns and buckets, which may be long and may slip several times."""

import math
from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from labgi_models.bench_model.basis_pairing import BasisPairing
from labgi_models.bench_model.fit import NEEDED, BenchFit, Proposal
from labgi_models.bench_model.light import GroupLight, LowRankLight
from labgi_models.bench_model.response import Response
from labgi_models.bench_model.run import paired
from labgi_models.bench_model.series import (
    best_span,
    on_clock,
    quantiles,
    robust_deviation,
    student_cost,
    winsorised,
)
from labgi_models.bench_model.structure import Groups
from labgi_models.ghost.likelihood import Spectrum

NEAR_LAG = 8  # shots, within which lags are common; a longer one needs more evidence
SCAN_MODES = 32
SCAN_SHOTS = 4096  # that are enough, unless the image is faint
FEWEST_PAIRS = 12  # that can speak for a lag


def propose_lag(fit: BenchFit) -> Iterator[Proposal]:
    """Another lag for the whole run. Among groups, which a slip breaks up, also one for a span of it."""
    if len(fit.run) >= 2 * FEWEST_PAIRS:
        judge, lags = _Judge(fit), fit.bench.lags
        whole = [(lags + shift, _cost(fit, int(lags[-1]) + shift) - judge.doubt) for shift in judge.shifts()]
        yield from _best_pairing(fit, judge, [*whole, *(_slips(fit) if fit.run.is_grouped else ())])


def propose_slip(fit: BenchFit) -> Iterator[Proposal]:
    """Another lag for a span of dense patterns. It needs a fair image, so it competes with the rest."""
    if len(fit.run) >= 2 * FEWEST_PAIRS and not fit.run.is_grouped and (slips := list(_slips(fit))):
        yield from _best_pairing(fit, _Judge(fit), slips)


def _best_pairing(
    fit: BenchFit, judge: "_Judge", candidates: list[tuple[Tensor, float]]
) -> Iterator[Proposal]:
    if not candidates:
        return
    score, lags = max(
        ((judge.evidence(each) - cost, each) for each, cost in candidates), key=lambda pair: pair[0]
    )
    if (surplus := score - judge.evidence(fit.bench.lags)) > 0:
        # What was found under the wrong lag has to be found again.
        none = torch.zeros_like(fit.bench.spikes)
        fresh = replace(fit.bench, lags=lags, spikes=none, blocked=none, gamma=None)
        fixed = fit.run.fixed_response
        overlap = replace(fit.bench.response, previous_shot=fixed.previous_shot, next_shot=fixed.next_shot)
        yield Proposal(
            surplus,
            replace(
                fresh, response=overlap if fit.run.basis is not None else fixed, gain=None, gain_follows=()
            ),
        )


def _cost(fit: BenchFit, lag: int) -> float:
    return NEEDED + (1 if abs(lag) <= NEAR_LAG else math.log(len(fit.run)))


class _Judge:
    """Compares pairings by how well an image then explains the readings, once the background is gone."""

    def __init__(self, fit: BenchFit) -> None:
        self._fit, run, bench = fit, fit.run, fit.bench
        self._usable = run.readable & ~bench.blocked & ~bench.clipped
        # The response may have taken up part of a lag, so the readings are judged as they came.
        background = fit.background - fit.filtered("gamma", fit.curve("gamma"))
        readings = run.buckets - background
        self._basis: BasisPairing | None = None
        if run.basis is not None:
            # A detector's memory dims the fully lit pattern and lends its light to the next, as a lag would.
            memory = replace(bench.response, previous_shot=0.0, next_shot=0.0)
            self._basis = BasisPairing(run, memory.undo(readings), self._usable)
        self.doubt = self._basis.doubt if self._basis else 0.0
        centred = readings - quantiles(readings[self._usable], 0.5)[0]
        self._readings = centred if run.is_heavy_tailed or self._basis else winsorised(centred)

    def shifts(self) -> list[int]:
        """The changes of the lag that are worth the cost of their evidence."""
        fit = self._fit
        if self._basis is not None:
            return self._basis.shifts(fit.bench.lags, NEAR_LAG)
        is_strong = isinstance(fit.light, GroupLight) or fit.misfit < 0.9 * float(
            fit.cleaned[fit.used].square().sum()
        )
        scores, shifts = self._scan(min(len(fit.run), SCAN_SHOTS) if is_strong else len(fit.run))
        present, is_near = scores[shifts == 0], (shifts + fit.bench.lags[-1]).abs() <= NEAR_LAG
        near = scores.where(is_near & (shifts != 0), -math.inf).topk(2)
        # Patterns that repeat or come in pairs have side lobes, so a near rival need not quite lead.
        bar = present * (0.5 if fit.run.structure or fit.run.is_heavy_tailed else 1)
        found = shifts[near.indices[near.values > bar]].tolist()
        if scores.max() > 1.5 * scores[is_near].max() and not fit.run.is_heavy_tailed:
            found.append(int(shifts[scores.argmax()]))
        return found

    def _scan(self, count: int) -> tuple[Tensor, Tensor]:
        """For every shift at once, the energy of a coarse correlation image."""
        fit = self._fit
        assert fit.run.features is not None
        clock, usable = fit.run.clock[:count], (self._usable & fit.is_paired)[:count]
        modes = fit.run.features[fit.source[:count], :SCAN_MODES] * fit.is_paired[:count, None]
        readings = ((self._readings[:count] - self._readings[:count][usable].mean()) * usable).float()
        ticks = int(clock[-1]) + 1
        size = 1 << (ticks * 3 // 2 + NEAR_LAG).bit_length()
        spectrum = torch.fft.rfft(on_clock(readings, clock), size)
        products = torch.fft.irfft(torch.fft.rfft(on_clock(modes, clock).T, size).conj() * spectrum, size)
        reach = max(ticks // 2, NEAR_LAG)
        shifts = torch.arange(-reach, reach + 1)
        return products.square().sum(0)[shifts] / (ticks - shifts.abs()).clamp_min(1), shifts

    def evidence(self, lags: Tensor) -> float:
        """The log Bayes factor of an image under this pairing, over readings that mean nothing."""
        if self._basis is not None:
            return self._basis.evidence(lags)
        run = self._fit.run
        source, found = paired(run.triggers, lags)
        used = found & self._usable
        if used.sum() < FEWEST_PAIRS:
            return -math.inf
        weights, readings = used.double(), self._readings[:, None]
        if not run.is_grouped:
            return LowRankLight(run, source, weights, weights, Response()).image_odds(readings)
        assert run.structure is not None and run.features is not None
        groups = Groups(run.structure[source], weights)
        both = torch.cat([readings, run.features[source].double()], 1)
        both = both - both[used].mean(0)
        between = (groups.estimate(both) * groups.power.sqrt()[:, None])[groups.is_measured].float()
        total, count = float(both[used, 0].square().sum()) + 1e-30, int(used.sum())
        explained = float(between[:, 0].square().sum()) + 1e-30
        within = max(total - explained, 1e-6 * total)
        parts = ((total, -count), (within, max(groups.spare, 1)), (explained, len(between)))
        agreement = -0.5 * sum(size * math.log(energy / abs(size)) for energy, size in parts)
        return agreement + float(Spectrum.of(between[:, 1:]).log_bayes_factors(between[:, :1].T).max())


def _slips(fit: BenchFit) -> Iterator[tuple[Tensor, float]]:
    """Pairings in which one span has another lag, each with the cost of its new edges."""
    run, usable = fit.run, fit.is_paired & fit.run.readable & ~fit.bench.blocked
    if not fit.predicts or (_is_even(fit) if run.is_grouped else len(run) > SCAN_SHOTS and _is_followed(fit)):
        return
    if run.is_adjacent:
        shifts = [0, -1, 1, -2, 2, -3, 3]
        residuals = _disagreements(fit, shifts)
        scale = 2 * quantiles(residuals[:, usable].abs().amin(0), 0.5)[0] + fit.least_noise
        costs = student_cost(residuals, scale, 2) * usable / 2  # partners share one residual
        yield from _best_spans(fit, shifts[1:], costs, FEWEST_PAIRS)
    if run.has_repeats or not run.is_adjacent:
        shifts = sorted(range(-NEAR_LAG, NEAR_LAG + 1), key=abs)
        residuals = _mispredictions(fit, shifts)
        scale = robust_deviation(residuals[0, usable]) + fit.least_noise
        # Among repeats of an object that changed, some short span always fits better elsewhere.
        shortest = max(FEWEST_PAIRS, run.distinct_shots // 4 * run.is_grouped)
        yield from _best_spans(fit, shifts[1:], student_cost(residuals, scale) * usable, shortest)


def _best_spans(fit: BenchFit, shifts: list[int], costs: Tensor, shortest: int) -> list[tuple[Tensor, float]]:
    """From the cost of each reading (1 + L, N) under the present lag, and then under each shift."""
    run, lags, edge = fit.run, fit.bench.lags, math.log(2 * NEAR_LAG * len(fit.run))
    gains = costs[0] - costs[1:]
    # No span can gain more than the running total ever rises.
    totals = gains.cumsum(1)
    hopeful = ((totals - totals.cummin(1).values).amax(1) > NEEDED).nonzero()[:, 0].tolist()
    starts = lags.diff(prepend=lags[:1]).nonzero()[:, 0].tolist()
    found = []
    for row in hopeful:
        # A span that begins or ends where the lag already changes adds no edge there.
        for first, last in zip([0, *starts], [*starts, len(run)], strict=True):
            gain, start, stop = best_span(gains[row, first:last], edge)
            if gain > NEEDED and stop - start >= shortest:
                changed = lags.clone()
                changed[first + start : first + stop] += shifts[row]
                found.append((gain, changed))
    best = max((gain for gain, _ in found), default=0)
    return [
        (each, NEEDED + edge * (int(each.diff().count_nonzero()) - len(starts)))
        for gain, each in found
        if gain > 0.6 * best
    ][:8]


def _is_even(fit: BenchFit) -> bool:
    """Whether partners agree equally well all along the run, as they cannot after a slip."""
    squares = fit.residual[fit.used].square()
    size = max(64, len(squares) // 256)
    if len(squares) < 2 * size:
        return True
    blocks = squares.unfold(0, size, size // 2).mean(1)
    return bool(
        blocks.max() < 4 * blocks.median() + fit.least_noise**2
        and blocks.median() < 4 * blocks.min() + fit.least_noise**2
    )


def _is_followed(fit: BenchFit) -> bool:
    """Whether the readings follow the predicted light all along the run, and nowhere a weaker copy of it."""
    errors = fit.left_out_residual
    weaker, scale = torch.lerp(errors, fit.cleaned, 0.3), robust_deviation(errors[fit.used]) + fit.least_noise
    return best_span((student_cost(errors, scale) - student_cost(weaker, scale)) * fit.used, 0).gain < NEEDED


def _mispredictions(fit: BenchFit, shifts: list[int]) -> Tensor:
    """(L, N): each reading less the light of the pattern that each shift would give it."""
    run, light = fit.run, fit.pattern_light.clone()
    # A pattern's light must not come from the reading that it has now.
    light[fit.source[fit.used]] -= (fit.left_out_residual - fit.residual)[fit.used] * (
        fit.light.leverage[fit.used] < 1 - 1e-6
    )
    wanted = run.triggers - fit.bench.lags - torch.tensor(shifts)[:, None]
    rows = torch.searchsorted(run.triggers, wanted).clamp_max(len(run) - 1)
    return fit.about_signal - fit.bench.response.apply((light[rows] * fit.gain).T).T


def _disagreements(fit: BenchFit, shifts: list[int]) -> Tensor:
    """(L, N): how far each reading is from agreeing with its neighbours in its group, under each shift."""
    assert fit.run.structure is not None
    rows, readings = [], fit.bench.response.undo(fit.cleaned)[:, None]
    for shift in shifts:
        source, found = paired(fit.run.triggers, fit.bench.lags + shift)
        groups = Groups(fit.run.structure.neighbours[source], (found & fit.run.readable).double())
        rows.append(groups.residual(readings)[:, 0] * found)
    return torch.stack(rows)

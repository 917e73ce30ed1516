"""Evidence for what is added to the light: drift, steps, hum, a laser's flicker and a projector's gamma."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from labgi_models.bench_model.fit import NEEDED, BenchFit, Proposal, hum_columns
from labgi_models.bench_model.series import cosine_columns, on_clock

FIRST_COSINES, MOST_COSINES = 16, 256  # tried on a run with no drift so far, and at most
COLUMN_VALUES = 1 << 24  # of all the cosines together; a quarter of it for the first look
MOST_STEPS, MOST_HUMS = 16, 8
LONG_RUN = 4096  # shots, in which the image takes up too little of a step to hide it from a plain sum
STEP_MARGIN = 8  # shots from either end, within which a step is a spike


def propose_drift(fit: BenchFit) -> Iterator[Proposal]:
    """The number of cosines that Akaike's criterion prefers, if they gain decisively together."""
    run, present = fit.run, fit.bench.drift
    if run.flaws.drift is False:
        return
    most = min(MOST_COSINES, COLUMN_VALUES // len(run), (fit.freedom + present) // 5)
    most = most if present else min(most, FIRST_COSINES, max(2, COLUMN_VALUES // 4 // len(run)))
    if most < 1:
        return
    without = fit.changed(drift=0) if present else fit
    scores = without.gains(fit.filtered("drift", cosine_columns(run.clock, most))) - torch.arange(1, most + 1)
    needed, best = -math.inf if run.flaws.drift else NEEDED, int(scores.argmax()) + 1
    order = best if scores[best - 1] > needed else 0
    surplus = float(
        scores[best - 1] - scores[min(present, most) - 1] if present else scores[best - 1] - needed
    )
    if order != present and (not order or surplus > 2):
        yield Proposal(max(surplus, 1), replace(fit.bench, drift=order))


def propose_steps(fit: BenchFit) -> Iterator[Proposal]:
    """A new step; or an old one moved or removed, now that other parts have been admitted."""
    steps, count = fit.bench.steps, len(fit.run)
    if fit.run.flaws.steps is False or count < 4 * STEP_MARGIN:
        return
    needed = NEEDED + math.log(count) / 2
    for step, size in zip(steps, fit.sizes_of("steps").tolist(), strict=True):
        others = tuple(each for each in steps if each != step)
        without = fit.changed(steps=others)
        if (gain := float(without.gains(_step_columns(fit, torch.tensor([step])))[0])) < needed:
            yield Proposal(needed - gain, without.bench)
        rows = _near(torch.tensor([step]), count)
        change = fit.unexplained(size * (_step_columns(fit, rows) - _step_columns(fit, torch.tensor([step]))))
        misfits = (fit.whitened[:, None] - change).square().sum(0)
        if misfits.min() < (1 - 4 / fit.freedom) * fit.whitened.square().sum():
            # A step that is one shot out would otherwise pass for a spike.
            yield Proposal(math.inf, replace(fit.bench, steps=(*others, int(rows[misfits.argmin()]))))
    if len(steps) < MOST_STEPS:
        # The cumulative sum finds a faint step. Among cosines that round it off, only the jump itself shows.
        before = torch.arange(1, count + 1).double()
        faint = fit.whitened.cumsum(0).square() / (before * (count + 1 - before))
        if fit.is_plain and count > LONG_RUN and faint.max() * count < needed * fit.misfit / fit.freedom:
            return
        jump = (fit.whitened[4:] + fit.whitened[3:-1] - fit.whitened[1:-3] - fit.whitened[:-4]).abs()
        rows = torch.stack([faint.argmax() + 1, jump.argmax() + 2]).clamp(STEP_MARGIN, count - STEP_MARGIN)
        if fit.gains(_step_columns(fit, rows), nested=False).max() > needed / 2:
            rows = _near(rows, count)
            most, best = fit.gains(_step_columns(fit, rows), nested=False).max(0)
            if most > needed:
                yield Proposal(float(most) - needed, replace(fit.bench, steps=(*steps, int(rows[best]))))


def _step_columns(fit: BenchFit, rows: Tensor) -> Tensor:
    return fit.filtered("steps", (torch.arange(len(fit.run))[:, None] >= rows).double())


def _near(rows: Tensor, count: int) -> Tensor:
    near: Tensor = (rows[:, None] + torch.arange(-4, 5)).clamp(STEP_MARGIN, count - STEP_MARGIN).unique()
    return near


def propose_hum(fit: BenchFit) -> Iterator[Proposal]:
    """The highest line in the residual's spectrum; or the removal of one that is no longer needed."""
    run, hums = fit.run, fit.bench.hums
    if run.flaws.hum is not None or fit.freedom < 32:
        return
    needed = NEEDED + math.log(len(run))
    for hum, (cos, sin, ramp_cos, ramp_sin) in zip(
        hums, fit.sizes_of("hum").view(-1, 4).tolist(), strict=True
    ):
        without = fit.changed(hums=tuple(each for each in hums if each != hum))
        # The ramps show how far the phase runs ahead by the end of the run.
        ahead = (complex(ramp_cos, -ramp_sin) / (complex(cos, -sin) + 1e-30)).imag
        if 0.05 < abs(ahead) < 2:
            tuned = hum + ahead / (math.pi * float(run.clock[-1]))
            yield Proposal(1, replace(fit.bench, hums=(*without.bench.hums, tuned)))
        if (gain := _hum_gain(without, hum)) < needed:
            yield Proposal(needed - gain, without.bench)
    if len(hums) >= MOST_HUMS:
        return
    series = on_clock(fit.whitened, run.clock).float()
    size = 1 << (len(series) * (4 if len(series) < 1 << 16 else 1) - 1).bit_length()
    power = torch.fft.rfft(series, size).abs()
    power[: 4 * size // len(series)] = 0  # fewer cycles than this are drift
    peak = int(power.argmax())
    if float(power[peak]) ** 2 < needed / 2 * fit.misfit or _hum_gain(fit, peak / size) < 0.6 * needed:
        return
    # Groups fold a line onto its mirror images, any of which may be the true one.
    found = _refined(fit, peak / size, 1 / size)
    period = round(len(run) / (int(run.structure.neighbours.group[-1]) + 1)) if run.structure else 1
    images = {abs((found + shift / period + 0.5) % 1 - 0.5) for shift in range(min(period, 4))}
    gain, hum = max((_hum_gain(fit, each), each) for each in images)
    if gain < _hum_gain(fit, min(images)) + NEEDED:
        gain, hum = _hum_gain(fit, min(images)), min(images)
    if gain > needed:
        yield Proposal(gain - needed, replace(fit.bench, hums=(*hums, hum)))


def _hum_gain(fit: BenchFit, cycles_per_shot: float) -> float:
    return float(fit.gains(hum_columns(fit.run.clock, cycles_per_shot)[:, :2])[-1])


def _refined(fit: BenchFit, cycles_per_shot: float, spacing: float) -> float:
    for _ in range(3):
        tried = [cycles_per_shot + step * spacing for step in (-0.5, 0, 0.5)]
        left, middle, right = (-math.exp(-2 * _hum_gain(fit, each) / fit.freedom) for each in tried)
        if (curvature := 2 * middle - left - right) > 0:
            cycles_per_shot += max(-1, min(1, (right - left) / curvature / 4)) * spacing
        spacing /= 3
    return cycles_per_shot


def propose_monitor(fit: BenchFit) -> Iterator[Proposal]:
    """The monitor's readings as one more column. Its gain, its offset and its noise need not be known."""
    if fit.run.monitor is not None and fit.run.flaws.monitor is None and not fit.bench.monitor:
        gain = float(fit.gains(fit.filtered("monitor", fit.run.monitor[:, None]))[0])
        if gain > NEEDED:
            yield Proposal(gain - NEEDED, replace(fit.bench, monitor=True))


def propose_gamma(fit: BenchFit) -> Iterator[Proposal]:
    """A curved projector adds to each fringe its second harmonic, whose coefficient the run may hold too."""
    basis, wanted = fit.run.basis, fit.run.flaws.gamma
    if basis is None or basis.kind != "fourier" or wanted is False or fit.bench.gamma is not None:
        return
    if not wanted and fit.predicts and 3 * len(fit.coefficients) > 1.9 * fit.run.distinct_shots:
        return  # with three steps the harmonic falls on the coefficient itself, where nothing shows it
    (u, v), (rows, columns) = np.divmod(basis.index, basis.shape[2]), basis.image_shape
    # A wave that is its own negative keeps only cos φ of its phase, and cos 2φ = 2 cos² φ − 1.
    is_real, squares = basis.energy == rows * columns, basis.weight**2
    weight = np.where(is_real, 2 * squares - np.abs(squares).max(), squares)
    doubled = replace(basis, index=2 * u % rows * columns + 2 * v % columns, weight=weight, offset=0.0)
    image = fit.coefficients.plain_inverse[0].numpy()
    harmonic = torch.from_numpy(doubled.forward(image))[fit.source] * fit.is_paired
    gain = math.inf if wanted else float(fit.gains(fit.filtered("gamma", harmonic[:, None]))[0])
    if gain > NEEDED:
        yield Proposal(gain - NEEDED, replace(fit.bench, gamma=harmonic))

"""Evidence for what scales or smears the light: a changing gain, and the detector's response."""

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from labgi_models.bench_model.fit import NEEDED, BenchFit, Proposal
from labgi_models.bench_model.series import cosine_columns

# Where the search for each share begins. The last is about as large as a share can be and still be undone.
STARTS = {
    "slow_detector": (0.1, 0.3, 0.6, 0.9),
    "ac_coupling": (0.003, 0.01, 0.03, 0.1, 0.4),
    "previous_shot": (0.15, 0.49),
    "next_shot": (0.15, 0.49),
}
GAIN_COSINES = 8
LEAST_GAIN = 0.05
MOST_NEWTON_STEPS = 8


def propose_response(fit: BenchFit) -> Iterator[Proposal]:
    """The filter whose effect on the predicted light is most like the residual."""
    response = fit.bench.response
    tried = [
        replace(response, **{name: share})
        for name, shares in STARTS.items()
        if getattr(fit.run.flaws, name) is None and not getattr(response, name)
        for share in shares[:-1]
    ]
    if not tried or not fit.predicts:
        return
    if (
        share := response.previous_shot
    ) and fit.run.flaws.slow_detector is fit.run.flaws.previous_shot is None:
        # The two differ only in a faint tail, which the first look at the residual may miss.
        slow = replace(
            response, previous_shot=0.0, slow_detector=response.slow_detector or min(share / (1 - share), 0.6)
        )
        yield Proposal(1, replace(fit.bench, response=slow))
    signal = fit.signal[:, None]
    columns = torch.cat([each.apply(signal) for each in tried], 1) - response.apply(signal)
    gains = fit.gains(columns, nested=False) * ((fit.residual * fit.weights) @ columns > 0)
    if gains.max() > NEEDED:
        yield Proposal(float(gains.max()) - NEEDED, replace(fit.bench, response=tried[int(gains.argmax())]))


def propose_gain(fit: BenchFit) -> Iterator[Proposal]:
    """A gain in step with a part of the background, as a laser gives; or one that drifts by itself."""
    bench, wanted = fit.bench, fit.run.flaws.gain
    # Partners show a gain only if they come back later in the run.
    if wanted is False or not fit.predicts or (fit.run.is_adjacent and not fit.run.has_repeats):
        return
    for name in ("drift", "steps", "hum", "monitor", "time"):
        is_possible = name in fit.parts or (
            name == "time" and (fit.run.has_repeats or not fit.run.is_grouped)
        )
        if is_possible and name not in bench.gain_follows:
            columns = _gain_columns(fit, _gain_shapes(fit, name))
            surplus = float(fit.gains(columns)[-1]) - NEEDED - columns.shape[1] + 1
            if surplus > 0 or (wanted and name == "time"):
                yield Proposal(max(surplus, 1), replace(bench, gain_follows=(*bench.gain_follows, name)))


def _gain_shapes(fit: BenchFit, name: str) -> Tensor:
    """(N, K): the ways in which the gain may change, about their mean."""
    if name == "time":
        shapes = cosine_columns(fit.run.clock, GAIN_COSINES)
    else:
        shapes = fit.parts[name] if name == "steps" and name in fit.parts else fit.curve(name)[:, None]
    shapes = shapes - shapes[fit.used].mean(0)
    return shapes / shapes[fit.used].abs().amax(0).clamp_min(1e-30)


def _gain_columns(fit: BenchFit, shapes: Tensor) -> Tensor:
    return fit.bench.response.apply(shapes * (fit.signal / fit.gain)[:, None])


def _free_shares(fit: BenchFit) -> dict[str, float]:
    shares = fit.bench.response.shares
    return {name: share for name, share in shares.items() if share and getattr(fit.run.flaws, name) is None}


def _shapes(fit: BenchFit) -> Tensor:
    none = fit.columns[:, :0]
    return torch.cat([none, *(_gain_shapes(fit, name) for name in fit.bench.gain_follows)], 1)


def derivatives(fit: BenchFit) -> Tensor:
    """(N, K): how the readings change with each free share of the response, and then with the gain."""
    response = fit.bench.response
    light = (fit.signal + sum(fit.curve(name) for name in fit.parts if name != "offset"))[:, None]
    slopes = [
        (replace(response, **{name: share * 1.001}).apply(light) - response.apply(light)) / (0.001 * share)
        for name, share in _free_shares(fit).items()
    ]
    return torch.cat([*slopes, _gain_columns(fit, _shapes(fit))], 1)


def refined(fit: BenchFit) -> BenchFit:
    """The fit after Gauss–Newton steps on the response and the gain. A share that falls to nothing goes."""
    for _ in range(MOST_NEWTON_STEPS):
        shares, bench = _free_shares(fit), fit.bench
        if not shares and not bench.gain_follows:
            break
        steps, errors = fit.regression(derivatives(fit))
        is_settled = bool((steps.abs() < errors.clamp_min(2e-4)).all())
        for name, step, error in zip(list(shares), steps.tolist(), errors.tolist(), strict=False):
            share = min(max(shares[name] + step, shares[name] / 4), 4 * shares[name], STARTS[name][-1])
            is_gone = shares[name] + step < 3 * error and share < STARTS[name][0]
            shares[name], is_settled = 0.0 if is_gone else share, is_settled and not is_gone
        if is_settled:
            break
        gain = bench.gain
        if bench.gain_follows:
            gain = (fit.gain + _shapes(fit) @ steps[len(shares) :]).clamp_min(LEAST_GAIN)
        fit = fit.changed(response=replace(bench.response, **shares), gain=gain)
    return fit

"""Admitting the parts of the bench model one at a time, each on its evidence."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import torch

from labgi_models.bench_model.background import (
    FIRST_COSINES,
    propose_drift,
    propose_gamma,
    propose_hum,
    propose_monitor,
    propose_steps,
)
from labgi_models.bench_model.detector import propose_gain, propose_response, refined
from labgi_models.bench_model.fit import Bench, BenchFit, Proposal
from labgi_models.bench_model.lag import propose_lag, propose_slip
from labgi_models.bench_model.light import GroupLight
from labgi_models.bench_model.run import Run
from labgi_models.bench_model.spoilt import (
    propose_blocked,
    propose_clipping,
    propose_photon_noise,
    propose_spikes,
)
from labgi_models.compute import stop_if_cancelled
from labgi_models.ghost.tv import gradient

MOST_ROUNDS = 40
FLAW_SHOTS = 16  # in which a flaw can be told from the image
LIKELY_COUPLING, LIKELY_SLOWNESS = 0.05, 0.8  # from which a second search begins
SMOOTHER = 0.9  # of its roughness, under which an image must fall where only the prior speaks for a part

Proposer = Callable[[BenchFit], Iterator[Proposal]]

# A later rank is tried only when no earlier one has anything to propose, and within a rank the greatest gain
# wins. A wrong lag or a blocked beam would pass for almost any other flaw.
RANKS: tuple[tuple[Proposer, ...], ...] = (
    (propose_blocked,),
    (propose_clipping,),
    (propose_lag,),
    (
        propose_slip,
        propose_spikes,
        propose_monitor,
        propose_gamma,
        propose_steps,
        propose_hum,
        propose_drift,
        propose_response,
        propose_gain,
    ),
    (propose_photon_noise,),
)
# These last throughout a run, so the two ends of a long one show whether they are worth their cost. A drift
# that only the middle shows is first taken for a step.
_THROUGHOUT = (propose_drift, propose_hum, propose_response, propose_gain, propose_gamma)
EXCERPT_SHOTS = 6144
# These change which readings are fitted, or their weights, and so bring their own evidence.
_OF_READINGS = (
    propose_blocked,
    propose_clipping,
    propose_lag,
    propose_slip,
    propose_spikes,
    propose_photon_noise,
)


def first_fit(run: Run, lag: int) -> BenchFit:
    """The fit of an ideal bench with this lag, and with the parts that the user has fixed."""
    flaws = run.flaws
    bench = replace(
        Bench.ideal(len(run), lag),
        hums=(float(flaws.hum),) if flaws.hum else (),
        monitor=bool(flaws.monitor),
        response=run.fixed_response,
    )
    return BenchFit(run, bench)


def is_flawed(fit: BenchFit, finds_lag: bool) -> bool:
    """Whether any part is worth trying."""
    return next(_proposals(fit, finds_lag), None) is not None


def find_bench(fit: BenchFit, finds_lag: bool) -> BenchFit:
    """The fit after every part that the evidence asks for."""
    found = _climbed(fit, finds_lag)
    if not fit.predicts or (found.bench.drift <= FIRST_COSINES and len(found.bench.steps) <= 2):
        return found
    # Many cosines can imitate a very slow detector, or a coupling capacitor that creeps back after each step.
    smears = found.bench.response.slow_detector or found.bench.response.previous_shot
    for name, share in (("slow_detector", LIKELY_SLOWNESS * bool(smears)), ("ac_coupling", LIKELY_COUPLING)):
        if share and getattr(fit.run.flaws, name) is None:
            start = fit.changed(response=replace(fit.bench.response, **{name: share}))
            other = _climbed(refined(start) if smears else start, finds_lag, found.columns.shape[1])
            is_simpler = other.columns.shape[1] < found.columns.shape[1] and other.noise < 1.2 * found.noise
            if is_simpler and getattr(other.bench.response, name):
                return other
    return found


def _climbed(fit: BenchFit, finds_lag: bool, most_columns: float = math.inf) -> BenchFit:
    seen = set[int]()  # without the start, to which a wrong lag may have to return
    for _ in range(MOST_ROUNDS):
        for proposer, proposal in _proposals(fit, finds_lag):
            stop_if_cancelled()
            if (outline := _outline(proposal.bench)) not in seen:
                seen.add(outline)
                trial = refined(fit.changed(proposal.bench))
                if _is_confirmed(proposer, fit, trial):
                    fit = trial
                    break
        else:
            break
        if fit.columns.shape[1] >= most_columns:
            break
    return fit


def _outline(bench: Bench) -> int:
    """The same for two benches that have the same parts, so that the search cannot go round in circles."""
    masks = (each.numpy().tobytes() for each in (bench.lags, bench.spikes, bench.clipped, bench.blocked))
    shares = (round(share, 3) for share in bench.response.shares.values())
    switches = bench.keeps_clipped, bench.monitor, bench.gamma is None, bench.variance is None
    return hash(
        (*masks, *shares, *switches, bench.drift, frozenset(bench.steps), bench.hums, bench.gain_follows)
    )


def _proposals(fit: BenchFit, finds_lag: bool) -> Iterator[tuple[Proposer, Proposal]]:
    if int(fit.used.sum()) < FLAW_SHOTS:
        return
    # Without partners, nothing can tell a flaw from the image of a scan or of an unknown basis.
    is_blind = fit.freedom < FLAW_SHOTS / 2 or (fit.run.is_heavy_tailed and not fit.run.is_grouped)
    skipped = set() if finds_lag else {propose_lag, propose_slip}
    if len(fit.run) > 2 * EXCERPT_SHOTS and fit.is_plain and not is_blind:
        excerpt = first_fit(fit.run.excerpt(EXCERPT_SHOTS), int(fit.bench.lags[-1]))
        if excerpt.used.sum() > FLAW_SHOTS and not any(next(each(excerpt), None) for each in _THROUGHOUT):
            skipped |= set(_THROUGHOUT)
    for rank in RANKS[: 3 if is_blind else None]:
        found = [(each, proposal) for each in rank if each not in skipped for proposal in each(fit)]
        yield from sorted(found, key=lambda pair: -pair[1].surplus)


def _is_confirmed(proposer: Proposer, fit: BenchFit, trial: BenchFit) -> bool:
    """Proposals rest on a linear or a Gaussian approximation, which the whole fit must bear out."""
    if not math.isfinite(trial.misfit):
        return False
    is_forced = fit.run.flaws.drift or fit.run.flaws.gain or fit.run.flaws.gamma
    if proposer in _OF_READINGS or (is_forced and proposer in (propose_drift, propose_gain, propose_gamma)):
        return True
    if isinstance(fit.light, GroupLight) and fit.light.uses_prior and _is_new(fit, trial):
        # The coefficients of a simple object are far from independent, and can pass for a step or a hum.
        images = (each.coefficients.plain_inverse for each in (fit, trial))
        before, after = (torch.hypot(*gradient(image)).sqrt().mean().square() for image in images)
        return bool(after < SMOOTHER * before)
    return trial.evidence > fit.evidence


def _is_new(fit: BenchFit, trial: BenchFit) -> bool:
    before, after = (len(each.parts) + len(each.bench.steps + each.bench.hums) for each in (fit, trial))
    return after > before

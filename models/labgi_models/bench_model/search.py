"""Admitting the parts of the bench model one at a time, each on its evidence."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import torch

from labgi_models.bench_model.background import (
    propose_drift,
    propose_gamma,
    propose_hum,
    propose_monitor,
    propose_steps,
)
from labgi_models.bench_model.detector import propose_gain, propose_response, refined
from labgi_models.bench_model.fit import Bench, BenchFit, Proposal
from labgi_models.bench_model.lag import propose_lag
from labgi_models.bench_model.run import Run
from labgi_models.bench_model.spoilt import (
    propose_blocked,
    propose_clipping,
    propose_photon_noise,
    propose_spikes,
)
from labgi_models.compute import stop_if_cancelled
from labgi_models.ghost.likelihood import DECISIVE
from labgi_models.ghost.tv import gradient

MOST_ROUNDS = 48
FEWEST_SHOTS = 16  # in which a flaw can be told from the image
SMOOTHER = 0.9  # of its roughness, under which an image must fall where only the prior speaks for a part

Proposer = Callable[[BenchFit], Iterator[Proposal]]

# A later rank is tried only when no earlier one has anything to propose, and within a rank the greatest gain
# wins. A wrong lag or a blocked beam would pass for almost any other flaw, and a gain hides a blocked beam.
RANKS: tuple[tuple[Proposer, ...], ...] = (
    (propose_blocked,),
    (propose_clipping,),
    (propose_lag,),
    (
        propose_spikes,
        propose_monitor,
        propose_gamma,
        propose_steps,
        propose_hum,
        propose_drift,
        propose_response,
    ),
    (propose_gain, propose_photon_noise),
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
    """Whether any part is worth admitting."""
    return _best(fit, finds_lag, set()) is not None


def find_bench(fit: BenchFit, finds_lag: bool) -> BenchFit:
    """The fit after every part that the evidence asks for."""
    refused: set[Proposer] = set()
    for _ in range(MOST_ROUNDS):
        stop_if_cancelled()
        if (best := _best(fit, finds_lag, refused)) is None:
            break
        proposer, proposal = best
        trial = refined(fit.changed(proposal.bench))
        if _is_confirmed(proposer, fit, trial):
            fit, refused = trial, set()
        else:
            refused.add(proposer)
    return fit


def _best(fit: BenchFit, finds_lag: bool, refused: set[Proposer]) -> tuple[Proposer, Proposal] | None:
    if int(fit.used.sum()) < FEWEST_SHOTS:
        return None
    refused = refused if finds_lag else refused | {propose_lag}
    # Without partners, nothing can tell a flaw from the image of a scan or of an unknown basis.
    is_blind = fit.freedom < FEWEST_SHOTS / 2 or (fit.run.is_heavy_tailed and not fit.run.is_grouped)
    for rank in RANKS[: 3 if is_blind else None]:
        found = [(each, proposal) for each in rank if each not in refused for proposal in each(fit)]
        if found:
            return max(found, key=lambda pair: pair[1].surplus)
    return None


def _is_confirmed(proposer: Proposer, fit: BenchFit, trial: BenchFit) -> bool:
    """Proposals rest on a linear or a Gaussian approximation, which the whole fit must bear out."""
    if not math.isfinite(trial.misfit):
        return False
    if proposer is propose_response:
        return trial.bench.response != fit.bench.response and (
            trial.evidence > fit.evidence + DECISIVE or fit.run.is_grouped
        )
    is_first = trial.parts.keys() - fit.parts.keys() or len(trial.bench.steps + trial.bench.hums) > len(
        fit.bench.steps + fit.bench.hums
    )
    if fit.run.is_grouped and fit.light.adapts and is_first:
        # The coefficients of a simple object are far from independent, and can pass for a step or a hum.
        before, after = (
            torch.hypot(*gradient(each.coefficients.plain_inverse)).sqrt().mean() for each in (fit, trial)
        )
        return bool(after < SMOOTHER**0.5 * before)
    return True

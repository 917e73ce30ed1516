"""From checked inputs to an ordinary measurement: structure, bench model and motion, then the verdict."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from labgi.data.errors import LabgiError, translated
from labgi.data.measurement import Measurement
from labgi.data.notices import Notice
from labgi.ghost import notices
from labgi.ghost.inputs import Inputs, check, object_arm
from labgi.ghost.options import Options
from labgi_models.bench_model import correction, plausibility
from labgi_models.bench_model.change import find_change
from labgi_models.bench_model.fit import BenchFit
from labgi_models.bench_model.flaws import Flaws
from labgi_models.bench_model.lag import pairing_evidence
from labgi_models.bench_model.light import LowRankLight
from labgi_models.bench_model.run import Run, paired
from labgi_models.bench_model.search import find_bench, first_fit, is_flawed
from labgi_models.bench_model.series import winsorised
from labgi_models.bench_model.structure import Structure, folded
from labgi_models.compute import inference
from labgi_models.ghost.coefficients import Coefficients
from labgi_models.ghost.correlation import CorrelationSums
from labgi_models.ghost.evidence import has_signal, is_heavy_tailed
from labgi_models.ghost.measurement import DenseMeasurement
from labgi_models.ghost.survey import Survey, survey
from labgi_models.ghost.trust import Trust, basis_trust, dense_trust
from labgi_models.motion.correlations import from_frames, from_images
from labgi_models.motion.gauss_newton import refine_motion
from labgi_models.motion.kinds import Motion
from labgi_models.motion.merging import merge
from labgi_models.motion.search import Outcome, find_motion
from labgi_models.optics.bases import BasisPatterns

# The coarse image of the bench model costs shots × modes². Each look has its budget, and its most modes.
FIRST_LOOK, CLOSE_LOOK = (2**26, 256), (2**29, 448)
FEWEST_MODES = 24
SIGN_DEVIATIONS = 3.0  # by which the image's mean must lie below zero
PREDICTED_SHOTS = 96  # for the held-out residual


@dataclass(frozen=True, slots=True)
class WarmStart:
    """What the last image of a live run found. Each is kept until the evidence speaks against it."""

    lag: int = 0
    inverted: bool = False
    motion: Motion | None = None
    method: str | None = None  # the choice of `auto`, if it need not be made again


@dataclass(frozen=True, slots=True)
class Preprocessed:
    """The measurement of a still object on an ideal bench, and what was found on the way to it."""

    shots: DenseMeasurement  # each usable pattern beside its corrected bucket
    basis: BasisPatterns | None  # the same patterns, if they are a basis
    combined: DenseMeasurement | Coefficients  # with pairs, phase steps and repeats combined, for the solvers
    survey: Survey | None  # of `combined`, if it is dense
    sums: Callable[[], CorrelationSums]  # of `shots`
    sign: int  # the factor that all these buckets and sums still need
    has_signal: bool
    is_consistent: bool  # one object, under the patterns as they were given
    trust: Trust
    fit: BenchFit
    findings: tuple[notices.Finding, ...]
    lag: int  # of the newest shots
    outliers: tuple[int, ...]
    motion: Motion | None = None


def preprocess(inputs: Inputs, options: Options, start: WarmStart, object_frames: Any = None) -> Preprocessed:
    """Fit the bench. If the object moves, use that only to find its motion, and fit again on merged shots."""
    if options.motion == "none":
        return _of_still_object(inputs, options, start)
    # A motion would pass for a changing gain.
    rough = _fitted(inputs, replace(options, flaws=replace(options.flaws, gain=False)), start, FIRST_LOOK)[0]
    rows = rough.is_paired.nonzero()[:, 0]
    numbers, first = rough.source[rows], inputs.triggers[0]

    def shots_of(numbers: Tensor) -> Tensor:
        return inputs.triggers[numbers] - first

    motion = None if isinstance(options.motion, str) else options.motion
    if motion is None:
        outcome = _motion(inputs, rough, options, start, shots_of, object_frames)
        if (motion := outcome.motion) is None:
            still = _of_still_object(inputs, options, start)
            reason = notices.Finding(Notice("no_motion", f"{outcome.reason} The image is not compensated."))
            return replace(still, findings=(*still.findings, reason))
    dense = replace(inputs.dense, numbers=numbers, buckets=inputs.dense.buckets[:, rows])
    merged = inputs.take(
        merge(dense, shots_of, motion, options.base_shot).resident(), rows, inputs.triggers[rows]
    )
    found = _of_still_object(merged, replace(options, lag=0), start)
    findings = notices.of_lag(rough) if options.lag == "auto" else ()
    outliers = tuple(rows[list(found.outliers)].tolist())
    lag = int(rough.bench.lags[-1])
    return replace(found, findings=(*findings, *found.findings), lag=lag, outliers=outliers, motion=motion)


def _motion(
    inputs: Inputs,
    fit: BenchFit,
    options: Options,
    start: WarmStart,
    shots_of: Callable[[Tensor], Tensor],
    object_frames: Any,
) -> Outcome:
    numbers, lead = (
        fit.source[fit.used],
        correction.corrected_buckets(fit, fit.run.buckets[None])[0, fit.used],
    )
    if options.estimator == "frames":
        return from_frames(object_arm(object_frames, inputs)[fit.used], shots_of(numbers), options.centre)
    lead = lead if fit.run.is_heavy_tailed else winsorised(lead)
    dense = replace(inputs.dense, numbers=numbers, buckets=lead[None].to(inputs.dense.buckets.device))
    if options.estimator == "images":
        return from_images(dense, shots_of(numbers), options.centre)
    outcome = find_motion(dense, shots_of(numbers), str(options.motion), options.centre, start.motion)
    return replace(outcome, motion=outcome.motion and refine_motion(dense, shots_of, outcome.motion))


def _of_still_object(inputs: Inputs, options: Options, start: WarmStart) -> Preprocessed:
    finds_lag = options.lag == "auto"
    fit, surveyed = _first_fit(inputs, options, start, FIRST_LOOK)
    if surveyed is None:
        finish: Callable[[BenchFit], Preprocessed] = partial(_of_basis, inputs, options, start)
        found = finish(find_bench(fit, finds_lag))
    else:
        finish = partial(_of_dense, inputs, options, start, surveyed)
        first = None if is_flawed(fit, finds_lag) else finish(fit)
        if first and (first.has_signal or len(fit.run) <= FIRST_LOOK[1]):
            return first
        # A flaw needs a finer image to be told from the object, and so may a faint object from noise.
        closer, surveyed = _fitted(inputs, options, start, CLOSE_LOOK)
        assert surveyed is not None
        found = _of_dense(inputs, options, start, surveyed, closer)
    # With no image, nothing was learnt of the pairing.
    if not found.has_signal and not torch.equal(found.fit.bench.lags, fit.bench.lags):
        return replace(finish(fit), has_signal=False)
    return found


def _fitted(
    inputs: Inputs, options: Options, start: WarmStart, look: tuple[int, int]
) -> tuple[BenchFit, Survey | None]:
    fit, surveyed = _first_fit(inputs, options, start, look)
    return find_bench(fit, options.lag == "auto"), surveyed


def _first_fit(
    inputs: Inputs, options: Options, start: WarmStart, look: tuple[int, int]
) -> tuple[BenchFit, Survey | None]:
    dense, basis = inputs.dense, inputs.basis
    run = Run(
        dense.buckets.mean(0).cpu(),
        inputs.triggers,
        inputs.readable,
        -inputs.bucket_level / inputs.bucket_unit,
        options.flaws,
        1 / inputs.bucket_unit if inputs.are_counts else None,
        inputs.monitor,
        inputs.clipped,
    )
    surveyed = None
    if basis is not None:
        run = replace(run, basis=basis, structure=Structure.of_basis(basis))
    else:
        modes = min(max(math.isqrt(look[0] // len(dense)), FEWEST_MODES), look[1])
        surveyed = survey(dense, modes, options.method == "ngi")
        run = _with_survey(run, surveyed, dense)
    lag = start.lag if options.lag == "auto" else max(-(2**40), min(int(options.lag), 2**40))
    if (paired(run.triggers, torch.full((len(run),), lag))[1] & run.readable).sum() < 2:
        if options.lag != "auto":
            raise LabgiError(f"A lag of {options.lag} leaves no pairs among {len(run)} shots.")
        lag = 0
    return first_fit(run, lag), surveyed


def _with_survey(run: Run, surveyed: Survey, dense: DenseMeasurement) -> Run:
    structure, is_heavy = Structure.of_fingerprints(surveyed.fingerprints), is_heavy_tailed(dense, surveyed)
    return replace(
        run, structure=structure, features=surveyed.features, probes=surveyed.probes, is_heavy_tailed=is_heavy
    )


def _of_dense(
    inputs: Inputs, options: Options, start: WarmStart, surveyed: Survey, fit: BenchFit
) -> Preprocessed:
    run, modes, for_ngi = fit.run, surveyed.modes.shape[1], options.method == "ngi"
    shots = combined = correction.corrected_measurement(fit, inputs.dense)
    is_untouched = fit.is_plain and bool(fit.used.all()) and not fit.bench.lags.any()
    structure = (
        run.structure[fit.source[fit.used]] if run.structure and (run.is_grouped or fit.is_plain) else None
    )
    if structure is not None and len(structure.group.unique()) >= 2:
        combined = folded(shots, structure)
    coarse, checked = fit, surveyed
    if not is_untouched or combined is not shots or run.is_grouped:
        checked = survey(combined, modes, for_ngi)
        count, lead = len(combined), combined.buckets.mean(0).cpu()
        ideal = Run(
            lead,
            torch.arange(count),
            torch.ones(count, dtype=torch.bool),
            0,
            Flaws(),
            features=checked.features,
        )
        coarse = first_fit(ideal, 0)
    assert isinstance(coarse.light, LowRankLight)
    lead = coarse.run.buckets if run.is_heavy_tailed else winsorised(coarse.run.buckets)
    is_image = fit.partners_agree or has_signal(checked, lead, run.is_heavy_tailed)
    is_negative = coarse.light.mean_in_deviations(coarse.cleaned[:, None]) < -SIGN_DEVIATIONS
    predicted = max(1, min(len(combined) // 5, PREDICTED_SHOTS))
    errors = coarse.light.held_out_errors(coarse.residual, predicted)
    residual = float(errors.norm() / coarse.cleaned[-predicted:].norm().clamp_min(1e-30))
    trust = dense_trust(checked, residual, structure.distinct_shots if structure else int(fit.used.sum()))

    def sums() -> CorrelationSums:
        return (checked if combined is shots else survey(shots, 1, for_ngi)).sums

    return _concluded(
        inputs, options, start, fit, shots, None, combined, checked, sums, is_image, is_negative, trust, ()
    )


def _of_basis(inputs: Inputs, options: Options, start: WarmStart, fit: BenchFit) -> Preprocessed:
    assert inputs.basis is not None and fit.run.structure is not None
    shots, numbers = correction.corrected_measurement(fit, inputs.dense), fit.source[fit.used]
    basis, structure = inputs.basis.take(numbers.numpy()), fit.run.structure[numbers]
    found, noise = correction.coefficients_of(fit, inputs.dense.buckets.cpu())
    is_image = fit.partners_agree or plausibility.looks_like_an_image(found)
    findings: list[notices.Finding] = []
    if (order := plausibility.better_order(found, inputs.basis)) is not None:
        findings.append(notices.of_order(order))
    lead, is_mean = found.values.mean(0), torch.from_numpy(found.basis.index == 0)
    found, has_mean = correction.with_plausible_mean(found, noise)
    if has_mean is False and is_image and order is None:
        findings.append(notices.LOST_MEAN)
    is_negative = bool(has_mean and (lead.mean() if basis.kind == "raster" else lead[is_mean].sum()) < 0)
    trust = basis_trust(found, noise, structure.distinct_shots)
    sums = partial(CorrelationSums.of_basis, basis, shots.buckets, options.method == "ngi")
    combined = found.to(shots.buckets.device)
    return _concluded(
        inputs,
        options,
        start,
        fit,
        shots,
        basis,
        combined,
        None,
        sums,
        is_image,
        is_negative,
        trust,
        tuple(findings),
    )


def _concluded(
    inputs: Inputs,
    options: Options,
    start: WarmStart,
    fit: BenchFit,
    shots: DenseMeasurement,
    basis: BasisPatterns | None,
    combined: DenseMeasurement | Coefficients,
    surveyed: Survey | None,
    sums: Callable[[], CorrelationSums],
    is_image: bool,
    is_negative: bool,
    trust: Trust,
    findings: tuple[notices.Finding, ...],
) -> Preprocessed:
    inverted = options.flaws.inverted
    if inverted is None:
        inverted = is_negative if is_image else start.inverted
    change = find_change(fit) if is_image else None
    findings = (
        *(notices.of_lag(fit) if options.lag == "auto" else ()),
        *notices.of_bench(fit, inputs.bucket_unit),
        *[notices.INVERTED] * inverted,
        *findings,
        *([] if change is None else [notices.of_change(change)]),
    )
    is_consistent = not any(each.notice.code in ("order", "changed") for each in findings)
    outliers = tuple((fit.bench.spikes & fit.is_paired).nonzero()[:, 0].tolist())
    lag, sign = int(fit.bench.lags[-1]), -1 if inverted else 1
    return Preprocessed(
        shots,
        basis,
        combined,
        surveyed,
        sums,
        sign,
        is_image,
        is_consistent,
        trust,
        fit,
        findings,
        lag,
        outliers,
    )


@translated()
@inference()
def image_evidence(patterns: Any, buckets: ArrayLike) -> float:
    """The log Bayes factor of "these buckets are an image's under these patterns" over "they mean nothing".

    It allows for the bench's flaws but for no lag, and compares the ways in which one file may be read.
    """
    measurement = Measurement(patterns, np.asarray(buckets), np.arange(len(patterns)))
    fit = _fitted(check(measurement, torch.device("cpu")), Options(lag=0), WarmStart(), FIRST_LOOK)[0]
    return pairing_evidence(fit)

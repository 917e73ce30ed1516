"""From checked inputs to an ordinary measurement: structure and bench model, then the verdict."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import torch

from labgi.data.errors import LabgiError
from labgi.ghost import notices
from labgi.ghost.inputs import Inputs
from labgi.ghost.options import Options
from labgi_models.bench_model import correction, plausibility
from labgi_models.bench_model.change import find_change
from labgi_models.bench_model.fit import BenchFit
from labgi_models.bench_model.flaws import Flaws
from labgi_models.bench_model.light import LowRankLight
from labgi_models.bench_model.run import Run, paired
from labgi_models.bench_model.search import find_bench, first_fit, is_flawed
from labgi_models.bench_model.series import winsorised
from labgi_models.bench_model.structure import Structure, folded
from labgi_models.ghost.coefficients import Coefficients
from labgi_models.ghost.correlation import CorrelationSums
from labgi_models.ghost.evidence import has_signal, is_heavy_tailed
from labgi_models.ghost.measurement import DenseMeasurement
from labgi_models.ghost.survey import Survey, survey
from labgi_models.ghost.trust import Trust, basis_trust, dense_trust
from labgi_models.motion.kinds import Motion
from labgi_models.optics.bases import BasisPatterns

# The coarse image of the bench model costs shots × modes². Each look has its budget, and its most modes.
FIRST_LOOK, CLOSE_LOOK = (2**26, 256), (2**29, 448)
FEWEST_MODES = 24
SIGN_DEVIATIONS = 3.0  # by which the image's mean must lie below zero
PROVING_SHOTS = 100  # fewer may hold a coarse image that they cannot prove
LIKELY = 2.0  # a log Bayes factor that is worth drawing, though it proves nothing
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
    may_have_signal: bool  # an image is likelier than none, or the shots are too few to tell
    trust: Trust
    fit: BenchFit
    findings: tuple[notices.Finding, ...] = ()
    lag: int = 0  # of the newest shots
    outliers: tuple[int, ...] = ()
    coarse: BenchFit | None = None  # of an ideal bench to `combined`, if it is dense

    @property
    def is_unchanged(self) -> bool:
        """Whether there was one object."""
        return not any(each.notice.code == "changed" for each in self.findings)

    @property
    def is_consistent(self) -> bool:
        """Whether there was one object, under the patterns as they were given."""
        return self.is_unchanged and not any(each.notice.code == "order" for each in self.findings)


def preprocess(inputs: Inputs, options: Options, start: WarmStart) -> Preprocessed:
    """Fit the bench and undo it, taking the object to be still."""
    found = _corrected(inputs, options, start)
    fit, inverted = found.fit, options.flaws.inverted
    if inverted is None:
        inverted = found.sign < 0 if found.has_signal else start.inverted
    change = find_change(fit) if found.has_signal else None
    findings = (
        *(notices.of_lag(fit) if options.lag == "auto" else ()),
        *notices.of_bench(fit, inputs.bucket_unit),
        *[notices.INVERTED] * inverted,
        *found.findings,
        *([] if change is None else [notices.of_change(change)]),
    )
    outliers = tuple((fit.bench.spikes & fit.is_paired).nonzero()[:, 0].tolist())
    return replace(
        found, sign=-1 if inverted else 1, findings=findings, lag=int(fit.bench.lags[-1]), outliers=outliers
    )


def rough_fit(inputs: Inputs, options: Options, start: WarmStart) -> BenchFit:
    """The bench, as far as it can be told while the object moves."""
    # A motion would pass for a changing gain.
    options = replace(options, flaws=replace(options.flaws, gain=False))
    fit = _first_fit(inputs, options, start, FIRST_LOOK)[0]
    if (structure := fit.run.structure) is not None and fit.run.is_grouped:
        # Repeats no longer agree. Only partners that are shown one after the other still do.
        run = replace(fit.run, structure=structure.neighbours if structure.is_adjacent else None)
        if inputs.basis is not None and run.structure is None:
            run = replace(fit.run, flaws=replace(Flaws.none(), blocked=options.flaws.blocked))
        fit = first_fit(run, int(fit.bench.lags[-1]))
    return find_bench(fit, options.lag == "auto")


def _corrected(inputs: Inputs, options: Options, start: WarmStart) -> Preprocessed:
    fit, surveyed = _first_fit(inputs, options, start, FIRST_LOOK)
    if surveyed is None:
        found = _of_basis(inputs, options, find_bench(fit, options.lag == "auto"))
    else:
        first = None if is_flawed(fit, options.lag == "auto") else _of_dense(inputs, options, fit, surveyed)
        if first and (first.has_signal or len(fit.run) <= FIRST_LOOK[1]):
            return first
        # A flaw needs a finer image to be told from the object, and so may a faint object from noise.
        closer, finer = _fitted(inputs, options, start, CLOSE_LOOK)
        assert finer is not None
        found = _of_dense(inputs, options, closer, finer)
    if found.has_signal or torch.equal(found.fit.bench.lags, fit.bench.lags):
        return found
    # With no image, nothing was learnt of the pairing.
    found = _of_basis(inputs, options, fit) if surveyed is None else _of_dense(inputs, options, fit, surveyed)
    return replace(found, has_signal=False)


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


def _of_dense(inputs: Inputs, options: Options, fit: BenchFit, surveyed: Survey) -> Preprocessed:
    run, for_ngi, as_shown = fit.run, options.method == "ngi", surveyed
    shots = combined = correction.corrected_measurement(fit, inputs.dense)
    structure = (
        run.structure[fit.source[fit.used]] if run.structure and (run.is_grouped or fit.is_plain) else None
    )
    if structure is not None and len(structure.group.unique()) >= 2:
        combined = folded(shots, structure)
    is_untouched = (
        fit.is_plain and bool(fit.used.all()) and not fit.bench.lags.any() and run.structure is None
    )
    coarse = fit
    if not is_untouched:
        surveyed, count = survey(combined, surveyed.modes.shape[1], for_ngi), len(combined)
        lead, readable = combined.buckets.mean(0).cpu(), torch.ones(count, dtype=torch.bool)
        coarse = first_fit(
            Run(lead, torch.arange(count), readable, 0, Flaws(), features=surveyed.features), 0
        )
    light, readings = coarse.light, coarse.cleaned[:, None]
    assert isinstance(light, LowRankLight)
    witness, lead = surveyed, coarse.cleaned
    if not run.is_grouped and (smear := replace(fit.bench.response, ac_coupling=0.0)):
        # The correction leaves smeared buckets so smooth that they would pass for slow noise.
        rows = fit.source[fit.used]
        witness = replace(as_shown, modes=as_shown.modes[rows], quadrants=as_shown.quadrants[rows])
        lead = (smear.undo(fit.cleaned * fit.used) / fit.gain)[fit.used]
    lead = lead if run.is_heavy_tailed else winsorised(lead)
    predicted = max(1, min(len(combined) // 5, PREDICTED_SHOTS))
    errors = light.held_out_errors(coarse.residual, predicted)
    residual = float(errors.norm() / readings[-predicted:].norm().clamp_min(1e-30))
    return Preprocessed(
        shots,
        None,
        combined,
        surveyed,
        sums=lambda: (surveyed if combined is shots else survey(shots, 1, for_ngi)).sums,
        sign=-1 if light.mean_in_deviations(readings) < -SIGN_DEVIATIONS else 1,
        has_signal=fit.partners_agree or has_signal(witness, lead, run.is_heavy_tailed),
        may_have_signal=len(shots) < PROVING_SHOTS or light.image_odds(readings) > LIKELY,
        trust=dense_trust(surveyed, residual, structure.distinct_shots if structure else int(fit.used.sum())),
        fit=fit,
        coarse=coarse,
    )


def _of_basis(inputs: Inputs, options: Options, fit: BenchFit) -> Preprocessed:
    assert inputs.basis is not None and fit.run.structure is not None
    shots, numbers = correction.corrected_measurement(fit, inputs.dense), fit.source[fit.used]
    basis, structure = inputs.basis.take(numbers.numpy()), fit.run.structure[numbers]
    read, noise = correction.coefficients_of(fit, inputs.dense.buckets.cpu())
    is_image = fit.partners_agree or plausibility.looks_like_an_image(read)
    order, (found, has_mean) = (
        plausibility.better_order(read, inputs.basis),
        correction.with_plausible_mean(read, noise),
    )
    findings = (
        [notices.LOST_MEAN] * (has_mean is False and is_image) if order is None else [notices.of_order(order)]
    )
    mean = found.values[:, (found.basis.index == 0) | (basis.kind == "raster")].sum()
    return Preprocessed(
        shots,
        basis,
        found.to(shots.buckets.device),
        None,
        sums=partial(CorrelationSums.of_basis, basis, shots.buckets, options.method == "ngi"),
        sign=-1 if has_mean and mean < 0 else 1,
        has_signal=is_image,
        may_have_signal=is_image,
        trust=basis_trust(found, noise, structure.distinct_shots),
        fit=fit,
        findings=tuple(findings),
    )

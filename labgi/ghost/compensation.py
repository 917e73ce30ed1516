"""The motion's step: look for one where a still object does not explain the buckets, and undo it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from torch import Tensor

from labgi.data.errors import LabgiError
from labgi.ghost import notices
from labgi.ghost.inputs import Inputs, dense_measurement, object_arm
from labgi.ghost.options import Options
from labgi.ghost.preprocessing import Preprocessed, WarmStart, preprocess, rough_fit
from labgi.ghost.timeline import Timeline
from labgi_models.bench_model import correction
from labgi_models.bench_model.change import changing_share
from labgi_models.bench_model.fit import BenchFit
from labgi_models.bench_model.flaws import Flaws
from labgi_models.bench_model.series import winsorised
from labgi_models.motion.correlations import from_frames, from_images
from labgi_models.motion.detection import changing_coefficients
from labgi_models.motion.found import Found
from labgi_models.motion.free_path import lit_points
from labgi_models.motion.kinds import Motion, Steady, Trajectory
from labgi_models.motion.layers import Foreground, separated
from labgi_models.motion.merging import Warp
from labgi_models.motion.poses import Poses, SteadyPoses, poses_of, sharpest_time
from labgi_models.motion.scene import Scene
from labgi_models.motion.search import Outcome
from labgi_models.motion.selection import explains_more, find_any, find_steady
from labgi_models.motion.shots import Shots

WORTH_A_SEARCH = 1e-3  # of the buckets' variance, in an image that changes
WORTH_A_NOTICE, NOTICED_SHOTS = 0.03, 50  # likewise, where no motion explains it; and in shots' worth
# What the errors of a found path add to the background, over the buckets' deviation, and to the gain.
SLOW_ERROR, GAIN_ERROR = 0.1, 0.02
NEWEST_SHOTS = 2**17  # of a basis, in which the first look is taken


@dataclass(frozen=True, slots=True)
class Compensation:
    """A motion that was undone."""

    motion: Motion
    warp: Warp
    timeline: Timeline
    base: float  # the time at which the image is drawn
    path: Found | None  # if it was tracked
    foreground: Foreground | None = None  # over a background, of which the method then makes its image

    def scene(self, images: Tensor, unit: float) -> Scene:
        """From a method's images (C, h, w), and their unit."""
        if (front := self.foreground) is None:
            return Scene(self.warp, (images.cpu().double() * unit).float())
        pictures, background = (
            (each.cpu().double() * unit).float() for each in (front.beside(images), images)
        )
        return Scene(self.warp, pictures, front.cover.cpu(), background)


def compensated(
    inputs: Inputs, options: Options, start: WarmStart, object_frames: Any = None
) -> tuple[Preprocessed, Compensation | None]:
    """The measurement of a still object: the one that was there, or a moving one after frame merging."""
    if options.motion == "none":
        return preprocess(inputs, options, start), None
    still = None
    # On a basis a motion would pass for many flaws, and finding them all is slow.
    if options.motion == "auto" and start.motion is None and not _changes_between_cycles(inputs):
        still = preprocess(inputs, options, start)
        if _change(still) < WORTH_A_SEARCH:
            return still, None
    if still is None or inputs.basis is not None or still.fit.run.is_grouped:
        fit = rough_fit(inputs, options, start)
    else:
        fit = still.fit if still.fit.bench.gain is None else still.fit.changed(gain=None, gain_follows=())
    timeline = Timeline.of(inputs.triggers, inputs.time_s)
    shots = _shots(inputs, fit, timeline)
    found: Found | Motion | Outcome
    if isinstance(options.motion, str):
        found = _search(shots, options, start, object_frames, inputs, fit)
        has_background = inputs.basis is None and (fit.bench.drift or fit.bench.steps)
        if has_background and options.estimator == "likelihood" and not isinstance(found, Found):
            # A steady motion can pass for a background, and taking that out bends the motion or hides it.
            plain = fit.changed(drift=0, steps=(), response=fit.run.fixed_response)
            raw, first = _shots(inputs, plain, timeline), found if isinstance(found, Steady) else None
            other = _search(raw, options, replace(start, motion=first), None, inputs, plain)
            if isinstance(other, Steady) and explains_more(raw, other, shots, first):
                fit, shots, found = plain, raw, other
    else:
        found = options.motion
    if not isinstance(found, Outcome):
        return _merged(inputs, options, start, fit, shots, _compensation(found, shots, timeline, options))
    still = still or preprocess(inputs, options, start)
    if options.motion != "auto":
        finding = notices.of_no_motion(found.reason)
    elif found.still or (
        still.is_unchanged and _change(still) < max(WORTH_A_NOTICE, NOTICED_SHOTS / len(fit.run))
    ):
        return still, None
    else:
        finding = notices.of_unexplained_change(found.reason, still.findings)
    others = (each for each in still.findings if each.notice.code != finding.notice.code)
    return replace(still, findings=(finding, *others)), None


def _change(still: Preprocessed) -> float:
    return changing_share(still.fit, still.coarse, still.shots.shape)


def _changes_between_cycles(inputs: Inputs) -> bool:
    if inputs.basis is None:
        return False
    rows = inputs.readable.nonzero()[-NEWEST_SHOTS:, 0]
    buckets = inputs.dense.buckets.mean(0).cpu()[rows]
    energy = changing_coefficients(buckets, inputs.basis.take(rows.numpy()), is_raw=True)
    return energy > 4 * WORTH_A_SEARCH * float(buckets.var())


def _shots(inputs: Inputs, fit: BenchFit, timeline: Timeline) -> Shots:
    numbers = fit.source[fit.used]
    lead = correction.corrected_buckets(fit, fit.run.buckets[None])[0, fit.used]
    lead = lead if fit.run.is_heavy_tailed or inputs.basis else winsorised(lead)
    dense = replace(inputs.dense, numbers=numbers, buckets=lead[None].to(inputs.dense.buckets.device))
    return Shots.of(dense, timeline.times[numbers], inputs.basis and inputs.basis.take(numbers.numpy()))


def _search(
    shots: Shots, options: Options, start: WarmStart, object_frames: Any, inputs: Inputs, fit: BenchFit
) -> Found | Steady | Outcome:
    kind, centre = str(options.motion), options.centre
    if options.estimator == "frames":
        found: Found | Outcome = from_frames(object_arm(object_frames, inputs)[fit.used], shots.times, centre)
    elif options.estimator == "images":
        found = from_images(shots.measurement, shots.times, centre)
    elif kind in ("rotation", "translation"):
        found = find_steady(shots, kind, centre, start.motion)
    else:
        found = find_any(shots, kind, centre, start.motion)
    return found.motion if isinstance(found, Outcome) and found.motion else found


def _compensation(found: Found | Motion, shots: Shots, timeline: Timeline, options: Options) -> Compensation:
    base, shape = timeline.of_shot(options.base_shot), shots.measurement.shape
    path = found if isinstance(found, Found) else None
    if isinstance(found, Found):
        steady = found.steady(options.centre) if options.motion == "auto" else None
        motion = steady or found.trajectory(timeline.times, base, options.centre)
        poses: Poses = found.poses if steady is None else SteadyPoses(steady, shape)
        time = sharpest_time(poses, base)
        warp = Warp.of(poses, time, shape).holding(found.lit_points(time))
    elif isinstance(found, Trajectory):
        if len(found) != len(timeline.times):
            raise LabgiError(
                f"There are {len(timeline.times):,} shots but {len(found):,} poses; each shot needs one."
            )
        poses = poses_of(found, timeline.times, shape)
        motion, warp = found, Warp.of(poses, sharpest_time(poses, base), shape)
        warp = warp.holding(lit_points(shots, warp))
    else:
        motion, warp = found, Warp.of(SteadyPoses(found, shape), base, shape)
    return Compensation(motion, warp, timeline, base, path)


def _merged(
    inputs: Inputs, options: Options, start: WarmStart, fit: BenchFit, shots: Shots, undone: Compensation
) -> tuple[Preprocessed, Compensation]:
    """The bench is fitted again on the merged shots, where it no longer has the motion to contend with."""
    rows, buckets, findings = fit.is_paired.nonzero()[:, 0], inputs.dense.buckets, list(notices.of_lag(fit))
    findings = findings if options.lag == "auto" else []
    if inputs.basis is not None:  # whose merged patterns have no partners left to show a flaw
        rows, buckets = fit.used.nonzero()[:, 0], correction.corrected_buckets(fit, buckets.cpu()).to(buckets)
        findings += notices.of_bench(fit, inputs.bucket_unit)
        options = replace(options, flaws=replace(Flaws.none(), inverted=options.flaws.inverted))
        if fit.run.is_adjacent:  # the light of their common level went with the background
            inputs = replace(
                inputs,
                dense=dense_measurement(
                    replace(inputs.basis, offset=0.0, dtype=np.dtype(np.float32)), buckets, 1.0
                ),
            )
    dense = replace(inputs.dense, numbers=fit.source[rows], buckets=buckets[:, rows])
    times_of = undone.timeline.times.__getitem__
    if undone.path is not None and undone.path.name == "layers":
        follower, is_sound = undone.path.follower, fit.used[rows]
        front, dense = separated(dense, is_sound, times_of, undone.warp, follower.layers[0], follower.noise)
        undone = replace(undone, foreground=front)
    else:
        dense = undone.warp.merged(dense, times_of)
    found = preprocess(inputs.take(dense.resident(), rows), replace(options, lag=0), start)
    findings += found.findings
    if isinstance(options.motion, str):
        signal = shots.unit * inputs.bucket_unit
        findings = [each for each in findings if not _is_of_the_motion(each, signal, undone, inputs)]
    outliers = tuple(rows[list(found.outliers)].tolist())
    return replace(found, findings=tuple(findings), lag=int(fit.bench.lags[-1]), outliers=outliers), undone


def _is_of_the_motion(finding: notices.Finding, signal: float, undone: Compensation, inputs: Inputs) -> bool:
    """Whether a flaw is no more than a found motion leaves, given the deviation of the buckets."""
    code, size = finding.notice.code, abs(finding.size or 0)
    changes_area = isinstance(undone.motion, Trajectory) and undone.motion.model != "rigid"
    if code in ("drift", "steps"):
        # Under a basis, the change in the object's total light was taken out as a background.
        return (changes_area and inputs.basis is not None) or size < SLOW_ERROR * (
            1 + 2 * changes_area
        ) * signal
    return code == "changed" or (code == "gain" and size < GAIN_ERROR)

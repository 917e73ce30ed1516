"""The motion of greatest marginal likelihood, from nothing but patterns and buckets."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from labgi_models.ghost.measurement import DenseMeasurement
from labgi_models.motion.kinds import Motion, Rotation, Steady, Translation
from labgi_models.motion.likelihoods import (
    FINEST,
    MotionLikelihood,
    RotationLikelihood,
    TranslationLikelihood,
)
from labgi_models.motion.newton import Peak, maximise

MAX_DEGREES_PER_SHOT = 3.0
MAX_TRAVEL = 0.6  # of the field, in the shots of one blind search
MOTION_SHOTS = 48  # the fewest that fix a speed and an image together
BLIND_SHOTS = (300, 1200, 75)  # tried in turn: the usual case, a faint object, a fast one
MAX_SHOTS = 8192  # a longer run is thinned, after its start
COARSE, MEDIUM = 8.0, 14.0  # half-periods across the field
MOTION_ODDS = 7.0  # the log Bayes factor that a motion needs over none
WORTH_A_PARAMETER = 6.0  # and that a free centre or a drifting speed needs
ROUGH_NOISE = 0.15  # the noise ratio of a blind search, which covers what coarse modes leave out
FAR_DEGREES = 60  # of turning, beyond which a wrong centre misleads


@dataclass(frozen=True, slots=True)
class Outcome:
    """A motion; or none, and the reason as a sentence."""

    motion: Steady | None
    reason: str = ""
    still: bool = False


def find_motion(
    measurement: DenseMeasurement,
    times: Tensor,
    kind: str,
    centre: tuple[float, float] | None = None,
    guess: Steady | None = None,
) -> Outcome:
    """The `rotation` or `translation` in a measurement whose shots were taken at `times`, from 0.

    A `centre` is taken as known. A `guess` is followed, which is much quicker than a blind search.
    """
    if len(measurement) < MOTION_SHOTS:
        return Outcome(
            None, f"{len(measurement)} shots are too few to find a motion; it takes {MOTION_SHOTS}."
        )
    kept = _thinned(len(measurement))
    likelihood = (RotationLikelihood if kind == "rotation" else TranslationLikelihood)(
        measurement[kept], times[kept]
    )
    still = (
        likelihood.still(centre)
        if isinstance(likelihood, RotationLikelihood)
        else torch.zeros(2, dtype=torch.float64)
    )
    if guess is not None:
        start = _point(guess, still, centre)
        finding = _settle(likelihood, still, start, min(len(kept), 1024), centre is None, following=True)
        if finding.motion or finding.still:
            return finding
    first = None
    for shots in dict.fromkeys(min(count, len(kept)) for count in BLIND_SHOTS):
        start, gain = _blind(likelihood, still, shots, centre is None)
        if first is None or gain > MOTION_ODDS:
            finding = _settle(likelihood, still, start, shots, centre is None, following=False)
            first = first or finding
            if finding.motion or (finding.still and shots >= 150):
                return finding
    assert first is not None
    return first


def _thinned(count: int) -> Tensor:
    """Every shot at first, for the blind search, then ever fewer, so that the cost stays bounded."""
    if count <= MAX_SHOTS:
        return torch.arange(count)
    dense = MAX_SHOTS // 4
    later = dense * ((count - 1) / dense) ** torch.linspace(0, 1, MAX_SHOTS - dense, dtype=torch.float64)
    kept: Tensor = torch.cat([torch.arange(dense), later.long()]).unique()
    return kept


def _point(motion: Steady, still: Tensor, centre: tuple[float, float] | None) -> Tensor:
    if isinstance(motion, Translation):
        return still.new_tensor(motion.pixels_per_shot)
    where = centre or motion.centre or still[2:].tolist()
    return still.new_tensor([motion.degrees_per_shot, motion.degrees_per_shot_squared, *where])


def _blind(
    likelihood: MotionLikelihood, still: Tensor, shots: int, free_centre: bool
) -> tuple[Tensor, float]:
    """The best of a grid of speeds, scored on coarse modes, and its gain over standing still."""
    step = float(likelihood.scales(shots)[0])
    if isinstance(likelihood, TranslationLikelihood):
        reach = int(MAX_TRAVEL * max(likelihood.shape) / likelihood.span(shots) / (3 * step))
        speeds = torch.arange(-reach, reach + 1).double() * 3 * step
        points = torch.cartesian_prod(speeds, speeds)
        points, fineness = points[points.norm(dim=1) <= speeds[-1]], 0.75 * COARSE
    else:
        reach = int(MAX_DEGREES_PER_SHOT / (4 * step)) + 1
        points, fineness = still.repeat(2 * reach + 1, 1), COARSE
        points[:, 0] = torch.arange(-reach, reach + 1) * 4 * step
    scores = likelihood.scores(torch.cat([still[None], points]), shots, fineness, ROUGH_NOISE)
    at_rest, scores = float(scores[0]), scores[1:]
    far = points[:, 0].abs() * likelihood.span(shots) > FAR_DEGREES
    unsure = far[scores.argmax()] or scores.max() < at_rest + 2 * MOTION_ODDS
    if isinstance(likelihood, RotationLikelihood) and free_centre and unsure and far.any():
        # About a wrong centre, a long turn scores best at a fraction of its speed.
        angles = torch.arange(7) * (2 * torch.pi / 7)
        ring = (
            torch.stack([0 * angles, 0 * angles, angles.sin(), angles.cos()], 1)
            * 5
            * likelihood.scales(shots)
        )
        others = (points[far] + ring[:, None]).flatten(0, 1)
        more = likelihood.scores(others, shots, fineness, ROUGH_NOISE) - 2
        points, scores = torch.cat([points, others]), torch.cat([scores, more])
    # A symmetric object also scores at fractions of its speed, which finer modes tell apart.
    best = scores.topk(min(4, len(scores)))
    rivals = points[best.indices[best.values > best.values[0] - 12]]
    return rivals[likelihood.scores(rivals, shots, MEDIUM, ROUGH_NOISE / 2).argmax()], float(
        best.values[0]
    ) - at_rest


def _peak(
    likelihood: MotionLikelihood,
    start: Tensor,
    shots: int,
    fineness: float,
    ratio: float,
    free: list[int],
    rounds: int,
) -> Peak:
    score = partial(likelihood.scores, shots=shots, fineness=fineness, ratio=ratio)
    return maximise(score, start, likelihood.scales(shots) * (2 if fineness < FINEST else 1), free, rounds)


def _freed(
    likelihood: MotionLikelihood, still: Tensor, start: Tensor, shots: int, free_centre: bool
) -> tuple[Tensor, list[int], float]:
    """Climb on medium modes, and free the centre and the drift only where the data ask for it."""
    ratio = likelihood.noise_ratio(start, shots, MEDIUM)
    free = list(likelihood.speeds)
    if not isinstance(likelihood, RotationLikelihood):
        return _peak(likelihood, start, shots, MEDIUM, ratio, free, 4).point, free, ratio
    peak = _peak(likelihood, start, shots, MEDIUM, ratio, free, 4)
    for extra in ([2, 3], [1]) if free_centre else ([1],):
        wider = _peak(likelihood, peak.point, shots, MEDIUM, ratio, free + extra, 5)
        plain = peak
        if (peak.point[extra] != still[extra]).any():
            reset = peak.point.clone()
            reset[extra] = still[extra]
            if extra == [1]:
                reset[0] += peak.point[1] * likelihood.span(shots) / 2
            plain = _peak(likelihood, reset, shots, MEDIUM, ratio, free, 2)
        needed = wider.score > plain.score + WORTH_A_PARAMETER
        peak, free = (wider, free + extra) if needed else (plain, free)
    return peak.point, free, ratio


def _settle(
    likelihood: MotionLikelihood, still: Tensor, point: Tensor, shots: int, free_centre: bool, following: bool
) -> Outcome:
    """Refine a rough motion on ever more shots, then judge it against standing still."""
    total = len(likelihood.times)
    while True:
        point, free, ratio = _freed(likelihood, still, point, shots, free_centre)
        if shots == total:
            break
        shots = min(
            total, max(shots + 1, int(torch.searchsorted(likelihood.times, 3 * likelihood.span(shots))))
        )
    # Many shots fix the motion well on medium modes alone.
    fineness = MEDIUM if following or total > 1024 else FINEST
    ratio = likelihood.noise_ratio(point, total, fineness)
    peak = _peak(likelihood, point, total, fineness, ratio, free, 3)
    # A still object suits the basis about one centre better than another, so it gets the choice of both.
    rests = torch.stack([still, torch.cat([still[:2], peak.point[2:]])]).unique(dim=0)
    ratios = (ratio, likelihood.noise_ratio(still, total, fineness))
    at_rest = max(float(likelihood.scores(rests, total, fineness, noise).max()) for noise in ratios)
    blur = float((peak.errors / likelihood.scales(total))[likelihood.speeds].max())
    if max(peak.score, at_rest) < 2 * MOTION_ODDS:
        return Outcome(None, "The buckets hold too little of an image to show a motion.")
    if peak.score > at_rest + MOTION_ODDS + 2 * (len(free) - 1) and blur < 2:
        return Outcome(likelihood.motion(peak.point, peak.errors))
    resting = _peak(likelihood, still, total, fineness, ratio, likelihood.speeds, 1)
    if float((resting.errors / likelihood.scales(total)).max()) < 1:
        return Outcome(None, "The object is still.", still=True)
    return Outcome(None, "The data do not fix the motion: the object may be symmetric, or the shots too few.")


def later(motion: Motion, shots: float) -> Motion:
    """The same motion, with its first shot this many shots later."""
    if isinstance(motion, Rotation):
        return Rotation(
            motion.speed_at(shots), motion.centre, degrees_per_shot_squared=motion.degrees_per_shot_squared
        )
    return motion

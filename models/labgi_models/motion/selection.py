"""The simplest motion that explains the buckets."""

from dataclasses import replace
from functools import cache, partial

from labgi_models.motion.detection import FEWEST_SHOTS
from labgi_models.motion.found import Found
from labgi_models.motion.free_path import STRETCH_KNOTS, FreePath, Stretch
from labgi_models.motion.gauss_newton import refine_motion
from labgi_models.motion.kinds import Motion, Steady, Trajectory
from labgi_models.motion.maps import AFFINE, BENDING, RIGID, SLIDE, MotionModel
from labgi_models.motion.paths import POSE
from labgi_models.motion.poses import Centre
from labgi_models.motion.search import Outcome, find_motion
from labgi_models.motion.shots import Shots

PACE = 32.0  # shots from one knot to the next, for random patterns
# A model's fit is judged by the changing image that it leaves, over the one that a still object leaves.
PROMISING, ACCEPTED = 0.2, 0.1
NEGLIGIBLE = 2e-3  # of the buckets' variance
BETTER = 0.85  # of the noise, under which a larger model must bring it
CLEARLY = 0.55  # of a still object's noise, under which a path must bring it where the shots are few
BLURRED = 0.2  # of the buckets' variance, at least, is left by the still image of a fast object
FEW_SHOTS = 800
SCREENED_SHOTS = 400  # on which a fast steady motion is looked for
STILL = Outcome(None, "The object is still.", still=True)


def find_steady(shots: Shots, kind: str, centre: Centre, guess: Motion | None = None) -> Outcome:
    """A rotation or a translation, unless the object moves in some other way."""
    guess = guess if isinstance(guess, Steady) and type(guess).__name__.lower() == kind else None
    outcome = find_motion(shots.measurement, shots.times, kind, centre, guess)
    motion = outcome.motion and refine_motion(shots.measurement, shots.times_of, outcome.motion)
    left = shots.quick_fit(shots.coarse, motion).change
    if left > 5 * NEGLIGIBLE and (motion is None or left > ACCEPTED * shots.quick_fit(shots.coarse).change):
        return Outcome(None, f"The object moves, but not in a steady {kind}. Let the motion be auto.")
    return replace(outcome, motion=motion)


def _attempts(shots: Shots) -> list[tuple[str, MotionModel, float]]:
    """The models to try, each with its pace."""
    pace = shots.cycle / 3 if shots.basis else PACE
    span = float(shots.times[-1] - shots.times[0])
    slow = [max(3 * pace, span / (STRETCH_KNOTS - 1))] * (span > 30 * pace)
    return [
        ("rigid", RIGID, pace),
        ("affine", AFFINE, pace),
        ("layers", SLIDE, pace),
        ("steady", RIGID, pace),
        ("rigid", RIGID, pace / 2),
        ("bending", BENDING, 1.5 * pace),
        *(("rigid", RIGID, each) for each in slow),
        ("layers", RIGID, pace),
    ]


def find_any(shots: Shots, kind: str, centre: Centre, guess: Motion | None = None) -> Found | Outcome:
    """For `auto` the simplest model that fits; or else the one that is named. The `guess` is tried first."""
    if len(shots.coarse) < FEWEST_SHOTS:
        return Outcome(
            None, f"{len(shots.coarse)} shots are too few to find a path; it takes {FEWEST_SHOTS}."
        )
    attempts = [each for each in _attempts(shots) if kind in ("auto", each[0])]
    attempts.sort(key=lambda each: not (isinstance(guess, Trajectory) and guess.model == each[0]))
    # A few shots can fix a motion, and yet prove neither that the image changes nor that it no longer does.
    is_short = not shots.basis and len(shots.times) < FEW_SHOTS
    stretch_at, best, changes, is_followed = cache(partial(Stretch.of, shots)), None, False, False
    for number, (name, model, pace) in enumerate(attempts):
        if name == "steady":
            may_be_fast = changes or (is_short and stretch_at(pace).noise > BLURRED)
            if may_be_fast and not is_followed and (outcome := _fast_steady(shots, centre)):
                return outcome
            continue
        if best is not None and _is_enough(best, name):
            continue
        stretch = stretch_at(pace)
        changes |= stretch.change > 0
        if not stretch.change and (number > 0 or (kind == "auto" and not is_short)):
            continue
        rough = stretch.tracked(model, name == "layers")
        if rough.change > min(PROMISING * stretch.change, 2 * best.change + NEGLIGIBLE if best else 1):
            continue
        is_followed |= not is_short or rough.step.noise < CLEARLY**2 * stretch.noise
        if (is_short or not stretch.change) and rough.step.noise > CLEARLY * stretch.noise:
            continue
        fit = _simplest(rough.refined(), kind)
        is_fit = fit.moves and fit.change < max(ACCEPTED * stretch.change, NEGLIGIBLE)
        # What one object has and another lacks can pass for a layer that jumps.
        is_fit &= not (name == "layers" and fit.jumps)
        best = fit if is_fit and (best is None or _is_better(fit, best)) else best
    if best is not None and (found := Found.of(best)) is not None:
        return found
    tried = "No model of motion fits" if kind == "auto" else f"The model {kind} does not fit"
    return Outcome(None, f"{tried}, so no path or speed is given.") if changes else STILL


def _is_enough(best: FreePath, rival: str) -> bool:
    """Whether a fit leaves nothing for another model to explain."""
    if best.name == "layers":
        return True
    # An even background looks the same whether it moves with the object or not.
    if rival == "layers" and best.fills_field and best.step.noise > NEGLIGIBLE:
        return False
    return best.change < NEGLIGIBLE


def _is_better(fit: FreePath, other: FreePath) -> bool:
    return fit.step.noise < BETTER * other.step.noise or fit.change < other.change / 3


def _simplest(fit: FreePath, kind: str) -> FreePath:
    """The fit under a smaller model where that is enough. An object over a background may also turn."""
    model = fit.step.path.model
    if model == SLIDE:
        return fit if fit.change < NEGLIGIBLE or not _is_better(rigid := fit.under(RIGID), fit) else rigid
    if kind != "auto" or fit.name == "layers":
        return fit
    nested = [RIGID, AFFINE, BENDING]
    for smaller in nested[: nested.index(model)]:
        unused = (fit.step.path.knots[1:-1, POSE:].std(0) * model.reach)[smaller.size :]
        if unused.norm() < 0.4 and not _is_better(fit, simpler := fit.under(smaller)):
            return simpler
    return fit


def _fast_steady(shots: Shots, centre: Centre) -> Outcome | None:
    """A steady motion that is too fast to follow from rest."""
    count = max(SCREENED_SHOTS, 3 * shots.cycle)
    first = Shots.of(
        shots.measurement[:count], shots.times[:count], shots.basis and shots.basis.take(slice(count))
    )
    for kind in ("rotation", "translation"):
        outcome = find_steady(first, kind, centre)
        if outcome.motion is not None and count < len(shots.times):
            outcome = find_steady(shots, kind, centre, outcome.motion)
        if outcome.motion and (len(shots.times) >= FEW_SHOTS or explains_more(shots, outcome.motion, shots)):
            return outcome
    return None


def explains_more(shots: Shots, motion: Steady, others: Shots, rival: Steady | None = None) -> bool:
    """Whether a motion leaves no more of its buckets than a rival of its own, or far less than rest does."""
    ours, theirs = shots.quick_fit(shots.coarse, motion), others.quick_fit(others.coarse, rival)
    return ours.noise * shots.unit**2 < (1 / BETTER if rival else CLEARLY) * theirs.noise * others.unit**2

"""Names what is wrong with a bench, and says what to turn.

A fault hides those that follow from it: a blocked beam has no grain worth complaining about.
"""

from collections.abc import Iterator

from labgi.diagnostics.bench_flaws import name_flaws
from labgi.diagnostics.survey import Survey
from labgi.diagnostics.symptoms import Fault, Symptom
from labgi_drivers.channels import BUCKET, FRAME, OBJECT_FRAME

__all__ = ["Fault", "Symptom", "name_faults"]

# The gauges judge by the same limits. docs/alignment.md gives them in words.
MOST_CLIPPED = 0.005  # of a camera's pixels: thermal light clips this many once its mean is 1/5 of full scale
SMALLEST_GRAIN_PX = 1.7  # two pixels sample a grain; this leaves room for the measurement's error
LEAST_CONTRAST = 0.75  # two independent patterns in one exposure give 0.71
MOST_SUCCESSIVE = 0.5  # correlation between frames; above it, a shot mostly repeats the last
_STOPPED = 0.9  # of the same correlation, which only noise keeps below 1 on a still diffuser
MOST_DRIFT = 0.05  # RMS, of the power; about the whole variation of a usual bucket
MOST_LOST = 0.01  # of triggers; a rare loss costs only that shot
LEAST_PEAK = 0.35  # of the correlation between the arms, which is 1 for the same speckle in both
WIDEST_PEAK = 1.35  # in grains; the peak's width is the image's blur, and 1 at best
_SCALE_ERROR, _TURN_DEG = 0.05, 3.0  # each moves the edge of a 64-pixel image by half a grain
_CAMERAS = {FRAME: "reference camera", OBJECT_FRAME: "object camera"}


def name_faults(survey: Survey) -> list[Symptom]:
    if blocked := list(_blocked(survey)):
        return blocked
    findings = [*_saturation(survey), *_speckle(survey), *_steadiness(survey)]
    if all(finding.fault is not Fault.STOPPED for finding in findings):
        findings += _arms(survey)
    named = {finding.fault for finding in findings}
    if named & {Fault.STOPPED, Fault.SLOW}:
        named.add(Fault.REPEATING)
    for symptom in name_flaws(survey, is_drifting=Fault.DRIFT in named):
        if symptom.fault not in named:
            findings.append(symptom)
            named.add(symptom.fault)
    return findings


def _blocked(survey: Survey) -> Iterator[Symptom]:
    levels = survey.levels
    bucket = levels.get(BUCKET) or levels.get(OBJECT_FRAME)
    reference_dark = FRAME in levels and levels[FRAME].dark
    # A faint bucket that still answers the patterns is no fault.
    signal = survey.signal
    unanswered = signal is not None and (not signal.has_signal or survey.brightness < signal.brightness / 4)
    bucket_dark = bucket is not None and bucket.dark and (unanswered or reference_dark)
    if reference_dark and (bucket_dark or bucket is None):
        yield Symptom(Fault.BLOCKED, "No light arrives. Check the laser and its shutter.")
    elif reference_dark:
        yield Symptom(Fault.BLOCKED, "The reference camera is dark. Clear its arm, or lengthen the exposure.")
    elif bucket_dark:
        yield Symptom(
            Fault.BLOCKED, "The bucket sees only noise. Clear the object arm, and check its detector."
        )


def _saturation(survey: Survey) -> Iterator[Symptom]:
    for name, level in survey.levels.items():
        if name == BUCKET and level.clipped:
            advice = "Lower the detector's gain, or widen the input's range."
            yield Symptom(Fault.SATURATED, f"The bucket clips in {level.clipped:.1%} of shots. {advice}")
        elif name != BUCKET and level.clipped > MOST_CLIPPED:
            camera = (
                "camera"
                if survey.info.kind == "espi"
                else _CAMERAS.get(name, name.replace("_frame", " camera"))
            )
            advice = (
                "Lower its exposure or gain, or dim the laser, until the mean is under 1/7 of full scale."
            )
            yield Symptom(Fault.SATURATED, f"{level.clipped:.1%} of the {camera}'s pixels clip. {advice}")


def _speckle(survey: Survey) -> Iterator[Symptom]:
    if (speckle := survey.speckle) is None:
        return
    espi = survey.info.kind == "espi"
    if speckle.grain_px < SMALLEST_GRAIN_PX:
        cure = (
            "Close the lens's aperture" if espi else "Make the spot on the diffuser smaller, or move it away"
        )
        yield Symptom(Fault.FINE_GRAIN, f"It is {speckle.grain_px:.1f} px wide. {cure}, to reach 2 to 4 px.")
    if espi:
        return
    if speckle.successive > _STOPPED:
        yield Symptom(Fault.STOPPED, "Every frame has the same speckle. Start the diffuser's motor.")
    elif speckle.successive > MOST_SUCCESSIVE:
        yield Symptom(
            Fault.SLOW, "Each frame largely repeats the last. Turn the diffuser faster, or lower rate_hz."
        )
    # Clipping and grains finer than a pixel lower the contrast too.
    explained = survey.levels[FRAME].clipped > 0.1 or speckle.grain_px < SMALLEST_GRAIN_PX
    if speckle.contrast < LEAST_CONTRAST and not explained:
        others = "add a polariser" + (" and take dark frames" if survey.calibration.dark is None else "")
        advice = f"Shorten the exposure or slow the diffuser. If that does not help, {others}."
        yield Symptom(Fault.SMEARED, f"Its contrast is {speckle.contrast:.2f}. {advice}")


def _steadiness(survey: Survey) -> Iterator[Symptom]:
    if survey.drift > MOST_DRIFT:
        advice = "Let the laser warm up, and check the coupling and the room's light."
        yield Symptom(Fault.DRIFT, f"The power changes by {survey.drift:.0%} RMS. {advice}")
    if survey.lost > MOST_LOST:
        advice = "Lower rate_hz or the camera's region, and check its cable."
        yield Symptom(Fault.LOSING, f"{survey.lost:.1%} of triggers give no shot. {advice}")


def _arms(survey: Survey) -> Iterator[Symptom]:
    if (arms := survey.arms) is None:
        if survey.arms_compared and survey.signal is not None:
            advice = "Aim both at the same part of the beam, at equal distances from the splitter."
            yield Symptom(Fault.UNRELATED, f"The two cameras show no common speckle. {advice}")
        return
    left, register = arms.registration, "Register the arms to correct it."
    if left.mirrored:
        yield Symptom(Fault.MIRRORED, f"The image is mirrored, and any rotation reversed. {register}")
    if abs(left.scale - 1) > _SCALE_ERROR:
        yield Symptom(
            Fault.MAGNIFIED, f"The object arm's speckle is {left.scale:.2f} times as large. {register}"
        )
    # Mirrored top to bottom is mirrored left to right and turned by 180°.
    turn = abs((left.degrees + 90) % 180 - 90 if left.mirrored else left.degrees)
    if turn > _TURN_DEG:
        yield Symptom(Fault.TURNED, f"The cameras are turned by {turn:.0f}° to each other. {register}")
    if arms.height < LEAST_PEAK or peak_in_grains(survey) > WIDEST_PEAK:
        advice = "Move one camera along the beam until the peak is highest: both paths must be equally long."
        peak = f"The correlation peak is {arms.height:.2f} high and {arms.width_px:.1f} px wide."
        yield Symptom(Fault.DEFOCUSED, f"{peak} {advice}")


def peak_in_grains(survey: Survey) -> float:
    if survey.arms is None or survey.speckle is None:
        return float("nan")
    registration = survey.calibration.registration
    return survey.arms.width_px / survey.speckle.grain_px / (registration.scale if registration else 1.0)

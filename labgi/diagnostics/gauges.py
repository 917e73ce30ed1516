"""The numbers to align by, each with what is good and what to turn."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from labgi.diagnostics import faults
from labgi.diagnostics.bench_flaws import MOST_CARRIED
from labgi.diagnostics.survey import Survey
from labgi_drivers.channels import BUCKET, FRAME, OBJECT_FRAME


@dataclass(frozen=True, slots=True)
class Gauge:
    name: str
    form: str  # a format for its value
    good: str
    advice: str
    applies: Callable[[Survey], bool]
    measure: Callable[[Survey], float]
    limits: tuple[float, float]

    def value(self, survey: Survey) -> float:
        """NaN where there is nothing to measure."""
        return self.measure(survey) if self.applies(survey) else math.nan

    def is_good(self, value: float) -> bool:
        return self.limits[0] <= value <= self.limits[1]


def _clipping(name: str, channel: str, most: float, good: str, advice: str) -> Gauge:
    return Gauge(
        name,
        "{:.2%}",
        good,
        advice,
        lambda s: channel in s.levels,
        lambda s: s.levels[channel].clipped,
        (0, most),
    )


def _speckle(name: str, form: str, good: str, advice: str, part: str, limits: tuple[float, float]) -> Gauge:
    def applies(survey: Survey) -> bool:
        return survey.speckle is not None and (survey.info.kind == "ghost" or part == "grain_px")

    def measure(survey: Survey) -> float:
        return math.nan if survey.levels[FRAME].dark else float(getattr(survey.speckle, part))

    return Gauge(name, form, good, advice, applies, measure, limits)


def _two_cameras(survey: Survey) -> bool:
    return FRAME in survey.info.channels and OBJECT_FRAME in survey.info.channels


_DIMMER = "The share of pixels at full scale. Lower the exposure or the gain, or dim the laser."
_FEW_CLIPPED = f"under {faults.MOST_CLIPPED:.1%}"
_FOCUS = "Move one camera along the beam until both are equally far from the splitter."

GAUGES = (
    _clipping("Camera clips", FRAME, faults.MOST_CLIPPED, _FEW_CLIPPED, _DIMMER),
    _clipping("Object clips", OBJECT_FRAME, faults.MOST_CLIPPED, _FEW_CLIPPED, _DIMMER),
    _clipping(
        "Bucket clips",
        BUCKET,
        0,
        "never",
        "The share of shots at the input's limit. Lower the detector's gain.",
    ),
    _speckle(
        "Grain",
        "{:.1f} px",
        "2 to 4 px",
        "The FWHM of the speckle's autocovariance, which sets the resolution. A smaller spot on the "
        "diffuser, or a longer way to the camera, makes it larger.",
        "grain_px",
        (faults.SMALLEST_GRAIN_PX, 4.5),
    ),
    _speckle(
        "Contrast",
        "{:.2f}",
        "near 1",
        "σ/mean of the speckle. Raise it with a shorter exposure, a slower diffuser, a polariser, and darks.",
        "contrast",
        (faults.LEAST_CONTRAST, 1.25),
    ),
    _speckle(
        "g²(0)",
        "{:.2f}",
        "near 2",
        "⟨I²⟩/⟨I⟩² in time: 2 for thermal light, 1 for a still diffuser. Raise it as you would the contrast.",
        "g2",
        (1 + faults.LEAST_CONTRAST**2, 2.56),
    ),
    _speckle(
        "Frame to frame",
        "{:z.2f}",
        "near 0",
        "The correlation of each frame with the next. Turn the diffuser faster, or lower the rate.",
        "successive",
        (-1, faults.MOST_SUCCESSIVE),
    ),
    Gauge(
        "Laser drift",
        "{:.1%}",
        f"under {faults.MOST_DRIFT:.0%}",
        "The RMS change of the power over the last 20 s. Let the laser warm up, and check the coupling.",
        lambda s: True,
        lambda s: s.drift,
        (0, faults.MOST_DRIFT),
    ),
    Gauge(
        "Bucket lag",
        "{:.0f} shots",
        "0",
        "How late the bucket is, beyond any calibrated lag. Check the trigger's edge, or calibrate the lag.",
        lambda s: s.info.kind == "ghost",
        lambda s: s.signal.lag - (s.calibration.lag or 0) if s.signal and s.signal.has_signal else math.nan,
        (0, 0),
    ),
    Gauge(
        "SLM lingers",
        "{:.0%}",
        f"under {MOST_CARRIED:.0%}",
        "How much of each pattern is still there in the next shot. Lengthen the settle time.",
        lambda s: s.info.patterns is not None,
        lambda s: s.carry_over,
        (0, MOST_CARRIED),
    ),
    Gauge(
        "Peak height",
        "{:.2f}",
        "near 1",
        f"The correlation between the two cameras at matching points. {_FOCUS}",
        _two_cameras,
        lambda s: s.arms.height if s.arms else math.nan,
        (0.7, 1.1),
    ),
    Gauge(
        "Peak width",
        "{:.2f}",
        "near 1 grain",
        f"The FWHM of that correlation's peak, in grains, which is the blur of the ghost image. {_FOCUS}",
        _two_cameras,
        faults.peak_in_grains,
        (0, faults.WIDEST_PEAK),
    ),
)

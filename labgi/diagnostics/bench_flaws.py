"""The flaws that the bench model found, as faults with their cures. No rule here looks at the shots."""

from collections.abc import Iterator

from labgi.diagnostics.signal_check import SignalCheck
from labgi.diagnostics.survey import Survey
from labgi.diagnostics.symptoms import Fault, Symptom

MOST_CARRIED = 0.05  # of a pattern into the next shot, where it would add a ghost of this strength
LEAST_INDEPENDENT = 0.7  # of the shots; under it, a longer run mostly repeats what is known

# By the code of the flaw, with its size for the braces.
_CURES = {
    "lag_slip": (Fault.SLIPPING, "The bucket's lag changes. Check the trigger's wiring, level and ringing."),
    "clipping": (Fault.SATURATED, "{:,.0f} buckets clip. Lower the detector's gain, or dim the light."),
    "blocked": (Fault.INTERRUPTED, "No light came for a while. Look for what crosses the beam."),
    "missing": (Fault.SPIKES, "{:,.0f} buckets are missing. Check the detector's cable."),
    "spikes": (Fault.SPIKES, "{:,.0f} buckets are far off. Check the cable, and shield it from switches."),
    "gain": (Fault.DRIFT, "The signal's size changes by {:.0%}. Let the laser warm up, or monitor it."),
    "drift": (Fault.BACKGROUND, "The bucket's level drifts. Keep out room light, and let the laser warm up."),
    "steps": (Fault.BACKGROUND, "The bucket's level jumps. Keep out room light."),
    "ac_coupling": (Fault.AC_COUPLED, "It loses {:.1%} of the signal in each shot. Switch it to DC."),
    "next_shot": (Fault.LATE_READING, "{:.0%} of it belongs to the next pattern. Read earlier, or shorter."),
    "gamma": (Fault.GAMMA, "The fringes have a second harmonic. Calibrate the grey levels."),
    "photon_noise": (Fault.FEW_PHOTONS, "A shot counts {:.3g}. Lengthen the exposure, or take more shots."),
    "inverted": (Fault.INVERTED, "It falls as the light rises. That is harmless, or swap its leads."),
}
_OF_THE_LASER = ("gain", "drift", "steps")  # which a laser's drift brings with it
_OF_LINGERING = ("next_shot", "spikes", "gain", "steps")  # which it passes for, where the shots are uneven
_PLENTY_OF_PHOTONS = 1000  # in a shot, whose noise of 3 % is then about a usual bucket's fluctuation


def name_flaws(survey: Survey, is_drifting: bool) -> Iterator[Symptom]:
    """`is_drifting` says that the laser's own drift is named already."""
    signal, lingers = survey.signal, survey.carry_over > MOST_CARRIED
    if lingers:
        yield _carried(survey.carry_over, has_modulator=survey.info.patterns is not None)
    if signal is None or not signal.has_signal:
        return
    if not (lingers and "next_shot" in signal.flaws):  # a lag less most of a shot is only more lingering
        yield from _lag(signal, survey.calibration.lag or 0)
    if any(notice.code == "order" for notice in signal.notices):
        yield Symptom(Fault.ORDER, "The buckets do not fit the patterns. Check the order in [patterns].")
    if not signal.fits:
        return  # a moving object passes for many other flaws
    flaws = dict.fromkeys((notice.code for notice in signal.notices), 0.0) | dict(signal.flaws)
    hidden = [
        *_OF_THE_LASER[0 if is_drifting else 1 if "gain" in flaws else len(_OF_THE_LASER) :],
        *["spikes"] * bool(flaws.keys() & {"lag_slip", "clipping"}),  # the readings at their edges
        *_OF_LINGERING * lingers,
        *["blocked"] * signal.spans_darks,
        *["photon_noise"] * (flaws.get("photon_noise", 0) > _PLENTY_OF_PHOTONS),
    ]
    for code, (fault, cure) in _CURES.items():
        if code in flaws and code not in hidden:
            yield Symptom(fault, cure.format(flaws[code]))
    if "hum" in flaws:
        cure = "Switch off the room lights, and check the earthing."
        yield Symptom(Fault.HUM, f"The bucket hums at {flaws['hum'] * survey.rate_hz:,.0f} Hz. {cure}")
    if survey.info.patterns is None and signal.independent_shots < LEAST_INDEPENDENT * signal.shots:
        cure = "Move the beam to a wider circle of the diffuser, or shift it between turns."
        count = f"{signal.independent_shots:,.0f} of {signal.shots:,}"
        yield Symptom(Fault.REPEATING, f"Only {count} frames are new. {cure}")


def _lag(signal: SignalCheck, calibrated: int) -> Iterator[Symptom]:
    if signal.lag != calibrated and "lag_slip" not in signal.flaws:
        shots = f"{abs(signal.lag)} shot{'s' * (abs(signal.lag) != 1)}"
        state = f"{shots} {'late' if signal.lag > 0 else 'early'}" if signal.lag else "no longer lagging"
        advice = "Check the trigger's edge and the detector's bandwidth, or calibrate the lag."
        yield Symptom(Fault.LAG, f"The bucket is {state}. {advice}")


def _carried(share: float, has_modulator: bool) -> Symptom:
    """A lingering pattern and a slow detector give the same buckets."""
    detector = "lower the rate, or the detector's gain"
    if has_modulator:
        cure = f"Raise settle_ms, or calibrate the settle time. If the detector is what is slow, {detector}."
        return Symptom(Fault.UNSETTLED, f"{share:.0%} of each pattern lingers into the next. {cure}")
    return Symptom(Fault.SLOW_DETECTOR, f"{share:.0%} of each reading is left from the last, so {detector}.")

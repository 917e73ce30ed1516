"""The one call that says what is wrong with a bench."""

from labgi.acquisition.source import Source
from labgi.diagnostics.faults import Symptom, name_faults
from labgi.diagnostics.signal_check import SignalCheck, check_signal, informative_shots
from labgi.diagnostics.survey import shots_within, survey

_SIGNAL_SHOTS = 256


def diagnose(source: Source) -> list[Symptom]:
    """The faults in the newest shots of a source, running or finished. A few hundred shots are enough."""
    return name_faults(survey(source, newest_signal_check(source)))


def newest_signal_check(source: Source) -> SignalCheck | None:
    return check_signal(source, informative_shots(source, shots_within(source.info, _SIGNAL_SHOTS)))

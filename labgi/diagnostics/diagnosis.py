"""The one call that says what is wrong with a bench."""

from labgi.acquisition.source import Source
from labgi.diagnostics.faults import Symptom, name_faults
from labgi.diagnostics.signal_check import SignalCheck, check_signal, informative_shots
from labgi.diagnostics.survey import shots_within, survey

DIAGNOSIS_SHOTS = 256  # enough to show a usual object, and quick to search for a lag


def diagnose(source: Source) -> list[Symptom]:
    """Name what is wrong with a bench, from its newest shots. A few hundred are enough.

    Args:
        source: An `Acquisition`, running or finished.

    Returns:
        One symptom for each fault, and none for a good bench. Each has its `fault`, one of
        `labgi.diagnostics.faults.Fault` for programs to read, and `advice` for the user.
    """
    return name_faults(survey(source, newest_signal_check(source)))


def newest_signal_check(source: Source) -> SignalCheck | None:
    return check_signal(source, informative_shots(source, shots_within(source.info, DIAGNOSIS_SHOTS)))

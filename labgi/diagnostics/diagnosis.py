"""The one call that says what is wrong with a bench."""

from labgi.acquisition.source import Source
from labgi.diagnostics.faults import name_faults
from labgi.diagnostics.signal_check import SignalCheck, check_signal, informative_shots
from labgi.diagnostics.survey import shots_within, survey
from labgi.diagnostics.symptoms import Symptom
from labgi.ghost.options import Options

DIAGNOSIS_SHOTS = 1024  # enough to tell a flaw from the object, and soon forgotten once it is cured
_HUM_S = 0.2  # ten periods of the mains, which tell its hum from a drift


def diagnose(source: Source) -> list[Symptom]:
    """Name what is wrong with a bench, from its newest shots. A few hundred are enough.

    Args:
        source: An `Acquisition`, running or finished.

    Returns:
        One symptom for each fault, and none for a good bench. Each has its `fault`, one of
        `labgi.diagnostics.faults.Fault` for programs to read, and `advice` for the user.
    """
    return name_faults(survey(source, newest_signal_check(source)))


def newest_signal_check(source: Source, options: Options | None = None) -> SignalCheck | None:
    wanted = max(DIAGNOSIS_SHOTS, min(round(_HUM_S * source.info.rate_hz), 4 * DIAGNOSIS_SHOTS))
    return check_signal(source, informative_shots(source, shots_within(source.info, wanted)), options)

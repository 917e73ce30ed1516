"""The one call that says what is wrong with a bench."""

from labgi.acquisition.source import Source
from labgi.diagnostics.faults import Symptom, name_faults
from labgi.diagnostics.link import Link, find_link, telling_shots
from labgi.diagnostics.survey import shots_within, survey

_LINK_SHOTS = 256


def diagnose(source: Source) -> list[Symptom]:
    """The faults in the newest shots of a source, running or finished. A few hundred shots are enough."""
    return name_faults(survey(source, newest_link(source)))


def newest_link(source: Source) -> Link | None:
    return find_link(source, telling_shots(source, shots_within(source.info, _LINK_SHOTS)))

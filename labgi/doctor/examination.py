"""The whole check, for the command line and the window alike."""

from collections.abc import Iterator
from threading import Event
from typing import Any

from labgi.acquisition.run import Acquisition
from labgi.doctor import computer
from labgi.doctor.finding import Finding
from labgi.doctor.first_light import fire_shots, judge


def examine(bench: Acquisition | None = None, cancelled: Event | None = None) -> Iterator[Finding]:
    """Findings as they are made. A bench that is running is judged by its newest shots, and left running."""
    yield from computer.compute()
    yield from computer.cameras(_wanted(bench, "genicam", "producer"))
    yield from computer.cards(_wanted(bench, "nidaq", "server"))
    yield from computer.screens()
    if bench is not None:
        yield from fire_shots(bench, cancelled or Event()) if bench.wait(0) else judge(bench)


def _wanted(bench: Acquisition | None, driver: str, key: str) -> list[Any]:
    """Where the rig looks for its devices; None is the usual place."""
    choices = bench.rig.devices.values() if bench else ()
    places = [getattr(choice.settings, key) for choice in choices if choice.name == driver]
    return list(dict.fromkeys(places)) or [None]

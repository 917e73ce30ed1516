"""The whole check, for the command line and the window alike: the computer, then a few shots of a rig."""

import time
from collections.abc import Iterator
from threading import Event
from typing import Any

from labgi.acquisition.run import Acquisition
from labgi.data.errors import LabgiError
from labgi.diagnostics.diagnosis import newest_signal_check
from labgi.diagnostics.faults import Fault, name_faults
from labgi.diagnostics.signal_check import SignalCheck
from labgi.diagnostics.survey import survey
from labgi.doctor import computer
from labgi.doctor.finding import Finding
from labgi.ghost.options import Options
from labgi.ghost.verdict import why_unfit
from labgi_drivers.channels import FRAME

SHOTS = {"ghost": 512, "espi": 16}  # enough for the bench model, in two seconds of a usual rig
LONGEST_S = 15.0  # a slow SLM is judged by the shots that it gives in this time
_NO_IMAGE = (Fault.BLOCKED, Fault.STOPPED, Fault.UNRELATED)  # the other faults only make it worse
_PACE = {
    "clock": "by the rig's clock",
    "external": "by an external clock",
    "free": "by the camera's own timer",
    "sequencer": "one at a time",
}


def examine(bench: Acquisition | None = None, cancelled: Event | None = None) -> Iterator[Finding]:
    """Findings as they are made. A bench that is running is judged by its newest shots, and left running."""
    yield from computer.compute()
    yield from computer.cameras(_wanted(bench, "genicam", "producer"))
    yield from computer.cards(_wanted(bench, "nidaq", "server"))
    yield from computer.screens()
    yield from computer.added_drivers()
    if bench is not None:
        yield from fire_shots(bench, cancelled or Event()) if bench.wait(0) else judge(bench)


def _wanted(bench: Acquisition | None, driver: str, key: str) -> list[Any]:
    """Where the rig looks for its devices; None is the usual place."""
    choices = bench.rig.devices.values() if bench else ()
    places = [getattr(choice.settings, key) for choice in choices if choice.name == driver]
    return list(dict.fromkeys(places)) or [None]


def fire_shots(bench: Acquisition, cancelled: Event) -> Iterator[Finding]:
    if cancelled.is_set():
        return
    trial = Acquisition(bench.rig)  # so that the shots of the last run stay where they are
    trial.calibration = bench.calibration
    try:
        trial.start(SHOTS[bench.rig.kind])
    except LabgiError as error:
        yield from (Finding("fault", "rig", line) for line in str(error).splitlines())
        return
    try:
        deadline = time.monotonic() + LONGEST_S + 2 / trial.info.rate_hz
        while not (trial.wait(0.05) or cancelled.is_set() or time.monotonic() > deadline):
            pass
    finally:
        trial.stop()
    if not cancelled.is_set():
        yield from judge(trial)


def judge(bench: Acquisition) -> Iterator[Finding]:
    if bench.rig.simulated:
        yield Finding("ok", "rig", "It has simulated devices.")
    for role, read_back in bench.info.settings["devices"].items():
        settings = ", ".join(f"{key} {_short(value)}" for key, value in read_back.items() if key != "name")
        yield Finding("ok", f"[{role}]", f"{read_back['name']}: {settings}".rstrip(": "))
    status, shots = bench.status, bench.ring.recent(SHOTS["ghost"], ())
    if status.message or len(shots) < 2:
        yield Finding(
            "fault", "shots", status.message or "No shots came. Check the clock and the trigger line."
        )
        return
    rate_hz = (len(shots) - 1) / (shots.time_s[-1] - shots.time_s[0])
    pace = _PACE[bench.info.settings["master"]]
    yield Finding("ok", "shots", f"{status.shots:,} at {rate_hz:.4g} a second, {pace}; {status.lost:,} lost")
    for reason in dict.fromkeys(gap.reason for gap in status.gaps):
        yield Finding("warning", "shots", reason)
    yield from _optics(bench)


def _optics(bench: Acquisition) -> Iterator[Finding]:
    found = survey(bench, newest_signal_check(bench, Options(motion=bench.rig.live.motion)))
    faults = name_faults(found)
    for fault in faults:
        yield Finding("fault" if fault.fault in _NO_IMAGE else "warning", "optics", str(fault))
    if any(fault.fault in _NO_IMAGE for fault in faults):
        return
    means = (f"[{name.replace(FRAME, 'camera')}] {level.mean:.0%}" for name, level in found.levels.items())
    yield Finding("ok", "light", f"mean of full scale: {', '.join(means)}")
    if (speckle := found.speckle) is not None:
        yield Finding("ok", "speckle", f"grain {speckle.grain_px:.1f} px, contrast {speckle.contrast:.2f}")
    if found.signal is not None:
        yield _fit_check(found.signal)


def _fit_check(signal: SignalCheck) -> Finding:
    if signal.fits:
        return Finding("ok", "image", f"it explains the buckets, at a lag of {signal.lag}")
    if signal.has_signal:
        return Finding("warning", "image", why_unfit(signal.notices))
    cure = "A faint object may need more shots. Otherwise, check that the bucket sees the patterned light."
    return Finding("warning", "image", f"These shots hold no image yet. {cure}")


def _short(value: object) -> str:
    text = f"{value:.6g}" if isinstance(value, float) else str(value)
    return text if len(text) < 40 else f"{text[:36]}..."

"""A long recorded run in the window, with methods switched and faults injected, and then an audit.

python -m benchmarks.soak --minutes 20 needs 5 GB of temporary space. It exits with 1 if a check fails.
"""

import argparse
import itertools
import logging
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from benchmarks.live import Probe, begin, memory_mb
from benchmarks.measure import table
from benchmarks.window import open_window, run_for, run_until
from labgi.acquisition.run import Acquisition
from labgi.data.runs import Status
from labgi.ghost.methods import METHODS
from labgi.live.settings import LiveSettings
from labgi.rig import load_rig
from labgi.sessions.session import open_session

_STEP_S = 3
_LAG = 3
_FULL_SCALE = 4095
_FAULTS = (
    {"dropped_frames": 0.02},
    {"missed_triggers": 0.02},
    {"laser_drift": 0.3},
    {"dropped_frames": 0.05, "missed_triggers": 0.05},
    {"lag_shots": _LAG},
    {},
    {},
)
_BREAKDOWNS = ({"unplugged": "camera"}, {"stalled": "bucket"})  # each ends a run
_UNSURE_SHOTS = 1000  # the simulator renders ahead of the ring, so a fault begins and ends within this many


@dataclass
class Run:
    path: Path
    status: Status = field(default_factory=Status)
    lagged: list[tuple[int, int]] = field(default_factory=list)  # triggers between which the bucket was late
    told: bool = True  # whether the window reported the breakdown that ended it


def audit(run: Run, truth: np.ndarray) -> dict[str, int]:
    """Checks the files alone: a frame, times the object, must give the bucket that is stored beside it."""
    session = open_session(run.path)
    triggers, buckets = session.triggers, session.buckets
    blocks = (session.frames[first : first + 2048] for first in range(0, len(session), 2048))
    seen = [(np.tensordot(block, truth, 2), block[:, truth > 0].max(1)) for block in blocks]
    light, brightest = map(np.concatenate, zip(*seen, strict=True))
    judged = brightest < _FULL_SCALE  # a clipped frame shows less light than reached the bucket
    for first, last in run.lagged:
        judged &= (triggers < first) | (triggers > last + _UNSURE_SHOTS)
    light, buckets = light[judged], buckets[judged]
    line = np.polyfit(light, buckets, 1)
    errors = buckets - np.polyval(line, light)
    limit = 7 * np.median(np.abs(errors)) / 0.6745
    return {
        "shots": len(session),
        "lost, and counted": run.status.lost,
        "silently lost": abs(run.status.shots - len(session))
        + abs(int(triggers[-1]) + 1 - len(session) - run.status.lost),
        "judged": len(errors),
        "mispaired": int(np.sum(np.abs(errors) > limit)),
        "caught if shifted": int(np.sum(np.abs(np.roll(buckets, 1) - np.polyval(line, light)) > limit)),
        "damage": len(session.damage()),
    }


def soak(duration_s: float, rate_hz: float, folder: str) -> list[tuple[str, object, bool | None]]:
    source = Acquisition(load_rig("simulated", {"timing.rate_hz": rate_hz}))
    healthy, runs, memory, unexpected = source.bench.faults, [], [], []
    steps = zip(itertools.count(), itertools.cycle(METHODS), itertools.cycle(_FAULTS))
    with open_window() as window:
        probe = Probe(window)
        context, recording = window.context, window.panels["Recording"]
        context.message.connect(lambda text, _: text.startswith("Unexpected") and unexpected.append(text))
        recording.folder.edit.setText(folder)
        begin(window, source, LiveSettings())
        context.stop()
        run_until(lambda: not context.tasks.busy())
        probe.reset()
        for breakdown in (*_BREAKDOWNS, None):
            source.bench.faults = healthy
            recording.toggle()
            run_until(lambda: recording.recorder)
            runs.append(run := Run(recording.recorder.path))
            end = time.monotonic() + duration_s / (len(_BREAKDOWNS) + 1)
            while time.monotonic() < end and context.running:
                step, method, fault = next(steps)
                context.change_options(method=method)
                context.change_settings(accumulate=step % 4 < 2, fading=step % 4 == 3)
                window.workspace.views.setCurrentIndex(step % 3)
                first = source.status.shots + source.status.lost
                source.bench.faults = healthy.changed(**fault)
                run_for(_STEP_S)
                source.bench.faults = healthy
                if "lag_shots" in fault:
                    run.lagged.append((first, source.status.shots + source.status.lost))
                memory.append(memory_mb())
                if context.pipeline.problem:
                    unexpected.append(f"{method}: {context.pipeline.problem}")
            if not context.running:
                unexpected.append(f"The run ended by itself: {source.status.message}")
            if breakdown is None:
                context.stop()
            else:
                source.bench.faults = healthy.changed(**breakdown)
            run_until(lambda: not context.running and not context.tasks.busy() and recording.recorder is None)
            run.status = source.status
            said = window.panels["Messages"].lines.toPlainText()
            run.told = breakdown is None or (bool(run.status.message) and run.status.message in said)
            run_for(0.5)
        stall_ms = probe.stall_ms
    audits = [audit(run, source.truth(0)) for run in runs]
    total = {name: sum(each[name] for each in audits) for name in audits[0]}
    thirds = [max(part) for part in np.array_split(memory, 3)]
    caught = total["caught if shifted"] / total["judged"]
    return [
        ("Shots recorded", f"{total['shots']:,} in {len(runs)} sessions", not total["damage"]),
        ("Lost to faults, and counted", f"{total['lost, and counted']:,}", None),
        ("Silently lost", total["silently lost"], not total["silently lost"]),
        ("Mispaired", f"{total['mispaired']} of {total['judged']:,} judged", not total["mispaired"]),
        ("Shots that this check flags if shifted by one", f"{caught:.0%}", caught > 0.3),
        ("Breakdowns reported", f"{sum(run.told for run in runs) - 1} of 2", all(run.told for run in runs)),
        ("Other errors", "; ".join(dict.fromkeys(unexpected)) or 0, not unexpected),
        ("Longest pause of the window (ms)", round(stall_ms), stall_ms < 100),
        (
            "Peak MB in each third",
            ", ".join(f"{peak:.0f}" for peak in thirds),
            thirds[2] < 1.1 * thirds[1] if duration_s >= 300 else None,  # the ring takes a minute to fill
        ),
    ]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=0.55)
    parser.add_argument("--rate", type=float, default=500, help="shots a second")
    chosen = parser.parse_args(arguments or [])
    minutes = chosen.minutes
    logging.getLogger("labgi").addHandler(logging.NullHandler())  # the injected faults are no news
    with tempfile.TemporaryDirectory() as folder:
        checks = soak(60 * minutes, chosen.rate, folder)
    verdicts = {True: "pass", False: "FAIL", None: ""}
    rows = ([name, found, verdicts[None if good is None else bool(good)]] for name, found, good in checks)
    table(f"A soak of {minutes:g} minutes", ["Check", "Found", ""], rows)
    if any(good is not None and not good for _, _, good in checks):
        sys.exit(1)


if __name__ == "__main__":
    main(sys.argv[1:])

"""`labgi record`"""

import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from labgi.cli.terminal import Cycles, RigChanges, RigName, Shots, UntilSteady, progress_bar


def record(
    rig: RigName,
    output: Annotated[Path, typer.Option("--output", "-o", help="The new session, such as run.labgi.")],
    shots: Shots = None,
    cycles: Cycles = None,
    until_steady: UntilSteady = None,
    notes: Annotated[str, typer.Option(help="Your notes, kept with the session.")] = "",
    changes: RigChanges = None,
) -> None:
    """Record a run with no window, to a plan or until Ctrl+C. A crash costs at most its last second."""
    from labgi.acquisition.recorder import Recorder
    from labgi.acquisition.run import Acquisition
    from labgi.rig import load_rig, parse_changes
    from labgi.sessions.writer import check_new_session
    from labgi.studies.plans import Plan, record_to_plan

    check_new_session(output)
    source, plan = Acquisition(load_rig(rig, parse_changes(changes or ()))), Plan(shots, cycles, until_steady)
    most, is_warned = plan.most_shots(source), False
    asked: list[int] = []

    def watch(recorder: Recorder) -> bool:
        nonlocal is_warned
        minutes = recorder.minutes_left
        if most and not is_warned and minutes * 60 < (most - recorder.shots) / source.info.rate_hz:
            is_warned = True
            print(f"Warning: the disk will be full in {minutes:.0f} minutes.", file=sys.stderr)
        counts = f"{recorder.shots:,} shots, {source.status.lost:,} lost"
        show(most and recorder.shots / most, f"{counts}, {minutes:,.0f} min of disk left")
        return bool(asked)

    # Ctrl+C and a polite kill both end the run in good order.
    handlers = {
        each: signal.signal(each, lambda number, _: asked.append(number))
        for each in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        with progress_bar("Recording") as show:
            recorder = record_to_plan(source, output, plan, notes, watch)
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    simulated = "simulated " if source.info.simulated else ""
    print(f"Recorded {recorder.shots:,} {simulated}shots to {output}; {source.status.lost:,} lost")

"""`labgi record`"""

import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from labgi.cli.terminal import RigChanges, progress_bar


def record(
    rig: Annotated[str, typer.Option(help="A rig file, or the name of one that ships, such as simulated.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The new session, such as run.labgi.")],
    shots: Annotated[int | None, typer.Option(min=1, help="How many. Without it, until Ctrl+C.")] = None,
    notes: Annotated[str, typer.Option(help="Your notes, kept with the session.")] = "",
    changes: RigChanges = None,
) -> None:
    """Record a run with no window. A crash costs at most its last second."""
    from labgi.acquisition.run import Acquisition
    from labgi.acquisition.scripting import recording
    from labgi.rig import load_rig, parse_changes
    from labgi.sessions.writer import check_new_session

    check_new_session(output)
    source = Acquisition(load_rig(rig, parse_changes(changes or ())))
    source.start(shots)
    # Ctrl+C and a polite kill both end the run in good order.
    asked: list[int] = []
    handlers = {
        each: signal.signal(each, lambda number, _: asked.append(number))
        for each in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        with recording(source, output, notes) as recorder, progress_bar("Recording") as show:
            if shots and recorder.minutes_left * 60 < shots / source.info.rate_hz:
                print(
                    f"Warning: the disk will be full in {recorder.minutes_left:.0f} minutes.", file=sys.stderr
                )
            while not (recorder.wait(0.2) or asked):
                counts = f"{recorder.shots:,} shots, {source.status.lost:,} lost"
                show(
                    shots and recorder.shots / shots,
                    f"{counts}, {recorder.minutes_left:,.0f} min of disk left",
                )
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    simulated = "simulated " if source.info.simulated else ""
    print(f"Recorded {recorder.shots:,} {simulated}shots to {output}; {source.status.lost:,} lost")

"""`labgi info`"""

from pathlib import Path
from typing import Annotated

import typer

from labgi.cli.terminal import progress_bar
from labgi.data.errors import LabgiError


def info(
    session: Annotated[Path, typer.Argument(help="A recorded session, or its export.")],
    json: Annotated[bool, typer.Option("--json", help="Print all its metadata as JSON.")] = False,
) -> None:
    """Say what a session holds, and check that none of it is missing or changed."""
    from labgi.data.json_values import to_json
    from labgi.files.exported import open_recording
    from labgi.sessions.summary import describe, facts

    opened = open_recording(session)
    with progress_bar("Checking") as show:
        damage = opened.damage(show)
    if json:
        print(to_json(facts(opened, damage)))
    else:
        for heading, text in describe(opened, damage).items():
            # Notes are anybody's text, and must not steer the terminal.
            lines = ("".join(c if c.isprintable() else " " for c in line) for line in text.splitlines())
            print(f"{heading:<12}" + f"\n{'':<12}".join(lines))
    if damage:
        raise LabgiError(f"{damage[0]} Copy the session again; the other shots can still be read.")

"""`labgi info`"""

from pathlib import Path
from typing import Annotated

import typer

from labgi.data.errors import LabgiError


def info(
    session: Annotated[Path, typer.Argument(help="A recorded session.")],
    json: Annotated[bool, typer.Option("--json", help="Print all its metadata as JSON.")] = False,
) -> None:
    """Say what a session holds, and check that none of it is missing."""
    from labgi.data.json_values import to_json
    from labgi.sessions.session import open_session
    from labgi.sessions.summary import describe, facts

    opened = open_session(session)
    if json:
        print(to_json(facts(opened)))
    else:
        for heading, text in describe(opened).items():
            # Notes are anybody's text, and must not steer the terminal.
            lines = ("".join(c if c.isprintable() else " " for c in line) for line in text.splitlines())
            print(f"{heading:<12}" + f"\n{'':<12}".join(lines))
    if damage := opened.damage():
        raise LabgiError(f"{damage[0]} Copy the session again; the other shots can still be read.")

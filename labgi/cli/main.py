"""The `labgi` command."""

import sys
from importlib import import_module
from importlib.util import find_spec

import typer

from labgi.errors import LabgiError, translated

COMMANDS = ("gui", "demo", "record", "reconstruct", "denoise", "phase", "info", "export", "train", "doctor")

app = typer.Typer(
    help="Ghost imaging and speckle fringe analysis. With no command, opens the window.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _name in COMMANDS:
    if find_spec(f"labgi.cli.{_name}"):
        app.command()(getattr(import_module(f"labgi.cli.{_name}"), _name))


@app.callback()
def _options() -> None:
    pass


def main(arguments: list[str] | None = None) -> None:
    """Run a command. An expected failure prints one message and exits with status 1."""
    try:
        with translated():
            app((sys.argv[1:] if arguments is None else arguments) or ["gui"], prog_name="labgi")
    except LabgiError as error:
        print(f"labgi: {error}", file=sys.stderr)
        sys.exit(1)

"""The `labgi` command."""

import atexit
import gc
import io
import sys
from importlib import import_module

import typer

from labgi.data.errors import LabgiError, translated

COMMANDS = (
    "gui",
    "demo",
    "record",
    "sweep",
    "reconstruct",
    "compare",
    "denoise",
    "phase",
    "info",
    "export",
    "train",
    "doctor",
)

app = typer.Typer(
    help="Ghost imaging and speckle fringe analysis. With no command, opens the window.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _name in COMMANDS:
    app.command()(getattr(import_module(f"labgi.cli.{_name}"), _name))


@app.callback(invoke_without_command=True)
def _window_by_default(context: typer.Context) -> None:
    if context.invoked_subcommand is None:
        import_module("labgi.cli.gui").gui()


def main(arguments: list[str] | None = None) -> None:
    """Run a command. An expected failure prints one message and exits with status 1."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a pipe on Windows has no λ or σ
    # Sweeping the objects that torch loads, as they come and again at exit, takes a third of a short command.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    try:
        with translated():
            app(arguments, prog_name="labgi")
    except LabgiError as error:
        print(f"labgi: {error}", file=sys.stderr)
        sys.exit(1)

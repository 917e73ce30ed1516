"""`labgi gui`: the one place where the application reaches up to the window."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from labgi.cli.terminal import RigChanges
from labgi.data.errors import LabgiError, translated


def gui(
    path: Annotated[
        Path | None, typer.Argument(help="A session, measurement or picture to open.", show_default=False)
    ] = None,
    rig: Annotated[
        str | None,
        typer.Option(help="A rig file, or the name of a shipped rig. By default, the last one used."),
    ] = None,
    changes: RigChanges = None,
    device: Annotated[str, typer.Option(help="auto, cpu or cuda.")] = "auto",
) -> None:
    """Open the window."""
    if path is not None and not path.exists():
        raise LabgiError(f"There is no file or folder {path}. Check the path.")
    if changes and rig is None:
        raise LabgiError("--set changes a rig. Name one with --rig.")
    open_window(rig, changes or [], path, start=False, device=device)


def qt_platform() -> str | None:
    """The plugin through which Qt would reach a screen, or None where there is no screen."""
    if chosen := os.environ.get("QT_QPA_PLATFORM"):
        return chosen.split(";")[0].split(":")[0]
    if sys.platform in ("win32", "darwin"):
        return sys.platform
    if os.environ.get("WAYLAND_DISPLAY"):
        return "wayland"
    return "xcb" if os.environ.get("DISPLAY") else None


def open_window(
    rig: str | None, assignments: list[str], path: Path | None, start: bool, device: str = "auto"
) -> None:
    platform = qt_platform()
    if platform is None:
        raise LabgiError(
            "There is no screen: DISPLAY is not set. Use a desktop or `ssh -X`, or work in the terminal with "
            "`labgi demo`, `labgi record` and `labgi reconstruct`."
        )
    from labgi.rig import load_rig, parse_changes
    from labgi_ui.system_libraries import require_libraries

    require_libraries(platform)
    changes = parse_changes(assignments)
    if rig is not None:
        load_rig(rig, changes)  # a misspelt name is better told here than in an empty window
    from labgi_models.compute import find_device
    from labgi_ui.application import run

    with translated():
        find_device(device)
    raise typer.Exit(run(rig, changes, path, start, device))

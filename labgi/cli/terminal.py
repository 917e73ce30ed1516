"""What the commands share: a progress bar, and common options."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Protocol

import typer

Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace output files that exist.")]
RigName = Annotated[str, typer.Option(help="A rig file, or the name of one that ships, such as simulated.")]
Shots = Annotated[int | None, typer.Option(min=1, help="End a run after this many shots.")]
Cycles = Annotated[int | None, typer.Option(min=1, help="End it after this many cycles of the patterns.")]
UntilSteady = Annotated[
    float | None,
    typer.Option(help="End it once doubling the shots changed the image by less than this, such as 0.05."),
]
RigChanges = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="KEY=VALUE",
        help="Change a key of the rig, as in timing.rate_hz=500. It can be repeated.",
    ),
]


class Show(Protocol):
    def __call__(self, fraction: float | None, /, detail: str = "") -> None: ...


@contextmanager
def progress_bar(title: str) -> Iterator[Show]:
    """Yields `show(fraction, detail)`. The bar is drawn on standard error, and only in a terminal."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    console = Console(stderr=True)
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.fields[detail]}", markup=False),
    )
    with Progress(
        *columns, console=console, transient=True, redirect_stdout=False, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task(title, total=None, detail="")

        def show(fraction: float | None, /, detail: str = "") -> None:
            bar.update(task, total=None if fraction is None else 1, completed=fraction, detail=detail)

        yield show

"""`labgi export`"""

from pathlib import Path
from typing import Annotated

import typer

from labgi.cli.terminal import Overwrite, progress_bar


def export(
    session: Annotated[Path, typer.Argument(help="A recorded session.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="A .h5, .mat or .csv file.")],
    overwrite: Overwrite = False,
) -> None:
    """Save a whole session as HDF5 or MAT, or its triggers, times and buckets as CSV."""
    from labgi.files.export import export_session
    from labgi.files.exported import open_recording

    opened = open_recording(session)
    with progress_bar("Exporting") as show:
        export_session(opened, output, overwrite, show)
    print(f"Saved {len(opened):,} shots to {output}")

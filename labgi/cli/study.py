"""What `labgi compare` and `labgi sweep` share."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from labgi.cli.terminal import progress_bar
from labgi.data.errors import LabgiError

if TYPE_CHECKING:
    from labgi.studies.report import Study, StudyFolder, Watch
    from labgi.studies.scoring import Trial

Folder = Annotated[Path, Option("--output", "-o", help="The folder for the results.")]
ImageFormat = Annotated[str, Option("--format", help="Of the images: tif, png or npy.")]
FigureFormat = Annotated[str, Option("--figure", help="Of the figure: png, pdf or svg.")]


@contextmanager
def telling(title: str, total: int, prefix: str = "") -> Iterator["Watch"]:
    """Yields a `watch` that prints a line for each trial."""
    done = 0

    def watch(trial: "Trial | None") -> None:
        nonlocal done
        if trial is not None:
            done += 1
            words = (f"{prefix}{trial.name}", trial.shots and f"{trial.shots:,} shots", trial.score_text)
            print(", ".join(str(each) for each in words if each), flush=True)
        show(done / total)

    with progress_bar(title) as show:
        yield watch


def conclude(study: "Study", folder: "StudyFolder") -> None:
    """Say where the results are, and then fail if any trial did."""
    if study.scoring:
        print(study.scoring)
    saved = " and ".join(str(path) for path in (folder.table, folder.figure) if path.exists())
    print(f"Saved {saved}{', of simulated data' if study.origin.get('simulated') else ''}")
    if failures := [f"{trial.name}: {trial.error}" for trial in study.trials if trial.error]:
        raise LabgiError(
            "\n  ".join([f"{len(failures)} of {len(study.trials)} failed:", *dict.fromkeys(failures)])
        )

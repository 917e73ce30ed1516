"""`labgi sweep`"""

from typing import Annotated

from typer import Option

from labgi.cli.study import FigureFormat, Folder, ImageFormat, conclude, telling
from labgi.cli.terminal import Cycles, Overwrite, RigName, Shots, UntilSteady
from labgi.data.errors import LabgiError


def sweep(
    rig: RigName,
    changes: Annotated[
        list[str],
        Option(
            "--set",
            metavar="KEY=V1,V2,...",
            help="The key to sweep, and its values. Repeat it with single values, to change other keys.",
        ),
    ],
    output: Folder,
    shots: Shots = None,
    cycles: Cycles = None,
    until_steady: UntilSteady = None,
    image_format: ImageFormat = "tif",
    figure_format: FigureFormat = "png",
    overwrite: Overwrite = False,
) -> None:
    """Record a run for each value of a setting. Saves each session and image, sweep.csv and a figure."""
    from labgi.rig import load_rig
    from labgi.rig.loading import parse_values, split_assignment

    given = {key: parse_values(text) for key, text in map(split_assignment, changes)}
    swept = [key for key, values in given.items() if len(values) > 1] or list(given)
    if len(swept) != 1:
        raise LabgiError(
            "Give several values to exactly one key, as in --set timing.exposure_us=200,400,800."
        )
    values = given.pop(swept[0])
    loaded = load_rig(rig, {key: each[0] if each else None for key, each in given.items()})

    from labgi.studies import sweeping
    from labgi.studies.report import StudyFolder

    folder = StudyFolder(output, "sweep", image_format, figure_format, overwrite)
    with telling("Sweeping", len(values), f"{swept[0]} = ") as watch:
        study = sweeping.sweep(
            loaded, swept[0], values, folder, shots, cycles=cycles, until_steady=until_steady, watch=watch
        )
    conclude(study, folder)

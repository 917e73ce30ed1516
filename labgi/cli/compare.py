"""`labgi compare`"""

import math
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from labgi.cli.import_options import with_import_options
from labgi.cli.study import FigureFormat, Folder, ImageFormat, conclude, telling
from labgi.cli.terminal import Overwrite
from labgi.data.errors import LabgiError

if TYPE_CHECKING:
    from labgi.files.choices import ImportOptions


@with_import_options
def compare(
    source: Annotated[Path, Argument(metavar="INPUT", help="A session, or a file of buckets.")],
    output: Folder,
    method: Annotated[
        list[str] | None,
        Option(help="auto, dgi, tv... or your module:function. Repeat it; without it, dgi, tv and auto."),
    ] = None,
    shots: Annotated[str, Option(help="The numbers of shots to try, as 100,200,400. Without it, all.")] = "",
    truth: Annotated[
        Path | None, Option(help="A picture of the object. Without one, held-out buckets give the score.")
    ] = None,
    prior: Annotated[str, Option(help="For the methods that take one.")] = "general",
    region: Annotated[str | None, Option(help="Of the patterns, as TOP,LEFT,HEIGHT,WIDTH.")] = None,
    binning: Annotated[int | None, Option(min=1, help="Average this many pixels each way.")] = None,
    pixel_size_um: Annotated[float | None, Option(help="On the object, for the scale bars.")] = None,
    image_format: ImageFormat = "tif",
    figure_format: FigureFormat = "png",
    device: Annotated[str, Option(help="auto, cpu or cuda.")] = "auto",
    overwrite: Overwrite = False,
    *,
    reading: "ImportOptions",
) -> None:
    """Score several methods on the same shots. Saves each image, compare.csv and a figure."""
    from labgi.files.choices import parse_counts, parse_region
    from labgi.ghost.loading import read_measurement
    from labgi.ghost.methods import find_method, method_from_command_line
    from labgi.ghost.options import Options

    if pixel_size_um is not None and not 0 < pixel_size_um < math.inf:
        raise LabgiError("--pixel-size-um must be above 0.")
    counts, options = parse_counts(shots), Options(prior=prior, device=device)
    methods = [method_from_command_line(each) for each in method or ("dgi", "tv", "auto")]
    for each in methods:
        find_method(each)
    found = read_measurement(source, reading, slice(None), parse_region(region) if region else None, binning)
    if pixel_size_um is not None:
        found = replace(
            found, origin={**found.origin, "pixel_size_um": pixel_size_um * found.origin["binning"]}
        )
    for note in found.notes:
        print(note)
    # Only now, so that a wrong file is refused without the wait for torch.
    from labgi.studies import comparing
    from labgi.studies.report import StudyFolder

    folder = StudyFolder(output, "compare", image_format, figure_format, overwrite)
    with telling("Comparing", len(methods) * max(1, len(counts))) as watch:
        study = comparing.compare(found, methods, counts, truth, options=options, folder=folder, watch=watch)
    conclude(study, folder)

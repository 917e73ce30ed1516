"""`labgi reconstruct`"""

import math
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from labgi.cli.import_options import with_import_options
from labgi.cli.terminal import Overwrite, progress_bar
from labgi.data.errors import LabgiError

if TYPE_CHECKING:
    from labgi.files.choices import ImportOptions
    from labgi_models.motion.kinds import Motion


@with_import_options
def reconstruct(
    inputs: Annotated[list[Path], Argument(help="Sessions, or files of buckets with or without patterns.")],
    output: Annotated[
        Path, Option("--output", "-o", help="A .png, .tif, .npy, .pdf or .svg file; for several, a folder.")
    ],
    method: Annotated[
        str, Option(help="auto, dgi, tv, bayes, unrolled... or your module:function.")
    ] = "auto",
    prior: Annotated[str, Option(help="general, digits, fashion, or a weights file.")] = "general",
    lag: Annotated[str, Option(help="auto, or K: bucket i + K belongs to pattern i.")] = "auto",
    motion: Annotated[
        str,
        Option(
            help="auto, none, or the model to fit: rotation, translation, rigid, affine, layers, bending."
        ),
    ] = "auto",
    degrees_per_shot: Annotated[float | None, Option(help="A known rotation, anticlockwise.")] = None,
    pixels_per_shot: Annotated[str | None, Option(help="A known translation, as ROWS,COLUMNS.")] = None,
    poses: Annotated[
        Path | None, Option(help="A file of known poses, with columns such as degrees, down and right.")
    ] = None,
    pose_column: Annotated[
        list[str] | None,
        Option(help="A column of that file or of the input, as degrees=NAME or right=NAME*FACTOR."),
    ] = None,
    time_column: Annotated[str | None, Option(help="Likewise, the time of each shot in seconds.")] = None,
    movie: Annotated[
        Path | None, Option(help="Also save the moving scene, as a .tif, .gif or .mp4 file.")
    ] = None,
    frames: Annotated[
        int, Option(min=1, max=100_000, help="Of that movie, evenly spaced over the shots.")
    ] = 100,
    path: Annotated[Path | None, Option(help="Also save each shot's pose and its errors, as a CSV.")] = None,
    centre: Annotated[str | None, Option(help="A known centre of rotation, as ROW,COLUMN.")] = None,
    base_shot: Annotated[float, Option(help="Draw a moving object where it was at this shot.")] = 0,
    estimator: Annotated[str, Option(help="Of a rotation: likelihood, frames or images.")] = "likelihood",
    flaw: Annotated[
        list[str] | None,
        Option(help="Fix a flaw, as NAME=on, off or a number: hum=0.05. 'none' models none."),
    ] = None,
    tv_weight: Annotated[float, Option(help="A factor on tv's own weight; more is flatter.")] = 1.0,
    shots: Annotated[str, Option(help="Use only these, as FIRST:END.")] = ":",
    region: Annotated[str | None, Option(help="Of the patterns, as TOP,LEFT,HEIGHT,WIDTH.")] = None,
    binning: Annotated[int | None, Option(min=1, help="Average this many pixels each way.")] = None,
    kind: Annotated[str, Option("--format", help="Of the files in an output folder.")] = "png",
    pixel_size_um: Annotated[float | None, Option(help="On the object, for the scale bar.")] = None,
    std: Annotated[bool, Option("--std", help="Add each pixel's error to the TIFF or figure.")] = False,
    figure: Annotated[
        bool, Option("--figure", help="Draw a PNG as a figure for a paper, as PDF and SVG are.")
    ] = False,
    cycles: Annotated[
        bool, Option("--cycles", help="Make one image of each cycle of a repeated basis.")
    ] = False,
    metrics: Annotated[Path | None, Option(help="Also save a CSV with a row for each input.")] = None,
    device: Annotated[str, Option(help="auto, cpu or cuda.")] = "auto",
    json: Annotated[bool, Option("--json", help="Print the result as JSON; a list, for several.")] = False,
    overwrite: Overwrite = False,
    *,
    reading: "ImportOptions",
) -> None:
    """Make ghost images from sessions, or from another set-up's files."""
    from labgi.data.json_values import to_json
    from labgi.files.choices import parse_pair, parse_range, parse_region
    from labgi.files.destinations import check_sources_kept
    from labgi.files.movies import MOVIE_SUFFIXES
    from labgi.files.output import check_output
    from labgi.ghost.batch import ImageJob, outputs_for
    from labgi.ghost.methods import method_from_command_line
    from labgi.ghost.options import Options

    if pixel_size_um is not None and not 0 < pixel_size_um < math.inf:
        raise LabgiError("--pixel-size-um must be above 0.")
    pivot = parse_pair(centre) if centre else None
    velocity = parse_pair(pixels_per_shot) if pixels_per_shot else None
    moving = _motion(motion, degrees_per_shot, velocity, pivot)
    if (poses or pose_column) and not (time_column and not pose_column) and moving != "auto":
        raise LabgiError("Known poses are the whole motion. Leave out the other motion options.")
    job = ImageJob(
        reading=reading,
        options=Options(
            method_from_command_line(method),
            prior,
            moving,
            _lag(lag),
            pivot,
            base_shot,
            estimator,
            device,
            _flaws(flaw or []),
            tv_weight,
        ),
        shots=parse_range(shots),
        region=parse_region(region) if region else None,
        binning=binning,
        pixel_size_um=pixel_size_um,
        overwrite=overwrite,
        with_std=std,
        as_figure=figure,
        by_cycle=cycles,
        poses=poses,
        pose_columns=pose_column or (),
        time_column=time_column,
        movie=movie,
        movie_frames=frames,
        path=path,
    )
    outputs = outputs_for(inputs, output, kind)
    if (movie or path) and len(outputs) > 1:
        raise LabgiError("--movie and --path each name one file. Give one input at a time.")
    targets = list(outputs.values())
    for extra, suffixes in ((metrics, [".csv"]), (path, [".csv"]), (movie, MOVIE_SUFFIXES)):
        if extra is not None:
            check_output(extra, overwrite, suffixes)
            if extra.resolve() in map(Path.resolve, targets):
                raise LabgiError(f"{extra} is named for two results. Give each a name of its own.")
            targets.append(extra)
    check_sources_kept(targets, [*inputs, Path(reading.patterns or inputs[0]), poses or inputs[0]])
    records, failures = [], []
    for source, target in outputs.items():
        try:
            with progress_bar(source.name) as show:
                records.append(job.run(source, target, show))
        except LabgiError as error:
            if len(outputs) == 1:
                raise
            failures.append(str(error) if str(source) in str(error) else f"{source}: {error}")
        else:
            if not json:
                _report(records[-1])
    if json:
        print(to_json(records[0] if len(outputs) == 1 else records))
    if metrics is not None and records:
        from labgi.ghost.record import write_metrics

        write_metrics(metrics, records, overwrite)
    if failures:
        raise LabgiError("\n  ".join([f"{len(failures)} of {len(outputs)} inputs failed:", *failures]))


def _lag(text: str) -> int | str:
    try:
        return int(text)
    except ValueError:
        return text  # "auto", or a mistake that Options names


def _flaws(settings: list[str]) -> Any:
    if settings == ["none"]:
        return False
    flaws: dict[str, str | float] = {}
    for name, _, value in (each.lower().partition("=") for each in settings):
        try:
            flaws[name.replace("-", "_")] = float(value)
        except ValueError:
            flaws[name.replace("-", "_")] = value  # on, off or auto, or a mistake that Options names
    return flaws


def _motion(
    kind: str, degrees: float | None, velocity: tuple[float, float] | None, centre: tuple[float, float] | None
) -> "str | Motion":
    from labgi_models.motion.kinds import Rotation, Translation

    turns = degrees is not None or centre is not None
    if (turns and (velocity or kind == "translation")) or (velocity and kind == "rotation"):
        raise LabgiError("An object can turn or slide, not both. Leave out one of the motion options.")
    if degrees is not None:
        return Rotation(degrees, centre)
    if centre is not None and kind == "none":
        raise LabgiError("--centre is for a rotation. Leave out --motion none.")
    return Translation(velocity) if velocity else kind


def _report(record: dict[str, Any]) -> None:
    size = "x".join(map(str, record["shape"]))
    shots = f"{record['shots']:,}{' simulated' if record.get('simulated') else ''} shots"
    print(f"Saved {record['output']}: {size}, {record['method']}, {shots}")
    if (motion := record["motion"]) and motion["kind"] == "rotation":
        print(
            "  Rotation: {degrees_per_shot:.5g} ± {degrees_per_shot_error:.2g} degrees a shot".format(
                **motion
            )
        )
    elif motion and motion["kind"] == "trajectory":
        print("  Motion, {model}: {extent}".format(**motion))
    elif motion:
        print("  Translation: {:.4g} rows, {:.4g} columns a shot".format(*motion["pixels_per_shot"]))
    for note in record["notes"]:
        print(f"  {note}")
    sys.stdout.flush()
    for warning in record["warnings"]:
        print(f"  {warning}", file=sys.stderr)

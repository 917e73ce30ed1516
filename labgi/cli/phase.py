"""`labgi phase`."""

import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from labgi.cli.terminal import Overwrite, progress_bar
from labgi.data.errors import LabgiError

if TYPE_CHECKING:
    from labgi.fringes.maps import PhaseMap
    from labgi.fringes.reports import Report
    from labgi.fringes.series import PhaseSeries

_STEPS = "unknown (measured), equal, one step in degrees, or a list: 0,90,180,270."


def phase(
    frames: Annotated[
        list[Path],
        typer.Argument(help="A session, stepped frames (files, a folder or a stack), or one picture."),
    ],
    output: Annotated[
        Path,
        typer.Option("--output", "-o", help="Float .tif or .npy, a .pdf or .svg figure, or .csv curves."),
    ],
    reference: Annotated[
        list[Path] | None,
        typer.Option(help="The frames from before the deformation. Repeat it for each file."),
    ] = None,
    steps: Annotated[str, typer.Option(help=_STEPS)] = "unknown",
    nominal_steps: Annotated[
        str, typer.Option(help="The steps that the rig was asked for. They settle the sign of measured ones.")
    ] = "unknown",
    steps_per_state: Annotated[
        int | None, typer.Option(min=1, help="In a series. By default it is found from the frames.")
    ] = None,
    wrapped: Annotated[bool, typer.Option("--wrapped", help="The input is a wrapped phase map.")] = False,
    hill: Annotated[bool, typer.Option("--hill", help="One picture of closed fringes, on a hill.")] = False,
    valley: Annotated[bool, typer.Option("--valley", help="The same, in a valley.")] = False,
    one_reference: Annotated[
        bool, typer.Option("--one-reference", help="Follow a session from its first reference throughout.")
    ] = False,
    at_shot: Annotated[
        int | None,
        typer.Option(min=0, help="Only the map of a session that was on show after this many shots."),
    ] = None,
    resolution_px: Annotated[
        float | None, typer.Option(help="The filter's width at half height. By default it follows the noise.")
    ] = None,
    mask: Annotated[Path | None, typer.Option(help="A picture that is black outside the object.")] = None,
    remove_tilt: Annotated[bool, typer.Option("--remove-tilt", help="Subtract the best plane.")] = False,
    zero_at: Annotated[tuple[int, int] | None, typer.Option(help="Row and column of a fixed point.")] = None,
    wavelength_nm: Annotated[
        float | None, typer.Option(help="With both angles: gives µm, not radians. A session has its rig's.")
    ] = None,
    illumination_deg: Annotated[float | None, typer.Option(help="From the surface's normal.")] = None,
    viewing_deg: Annotated[float | None, typer.Option(help="From the surface's normal.")] = None,
    in_plane: Annotated[
        bool, typer.Option("--in-plane", help="Two beams at ± the illumination angle.")
    ] = False,
    shear_mm: Annotated[float | None, typer.Option(help="Shearography: gives the slope, in µm/mm.")] = None,
    pixel_size_um: Annotated[
        float | None, typer.Option(min=1e-6, help="On the object: for axes in mm, and for derivatives.")
    ] = None,
    quantity: Annotated[str, typer.Option(help="displacement, slope, curvature or strain.")] = "displacement",
    along: Annotated[str, typer.Option(help="Of a derivative: x (to the right) or y (downwards).")] = "x",
    point: Annotated[
        list[str] | None, typer.Option(metavar="ROW,COLUMN", help="Take a curve here. It can be repeated.")
    ] = None,
    curves: Annotated[
        Path | None,
        typer.Option(help="A CSV for the curves. With --point, it is NAME-curves.csv by default."),
    ] = None,
    figure: Annotated[
        Path | None, typer.Option(help="Also save a report figure: .pdf, .svg or .png.")
    ] = None,
    profile: Annotated[
        str | None, typer.Option(metavar="ROW,COLUMN,ROW,COLUMN", help="The ends of a figure's profile.")
    ] = None,
    device: Annotated[str, typer.Option(help="auto, cpu or cuda.")] = "auto",
    overwrite: Overwrite = False,
) -> None:
    """Measure phase or displacement, of one state or of a series of loads."""
    from labgi.files.destinations import check_sources_kept
    from labgi.files.figures import SUFFIXES
    from labgi.files.images import check_image_output
    from labgi.files.output import check_output
    from labgi.fringes.films import open_film
    from labgi.fringes.geometry import geometry_if_given
    from labgi.fringes.maps import WrappedPhase
    from labgi.fringes.phase_files import PhaseJob, parse_steps
    from labgi.fringes.reports import Report

    if wrapped + hill + valley > 1:
        raise LabgiError("Give only one of --wrapped, --hill and --valley.")
    kind: Literal["frames", "wrapped", "hill", "valley"]
    kind = "wrapped" if wrapped else "hill" if hill else "valley" if valley else "frames"
    job = PhaseJob(
        frames, reference or [], kind, parse_steps(steps), parse_steps(nominal_steps), steps_per_state,
        resolution_px, one_reference, at_shot, device,
    )  # fmt: skip
    session = job.session
    given = {"wavelength_nm": wavelength_nm, "illumination_deg": illumination_deg, "viewing_deg": viewing_deg}
    rig = session.settings_at(0).get("espi", {}) if session is not None else {}
    wavelength_nm, illumination_deg, viewing_deg = (rig.get(k) if v is None else v for k, v in given.items())
    ends: Any = profile and _numbers(profile, "--profile", "ROW,COLUMN,ROW,COLUMN")
    axis: Any = along.lower()
    report = Report(
        geometry_if_given(wavelength_nm, illumination_deg, viewing_deg, in_plane, shear_mm),
        quantity.lower(),
        axis,
        pixel_size_um or (None if session is None else session.record.pixel_size_um),
        tuple(_numbers(each, "--point", "ROW,COLUMN") for each in point or []),
        (ends[:2], ends[2:]) if ends else None,
    )

    is_table = output.suffix.lower() == ".csv"
    if point and not (curves or is_table):
        curves = output.with_name(f"{output.stem}-curves.csv")
    outputs = [each for each in (output, curves, figure) if each]
    if len({each.resolve() for each in outputs}) < len(outputs):
        raise LabgiError("The result, the curves and the figure each need a file of their own.")
    (check_output if is_table else check_image_output)(output, overwrite)
    for path, suffixes in ((curves, (".csv",)), (figure, SUFFIXES)):
        if path:
            check_output(path, overwrite, suffixes)
    check_sources_kept(outputs, [*frames, *job.reference, *([mask] if mask else [])])

    inside = open_film([mask], colours=True).read(0) if mask else None
    with progress_bar("Following the load") as show:
        found = job.run(inside, show)
    result = (
        found.unwrap(inside, remove_tilt, zero_at)
        if isinstance(found, WrappedPhase)
        else found.levelled(None, remove_tilt, zero_at)
    )
    settings = {
        "frames": [path.name for path in frames],
        "reference": [path.name for path in job.reference],
        "mask": mask and mask.name,
        "remove_tilt": remove_tilt,
        "zero_at": zero_at,
        **(
            {} if session is None else {"simulated": session.record.simulated, "one_reference": one_reference}
        ),
    }
    if curves:  # first, since a point may lie outside the picture
        report.save(curves, result, settings, overwrite)
    report.save(output, result, settings, overwrite)
    if figure:
        report.save_figure(figure, result, settings, overwrite)
    _summarise(result, report)
    print(f"Saved {', '.join(map(str, outputs))}")


def _numbers(text: str, option: str, form: str) -> Any:
    parts = re.split(r"[,;\s]+", text.strip())
    if len(parts) != len(form.split(",")) or not all(map(str.isdecimal, parts)):
        raise LabgiError(f"{option} is {text!r}. Give whole numbers from 0, as {form}.")
    return tuple(map(int, parts))


def _summarise(result: "PhaseMap | PhaseSeries", report: "Report") -> None:
    import numpy as np

    from labgi.fringes.reports import measuring_summary

    for warning in result.warnings:
        print(f"Warning: {warning}", file=sys.stderr)
    state, values = report.shown(result)
    print(*measuring_summary(result, state), sep="\n")
    span = f"{np.fmin.reduce(values, None):.4g} to {np.fmax.reduce(values, None):.4g}"
    print(f"{report.label}: {span}, on {np.isfinite(values).mean():.0%} of the image")

"""`labgi phase`."""

import math
import sys
from pathlib import Path
from typing import Annotated

import typer

from labgi.cli.terminal import Overwrite
from labgi.data.errors import LabgiError


def phase(
    frames: Annotated[
        list[Path],
        typer.Argument(
            help="Three or more stepped frames (files, a folder or a stack), or one with a carrier."
        ),
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", help="Float .tif or .npy, or a .pdf or .svg figure.")
    ],
    reference: Annotated[
        list[Path] | None,
        typer.Option(help="The frames from before the deformation. Repeat it for each file."),
    ] = None,
    steps: Annotated[
        str, typer.Option(help="unknown (measured), equal, one step in degrees, or a list: 0,90,180,270.")
    ] = "unknown",
    wrapped: Annotated[bool, typer.Option("--wrapped", help="The input is a wrapped phase map.")] = False,
    mask: Annotated[Path | None, typer.Option(help="A picture that is black outside the object.")] = None,
    remove_tilt: Annotated[bool, typer.Option("--remove-tilt", help="Subtract the best plane.")] = False,
    zero_at: Annotated[tuple[int, int] | None, typer.Option(help="Row and column of a fixed point.")] = None,
    wavelength_nm: Annotated[
        float | None, typer.Option(help="With both angles: gives µm, not radians.")
    ] = None,
    illumination_deg: Annotated[float | None, typer.Option(help="From the surface's normal.")] = None,
    viewing_deg: Annotated[float | None, typer.Option(help="From the surface's normal.")] = None,
    in_plane: Annotated[
        bool, typer.Option("--in-plane", help="Two beams at ± the illumination angle.")
    ] = False,
    shear_mm: Annotated[float | None, typer.Option(help="Shearography: gives the slope, in µm/mm.")] = None,
    pixel_size_um: Annotated[
        float | None, typer.Option(min=1e-6, help="On the object, for the scale bar.")
    ] = None,
    device: Annotated[str, typer.Option(help="auto, cpu or cuda.")] = "auto",
    overwrite: Overwrite = False,
) -> None:
    """Measure phase or displacement from stepped frames, a carrier or a wrapped map."""
    import numpy as np

    from labgi.files.images import check_image_output, read_image
    from labgi.fringes.geometry import geometry_if_given
    from labgi.fringes.phase_files import measured_values, parse_steps, phase_from_files, save_phase_map

    geometry = geometry_if_given(wavelength_nm, illumination_deg, viewing_deg, in_plane, shear_mm)
    check_image_output(output, overwrite)
    if output.resolve() in {path.resolve() for path in [*frames, *(reference or [])]}:
        raise LabgiError(f"The result would replace the input {output}. Choose another output.")
    filtered = phase_from_files(frames, reference or [], parse_steps(steps), wrapped, device)
    result = filtered.unwrap(read_image(mask) if mask else None, remove_tilt, zero_at)
    settings = {
        "frames": [path.name for path in frames],
        "reference": [path.name for path in reference or []],
        "mask": mask and mask.name,
        "remove_tilt": remove_tilt,
        "zero_at": zero_at,
    }
    save_phase_map(output, result, geometry, settings, overwrite, pixel_size_um)
    for warning in result.warnings:
        print(f"Warning: {warning}", file=sys.stderr)
    if filtered.steps_rad:
        print("Steps in degrees:", ", ".join(f"{math.degrees(step):.1f}" for step in filtered.steps_rad))
    values, label, _ = measured_values(result, geometry)
    span = f"{np.nanmin(values):.4g} to {np.nanmax(values):.4g}"
    print(f"{label}: {span}, on {np.isfinite(values).mean():.0%} of the image")
    print(f"Saved {output}")

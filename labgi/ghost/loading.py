"""`labgi.load_measurement`: a session, or the way of reading another set-up's files that gives an image."""

from dataclasses import asdict, fields, replace
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import numpy as np

from labgi.data.calibration import Calibration, Region, as_region
from labgi.data.errors import LabgiError, translated, whole_number
from labgi.data.measurement import Measurement, shot_range
from labgi.files.choices import ImportOptions
from labgi.files.exported import is_export, open_recording
from labgi.files.importing import interpretations
from labgi.files.interpretation import as_stack, taken
from labgi.ghost.choosing import choose, with_order_checked
from labgi.sessions.layout import is_session


def load_measurement(
    path: str | PathLike[str],
    patterns: str | PathLike[str] | None = None,
    *,
    shots: slice = slice(None),
    region: tuple[int, int, int, int] | None = None,
    binning: int | None = None,
    **options: Any,
) -> Measurement:
    """Read a session, or another set-up's files. docs/importing.md lists the formats and layouts.

    Args:
        path: A session, or the file that holds the buckets, and perhaps the patterns too.
        patterns: The patterns' own file or folder, or a recipe such as "hadamard:natural".
        shots: The range of shots to keep.
        region: The part of each pattern to keep, as (top, left, height, width) in pixels.
        binning: The side of the squares of pixels that are averaged.
        options: What the files cannot say about themselves: the fields of `ImportOptions`.

    Returns:
        Patterns (N, H, W), which stay on disk if they are large, with buckets (N,) or (N, C) in the file's
        own unit. A missing reading is NaN. `origin["layout"]` has the options that were found or given.
    """
    if unknown := options.keys() - {each.name for each in fields(ImportOptions)}:
        raise LabgiError(f"There is no import option {min(unknown)!r}. docs/importing.md lists them.")
    if isinstance(options.get("column"), str):
        options["column"] = (options["column"],)
    if options.get("shape") is not None:
        options["shape"] = tuple(whole_number("Each side of a shape", side) for side in options["shape"])
    options["bucket_region"] = as_region(options.get("bucket_region"))
    chosen = ImportOptions(patterns=None if patterns is None else fspath(patterns), **options)
    return read_measurement(Path(path), chosen, shots, as_region(region), binning)


@translated()
def read_measurement(
    path: Path,
    options: ImportOptions,
    shots: slice = slice(None),
    region: Region | None = None,
    binning: int | None = None,
) -> Measurement:
    """`region` and `binning` replace those that a session was recorded with."""
    pixels: dict[str, Any] = {"region": region, "binning": binning, "bucket_region": options.bucket_region}
    pixels = {name: value for name, value in pixels.items() if value is not None}
    as_it_is = replace(options, bucket_region=None) == ImportOptions()
    if is_session(path) or (as_it_is and is_export(path)):
        if not as_it_is:
            raise LabgiError(f"{path} is a session, which knows its layout. Leave out the import options.")
        session = open_recording(path)
        return session.measurement(shots, replace(session.calibration, **pixels))

    found = with_order_checked(choose(interpretations(path, options), str(path)))
    rows, crop = shot_range(shots, len(found.values)), Calibration(**pixels).cropped
    patterns, seen = taken(found.patterns, rows), found.frames
    if region is not None or binning not in (None, 1):
        patterns = as_stack(patterns).map(crop)
    given = {
        name: value for name, value in asdict(options).items() if value != getattr(ImportOptions(), name)
    }
    origin = {
        "input": str(path),
        "import": given,
        "layout": found.choices,
        "region": region,
        "binning": binning or 1,
    }
    return Measurement(
        patterns,
        found.values[shots],
        np.arange(len(found.values))[shots] if found.triggers is None else found.triggers[shots],
        found.notices,
        origin,
        object_frames=seen.part(rows).map(crop)
        if seen is not None and seen.shape == found.patterns.shape
        else None,
        monitor=None if (monitor := found.monitor) is None else monitor[shots],
    )

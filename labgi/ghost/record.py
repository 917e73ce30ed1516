"""A reconstruction as a record, to be saved with its image or printed."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import numpy as np

from labgi.data.errors import LabgiError
from labgi.data.json_values import plain
from labgi.files.movies import write_movie
from labgi.files.output import write_csv
from labgi.files.poses import write_path
from labgi.ghost.methods import METHODS, find_method
from labgi.ghost.options import Options
from labgi.ghost.result import Reconstruction, for_viewing
from labgi_models.motion.kinds import Motion, Trajectory


def result_record(result: Reconstruction, options: Options) -> dict[str, Any]:
    """What was asked for, under "settings", and what was found and done."""
    skipped = ("values", "image", "moving", "std")
    record = {each.name: getattr(result, each.name) for each in fields(result) if each.name not in skipped}
    record["warnings"] = result.warnings
    record["motion"] = result.motion and _motion_record(result.motion)
    settings = {each.name: getattr(options, each.name) for each in fields(options)}
    settings["method"] = find_method(options.method).name
    if isinstance(options.motion, Trajectory):
        settings["motion"] = _motion_record(options.motion)
    return dict(plain({**record, "shape": result.values.shape, "settings": settings}))


def _motion_record(motion: Motion) -> dict[str, Any]:
    """Of a trajectory, the range of its poses and their usual errors."""
    if not isinstance(motion, Trajectory):
        return {"kind": type(motion).__name__.lower(), **asdict(motion)}
    record: dict[str, Any] = {
        "kind": "trajectory",
        "model": motion.model,
        "centre": motion.centre,
        "extent": motion.extent,
    }
    for name in ("degrees", "shifts", "scales"):
        record[f"{name}_range"] = np.ptp(getattr(motion, name), axis=0)
        record[f"{name}_error"] = np.median(getattr(motion, f"{name}_error"), axis=0)
    return record


def save_movie(
    path: Path, result: Reconstruction, record: Mapping[str, Any], frames: int, overwrite: bool = False
) -> None:
    """The scene at evenly spaced shots, as a TIFF, GIF or MP4."""
    values = result.movie(shots := result.movie_shots(frames))
    images = for_viewing(
        values, from_zero=result.method in METHODS and METHODS[result.method].kind != "correlation"
    )
    write_movie(path, values, images, {**record, "movie_shots": shots}, overwrite)


def save_path(path: Path, result: Reconstruction, overwrite: bool = False) -> None:
    """The pose at each shot, with its errors, as a CSV."""
    if result.path is None or result.moving is None:
        raise LabgiError(f"No motion was found, so there is no path to save in {path}.")
    timeline = result.moving.timeline
    time_s = None if timeline.shot_s is None else timeline.times.numpy() * timeline.shot_s
    write_path(path, result.path, timeline.shots.long().numpy(), time_s, overwrite)


def write_metrics(path: Path, records: Sequence[Mapping[str, Any]], overwrite: bool) -> None:
    """A CSV with a row for each record."""
    rows = [_row(record) for record in records]
    header = list(dict.fromkeys(name for row in rows for name in row))
    write_csv(path, header, ([row.get(name) for name in header] for row in rows), overwrite)


def _row(record: Mapping[str, Any]) -> dict[str, Any]:
    names = (
        "input",
        "output",
        "method",
        "prior",
        "shots",
        "lag",
        "inverted",
        "has_signal",
        "fits",
        "weights_sha256",
    )
    row = {name: record[name] for name in names} | {"outliers": len(record["outliers"]), **record["trust"]}
    for name, value in (record["motion"] or {}).items():
        parts = zip(("_row", "_column"), value, strict=True) if isinstance(value, list) else [("", value)]
        row |= {f"motion_{name}{part}": number for part, number in parts}
    return row | {"warnings": " ".join(record["warnings"])}

"""Stepped frames and wrapped maps from files, and measured maps to files."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labgi.data.errors import LabgiError
from labgi.files.frames import tiff_frames
from labgi.files.images import image_format, list_images, read_image, write_image
from labgi.files.limits import check_loadable, reading
from labgi.fringes.arrays import check_same_size
from labgi.fringes.geometry import Geometry
from labgi.fringes.phase import (
    MAX_FRAMES,
    PhaseMap,
    Steps,
    WrappedPhase,
    phase_from_carrier,
    phase_from_map,
    phase_from_steps,
)


def phase_from_files(
    paths: Sequence[Path], reference: Sequence[Path], steps: Steps, wrapped: bool, device: str = "auto"
) -> WrappedPhase:
    """The phase, by the method that the number of frames calls for."""
    frames = read_frames(paths)
    before = read_frames(reference) if reference else None
    if wrapped:
        if len(frames) > 1 or len(before or []) > 1:
            raise LabgiError("Give one wrapped map, and at most one reference map to subtract from it.")
        radians = as_radians(frames[0])
        if before:
            check_same_size({"the map": radians.shape, "the reference": before[0].shape})
            radians = radians - as_radians(before[0])
        return phase_from_map(radians, device)
    if len(frames) > 1:
        return phase_from_steps(frames, before, steps, device)
    if len(before or []) > 1:
        raise LabgiError("One frame with a carrier takes one reference frame. Give stepped frames for both.")
    return phase_from_carrier(frames[0], before[0] if before else None, device)


def parse_steps(text: str) -> Steps:
    """The words unknown and equal, or degrees as typed: one step, or each frame's phase."""
    word = text.strip().lower()
    if word in ("", "unknown", "equal"):
        return "equal" if word == "equal" else "unknown"
    try:
        radians = [math.radians(float(part)) for part in re.split(r"[,;\s°]+", word) if part]
    except ValueError:
        raise LabgiError(f"The steps cannot be {text!r}. Give unknown, equal, 90, or 0,90,180,270.") from None
    return radians[0] if len(radians) == 1 else radians


def read_frames(paths: Sequence[Path]) -> list[NDArray[Any]]:
    """The frames of pictures, folders of pictures, multi-page TIFFs and NPY stacks, in order."""
    frames: list[NDArray[Any]] = []
    for path in (each for given in paths for each in (list_images(given) if given.is_dir() else [given])):
        with reading(path, "frames"):
            stack = _stack_in(path)
            if len(frames) + (1 if stack is None else stack[0][0]) > MAX_FRAMES:
                raise LabgiError(f"With {path} there are over {MAX_FRAMES} frames. Give one cycle of steps.")
            if stack is None:
                frames.append(read_image(path))
            else:
                check_loadable(path, 4 * int(np.prod(stack[0])))
                frames.extend(stack[1]((slice(None),)))
    if not frames:
        raise LabgiError(f"There are no pictures in {', '.join(map(str, paths))}.")
    return frames


def is_one_picture(path: Path) -> bool:
    """Whether a file is a picture, and not a stack or an array of buckets or flattened patterns."""
    try:
        with reading(path, "a picture"):
            if image_format(path) != "npy":
                return _stack_in(path) is None
            shape = np.load(path, mmap_mode="r").shape
    except LabgiError:
        return True  # whoever reads it says what is wrong
    is_flat = len(shape) == 2 or (len(shape) == 3 and shape[2] <= 4)
    return is_flat and max(shape[:2]) <= 4 * min(shape[:2])


def _stack_in(path: Path) -> tuple[tuple[int, ...], Any] | None:
    """The shape of a file of several frames, and the function that reads them."""
    kind = image_format(path)
    if kind == "tiff":
        (stored,) = tiff_frames(path).values()
        return (stored.shape, stored.get) if stored.frames and stored.shape[0] > 1 else None
    if kind == "npy" and (mapped := np.load(path, mmap_mode="r")).ndim == 3:
        # Stepped frames are few, so the shortest axis counts them.
        frames = np.moveaxis(mapped, int(np.argmin(mapped.shape)), 0)
        return frames.shape, lambda key: np.array(frames[key])
    return None


def looks_wrapped(image: NDArray[Any]) -> bool:
    """Whether darkest and brightest meet more often than noise would have them, as at a phase map's jumps."""
    darker, brighter = _neighbours(image)
    jumps = (darker < 0.1) & (brighter > 0.9)
    by_chance = np.count_nonzero((darker < 0.1) & (abs(brighter - 0.65) < 0.05))
    is_lettering = np.count_nonzero(brighter == 1) > 0.4 * np.count_nonzero(brighter > 0.9)
    return bool(np.count_nonzero(jumps) > 20 + 1.5 * by_chance and not is_lettering)


def as_radians(image: NDArray[Any]) -> NDArray[np.float32]:
    """A wrapped map in radians. One with 2π jumps spans a turn, whatever its unit."""
    values = image.astype(np.float32)
    low, span = float(values.min()), float(np.ptp(values))
    is_counts = image.dtype.kind != "f"
    darker, brighter = _neighbours(image)
    has_jumps = np.count_nonzero(brighter - darker > 0.85) > 10
    if not is_counts and span < 6.3 and (span > 5.5 or not has_jumps):
        return values
    if has_jumps:
        return (values - low) * np.float32(2 * np.pi / (span + is_counts)) - np.float32(np.pi)
    raise LabgiError(
        "The picture shows no 2π jumps, so it may be no wrapped phase map, and its scale is unknown. "
        "Give a map whose grey levels span one turn, or one in radians as a float TIFF or NPY."
    )


def _neighbours(image: NDArray[Any]) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """The darker and the brighter of adjacent pixels, along some rows and columns, in 0..1."""
    low, high = float(image.min()), float(image.max())
    lines = [
        (each[:: 1 + len(each) // 512].astype(np.float32) - low) / (high - low or 1)
        for each in (image, image.T)
    ]
    first, second = (np.concatenate([each[:, part].ravel() for each in lines]) for part in np.s_[1:, :-1])
    return np.minimum(first, second), np.maximum(first, second)


def measured_values(result: PhaseMap, geometry: Geometry | None) -> tuple[NDArray[np.float32], str, str]:
    """The values, label and unit: displacement, or the phase where the geometry is not known."""
    if geometry is None:
        return result.phase_rad, "Phase (rad)", "rad"
    return result.displacement(geometry), geometry.label, geometry.unit


def save_phase_map(
    path: Path,
    result: PhaseMap,
    geometry: Geometry | None,
    settings: Mapping[str, object],
    overwrite: bool = False,
    pixel_size_um: float | None = None,
) -> None:
    """Float TIFF or NPY with NaN where there is no answer, a PDF or SVG figure, or a PNG preview."""
    values, label, _ = measured_values(result, geometry)
    low, high = float(np.nanmin(values)), float(np.nanmax(values))
    metadata = {
        **settings,
        "quantity": label,
        "range": (low, high),
        "geometry": geometry and asdict(geometry),
        "steps_deg": np.degrees(result.wrapped.steps_rad),
        "warnings": result.warnings,
    }
    preview = (values - low) / (high - low or 1.0)
    write_image(
        path,
        values,
        preview,
        metadata,
        overwrite,
        pixel_size_um=pixel_size_um,
        label=label,
        colours="viridis",
    )

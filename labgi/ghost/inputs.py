"""The user's arrays, checked and scaled into a group frame."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from labgi.data.errors import LabgiError
from labgi_models.cuda import staging, uploaded
from labgi_models.ghost.frames import GroupFrame, as_run

MAX_SHOTS = 20_000_000
MAX_PIXELS = 2048 * 2048


@dataclass(frozen=True, slots=True)
class Inputs:
    """A frame of order-one numbers, with the units that were divided out."""

    frame: GroupFrame
    triggers: Tensor
    pattern_unit: float
    bucket_unit: float
    bucket_level: float


def check(patterns: Any, buckets: ArrayLike, triggers: ArrayLike | None, device: torch.device) -> Inputs:
    """Refuse what no method can use, naming the cause."""
    stack = checked_stack(patterns, "patterns")
    values = np.squeeze(_real(buckets, "buckets")).astype(np.float64)
    if values.ndim > 1:
        raise LabgiError(
            f"The buckets must be one value for each shot, not an array of shape {values.shape}."
        )
    count = stack.shape[0]
    if values.size != count:
        hint = " The shot axis must come first: use np.moveaxis(patterns, -1, 0)." * (
            stack.shape[2] == values.size
        )
        raise LabgiError(
            f"There are {count} patterns but {values.size} buckets; each shot needs one of each.{hint}"
        )
    if count < 2:
        raise LabgiError("One shot makes no image: ghost imaging needs at least two.")
    if not np.isfinite(values).all():
        bad = np.flatnonzero(~np.isfinite(values))
        raise LabgiError(
            f"{len(bad)} buckets are NaN or infinite, the first at shot {bad[0]}. Leave those shots out."
        )
    if values.min() == values.max():
        raise LabgiError(
            f"The buckets are constant at {values[0]:g}: the detector is dark, saturated or unplugged."
        )
    level = float(np.median(values))
    values -= level
    bucket_unit = float(np.median(np.abs(values[values != 0])))
    frame, pattern_unit = as_frame(stack, torch.from_numpy(values / bucket_unit).to(device), "patterns")
    return Inputs(frame, _triggers(triggers, count), pattern_unit, bucket_unit, level)


def checked_stack(frames: Any, what: str) -> Any:
    """An array, or a lazy one, of shape (N, H, W) and within the limits."""
    if not isinstance(getattr(frames, "dtype", None), np.dtype) or frames.dtype.kind not in "buif":
        frames = _real(frames, what)
    if 0 in frames.shape:
        raise LabgiError(f"The {what} are empty: their shape is {tuple(frames.shape)}.")
    if len(frames.shape) != 3:
        raise LabgiError(f"The {what} must have the shape (shots, rows, columns), not {tuple(frames.shape)}.")
    count, height, width = frames.shape
    if count > MAX_SHOTS or height * width > MAX_PIXELS or max(height, width) > 8192:
        raise LabgiError(
            f"{count} {what} of {height}×{width} are past the limit of {MAX_SHOTS:,} shots, 2048×2048 pixels "
            "and 8192 on a side. Choose a range of shots, a region or binning."
        )
    return frames


def as_frame(stack: Any, buckets: Tensor, what: str) -> tuple[GroupFrame, float]:
    """The frame of a stack, and the unit by which its values are divided."""
    count, height, width = stack.shape

    def convert(numbers: Tensor, unit: float) -> Tensor:
        rows = as_run(numbers)
        raw = np.asarray(stack[rows if isinstance(rows, slice) else rows.numpy()])
        block = staging(raw.shape, buckets.device)
        np.multiply(
            raw,
            (np.float64 if raw.itemsize > 4 else np.float32)(1 / unit),
            out=block.numpy(),
            casting="unsafe",
        )
        if raw.dtype.kind == "f" and not block.sum().isfinite():
            shot = numbers[block.flatten(1).sum(1).isfinite().int().argmin()]
            raise LabgiError(
                f"The {what} hold NaN or infinite values, first at shot {int(shot)}. Leave it out."
            )
        return uploaded(block, buckets.device)

    unit = _variation(stack, what)
    frame = GroupFrame(lambda n: convert(n, unit), torch.arange(count), buckets[None], (height, width))
    return frame.resident(), unit


def _variation(stack: Any, what: str) -> float:
    """About how much a pixel changes from shot to shot; one pair of frames usually tells."""
    first, count = np.asarray(stack[:1], np.float64), stack.shape[0]
    for shot in (count // 2, *range(1, count, 1 + count // 4096)):
        change = float(np.abs(np.asarray(stack[shot : shot + 1]) - first).max())
        if change:
            return change if np.isfinite(change) else 1.0
    raise LabgiError(
        f"The {what} are all the same: the diffuser is not turning, or the modulator is not running."
    )


def _real(values: Any, what: str) -> NDArray[Any]:
    try:
        array = np.asarray(values)
    except (ValueError, TypeError, RuntimeError) as error:
        raise LabgiError(f"The {what} are not one array of numbers: {error}") from error
    if array.dtype.kind not in "buif":
        raise LabgiError(f"The {what} must be real numbers, not {array.dtype}.")
    return array


def _triggers(triggers: ArrayLike | None, count: int) -> Tensor:
    if triggers is None:
        return torch.arange(count)
    numbers = _real(triggers, "triggers").astype(np.int64)
    if numbers.shape != (count,) or (np.diff(numbers) <= 0).any():
        raise LabgiError(f"The triggers must be {count} increasing whole numbers, one for each shot.")
    return torch.from_numpy(numbers)

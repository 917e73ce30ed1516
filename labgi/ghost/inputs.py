"""The user's arrays, checked and scaled."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from labgi.data.errors import LabgiError
from labgi.data.measurement import Measurement
from labgi_models.bench_model.series import quantiles
from labgi_models.cuda import staging, uploaded
from labgi_models.ghost.measurement import DenseMeasurement, as_run
from labgi_models.optics.bases import BasisPatterns
from labgi_models.optics.recognition import recognise_basis

MAX_SHOTS = 20_000_000
MAX_PIXELS = 2048 * 2048
MAX_IMAGE_VALUES = 2**28  # of all the channels' images together
_PLAIN_UNITS = (1e-2, 1e5)  # within which patterns keep their own unit, since float32 has room to square it


@dataclass(frozen=True, slots=True)
class Inputs:
    """N shots with C channels, in numbers of order one. Only `dense` is on the compute device."""

    dense: DenseMeasurement  # its buckets are (reading − bucket_level) / bucket_unit, and 0 where missing
    basis: BasisPatterns | None  # the same patterns, if they are a basis
    triggers: Tensor
    readable: Tensor  # (N,): false where a reading is missing
    monitor: Tensor | None
    clipped: Tensor | None
    pattern_unit: float
    bucket_unit: float
    bucket_level: float
    are_counts: bool  # one channel of whole numbers, none negative
    has_channels: bool  # the buckets came as (N, C)
    time_s: Tensor | None = None

    def take(self, dense: DenseMeasurement, rows: Tensor) -> Self:
        """The readings in `rows`, under other dense patterns."""
        monitor, clipped = (None if each is None else each[rows] for each in (self.monitor, self.clipped))
        return replace(
            self,
            dense=dense,
            basis=None,
            triggers=self.triggers[rows],
            time_s=None,
            readable=self.readable[rows],
            monitor=monitor,
            clipped=clipped,
        )


class Units(NamedTuple):
    """Those of some `Inputs`, for later shots of the same run."""

    pattern: float
    bucket: float
    level: float

    @classmethod
    def of(cls, inputs: Inputs) -> Self:
        """Those of these inputs."""
        return cls(inputs.pattern_unit, inputs.bucket_unit, inputs.bucket_level)


def check(measurement: Measurement, device: torch.device) -> Inputs:
    """Refuse what no method can use, naming the cause. Recognise a basis."""
    stack = checked_stack(measurement.patterns, "patterns")
    count, values = stack.shape[0], _channels(measurement.buckets, stack.shape)
    readable = np.isfinite(values).all(0)
    if count < 2:
        raise LabgiError("One shot makes no image: ghost imaging needs at least two.")
    if readable.sum() < 2:
        raise LabgiError(
            f"{count - readable.sum()} of the {count} buckets are NaN or infinite, which leaves no image."
        )
    read = values if readable.all() else values[:, readable]
    if not np.ptp(read, axis=1).any():
        raise LabgiError(
            f"The buckets are constant at {read[0, 0]:g}: the detector is dark, saturated or unplugged."
        )
    level = quantiles(torch.from_numpy(read.mean(0)), 0.5)[0]
    distances = np.abs(read - level).ravel()
    unit = quantiles(torch.from_numpy(distances[distances > 1e-9 * distances.mean()]), 0.5)[0]
    buckets = torch.from_numpy(np.where(readable, (values - level) / unit, 0)).to(device)
    basis = stack if isinstance(stack, BasisPatterns) else recognise_basis(stack)
    pattern_unit = 1.0 if basis else _variation(stack, "patterns")
    dense = dense_measurement(basis or stack, buckets, pattern_unit)
    monitor = _series(measurement.monitor, "monitor", count)
    clipped = _series(measurement.clipped, "clipped flags", count)
    return Inputs(
        dense if basis or _is_ready(stack, pattern_unit, device) else dense.resident(),
        basis,
        _triggers(measurement.triggers, count),
        torch.from_numpy(readable),
        None if monitor is None or not monitor.std() > 0 else (monitor - monitor.mean()) / monitor.std(),
        None if clipped is None else clipped != 0,
        pattern_unit,
        unit,
        level,
        are_counts=len(read) == 1 and bool(read.min() >= 0 and (read == np.rint(read)).all()),
        has_channels=len(values) > 1,
        time_s=_clock(measurement.time_s, count),
    )


def _channels(buckets: ArrayLike, shape: tuple[int, int, int]) -> NDArray[np.float64]:
    """(C, N)."""
    values = _real(
        np.ma.filled(buckets.astype(float), np.nan) if np.ma.isMaskedArray(buckets) else buckets, "buckets"
    )
    values = np.atleast_1d(np.squeeze(values))
    if values.ndim > 2:
        raise LabgiError(
            f"The buckets must have the shape (shots,) or (shots, channels), not {values.shape}."
        )
    if len(values) != shape[0]:
        hint = ""
        if values.shape[-1] == shape[0]:
            hint = " The shot axis must come first: use buckets.T."
        elif len(values) == shape[2]:
            hint = " The shot axis must come first: use np.moveaxis(patterns, -1, 0)."
        raise LabgiError(
            f"There are {shape[0]} patterns but {len(values)} buckets; each shot needs one of each.{hint}"
        )
    if values.size // shape[0] * shape[1] * shape[2] > MAX_IMAGE_VALUES:
        raise LabgiError(
            f"{values.shape[1]} channels of {shape[1]}×{shape[2]} are past the limit of "
            f"{MAX_IMAGE_VALUES:,} values "
            "in a result. Reconstruct some of the channels at a time."
        )
    return np.array(np.atleast_2d(values.T), np.float64, order="C")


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


def object_arm(frames: Any, inputs: Inputs) -> DenseMeasurement:
    """The frames of a camera in the object arm, in place of the patterns."""
    if frames is None:
        raise LabgiError(
            "The estimator 'frames' needs the frames of a camera in the object arm. Use 'likelihood'."
        )
    stack, dense = checked_stack(frames, "object frames"), inputs.dense
    if stack.shape[0] != len(dense):
        raise LabgiError(f"There are {len(dense)} patterns but {stack.shape[0]} object frames.")
    if stack.shape[1:] != dense.shape:
        raise LabgiError(
            f"The object frames are {stack.shape[1:]} and the patterns {dense.shape}: crop them alike."
        )
    return dense_measurement(stack, dense.buckets, _variation(stack, "object frames"))


def dense_measurement(stack: Any, buckets: Tensor, unit: float) -> DenseMeasurement:
    """A stack that is converted, and divided by `unit`, as it is read."""
    count, height, width = stack.shape

    def convert(numbers: Tensor) -> Tensor:
        rows = as_run(numbers)
        raw = np.asarray(stack[rows if isinstance(rows, slice) else rows.numpy()])
        if _is_ready(raw, unit, buckets.device):
            return torch.from_numpy(raw)
        block = staging(raw.shape, buckets.device)
        if unit == 1:
            np.copyto(block.numpy(), raw, casting="unsafe")
        else:
            np.multiply(raw, np.float64(1 / unit), out=block.numpy(), casting="unsafe")
        return uploaded(block, buckets.device)

    return DenseMeasurement(convert, torch.arange(count), buckets, (height, width))


def _is_ready(stack: Any, unit: float, device: torch.device) -> bool:
    """Whether torch can use the array as it is."""
    is_float32 = isinstance(stack, np.ndarray) and stack.dtype == np.float32
    return (
        is_float32
        and stack.flags.c_contiguous
        and stack.flags.writeable
        and unit == 1
        and device.type == "cpu"
    )


def _variation(stack: Any, what: str) -> float:
    """The unit to divide out: about how much a pixel changes from shot to shot, unless that is moderate."""
    first, count = np.asarray(stack[:1], np.float64), stack.shape[0]
    for shot in (count // 2, *range(1, count, 1 + count // 4096)):
        change = float(np.abs(np.asarray(stack[shot : shot + 1]) - first).max())
        if change:
            return 1.0 if _PLAIN_UNITS[0] < change < _PLAIN_UNITS[1] or not np.isfinite(change) else change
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


def _series(values: ArrayLike | None, what: str, count: int) -> Tensor | None:
    if values is None:
        return None
    array = _real(values, what).astype(np.float64)
    if array.shape[:1] != (count,) or not np.isfinite(array).all():
        raise LabgiError(f"The {what} must be {count} finite values, one for each shot.")
    return torch.from_numpy(array.reshape(count, -1).mean(1))


def _clock(time_s: ArrayLike | None, count: int) -> Tensor | None:
    times = _series(time_s, "times", count)
    if times is not None and len(late := (times.diff() <= 0).nonzero()):
        raise LabgiError(
            f"The times must increase from shot to shot, but do not at shot {int(late[0]) + 1:,}."
        )
    return times


def _triggers(triggers: ArrayLike | None, count: int) -> Tensor:
    if triggers is None:
        return torch.arange(count)
    numbers = _real(triggers, "triggers").astype(np.int64)
    if numbers.shape != (count,) or (np.diff(numbers) <= 0).any():
        raise LabgiError(f"The triggers must be {count} increasing whole numbers, one for each shot.")
    return torch.from_numpy(numbers)

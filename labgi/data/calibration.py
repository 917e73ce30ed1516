"""What turns raw shots into patterns and buckets. Rings and sessions stay raw, so it can be changed later."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy
from numpy.typing import NDArray
from pydantic import TypeAdapter

from labgi.data.errors import LabgiError, whole_number
from labgi.data.monitor import steadied
from labgi.data.registration import Registration
from labgi.data.shots import Shots
from labgi.data.stacks import Stack
from labgi_drivers.channels import BUCKET, FRAME, MONITOR, OBJECT_FRAME, PATTERN

PatternLookup = Callable[[NDArray[np.int64]], NDArray[Any]]
"""From places in an SLM's sequence to the intensity that fell on the object, (N, H, W)."""

_DARK_MONITOR = 1e-3  # volts; below it the laser is off, and dividing would only amplify noise


class Region(NamedTuple):
    """A rectangle of a frame, in pixels."""

    top: int
    left: int
    height: int
    width: int

    def of(self, images: NDArray[Any]) -> NDArray[Any]:
        rows, columns = images.shape[-2:]
        if min(self) < 0 or not (
            0 < self.height <= rows - self.top and 0 < self.width <= columns - self.left
        ):
            raise LabgiError(
                f"The region {list(self)} (top, left, height, width) does not fit in frames of "
                f"{rows}×{columns}. Choose one inside the frame."
            )
        return images[..., self.top : self.top + self.height, self.left : self.left + self.width]


def as_region(numbers: Collection[int] | None) -> Region | None:
    if numbers is None:
        return None
    if len(numbers) != len(Region._fields):
        raise LabgiError(f"A region is four numbers, top, left, height and width, not {numbers!r}.")
    return Region(*(whole_number("Each number of a region", number) for number in numbers))


@dataclass(frozen=True, eq=False, kw_only=True)
class Calibration:
    """Dark frames are (H, W) in counts, and offsets are in the detector's unit. None is not yet measured."""

    region: Region | None = None  # of the reference frame, after registration
    binning: int = 1
    bucket_region: Region | None = None  # of the object camera's frame, or else of the only camera's
    dark: NDArray[np.float32] | None = None
    hot: NDArray[np.bool_] | None = None
    object_dark: NDArray[np.float32] | None = None
    bucket_offset: float | None = None
    monitor_offset: float = 0.0
    lag: int | None = None  # measured; the pipeline uses it in place of a search
    registration: Registration | None = None
    settle_ms: float | None = None  # measured; replaces the SLM's own setting
    grey_table: NDArray[np.uint8] | None = None  # (256,), the SLM levels that give even steps of brightness
    measured: Mapping[str, str] = field(default_factory=dict)  # when each part was measured, in ISO 8601

    def __post_init__(self) -> None:
        # As Python's own integers, which a session can store.
        object.__setattr__(self, "binning", whole_number("Binning", self.binning, least=1))
        object.__setattr__(self, "lag", None if self.lag is None else whole_number("The lag", self.lag))
        for name in ("region", "bucket_region"):
            object.__setattr__(self, name, as_region(getattr(self, name)))

    def measurement(
        self, shots: Shots, lookup: PatternLookup | None = None
    ) -> tuple[NDArray[Any], NDArray[np.float64]]:
        return self.patterns(shots, lookup), self.buckets(shots)

    def patterns(self, shots: Shots, lookup: PatternLookup | None = None) -> NDArray[Any]:
        """Measured patterns where there is a reference camera, and otherwise computed ones."""
        if FRAME not in shots.channels:
            if lookup is None:
                raise LabgiError("These shots have neither reference frames nor a pattern sequence.")
            return self.cropped(lookup(shots.channels[PATTERN]))
        frames = self.corrected(shots.channels[FRAME])
        if self.registration is not None and OBJECT_FRAME in shots.channels:
            frames = self.registration.apply(frames, shots.channels[OBJECT_FRAME].shape[1:])
        return self.cropped(frames)

    def readings(self, shots: Shots) -> NDArray[np.float64]:
        """(N,), or (N, C) from a detector with several channels, less the offset or the dark frame."""
        channels = shots.channels
        if BUCKET in channels:
            buckets = np.subtract(channels[BUCKET], self.bucket_offset or 0.0, dtype=np.float64)
        elif OBJECT_FRAME in channels:
            buckets = self._summed(channels[OBJECT_FRAME])
            if self.object_dark is not None:
                buckets -= self._summed(self.object_dark)
        elif FRAME in channels and self.bucket_region is not None:  # one camera sees both arms
            buckets = self._summed(channels[FRAME]) - (0.0 if self.dark is None else self._summed(self.dark))
        else:
            raise LabgiError("These shots have no bucket. Add a [bucket] or an [object_camera] to the rig.")
        return np.asarray(buckets, np.float64)

    def buckets(self, shots: Shots) -> NDArray[np.float64]:
        """The `readings`, steadied by the laser's monitor if there is one."""
        channels, buckets = shots.channels, self.readings(shots)
        # Measured patterns carry the laser's drift just as the buckets do; computed ones do not.
        if MONITOR in channels and FRAME not in channels:
            power = self.power(channels[MONITOR])
            if self.bucket_offset is None:
                return steadied(buckets, power)
            # Each shot by itself, so that a live run's blocks agree however small they are.
            buckets = (buckets.T / np.where(power > _DARK_MONITOR, power, 1.0)).T
        return np.asarray(buckets, np.float64)

    def power(self, monitor: NDArray[Any]) -> NDArray[np.float64]:
        """The laser's power, from its monitor's readings."""
        return np.abs(monitor.astype(np.float64) - self.monitor_offset)

    def corrected(self, frames: NDArray[Any]) -> NDArray[Any]:
        """Frames less the dark frame, each hot pixel replaced by its nearest good neighbour."""
        if self.dark is None:
            return frames
        if self.dark.shape != frames.shape[-2:]:
            raise LabgiError("The dark frame was taken with another camera region. Take it again.")
        light: NDArray[np.float32] = np.subtract(frames, self.dark, dtype=np.float32)
        if self.hot is not None:
            light[..., self.hot] = light[..., self._neighbours[0], self._neighbours[1]]
        return light

    def cropped(self, images: NDArray[Any]) -> NDArray[Any]:
        """The region of images (..., H, W), averaged over bins. Rows and columns left over are dropped."""
        images = images if self.region is None else self.region.of(images)
        step = self.binning
        if step == 1:
            return images
        rows, columns = (size // step * step for size in images.shape[-2:])
        if not rows or not columns:
            raise LabgiError(
                f"Binning by {step} leaves nothing of the region. Lower it, or widen the region."
            )
        # Strided sums are several times faster than a mean over two inner axes.
        lines: Any = sum(images[..., k:rows:step, :columns].astype(np.float32) for k in range(step))
        return np.asarray(sum(lines[..., k::step] for k in range(step)) / np.float32(step**2))

    def object_frames(
        self, raw: Stack, reference_shape: tuple[int, ...], image_shape: tuple[int, ...]
    ) -> Stack | None:
        """The object camera's frames on the image's grid, or None if the two cameras' pixels do not match."""
        if raw.shape[1:] == image_shape:
            return raw
        return raw.map(self.cropped) if raw.shape[1:] == reference_shape else None

    def to_record(self) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        """JSON values and arrays, by name, for a session."""
        parts = {each.name: getattr(self, each.name) for each in fields(self)}
        arrays = {name: value for name, value in parts.items() if isinstance(value, np.ndarray)}
        values = {name: value for name, value in parts.items() if name not in arrays}
        return TypeAdapter(dict[str, Any]).dump_python(values, mode="json"), arrays

    @classmethod
    def from_record(cls, values: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]) -> "Calibration":
        types: dict[str, Any] = {each.name: each.type for each in fields(cls)}
        parts: dict[str, Any] = {
            name: TypeAdapter(types[name]).validate_python(value)
            for name, value in values.items()
            if value is not None
        }
        return cls(**parts, **arrays)  # type: ignore[arg-type]

    def _summed(self, frames: NDArray[Any]) -> NDArray[np.float64]:
        frames = frames if self.bucket_region is None else self.bucket_region.of(frames)
        return np.asarray(frames.sum(axis=(-2, -1), dtype=np.float64))

    @cached_property
    def _neighbours(self) -> NDArray[np.int32]:
        nearest = scipy.ndimage.distance_transform_edt(self.hot, return_distances=False, return_indices=True)
        return np.asarray(nearest[:, self.hot])

"""Checking the arrays that users hand to the fringe functions."""

from collections.abc import Iterator, Sequence, Sized
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from threadpoolctl import threadpool_limits

from labgi.data.errors import LabgiError
from labgi.files.images import grey
from labgi.files.limits import check_pixels, sized

Frames = NDArray[Any] | Sequence[ArrayLike]
MAX_FRAMES = 256  # far more than one cycle of steps: a longer stack is a film
SMALLEST_PX = 8  # a side of a phase map: the filter and the unwrapping need neighbours to work with


def picture(values: ArrayLike, name: str = "The image", smallest_px: int = 1) -> NDArray[np.float32]:
    """One grey image, with NaN for no data or a masked pixel. A last axis of colour or alpha is dropped."""
    try:
        array = np.asanyarray(values)
    except ValueError as error:
        raise LabgiError(f"{name} has rows of different lengths. Give a rectangular array.") from error
    if array.dtype.kind not in "buif":
        raise LabgiError(f"{name} must be an array of real numbers. Read files with labgi.read_image.")
    if isinstance(array, np.ma.MaskedArray):
        array = np.ma.filled(array.astype(np.float32), np.nan)
    if array.ndim == 3 and 1 <= array.shape[2] <= 4:
        array = grey(array)
    if array.ndim != 2 or min(array.shape) < smallest_px:
        raise LabgiError(
            f"{name} has the shape {array.shape}. Give one image, (rows, columns), "
            f"of at least {smallest_px}×{smallest_px} pixels."
        )
    check_pixels(name, array.shape)
    with np.errstate(over="ignore"):
        result = np.array(array, np.float32, order="C")
    if array.dtype.kind == "f" and not np.isfinite(result).all():
        if count := np.count_nonzero(np.isinf(result)):
            raise LabgiError(f"{name} has infinity in {count} pixels. Make them NaN, which means no data.")
        if np.isnan(result).all():
            raise LabgiError(f"{name} has no data: every pixel is NaN or masked.")
    return result


def area(mask: ArrayLike, shape: tuple[int, ...]) -> NDArray[np.bool_]:
    """Where a user's mask is neither zero nor NaN."""
    inside: NDArray[np.bool_] = np.nan_to_num(picture(mask, "The mask")) != 0
    check_same_size({"the image": shape, "the mask": inside.shape})
    if not inside.any():
        raise LabgiError("The mask is zero everywhere. Make it white on the object, and black beside it.")
    return inside


def stack(
    frames: Frames, name: str, may_be_even: bool = False
) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    """Frames (N, H, W) of at most 1 in size, and where all of them have data. Elsewhere they are level."""
    if isinstance(frames, np.ndarray) and frames.ndim == 2:
        frames = [frames]
    if not isinstance(frames, Sized) or not 1 <= len(frames) <= MAX_FRAMES:
        raise LabgiError(
            f"Give the {name}s as a stack (frame, row, column) of 1 to {MAX_FRAMES}. For a series of loads, "
            "use labgi.phase_series."
        )
    named = {f"{name} {number}": frame for number, frame in enumerate(frames, 1)}
    pictures = {label: picture(frame, label.capitalize(), SMALLEST_PX) for label, frame in named.items()}
    check_same_size({label: each.shape for label, each in pictures.items()})
    values = np.stack(list(pictures.values()))
    known: NDArray[np.bool_] = np.ones(values.shape[1:], bool)
    if np.isnan(high := values.max()):
        known = ~np.isnan(values.sum(0))
        if not known.any():
            raise LabgiError(f"No pixel has data in all the {name}s.")
        values[:, ~known] = values[:, known].mean()
        high = values.max()
    if (low := values.min()) == high and not may_be_even:
        raise LabgiError(f"Every pixel of the {name}s has the same value. Check the light and the exposure.")
    values /= max(high, -low) or 1
    return values, known


def check_same_size(shapes: dict[str, tuple[int, ...]]) -> None:
    """Refuse named images whose shapes differ."""
    first, expected = next(iter(shapes.items()))
    for name, shape in shapes.items():
        if shape != expected:
            raise LabgiError(
                f"Different sizes: {first} is {sized(expected)} and {name} is {sized(shape)}. "
                "They are compared pixel by pixel, so take them with the same camera region."
            )


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """For work that alternates between SciPy and torch, whose idle threads would slow each other sixfold."""
    with threadpool_limits(1, "blas"):
        yield

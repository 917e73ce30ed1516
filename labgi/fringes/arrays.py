"""Checking the arrays that users hand to the fringe functions."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from labgi.data.errors import LabgiError
from labgi.files.images import grey
from labgi.files.limits import check_pixels, sized

SMALLEST_PX = 8  # a side of a phase map: the filter and the unwrapping need neighbours to work with


def picture(values: ArrayLike, name: str = "The image", smallest_px: int = 1) -> NDArray[np.float32]:
    """One finite grey image. A last axis of colour or alpha is dropped."""
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise LabgiError(f"{name} has rows of different lengths. Give a rectangular array.") from error
    if array.dtype.kind not in "buif":
        raise LabgiError(f"{name} must be an array of real numbers. Read files with labgi.read_image.")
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
    if not np.isfinite(result).all():
        count = np.count_nonzero(~np.isfinite(result))
        raise LabgiError(f"{name} has NaN or infinity in {count} pixels. Replace them, or crop them away.")
    return result


def check_same_size(shapes: dict[str, tuple[int, ...]]) -> None:
    """Refuse named images whose shapes differ."""
    first, expected = next(iter(shapes.items()))
    for name, shape in shapes.items():
        if shape != expected:
            raise LabgiError(
                f"Different sizes: {first} is {sized(expected)} and {name} is {sized(shape)}. "
                "They are compared pixel by pixel, so take them with the same camera region."
            )

"""From an array as it was saved to a stack of (shot, row, column)."""

from collections.abc import Callable
from math import isqrt
from typing import Any

from numpy.typing import NDArray

from labgi.data.errors import LabgiError
from labgi.data.notices import Notice
from labgi.data.shots import MAX_SHOTS
from labgi.data.stacks import Stack
from labgi.files.choices import ChoiceNeededError, ImportOptions
from labgi.files.images import grey
from labgi.files.limits import check_pixels, sized
from labgi.files.stored import Stored

IN_MEMORY_BYTES = 256 * 2**20  # a smaller array is read once, since methods pass over it many times


def as_stack(
    array: Stored, count: int | None, options: ImportOptions, where: str, notices: list[Notice]
) -> Stack:
    """`count` is the number of buckets or samples that the shots should match, if it is known."""
    array.check()
    sides = array.sides
    colour = len(sides) == 4 and sides[3] <= 4
    if len(sides) > 3 and not colour:
        raise LabgiError(f"{where} holds an array of {sized(sides)}. Save it as (shot, row, column).")
    axis = (
        0 if colour or (array.frames and not options.shot_axis) else _shot_axis(array, count, options, where)
    )
    frame = tuple(side for number, side in enumerate(sides[:3]) if number != axis)
    check_pixels(where, frame)
    if sides[axis] > MAX_SHOTS:
        raise LabgiError(
            f"{where} declares {sides[axis]:,} shots; labgi reads at most {MAX_SHOTS:,}. Split it."
        )
    flat = len(frame) == 1
    shape = _image_shape(frame[0], options, where, notices) if flat else frame
    if options.shape not in (None, shape):
        raise LabgiError(
            f"{where} holds pictures of {sized(shape)}, which --shape cannot change. Leave it out."
        )

    def read(start: int, stop: int) -> NDArray[Any]:
        values = array.read(axis, slice(start, stop))
        if flat and options.column_major:
            return values.reshape(-1, *shape[::-1]).transpose(0, 2, 1).copy()
        return grey(values).astype("float32") if colour else values.reshape(-1, *shape)

    if array.nbytes <= IN_MEMORY_BYTES:
        return Stack.of(read(0, sides[axis]))
    return Stack((sides[axis], *shape), read(0, 1).dtype, read)


def _shot_axis(array: Stored, count: int | None, options: ImportOptions, where: str) -> int:
    sides, last = array.sides, len(array.sides) - 1
    if options.shot_axis:
        return 0 if options.shot_axis == "first" else last

    def is_image(axis: int) -> bool:
        rest = sides[1:] if axis == 0 else sides[:-1]
        if options.shape:
            return rest in (options.shape, (options.shape[0] * options.shape[1],))
        return rest[0] == rest[1] if len(rest) == 2 else isqrt(rest[0]) ** 2 == rest[0]

    axes = [axis for axis in (0, last) if options.shape and is_image(axis)] or [0, last]
    exact = [axis for axis in axes if sides[axis] == count]
    tests: list[Callable[[int], bool]]
    if exact:
        tests = [lambda axis: axis in exact]
    else:
        # The counts differ: by a few lost shots, by pairs, or by many samples to a pattern.
        tests = [
            lambda axis: count is not None and abs(sides[axis] - count) <= 0.05 * count,
            lambda axis: count is not None and 2 * sides[axis] == count,
            is_image,
            lambda axis: last == 2 and sides[axis] > 4 * max(sides[1], sides[last - axis]),
        ]
    for test in tests:
        axes = [axis for axis in axes if test(axis)] or axes
    if len(axes) == 1 or _is_symmetric(array):
        return axes[0]
    problem = f"{where} holds an array of {sized(sides)}, whose shots could run along either end."
    raise ChoiceNeededError(problem, "shot_axis", ["first", "last"])


def _is_symmetric(array: Stored) -> bool:
    """A Hadamard matrix reads the same by rows and by columns."""
    if len(array.sides) != 2 or array.sides[0] != array.sides[1]:
        return False
    blocks = (slice(start, start + 1024) for start in range(0, array.sides[0], 1024))
    return all((array.read(0, rows) == array.read(1, rows)).all() for rows in blocks)


def _image_shape(pixels: int, options: ImportOptions, where: str, notices: list[Notice]) -> tuple[int, int]:
    side = isqrt(pixels)
    if options.shape and options.shape[0] * options.shape[1] == pixels:
        return options.shape
    if not options.shape and side**2 == pixels:
        order = "column by column" if options.column_major else "row by row"
        notices.append(
            Notice("shape_inferred", f"The flattened patterns are read as {side}×{side}, {order}.")
        )
        return side, side
    heights = [rows for rows in range(side, 0, -1) if pixels % rows == 0][:4]
    shapes = [f"{a}x{b}" for rows in heights for a, b in ((rows, pixels // rows), (pixels // rows, rows))]
    problem = f"The patterns in {where} are flattened to {pixels} pixels, with no shape that is known to fit."
    raise ChoiceNeededError(problem, "shape", dict.fromkeys(shapes))

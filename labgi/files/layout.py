"""From an array as it was saved to a stack of (shot, row, column), in each way that it could be one."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache, partial
from math import isqrt, prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labgi.data.errors import LabgiError
from labgi.data.notices import Notice
from labgi.data.shots import MAX_SHOTS
from labgi.data.stacks import Stack
from labgi.files.choices import ChoiceNeededError, ImportOptions, named
from labgi.files.images import grey
from labgi.files.interpretation import PatternSet, as_stack
from labgi.files.limits import check_pixels, sized
from labgi.files.stored import Stored

Shape = tuple[int, int]

LONGEST_ASPECT = 4  # of the shapes that are tried for flattened patterns
PATTERN_NAME = re.compile(r"pattern|mask|speckle|(^|/)ref|(^|/)frames?$", re.IGNORECASE)
_INVERSE_NAME = re.compile(r"-(\.\w+)?$|^-|neg|minus|inv|(?<![a-z])[nm](?![a-z])", re.IGNORECASE)


def pattern_arrays(arrays: Mapping[str, Stored], wanted: str | None, where: str) -> dict[str, Stored]:
    """The arrays that could be patterns. Two of one shape could also be patterns and their inverses."""
    stacks = {name: each for name, each in arrays.items() if len(each.sides) > 1}
    like = [name for name, each in stacks.items() if len(each.sides) == 3]
    if len(like) == 2 and stacks[like[0]].sides == stacks[like[1]].sides:
        like.sort(key=lambda name: bool(_INVERSE_NAME.search(name)))
        stacks[" + ".join(like)] = replace(stacks[like[0]], inverses=stacks[like[1]])
    return dict([named(stacks, wanted, "variable", where)]) if wanted else stacks


def as_matrix(columns: Mapping[str, Stored], where: str) -> dict[str, Stored]:
    """A table whose cells are pixels, as one array. Anything else stays as it is."""
    pixels = [each for name, each in columns.items() if name != "index"]
    if len(columns) < 4 or len({each.sides for each in pixels}) > 1 or len(pixels[0].sides) > 1:
        return dict(columns)
    for column in pixels:
        column.check()
    table = np.stack([column.read() for column in pixels], axis=1)
    if len(rows := np.flatnonzero(~np.isfinite(table).all(1))):
        place = f"row {rows[0] + 1}" if pixels[0].lines is None else f"line {pixels[0].lines[rows[0]]}"
        raise LabgiError(f"{where}, {place}, lacks a pixel. Give every pattern all its numbers.")
    return {"table": Stored.of(table)}


def stored_patterns(array: Stored, options: ImportOptions, where: str) -> Iterator[PatternSet]:
    """With the shots along either end, and flattened patterns in any likely shape and either order."""
    found, refusal = False, None
    for axis, surprise in _shot_axes(array, options.shot_axis, where).items():
        stack = _along(array, axis)
        if array.inverses is not None:
            stack = _interleaved(stack, _along(array.inverses, axis))
        whole = PatternSet(patterns=stack).assuming(surprise=surprise, shot_axis="last" if axis else "first")
        try:
            check_pixels(where, stack.shape[1:])
            if len(stack) > MAX_SHOTS:
                raise LabgiError(f"{where} declares {len(stack):,} shots; labgi reads at most {MAX_SHOTS:,}.")
            if stack.ndim == 2:
                yield from _unflattened(whole, array.column_major, options, where)
            elif options.shape in (None, stack.shape[1:]):
                yield whole
            else:
                raise LabgiError(
                    f"{where} holds pictures of {sized(stack.shape[1:])}, which --shape cannot change. "
                    "Leave it out."
                )
            found = True
        except LabgiError as error:
            refusal = refusal or error
    if refusal and not found:
        raise refusal


def sole_stack(array: Stored, shot_axis: str | None, where: str) -> Stack:
    """The usual way to read it, where there are no buckets to judge by."""
    offers = list(stored_patterns(array, ImportOptions(shot_axis=shot_axis), where))
    least = min(each.surprise + bool(each.refusal) for each in offers)
    best, *rivals = (each for each in offers if each.surprise + bool(each.refusal) == least)
    if best.refusal:
        raise best.refusal
    if rivals:
        problem = f"{where} holds an array of {sized(array.sides)}, whose shots could run along either end."
        raise ChoiceNeededError(problem, "shot_axis", ["first", "last"])
    return as_stack(best.patterns)


def _shot_axes(array: Stored, wanted: str | None, where: str) -> dict[int, int]:
    """Each with its surprise: frames are mostly square, and far more in number than they are wide."""
    array.check()
    sides, last = array.sides, len(array.sides) - 1
    if len(sides) == 4 and sides[3] <= 4:  # colour
        return {0: 0}
    if len(sides) > 3:
        raise LabgiError(f"{where} holds an array of {sized(sides)}. Save it as (shot, row, column).")
    if wanted or array.frames or _is_symmetric(array):
        return {last if wanted == "last" else 0: 0}
    if last == 1:
        return {0: 0, 1: 0}
    usual = [axis for axis in (0, 2) if sides[1] == sides[2 - axis]]
    usual = usual or [axis for axis in (0, 2) if sides[axis] > 4 * max(sides[1], sides[2 - axis])] or [0, 2]
    return {axis: int(axis not in usual) for axis in sorted((0, 2), key=lambda axis: axis not in usual)}


def _is_symmetric(array: Stored) -> bool:
    """A Hadamard matrix reads the same by rows and by columns."""
    if len(array.sides) != 2 or array.sides[0] != array.sides[1]:
        return False
    blocks = (slice(start, start + 1024) for start in range(0, array.sides[0], 1024))
    return all((array.read(0, rows) == array.read(1, rows)).all() for rows in blocks)


def _along(array: Stored, axis: int) -> Stack:
    sides, is_colour = array.sides[:3], len(array.sides) == 4

    def read(start: int | None = None, stop: int | None = None) -> NDArray[Any]:
        values = array.read(axis, slice(start, stop))
        return grey(values).astype(np.float32) if is_colour else values

    once: Callable[[], NDArray[Any]] = cache(read)  # since methods pass over the patterns many times
    return Stack(
        (sides[axis], *sides[:axis], *sides[axis + 1 :]),
        np.float32 if is_colour else array.native,
        read if array.is_large else lambda start, stop: once()[start:stop],
    )


def _interleaved(patterns: Stack, inverses: Stack) -> Stack:
    def read(start: int, stop: int) -> NDArray[Any]:
        pairs = np.stack([each[start // 2 : (stop + 1) // 2] for each in (patterns, inverses)], 1)
        return pairs.reshape(-1, *patterns.shape[1:])[start % 2 :][: stop - start]

    return Stack(
        (2 * len(patterns), *patterns.shape[1:]), np.result_type(patterns.dtype, inverses.dtype), read
    )


def _unflattened(
    flat: PatternSet, by_columns: bool, options: ImportOptions, where: str
) -> Iterator[PatternSet]:
    """A picture read in the other order and the turned shape is only transposed, and no data can tell."""
    pixels, usual = (
        flat.patterns.shape[1],
        by_columns if options.column_major is None else options.column_major,
    )
    heights = [rows for rows in range(isqrt(pixels), 0, -1) if pixels % rows == 0]
    shapes = list(
        dict.fromkeys(s for rows in heights for s in ((rows, pixels // rows), (pixels // rows, rows)))
    )
    problem = f"The patterns in {where} are flattened to {pixels} pixels, with no shape that is known to fit."
    question = ChoiceNeededError(problem, "shape", (f"{a}x{b}" for a, b in shapes[:8]))
    if options.shape and prod(options.shape) != pixels:
        raise question
    if options.shape:
        ways = [(options.shape, usual, 0)]
        if options.column_major is None and len(set(options.shape)) == 2 and min(options.shape) > 1:
            ways.append((options.shape, not usual, 1))
    else:
        likely = [shape for shape in shapes if max(shape) <= LONGEST_ASPECT * min(shape)][:12] or shapes[:1]
        ways = [(shape, usual, 0 if shape[0] == shape[1] else 2) for shape in likely]
    for shape, column_major, surprise in ways:
        order, other = ("column by column", "row-major") if column_major else ("row by row", "column-major")
        text = f"The flattened patterns are read as {sized(shape)}, {order}."
        if options.column_major is None and not (options.shape and shape[0] != shape[1]):
            text += f" If the image is transposed, add --{other}."
        read = partial(_pictures, as_stack(flat.patterns), shape, column_major)
        yield replace(flat, patterns=Stack((len(flat.patterns), *shape), flat.patterns.dtype, read)).assuming(
            Notice("shape_inferred", text),
            surprise,
            question if surprise == 2 else None,
            shape=shape,
            column_major=column_major,
        )


def _pictures(flat: Stack, shape: Shape, column_major: bool, start: int, stop: int) -> NDArray[Any]:
    values = flat[start:stop]
    return values.reshape(-1, *shape[::-1]).mT.copy() if column_major else values.reshape(-1, *shape)

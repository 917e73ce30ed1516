"""Patterns that were never saved: a named basis and order, or a NumPy seed."""

import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from math import isqrt, prod
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from labgi.data.errors import LabgiError
from labgi.data.notices import Notice
from labgi.data.stacks import Stack
from labgi.files.choices import ChoiceNeededError, ImportOptions
from labgi.files.interpretation import Patterns, PatternSet, Readings
from labgi.files.limits import MAX_LOADED_BYTES, sized
from labgi_models.optics import bases

Shape = tuple[int, int]

# The call that drew each pattern: after np.random.seed(SEED), or on np.random.default_rng(SEED).
SEEDED: dict[str, tuple[Callable[[int], Any], Callable[[Any, Shape], NDArray[Any]]]] = {
    "randint": (np.random.RandomState, lambda numpy, shape: numpy.randint(0, 2, shape).astype(np.uint8)),
    "rand": (np.random.RandomState, lambda numpy, shape: numpy.rand(*shape).astype(np.float32)),
    "rand-binary": (np.random.RandomState, lambda numpy, shape: (numpy.rand(*shape) > 0.5).astype(np.uint8)),
    "integers": (np.random.default_rng, lambda rng, shape: rng.integers(0, 2, shape).astype(np.uint8)),
    "random": (np.random.default_rng, lambda rng, shape: rng.random(shape).astype(np.float32)),
    "random-binary": (np.random.default_rng, lambda rng, shape: (rng.random(shape) > 0.5).astype(np.uint8)),
}
GRID = "hadamard:walsh-2d"
_FLAT = ("hadamard:natural", "hadamard:walsh", "raster")  # defined on a line of pixels, which is then folded


def _walsh_grid(shape: Shape) -> bases.BasisPatterns:
    """Cell (u, v) of a table has u changes of sign down and v across."""
    down, across = (bases.row_with_sign_changes(np.arange(side), side) for side in shape)
    return bases.hadamard(shape, "natural").take((down[:, None] * shape[1] + across).ravel())


BASES: dict[str, Callable[[Shape], bases.BasisPatterns]] = {
    **{f"hadamard:{order}": partial(bases.hadamard, order=order) for order in get_args(bases.Order)},
    GRID: _walsh_grid,
    **{f"fourier:{steps}": partial(bases.fourier, steps=steps) for steps in (4, 3)},
    "raster": bases.raster,
}


def is_recipe(text: str) -> bool:
    return text.lower().partition(":")[0] in ("hadamard", "fourier", "raster", "seed", *SEEDED)


def recipe_patterns(found: Readings, options: ImportOptions, loops: list[int]) -> Iterator[PatternSet]:
    """Every set that the recipe could mean for these readings. `loops` is how often they seem to repeat."""
    recipe = str(options.patterns).lower()
    name, _, detail = recipe.partition(":")
    if name == "seed":
        family = [f"{call}:{detail}" for call in SEEDED]
    else:
        family = [recipe] if name in SEEDED else [each for each in BASES if each.startswith(name)]
    question = ChoiceNeededError(f"The patterns {recipe} could be of several kinds.", "patterns", family)
    if detail and name != "seed" and recipe not in family:
        raise question
    recipes = [recipe] if recipe in family else family
    if found.shape and options.shape in (None, found.shape) and name == "hadamard" and recipe != _FLAT[0]:
        recipes = list(dict.fromkeys([GRID, *recipes]))  # a table's cells have no order but their places
    refusal, count = None, 0
    for each in recipes:
        notice = (
            Notice("patterns_chosen", f"The patterns are taken to be {each}.") if each != recipe else None
        )
        try:
            for shown in _shaped(each, found, options, loops):
                surprise = int(found.shape is not None and GRID in recipes and each != GRID)
                count += 1
                yield shown.assuming(notice, surprise, None if recipe in family else question, patterns=each)
        except LabgiError as error:
            refusal = refusal or error
    if refusal and not count:
        raise refusal


def _shaped(recipe: str, found: Readings, options: ImportOptions, loops: list[int]) -> Iterator[PatternSet]:
    count = len(found.values) if found.numbers is None else int(found.numbers.max()) + 1
    shape = options.shape or found.shape
    if recipe not in BASES and not options.shape:
        raise LabgiError("A seed does not give the patterns' size. Add --shape, such as --shape 32x32.")
    if shape and prod(shape) > bases.MAX_BASIS_PIXELS:
        raise LabgiError(
            f"A recipe's patterns can have up to 2048×2048 pixels, not {sized(shape)}. Check --shape."
        )
    if shape and recipe.startswith("hadamard") and any(side & (side - 1) for side in shape):
        raise LabgiError(f"Hadamard patterns need sides that are powers of two, not {sized(shape)}.")
    for each in (
        [shape] if shape else _whole_squares(recipe, count, [options.loops] if options.loops else loops)
    ):
        orders = [bool(options.column_major)]
        if options.column_major is None and options.shape and each[0] != each[1] and min(each) > 1:
            orders += [True] * (recipe in _FLAT and found.shape is None)
        for by_columns in orders:
            is_guess = by_columns and not options.column_major
            text = f"The patterns are taken to be the whole {sized(each)} basis."
            text = "The patterns are taken to be folded column by column." if shape else text
            yield PatternSet(
                patterns=_basis(recipe, each, by_columns)
                if recipe in BASES
                else _seeded(recipe, each, by_columns, count),
                may_stop_early=options.shape is not None and not is_guess,
                is_endless=recipe not in BASES,
                is_ordered=recipe not in ("hadamard:natural", "raster"),
            ).assuming(
                Notice("shape_inferred", text) if is_guess or not shape else None,
                is_guess,
                shape=each,
                column_major=by_columns,
            )


def _whole_squares(recipe: str, count: int, loops: list[int]) -> list[Shape]:
    """The square images whose whole basis these many readings could be, with or without pairs and loops."""
    sides = []
    parts = [each * times for times in (1, *loops) for each in (1, 2)]
    for size in dict.fromkeys(count // part for part in parts if count % part == 0):
        if recipe.startswith("fourier"):
            steps = int(recipe[-1])
            side = isqrt(max(0, 2 * size // steps - 1))
            fits = size == steps * (side**2 + (1 if side % 2 else 4)) // 2
        else:
            side = isqrt(size)
            fits = side**2 == size and (recipe == "raster" or not side & (side - 1))
        sides += [side] * (fits and 1 < side**2 <= bases.MAX_BASIS_PIXELS)
    if not sides:
        raise LabgiError(
            f"{count:,} readings are not a whole square basis. Add --shape, such as --shape 64x64."
        )
    return [(side, side) for side in sides]


def _basis(recipe: str, shape: Shape, by_columns: bool) -> Patterns:
    if not by_columns:
        return BASES[recipe](shape)
    turned = BASES[recipe](shape[::-1])
    across, down = np.divmod(turned.index, shape[0])
    return replace(turned, image_shape=shape, index=down * shape[1] + across)


def _seeded(recipe: str, shape: Shape, by_columns: bool, count: int) -> Patterns:
    """The patterns are drawn only as far as they are read, since each must follow all those before it."""
    name, _, seed = recipe.partition(":")
    if not seed.isdecimal() or len(seed) > 10 or int(seed) >= 2**32:
        raise LabgiError(f"Give the seed as a whole number below 2³², as in {name}:42.")
    start, draw = SEEDED[name]
    dtype = draw(start(0), (1, 1)).dtype
    if (size := count * prod(shape) * dtype.itemsize) > MAX_LOADED_BYTES:
        raise LabgiError(
            f"{count:,} patterns of {sized(shape)} from {recipe} would take {size / 2**30:,.1f} GiB, and "
            f"the limit is {MAX_LOADED_BYTES // 2**30}. Check --shape, or save the patterns as NPY, which is "
            "read piece by piece."
        )
    generator, patterns = start(int(seed)), np.empty((count, *shape), dtype)
    drawn, lock = 0, threading.Lock()

    def read(first: int, stop: int) -> NDArray[Any]:
        nonlocal drawn
        with lock:
            for pattern in patterns[drawn:stop]:
                pattern[:] = draw(generator, shape[::-1]).T if by_columns else draw(generator, shape)
            drawn = max(drawn, stop)
        return patterns[first:stop]

    return Stack(patterns.shape, dtype, read)

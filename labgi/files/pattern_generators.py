"""Patterns that were never saved: a named basis and order, or a NumPy seed."""

from collections.abc import Callable
from functools import partial
from math import isqrt
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from labgi.data.errors import LabgiError
from labgi.data.notices import Notice
from labgi.data.stacks import Stack
from labgi.files.choices import ChoiceNeededError
from labgi.files.limits import check_loadable, check_pixels
from labgi_models.optics.bases import Order, row_with_sign_changes
from labgi_models.optics.patterns import PatternSequence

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
HADAMARD = [f"hadamard:{order}" for order in (*get_args(Order), "walsh")]


def is_recipe(text: str) -> bool:
    return text.lower().partition(":")[0] in ("hadamard", "seed", *SEEDED)


def recipe_patterns(recipe: str, shape: Shape | None, count: int, notices: list[Notice]) -> Stack:
    """The first `count` patterns, or the whole basis if it has fewer."""
    name, _, detail = recipe.lower().partition(":")
    if name == "hadamard":
        if recipe.lower() not in HADAMARD:
            raise ChoiceNeededError("Hadamard patterns come in several orders.", "patterns", HADAMARD)
        return _hadamard(detail, shape or _full_basis(count, notices), count)
    if name == "seed":
        problem = "NumPy draws other patterns from one seed with each call."
        raise ChoiceNeededError(problem, "patterns", (f"{call}:{detail}" for call in SEEDED))
    if not detail.isdecimal() or len(detail) > 10 or int(detail) >= 2**32:
        raise LabgiError(f"Give the seed as a whole number below 2³², as in {name}:42.")
    if shape is None:
        raise LabgiError("A seed does not give the patterns' size. Add --shape, such as --shape 32x32.")
    check_pixels("--shape", shape)
    start, draw = SEEDED[name]
    first = draw(start(0), shape)
    check_loadable(recipe, count * first.nbytes)
    generator, patterns = start(int(detail)), np.empty((count, *shape), first.dtype)
    for pattern in patterns:
        pattern[:] = draw(generator, shape)
    return Stack.of(patterns)


def _full_basis(count: int, notices: list[Notice]) -> Shape:
    side = isqrt(count)
    if side**2 != count or side & (side - 1):
        raise LabgiError(
            f"{count} patterns are not a whole square basis. Add --shape, such as --shape 64x64."
        )
    notices.append(Notice("shape_inferred", f"The patterns are taken to be the whole {side}×{side} basis."))
    return side, side


def _hadamard(order: Any, shape: Shape, count: int) -> Stack:
    sequence = PatternSequence(
        "hadamard", shape, order="natural" if order == "walsh" else order, inverse_pairs=False
    )
    pixels = shape[0] * shape[1]
    numbers = np.arange(min(count, pixels))
    if order == "walsh":
        # The rows of one pixels×pixels matrix by their sign changes, as MATLAB's fwht has them.
        numbers = row_with_sign_changes(numbers, pixels)
    return Stack((len(numbers), *shape), np.int8, partial(_signs, sequence, numbers))


def _signs(sequence: PatternSequence, numbers: NDArray[np.int64], start: int, stop: int) -> NDArray[np.int8]:
    return np.where(sequence.levels(numbers[start:stop]), np.int8(1), np.int8(-1))

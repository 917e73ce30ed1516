"""Every way in which a lab's files can be read as patterns and buckets. The images decide between them."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

from numpy.typing import NDArray

from labgi.data.errors import LabgiError, translated
from labgi.data.notices import Notice
from labgi.files import traces
from labgi.files.arrangements import arranged, repeats
from labgi.files.choices import ChoiceNeededError, ImportOptions
from labgi.files.formats import open_arrays
from labgi.files.interpretation import Interpretation, PatternSet, Readings
from labgi.files.layout import PATTERN_NAME, as_matrix, pattern_arrays, sole_stack, stored_patterns
from labgi.files.limits import check_loadable, sized
from labgi.files.pattern_generators import is_recipe, recipe_patterns
from labgi.files.readings import all_series, camera_readings, table_readings
from labgi.files.stored import Stored

T = TypeVar("T")
MAX_INTERPRETATIONS = 256  # far more than a real file has


@translated()
def interpretations(path: Path, options: ImportOptions) -> list[Interpretation]:
    """All that fit the sizes of the arrays. If none does, it raises the error of the likeliest."""
    arrays, where = open_arrays(path), str(path)
    together = options.patterns is None or Path(options.patterns) == path
    refusals: list[LabgiError] = []
    if not together and is_recipe(str(options.patterns)) and not Path(str(options.patterns)).exists():
        pair = partial(_with_recipe, options, refusals)
    else:
        source = where if together else str(options.patterns)
        stored = arrays if together else as_matrix(open_arrays(Path(source)), source)
        if not (stacks := pattern_arrays(stored, options.variable, source)):
            raise _no_patterns(source)
        if together:
            arrays = _without_patterns(arrays, stacks)

        @cache
        def layouts(name: str) -> list[PatternSet]:
            return list(_unless_refused(stored_patterns(stacks[name], options, source), refusals))

        pair = partial(_with_stored, options, refusals, list(stacks), layouts, together)

    for readers in (table_readings, camera_readings)[bool(options.bucket_region) :]:
        offers: list[Interpretation] = []
        for found in readers(arrays, options, where):
            offers += _unless_refused(pair(found), refusals)
            if len(offers) > MAX_INTERPRETATIONS:
                raise ChoiceNeededError(f"{where} can be read in too many ways.", "column", arrays)
        if offers:
            return offers
    if refusals:
        raise refusals[0]
    if options.bucket_region:
        raise LabgiError(f"The buckets in {where} are not a camera stack. Leave out --bucket-region.")
    if options.pair_order == "columns":
        raise ChoiceNeededError("Pairs in columns need two of them.", "column", all_series(arrays))
    if not together and all(len(each.sides) == 1 for each in arrays.values()):
        raise ChoiceNeededError(f"{where} seems to hold only indices or times.", "column", arrays)
    held = ", ".join(f"{name} ({sized(each.sides)})" for name, each in open_arrays(path).items())
    raise LabgiError(
        f"{where} holds no buckets, only {held}. Give the file of buckets as the input, and this one with "
        "--patterns. For a table of coefficients, give their basis as --patterns."
    )


@translated()
def read_patterns(path: Path) -> NDArray[Any]:
    """The whole stack of patterns (N, H, W) in a file or a folder."""
    stacks = {name: each for name, each in open_arrays(path).items() if len(each.sides) > 1}
    if not stacks:
        raise _no_patterns(str(path))
    name, *others = [name for name in stacks if PATTERN_NAME.search(name)] or stacks
    if others:
        raise LabgiError(
            f"{path} has several arrays that could be the patterns: {', '.join(stacks)}. Save one alone."
        )
    check_loadable(path, stacks[name].nbytes)
    return sole_stack(stacks[name], None, str(path))[:]


def _without_patterns(arrays: Mapping[str, Stored], stacks: Mapping[str, Stored]) -> dict[str, Stored]:
    """The arrays that may be readings. The only stack cannot be, nor the largest of some matrices."""
    largest = max(stacks, key=lambda name: stacks[name].nbytes // stacks[name].dtype.itemsize)
    is_patterns = len(stacks) == 1 or len(stacks[largest].sides) == 2
    return {name: each for name, each in arrays.items() if name != largest or not is_patterns}


def _with_recipe(
    options: ImportOptions, refusals: list[LabgiError], found: Readings
) -> Iterator[Interpretation]:
    found = traces.as_told(found, options)
    loops = [] if options.loops or found.numbers is not None else repeats(found.values)
    for shown in recipe_patterns(found, options, loops):
        yield from _unless_refused(arranged(found, shown, options, loops), refusals)


def _with_stored(
    options: ImportOptions,
    refusals: list[LabgiError],
    names: list[str],
    layouts: Callable[[str], list[PatternSet]],
    together: bool,
    found: Readings,
) -> Iterator[Interpretation]:
    found = traces.as_told(found, options)
    names = [name for name in names if not (together and set(name.split(" + ")) & set(found.arrays))]
    hinted = [name for name in names if PATTERN_NAME.search(name)] or names
    candidates = [
        (name, shown) for name in sorted(names, key=lambda n: n not in hinted) for shown in layouts(name)
    ]
    # The nearest number of patterns makes the most useful error.
    candidates.sort(
        key=lambda each: (
            each[1].surprise > 0 and not each[1].refusal,
            abs(len(each[1].patterns) - len(found.values)),
        )
    )
    offers = []
    for name, shown in candidates:
        notice = (
            Notice("patterns_chosen", f'The patterns are taken from "{name}".') if len(names) > 1 else None
        )
        shown = shown.assuming(notice, name not in hinted, variable=name)
        is_equal = len(shown.patterns) == len(found.values)
        offers += [
            (is_equal, each) for each in _unless_refused(arranged(found, shown, options, []), refusals)
        ]
    # As many pictures as readings leave nothing to explain. A flattened matrix may yet be turned.
    settled = {each.choices["variable"] for is_equal, each in offers if is_equal}
    for is_equal, each in offers:
        if (
            is_equal
            or not settled
            or (each.choices["variable"] in settled and "column_major" in each.choices)
        ):
            yield each if is_equal or not options.trim else replace(each, surprise=each.surprise + 1)


def _unless_refused(offers: Iterable[T], refusals: list[LabgiError]) -> Iterator[T]:
    try:
        yield from offers
    except LabgiError as error:
        refusals.append(error)


def _no_patterns(where: str) -> LabgiError:
    return LabgiError(
        f"{where} holds no patterns. Give them with --patterns: a file, a folder of pictures, "
        "or a recipe such as hadamard:natural or randint:42."
    )

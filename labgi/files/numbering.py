"""Which shot each row of a table is: its blank lines, its index or clock, and its pattern numbers."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from labgi.data.errors import LabgiError
from labgi.data.notices import Notice
from labgi.files.choices import ImportOptions, named
from labgi.files.interpretation import Readings, Series
from labgi.files.limits import listed
from labgi.files.stored import Stored

Places = NDArray[np.int64]

_MOST_BESIDE = 16  # of the other columns, that are looked at
_MOST_REPEATS = 16  # of each number in a column of pattern numbers, on average
_ROW = re.compile(r"(?<![a-z])(y|row)(?![a-z])", re.IGNORECASE)


def is_counter(values: Series) -> bool:
    """Whether a column is an index, a clock or a coordinate, and so no detector's."""
    steps = np.diff(values[np.isfinite(values)][:100_000])
    if len(steps) < 3:
        return False
    is_even = np.mean(abs(np.diff(steps)) < 0.01 * abs(steps[1:])) > 0.6
    return bool(is_even or (steps >= 0).all() or (steps <= 0).all() or _is_shuffled(values))


def _is_shuffled(values: Series) -> bool:
    """Whether it has each of a run of whole numbers equally often."""
    if not (values == values.round()).all():
        return False
    numbers, counts = np.unique(values, return_counts=True)
    return bool(np.ptp(numbers) + 1 == len(numbers) > _MOST_REPEATS and np.ptp(counts) <= 1)


def numbered(
    found: Readings, series: Mapping[str, Stored], options: ImportOptions, where: str
) -> Iterator[Readings]:
    """The readings under each account that the rest of their table gives of its rows."""
    own = series[found.arrays[0]]
    wanted = [named(series, options.sync, "sync", where)[0]] if options.sync else []
    if options.numbers not in (None, "none"):
        wanted += [named(series, name, "numbers", where)[0] for name in str(options.numbers).split(" + ")]
    if any(series[name].sides != own.sides for name in wanted):
        raise LabgiError(f'{where}: "{wanted[0]}" and "{found.arrays[0]}" differ in length. Choose another.')
    used = set(found.arrays)
    others = [name for name, each in series.items() if name not in used and each.sides == own.sides]
    usable = [name for name in others[:_MOST_BESIDE] if not series[name].fault]
    found = replace(
        found, beside={name: series[name].read().astype(np.float64, copy=False) for name in wanted + usable}
    )
    names = [] if options.numbers == "none" else wanted[bool(options.sync) :] or list(found.beside)
    is_scan = (options.patterns or "").lower() == "raster"
    if is_scan and (scan := _coordinates(found, names)):
        yield scan
        return
    index = next((name for name, values in found.beside.items() if _is_index(values)), None)
    is_told = options.numbers not in (None, "none")
    offers = [
        each for name in names if is_told or name != index for each in _pattern_numbers(found, name, is_told)
    ]
    if is_told and not offers:
        raise LabgiError(f'{where}: "{names[0]}" does not hold a whole pattern number for every reading.')
    yield from offers
    if not is_told:
        # A shuffled list of numbers is there to be used.
        plain = found.assuming(surprise=any(each.surprise == found.surprise for each in offers))
        yield from _with_gaps(plain, own, index, options, where)


def _with_gaps(
    found: Readings, own: Stored, index: str | None, options: ImportOptions, where: str
) -> Iterator[Readings]:
    """A gap is a pattern that was shown but not read. Or else it is nothing, or both were lost together."""
    count = len(found.values)
    counters = [index] if index else list(found.beside)
    name, places = next(
        ((n, p) for n in counters if (p := _ticks(found.beside[n])) is not None), (None, None)
    )
    if places is not None and places[-1] >= count:
        after = np.flatnonzero(np.diff(places) > 1) + 1
        place = f"row {listed(after + 1)}" if own.lines is None else f"line {listed(own.lines[after])}"
        cause, surprises = f'"{name}" skips ahead at {place}', (0, int(bool(index)))
        unbroken = replace(found, triggers=places)
    elif places is None and own.lines is not None and len(blank := own.blank_lines):
        within = blank[blank > own.lines[0]]
        blank = within if len(within) else blank
        places = np.arange(count) + np.searchsorted(blank, own.lines)
        cause, surprises = f"there is no reading in line {listed(blank)}", (int(not len(within)), 0)
        unbroken = found
        if 2 * len(blank) > count and options.gaps is None:  # every line is followed by an empty one
            places = None
    else:
        places = None
    if places is None:
        yield found
        return
    if options.gaps != "ignore":
        rows = np.full(places[-1] + 1, -1)
        rows[places] = np.arange(count)
        spread = found.rows(rows)
        spread.values[rows < 0] = np.nan
        text = f"In {where}, {cause}. Each gap is taken for a missing reading, and its shot is left out."
        yield spread.assuming(Notice("missing", text), surprises[0], gaps="missing")
    if options.gaps != "missing":
        text = f"In {where}, {cause}. The readings are taken to follow the patterns with none missing."
        yield unbroken.assuming(Notice("gaps_ignored", text), surprises[1], gaps="ignore")


def _is_index(values: Series) -> bool:
    known = values[np.isfinite(values)]
    return (
        len(known) > 2
        and np.median(np.diff(known)) == 1
        and not (known % 1).any()
        and _ticks(values) is not None
    )


def _ticks(values: Series) -> Places | None:
    """Each row's number of even steps from the first, if the column is an index or an even clock."""
    known = np.flatnonzero(np.isfinite(values))
    rises, rows = np.diff(values[known]), np.diff(known)
    if len(known) < 3 or not (rises > 0).all():
        return None
    steps = rises / np.median(rises / rows)
    if (
        (abs(steps - steps.round()) > 0.25).any()
        or (steps.round() < rows).any()
        or steps.sum() > 2 * len(values)
    ):
        return None
    skipped = np.zeros(len(values), np.int64)
    skipped[known[1:]] = steps.round() - rows
    return np.asarray(np.arange(len(values)) + skipped.cumsum())


def _pattern_numbers(found: Readings, name: str, is_told: bool) -> Iterator[Readings]:
    values = found.beside[name]
    if not ((values >= 0) & (values < 2**31) & (values == values.round())).all():
        return
    numbers, lowest = values.astype(np.int64), int(values.min())
    if is_told or len(np.unique(numbers)) * _MOST_REPEATS > len(numbers):
        for first in (0, 1)[: lowest + 1]:
            text = f'"{name}" gives the number of each reading\'s pattern, counted from {first}.'
            surprise = (not (is_told or _is_shuffled(values))) + (first != (lowest == 1))
            yield replace(found, numbers=numbers - first).assuming(
                Notice("numbers", text), surprise, numbers=name
            )


def _coordinates(found: Readings, names: list[str]) -> Readings | None:
    """A scan in any order, if two columns give each point of a grid once."""
    levels = {name: np.unique(found.beside[name], return_inverse=True) for name in names}
    for pair in combinations(names, 2):
        # y is the row. Without such a name, the coordinate that changes less often is.
        down, across = sorted(
            pair, key=lambda name: (not _ROW.search(name), np.count_nonzero(np.diff(levels[name][1])))
        )
        shape = len(levels[down][0]), len(levels[across][0])
        numbers = levels[down][1] * shape[1] + levels[across][1]
        if min(shape) > 1 and 0.9 * shape[0] * shape[1] <= len(np.unique(numbers)) == len(numbers):
            notice = Notice("numbers", f'"{down}" gives the row of each reading, and "{across}" its column.')
            return replace(found, numbers=numbers, shape=shape).assuming(notice, numbers=f"{down} + {across}")
    return None

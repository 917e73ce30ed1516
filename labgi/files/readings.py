"""Each set of a file's arrays that could be the detector's readings."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import pairwise

import numpy as np

from labgi.data.calibration import Calibration
from labgi.data.errors import LabgiError
from labgi.data.notices import Notice
from labgi.data.shots import MAX_SHOTS
from labgi.files.choices import ImportOptions, named
from labgi.files.interpretation import Readings, Series
from labgi.files.layout import PATTERN_NAME, sole_stack
from labgi.files.limits import check_loadable, listed, sized
from labgi.files.numbering import is_counter, numbered
from labgi.files.stored import Stored

MAX_COLUMNS = 16  # of an array whose columns may be different quantities; a wider one is a single quantity
OVERLOAD = 9.9e37  # what an instrument that speaks SCPI reads for it

_OTHER_DETECTOR = re.compile(r"monitor|laser|clipped|ref(erence)?(?![a-z])", re.IGNORECASE)
_COLOURS = [re.compile(rf"(?<![a-z])({word}|{word[0]})(?![a-z])", re.I) for word in ("red", "green", "blue")]


def table_readings(arrays: Mapping[str, Stored], options: ImportOptions, where: str) -> Iterator[Readings]:
    """From series, columns and matrices."""
    series = all_series(arrays)
    if options.column:
        matrices = {name: each for name, each in arrays.items() if len(each.sides) > 1}
        chosen = dict(named(series | matrices, name, "column", where) for name in options.column)
        if chosen.keys() <= series.keys():
            yield from _named_columns(list(chosen), series, options, where)
        elif len(chosen) == 1 and len((matrix := next(iter(chosen.items())))[1].sides) == 2:
            yield from _matrices(*matrix, options, where)
        return
    longest = max((each.sides[0] for each in series.values()), default=0)
    for length in sorted({each.sides[0] for each in series.values()}, reverse=True):
        if length > MAX_COLUMNS or length == longest:  # shorter ones are settings
            names = [name for name, each in series.items() if each.sides[0] == length]
            yield from _columns(names, series, options, where)
    for name, each in arrays.items():
        if len(each.sides) == 2 and min(each.sides) > MAX_COLUMNS and not each.is_large:
            for found in _matrices(name, each, options, where):
                yield found.assuming(_chosen(name, len(arrays)), surprise=longest > MAX_COLUMNS)


def camera_readings(arrays: Mapping[str, Stored], options: ImportOptions, where: str) -> Iterator[Readings]:
    """From the frames of a camera in the object arm."""
    stacks = {name: each for name, each in arrays.items() if len(each.sides) > 2}
    if options.column:
        stacks = dict(
            named(all_series(arrays) | dict(arrays), name, "column", where) for name in options.column
        )
    crop, part = (
        Calibration(region=options.bucket_region).cropped,
        "a region of " * bool(options.bucket_region),
    )
    summed = []
    for name, each in stacks.items():
        if len(each.sides) > 2:
            frames = sole_stack(each, options.shot_axis, where)
            sums = np.concatenate([crop(block).sum((1, 2), np.float64) for block in frames.blocks()])
            notice = Notice("frames_summed", f'Each bucket is the sum of {part}one frame of "{name}".')
            summed.append(
                Readings(values=sums, arrays=(name,), frames=frames).assuming(
                    notice, bool(PATTERN_NAME.search(name)), column=(name,)
                )
            )
    if options.column and len(summed) > 1:
        _check_lengths([len(each.values) for each in summed])
        yield replace(summed[-1], values=np.mean([each.values for each in summed], 0), arrays=tuple(stacks))
    else:
        yield from summed


def all_series(arrays: Mapping[str, Stored]) -> dict[str, Stored]:
    """The one-dimensional arrays, and the columns of narrow two-dimensional ones."""
    series = {}
    for name, each in arrays.items():
        if max(each.sides) > MAX_SHOTS and len(each.sides) <= 2:
            raise LabgiError(
                f"{name} declares {sized(each.sides)} values; labgi reads at most {MAX_SHOTS:,} in a series. "
                "If the file is not damaged, split it."
            )
        if len(each.sides) == 1:
            series[name] = each
        elif len(each.sides) == 2 and min(each.sides) <= MAX_COLUMNS:
            each.check()
            check_loadable(name, each.nbytes)
            for number, column in enumerate(each.read(1 if each.sides[1] <= each.sides[0] else 0), 1):
                series[f"{name} {number}"] = replace(Stored.of(column), parent=name)
    return series


def _columns(
    names: list[str], series: Mapping[str, Stored], options: ImportOptions, where: str
) -> Iterator[Readings]:
    """Every use of some columns of one length: each alone, two as pairs, or all as channels or as a table."""
    names = [name for name in names if name not in (options.sync, options.numbers)]
    parents = {series[name].parent for name in names}
    if len(names) >= 4 and len(parents) == 1 and None not in parents and options.channels is not True:
        cells = [name for name in names if name != "index"]
        if len(cells) > MAX_COLUMNS or series[names[0]].sides[0] <= 4 * len(cells):
            yield _table(_read(cells, series, where))
            if series[names[0]].sides[0] <= MAX_COLUMNS:
                return
    if len(names) > MAX_COLUMNS:
        first = _values(series[names[0]])
        signals = names[is_counter(first) and first[0] != first[-1] :]
    else:
        signals = [name for name in names if not is_counter(_values(series[name]))]
        signals = [name for name in signals if not _OTHER_DETECTOR.match(name.rpartition("/")[2])] or signals
    if not signals:
        return
    colours = [name for colour in _COLOURS for name in names if colour.search(name)]
    is_colour = len(colours) == len(set(colours)) == 3
    if options.channels is not False and (is_colour or len(signals) > 1):
        together = _channels(_read(colours if is_colour else signals, series, where))
        if is_colour or options.channels or len(signals) > MAX_COLUMNS:
            yield from numbered(together, series, options, where)
            return
        if len({re.sub(r"[\d.]+", "", name) for name in signals}) == 1:  # named like "532 nm" or "ch2"
            yield from numbered(together.assuming(surprise=1), series, options, where)
    if (
        len(signals) <= MAX_COLUMNS // 2
        and options.pairs is not False
        and options.pair_order in (None, "columns")
    ):
        for both in pairwise(signals):
            yield from numbered(_pair(_read(list(both), series, where), options), series, options, where)
    if len(signals) <= MAX_COLUMNS and options.pair_order != "columns":
        for name in signals:
            alone = _read([name], series, where).assuming(_chosen(name, len(series)))
            yield from numbered(alone, series, options, where)


def _named_columns(
    names: list[str], series: Mapping[str, Stored], options: ImportOptions, where: str
) -> Iterator[Readings]:
    found = _read(names, series, where)
    if len(names) == 1:
        offers = [found]
    elif options.channels:
        offers = [_channels(found)]
    else:
        offers = [replace(found, values=found.values.mean(1))] * (options.pair_order != "columns")
        if len(names) == 2 and options.pairs is not False and options.pair_order in (None, "columns"):
            offers.append(_pair(found, options))
    for each in offers:
        yield from numbered(each, series, options, where)


def _matrices(name: str, array: Stored, options: ImportOptions, where: str) -> Iterator[Readings]:
    """A row of channels for each shot, along either side, or else one table."""
    check_loadable(name, array.nbytes)
    whole = Readings(values=_values(array), arrays=(name,)).assuming(column=(name,))
    whole = whole.assuming(_missing(whole.values, array, where))
    if options.channels is not False:
        yield _channels(whole)
        yield _channels(replace(whole, values=whole.values.T)).assuming(surprise=1)
    if not options.channels:
        yield _table(whole)


def _chosen(name: str, among: int) -> Notice | None:
    return Notice("buckets_chosen", f'The buckets are taken from "{name}".') if among > 1 else None


def _channels(found: Readings) -> Readings:
    count, names = found.values.shape[1], found.choices["column"]
    which = ": " + ", ".join(f'"{name}"' for name in names) if 1 < len(names) <= MAX_COLUMNS else ""
    return found.assuming(Notice("channels", f"Each shot has {count:,} channels{which}."), channels=True)


def _pair(found: Readings, options: ImportOptions) -> Readings:
    text = 'Each row has the readings of a pattern, in "{}", and of its inverse, in "{}".'
    notice = Notice("pairs", text.format(*found.choices["column"]))
    return found.assuming(notice, surprise=not options.pairs, pairs=True, pair_order="columns")


def _table(found: Readings) -> Readings:
    rows, columns = found.values.shape
    notice = Notice(
        "table", f"The {rows}×{columns} numbers are read as one table, with a cell for each pattern."
    )
    flat = replace(found, values=found.values.ravel(), shape=(rows, columns))
    return flat.assuming(notice, channels=False)


def _read(names: list[str], series: Mapping[str, Stored], where: str) -> Readings:
    _check_lengths([series[name].sides[0] for name in names])
    for name in names:
        series[name].check()
    values = np.column_stack([_values(series[name]) for name in names])
    found = Readings(
        values=values if len(names) > 1 else values[:, 0],
        arrays=(*names, *{parent for name in names if (parent := series[name].parent)}),
    )
    return found.assuming(_missing(values, series[names[0]], where), column=tuple(names))


def _check_lengths(lengths: list[int]) -> None:
    if len(set(lengths)) > 1:
        raise LabgiError("The chosen columns differ in length, so they cannot be averaged. Choose one.")


def _values(array: Stored) -> Series:
    if array.fault and array.lines is None:  # a table's fault is in one cell, but an array's may be its size
        array.check()
    values = array.read().astype(np.float64)
    values[~(abs(values) < OVERLOAD * 0.999)] = np.nan
    return values


def _missing(values: Series, array: Stored, where: str) -> Notice | None:
    rows = np.flatnonzero(np.isnan(values).any(1))
    if not len(rows):
        return None
    places = f"row {listed(rows + 1)}" if array.lines is None else f"line {listed(array.lines[rows])}"
    return Notice("missing", f"{where} lacks a reading in {places}. Each missing reading's shot is left out.")

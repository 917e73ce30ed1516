"""Which pattern each reading belongs to: one each, or in inverse pairs, in loops, or as a raw trace."""

from collections.abc import Iterator
from dataclasses import fields, replace
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labgi.data.errors import LabgiError
from labgi.data.notices import Notice
from labgi.data.stacks import Stack
from labgi.files import traces
from labgi.files.choices import ImportOptions
from labgi.files.interpretation import Interpretation, Patterns, PatternSet, Readings, Series, as_stack, taken
from labgi_models.optics.bases import BasisPatterns

FEWEST_PATTERNS = 16  # that can show an arrangement which nobody asked for
MOST_LOOPS = 64  # that are looked for, where the number of patterns does not give them

_PAIR_NOTICES = {
    "alternating": "The readings are taken in pairs: each pattern is followed by its inverse.",
    "halves": "The readings are taken in pairs: first come all the patterns, and then all their inverses.",
}


def arranged(
    found: Readings, shown: PatternSet, options: ImportOptions, loops: list[int]
) -> Iterator[Interpretation]:
    """Each arrangement that accounts for the number of readings. `loops` is from `repeats`."""
    count, size = len(found.values), len(shown.patterns)
    given = found.choices.get("pair_order") == "columns"
    mismatch = _mismatch(size, count, bool(given or options.pairs or options.is_trace))
    offers = [
        offer
        for order in (["columns"] if given else _pair_orders(found, shown, options))
        for offer in _with_pairs(found, shown, options, order, loops, mismatch)
    ]
    if not offers:
        if found.numbers is not None:
            mismatch = LabgiError(
                f"The pattern numbers reach {found.numbers.max():,}, but there are {size:,} patterns."
            )
        raise mismatch
    yield from offers


def repeats(values: Series) -> list[int]:
    """How many times the readings may go round, since each turn is like the last. The image decides."""
    columns, found = values.reshape(len(values), -1), []
    values = columns[:, 0] if columns.shape[1] == 2 else columns.mean(1)  # a pair's mean is constant
    for loops in range(2, min(MOST_LOOPS, len(values) // FEWEST_PATTERNS) + 1):
        if len(values) % loops == 0:
            turns = values.reshape(loops, -1)[:, :4096]
            turns = np.nan_to_num(turns - np.median(np.nan_to_num(turns), 1, keepdims=True))
            if (turns[1:] * turns[:-1]).sum() > 0.5 * max((turns[1:] ** 2).sum(), (turns[:-1] ** 2).sum()):
                found.append(loops)
    return found


def _pair_orders(found: Readings, shown: PatternSet, options: ImportOptions) -> list[str | None]:
    """None stands for no pairs, and also for inverses that are among the patterns already."""
    basis = shown.patterns.kind if isinstance(shown.patterns, BasisPatterns) else None
    if options.pairs is False or basis == "raster" or (basis == "fourier" and not options.pairs):
        return [None]
    orders: list[str | None] = [options.pair_order] if options.pair_order else [*_PAIR_NOTICES]
    if not (options.pairs or options.pair_order):
        return [None, *orders] if found.shape is None and not options.trim else [None]
    is_complete = not shown.may_stop_early and len(found.values) == len(shown.patterns)
    return [None] if is_complete and found.numbers is None else orders


def _with_pairs(
    found: Readings,
    shown: PatternSet,
    options: ImportOptions,
    order: str | None,
    loops: list[int],
    mismatch: LabgiError,
) -> Iterator[Interpretation]:
    if order in _PAIR_NOTICES:
        asked = bool(options.pairs or options.pair_order)
        least = len(shown.patterns) if order == "halves" and not shown.is_ordered else FEWEST_PATTERNS
        if not asked and len(found.values) < 2 * max(least, FEWEST_PATTERNS):
            return
        surprise = (not asked) + (order == "halves" and not options.pair_order)
        notice = Notice(
            "pairs", _PAIR_NOTICES[str(order)] + " If that is not so, add --no-pairs." * (not asked)
        )
        found = found.assuming(notice, surprise, None if asked else mismatch, pairs=True, pair_order=order)
    elif order is None:
        found = found.assuming(pairs=bool(options.pairs))
    count, each = len(found.values), 2 if order in _PAIR_NOTICES else 1
    whole = each * len(shown.patterns)
    if found.numbers is not None:
        are_twice = 4 * len(np.unique(found.numbers)) < 3 * count
        alternate = 4 * np.sum(np.diff(found.numbers) == 0) > count
        fits = {"halves": are_twice and not alternate, "alternating": alternate}
        if found.numbers.max() < len(shown.patterns) and fits.get(str(order), True):
            yield _paired(found, shown, order, count)
        return

    lengths = {}  # of one loop, each with whether it must prove itself
    if options.loops:
        length = -(-count // options.loops)
        lengths[length] = False
    else:
        if count == whole or (count < whole and shown.may_stop_early):
            lengths[count] = False
        if not shown.is_endless and count > whole and (count % whole == 0 or shown.may_stop_early):
            lengths[whole] = True
        lengths |= {count // times: True for times in loops if shown.is_ordered or count == times * whole}
    lengths = {
        length: must_prove
        for length, must_prove in lengths.items()
        if (length == whole or (length < whole and shown.may_stop_early))
        and (length % each == 0 or (order == "alternating" and length == count and options.pairs))
        and (length >= each * FEWEST_PATTERNS or not must_prove)
    }
    # A recording usually runs on after the last pattern; a list of buckets has no such excuse.
    runs_on = options.samples_per_pattern and count > whole
    if (options.trim or runs_on) and not options.loops and count not in lengths:
        kept = min(count // each * each, whole)
        if not kept:
            raise LabgiError("No bucket is left. Check --first-sample.")
        text = f"The first {kept:,} of {count:,} readings are used, with {kept // each:,} patterns."
        yield _paired(found.rows(slice(kept)).assuming(Notice("trimmed", text)), shown, order, kept)
        return
    for length, must_prove in lengths.items():
        is_partial = length < whole and not shown.is_endless  # most often a half, a quarter and so on
        looped = found.assuming(surprise=is_partial * (1 + (length.bit_count() > 1)) + (count % length > 0))
        notice = Notice(
            "loops", f"The patterns go round {count / length:.3g} times, in {length:,} readings each."
        )
        looped = looped.assuming(notice if length < count else None, loops=-(-count // length))
        yield _paired(looped.assuming(None, 1, mismatch) if must_prove else looped, shown, order, length)
    may_be_trace = not (options.is_trace or options.loops or shown.is_endless or found.frames or found.shape)
    is_sized = shown.may_stop_early or not isinstance(shown.patterns, BasisPatterns)
    if (
        may_be_trace
        and is_sized
        and order != "columns"
        and count > whole >= FEWEST_PATTERNS
        and count % whole == 0
    ):
        steps = traces.averaged(found, traces.even_edges(count, 0, count // whole), options.settle)
        samples = found.values.reshape(count, -1).mean(1).reshape(whole, -1)
        steps = replace(steps, samples=samples[:, int(options.settle * samples.shape[1]) :])
        yield _paired(
            steps.assuming(None, 1, mismatch, samples_per_pattern=count // whole), shown, order, whole
        )


def _paired(found: Readings, shown: PatternSet, order: str | None, length: int) -> Interpretation:
    """`length` is the number of readings in one loop."""
    count, patterns = len(found.values), shown.patterns
    places, numbers, is_inverse = np.arange(count) % length, found.numbers, None
    if order == "columns":
        numbers, is_inverse = (places if numbers is None else numbers).repeat(2), np.arange(2 * count) % 2 > 0
        found = replace(found.rows(np.arange(count).repeat(2)), values=found.values.ravel(), triggers=None)
    elif order and numbers is not None:  # every second showing of a pattern is its inverse
        by_number, is_inverse = numbers.argsort(kind="stable"), np.zeros(count, bool)
        is_inverse[by_number] = (places - np.searchsorted(numbers[by_number], numbers[by_number])) % 2
    elif order == "halves":
        numbers, is_inverse = places % (length // 2), places >= length // 2
    elif order:
        numbers, is_inverse = places // 2, places % 2 > 0
    elif numbers is None:
        numbers = places
    if is_inverse is not None:
        patterns = _with_inverses(patterns, numbers, is_inverse)
    else:
        patterns = taken(patterns, range(count) if length == count and found.numbers is None else numbers)
    found = replace(found, numbers=numbers)
    for notice in shown.notices:
        found = found.assuming(notice)
    found = found.assuming(None, shown.surprise, shown.refusal, **shown.choices)
    return Interpretation(
        patterns=patterns,
        is_inverse=is_inverse,
        **{each.name: getattr(found, each.name) for each in fields(found)},
    )


def _with_inverses(patterns: Patterns, numbers: NDArray[np.int64], is_inverse: NDArray[np.bool_]) -> Patterns:
    chosen = taken(patterns, numbers)
    if isinstance(chosen, BasisPatterns):
        scale = 1 if chosen.offset else 0.5  # patterns of ±1 were shown as masks of 0 and 1
        weight = np.where(is_inverse, -scale, scale) * chosen.weight
        return replace(chosen, weight=weight, offset=0.5, dtype=np.dtype(np.float32))

    @cache
    def both() -> float:
        """The light of a pattern and its inverse together."""
        sample = next(as_stack(patterns).blocks())
        return float(sample.min()) + float(sample.max())

    def read(start: int, stop: int) -> NDArray[Any]:
        values, inverses = chosen[start:stop].astype(np.float32), is_inverse[start:stop]
        values[inverses] = both() - values[inverses]
        return values

    return Stack(chosen.shape, np.float32, read)


def _mismatch(patterns: int, buckets: int, explained: bool) -> LabgiError:
    cures = ["if both start together and only the end is missing, add --trim"]
    if buckets >= 2 * patterns and not explained:
        cures.insert(0, "if this is a raw trace, give --samples-per-pattern (and --first-sample), or --sync")
    if buckets > patterns and buckets % patterns == 0:
        cures.insert(0, "if the patterns were shown several times, give --loops")
    if buckets == 2 * patterns and not explained:
        cures.insert(0, "if each pattern was followed by its inverse, add --pairs")
    return LabgiError(
        f"There are {patterns:,} patterns but {buckets:,} buckets. Check that the files belong together; "
        f"{'; '.join(cures)}."
    )

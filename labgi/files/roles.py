"""Which of a file's arrays hold the buckets, and which the patterns."""

import re
from collections.abc import Mapping

import numpy as np

from labgi.data.errors import LabgiError
from labgi.data.notices import Notice
from labgi.data.shots import MAX_SHOTS
from labgi.files.choices import ChoiceNeededError
from labgi.files.limits import check_loadable, sized
from labgi.files.stored import Stored

MAX_CHANNELS = 16  # an array with a side up to this is a table of columns

_BUCKETS = re.compile(r"bucket|measurement|^obj|^(y|b|s|signal)$")
_PATTERNS = re.compile(r"pattern|mask|speckle|^ref|^frames?$")
_NOT_BUCKETS = re.compile(
    r"(time(stamp)?|index|idx|trigger|x-axis|monitor|laser|clipped)s?(?![a-z])"
    r"|(t|i|n|no\.?|nr\.?|shot|frame|pattern|sample|step)([ _](id|no|number|index|s|ms|us))?( *\(.*)?$"
)


def bucket_sources(
    arrays: Mapping[str, Stored],
    wanted: tuple[str, ...],
    where: str,
    with_patterns: bool,
    notices: list[Notice],
) -> dict[str, Stored]:
    """One or more series, or one camera stack. `with_patterns`: the patterns are among these arrays."""
    series = all_series(arrays)
    stacks = {name: each for name, each in arrays.items() if len(each.sides) > 2}
    if wanted:
        return dict(named(series | stacks, name, "column", where) for name in wanted)
    signals = {name: each for name, each in series.items() if not _is_axis(name, each, len(series) == 1)}
    if with_patterns:
        lengths = {side for each in arrays.values() if len(each.sides) > 1 for side in each.sides}
        fitting = {name: each for name, each in signals.items() if each.sides[0] in lengths}
        # The rows of a small picture fit too, so whole arrays come first. Short ones are settings.
        long = {name: each for name, each in signals.items() if each.sides[0] > MAX_CHANNELS}
        signals = {name: each for name, each in fitting.items() if name in arrays} or fitting or long
        stacks = stacks if len(stacks) > 1 else {}
    if not (signals or stacks):
        if series and not with_patterns:
            raise ChoiceNeededError(
                f"{where} seems to hold only indices, times or monitors.", "column", series
            )
        held = ", ".join(f"{name} ({sized(each.sides)})" for name, each in arrays.items())
        raise LabgiError(
            f"{where} holds no buckets, only {held}. Give the file of buckets as the input, and this one "
            "with --patterns."
        )
    name = _likeliest(
        signals or stacks, _BUCKETS, f"{where} has several arrays that could be the buckets.", "column"
    )
    if len(series) > 1 or name in stacks:
        notices.append(Notice("buckets_chosen", f'The buckets are taken from "{name}".'))
    return {name: (signals or stacks)[name]}


def pattern_source(arrays: Mapping[str, Stored], wanted: str | None, count: int, where: str) -> Stored:
    """The array of patterns. One with a side of `count`, the number of buckets, is preferred."""
    stacks = {name: each for name, each in arrays.items() if len(each.sides) > 1}
    if wanted:
        return named(stacks, wanted, "variable", where)[1]
    if not stacks:
        raise no_patterns(where)
    fitting = {name: each for name, each in stacks.items() if count in each.sides} or stacks
    problem = f"{where} has several arrays that could be the patterns."
    return fitting[_likeliest(fitting, _PATTERNS, problem, "variable")]


def no_patterns(where: str) -> LabgiError:
    return LabgiError(
        f"{where} holds no patterns. Give them with --patterns: a file, a folder of pictures, "
        "or a recipe such as hadamard:natural or randint:42."
    )


def as_matrix(columns: Mapping[str, Stored]) -> dict[str, Stored]:
    """A table whose cells are pixels, as one array. Anything else stays as it is."""
    if len(columns) < 4 or any(len(each.sides) > 1 for each in columns.values()):
        return dict(columns)
    pixels = [each for name, each in columns.items() if name != "index"]
    for column in pixels:
        column.check()
    if len({column.sides for column in pixels}) > 1:
        return dict(columns)
    return {"table": Stored.of(np.stack([column.read() for column in pixels], axis=1))}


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
        elif len(each.sides) == 2 and min(each.sides) <= MAX_CHANNELS and not _PATTERNS.search(_word(name)):
            each.check()
            check_loadable(name, each.nbytes)
            for number, column in enumerate(each.read(int(np.argmin(each.sides))), 1):
                series[f"{name} {number}"] = Stored.of(column)
    return series


def named(arrays: Mapping[str, Stored], wanted: str, option: str, where: str) -> tuple[str, Stored]:
    """By the whole name in any case, or else by its start or its end: 2 finds "column 2"."""
    key = re.escape(wanted.strip())
    for form in (key, rf"(?i){key}", rf"(?i)(.*\W)?{key}|{key}(\W|_#).*"):
        if len(matches := [name for name in arrays if re.fullmatch(form, name)]) == 1:
            return matches[0], arrays[matches[0]]
    raise ChoiceNeededError(f'{where} has no single array named "{wanted}".', option, arrays)


def _likeliest(arrays: Mapping[str, Stored], hint: re.Pattern[str], problem: str, option: str) -> str:
    hinted = [name for name in arrays if hint.search(_word(name))]
    if len(arrays) == 1 or len(hinted) == 1:
        return (hinted or list(arrays))[0]
    raise ChoiceNeededError(problem, option, arrays)


def _word(name: str) -> str:
    return name.rpartition("/")[2].lower()


def _is_axis(name: str, series: Stored, alone: bool) -> bool:
    """An index or a clock, by its name or because it only ever rises."""
    if _BUCKETS.search(_word(name)):
        return False
    if _NOT_BUCKETS.match(_word(name)) and not alone:
        return True
    if series.sides[0] < 4:
        return False
    values = series.read(0, slice(0, 100_000)).astype(np.float64)
    steps = np.diff(values[np.isfinite(values)])
    return bool((steps >= 0).all() and steps.any())

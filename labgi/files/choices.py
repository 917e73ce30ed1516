"""What a file cannot say about itself, and the error that asks for it."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from labgi.data.calibration import Region
from labgi.data.errors import LabgiError, whole_number

T = TypeVar("T")
WORDS = {
    "gaps": ("missing", "ignore"),
    "shot_axis": ("first", "last"),
    "pair_order": ("alternating", "halves", "columns"),
}
SWITCHES = {
    "channels": "--channels or --no-channels",
    "column_major": "--column-major or --row-major",
    "pairs": "--pairs or --no-pairs",
}


@dataclass(frozen=True, slots=True, kw_only=True)
class ImportOptions:
    """Each is an option of `labgi reconstruct`. What is left out is found from the files."""

    patterns: str | None = None  # a file, a folder or a recipe such as hadamard:natural
    variable: str | None = None  # the array that holds the patterns
    column: tuple[str, ...] = ()  # the columns or arrays that hold the buckets; several are averaged
    channels: bool | None = None  # several columns are kept apart; if false, a matrix is one table
    numbers: str | None = None  # the column that gives each reading's pattern, or "none"
    gaps: str | None = None  # a blank line or a skipped index is a "missing" reading, or is to "ignore"
    shape: tuple[int, int] | None = None
    shot_axis: str | None = None  # "first" or "last"
    column_major: bool | None = None  # flattened as MATLAB does
    pairs: bool | None = None  # each pattern was shown with its inverse
    pair_order: str | None = None  # "alternating", "halves" or "columns"
    loops: int | None = None  # how many times the patterns were shown
    samples_per_pattern: float | None = None
    first_sample: int = 0
    sync: str | None = None  # the column whose rising edges start the patterns
    settle: float = 0.25  # the part of each pattern's samples that is left out
    bucket_region: Region | None = None  # of an object camera's frames
    trim: bool = False  # drop surplus patterns or buckets from the end

    def __post_init__(self) -> None:
        if self.shape is not None and min(self.shape) < 1:
            raise LabgiError("--shape needs at least one row and one column.")
        for option, words in WORDS.items():
            if (word := getattr(self, option)) not in (None, *words):
                raise LabgiError(f"--{option.replace('_', '-')} is {' or '.join(words)}, not {word!r}.")
        if self.loops is not None:
            whole_number("--loops", self.loops, least=1)
        if self.pair_order and self.pairs is False:
            raise LabgiError("--pair-order is for pairs. Leave out one of it and --no-pairs.")
        if not 0 <= self.settle < 1:
            raise LabgiError("--settle is a fraction of a pattern's time, from 0 to below 1.")
        if self.first_sample < 0 or not (
            self.samples_per_pattern is None or 1 <= self.samples_per_pattern < 1e12
        ):
            raise LabgiError("--first-sample must be 0 or more, and --samples-per-pattern 1 or more.")

    @property
    def is_trace(self) -> bool:
        return bool(self.sync or self.samples_per_pattern)


class ChoiceNeededError(LabgiError):
    """The files can be read in more than one way. `option` is the field of `ImportOptions` that chooses."""

    def __init__(self, problem: str, option: str, candidates: Iterable[str]) -> None:
        self.problem, self.option, self.candidates = problem, option, list(candidates)
        listed = ", ".join(f'"{name}"' if " " in name else name for name in self.candidates[:20])
        more = ", …" if len(self.candidates) > 20 else ""
        cure = f"with --{option.replace('_', '-')}: {listed}{more}"
        super().__init__(f"{problem} Choose {SWITCHES.get(option, cure)}.")


def named(arrays: Mapping[str, T], wanted: str, option: str, where: str) -> tuple[str, T]:
    """By the whole name in any case, or else by its start or its end: 2 finds "column 2"."""
    key = re.escape(wanted.strip())
    for form in (key, rf"(?i){key}", rf"(?i)(.*\W)?{key}|{key}(\W|_#).*"):
        matches = [name for name in arrays if re.fullmatch(form, name)]
        if len(matches := [name for name in matches if " + " not in name] or matches) == 1:
            return matches[0], arrays[matches[0]]
    raise ChoiceNeededError(f'{where} has no single array named "{wanted}".', option, arrays)


def as_text(option: str, value: object) -> str:
    """An option's value as a user would give it."""
    if isinstance(value, tuple):
        return ("x" if option == "shape" else " + ").join(map(str, value))
    return ("yes" if value else "no") if isinstance(value, bool) else str(value)


def parse_shape(text: str) -> tuple[int, int]:
    rows, columns = _numbers(text, 2, "a shape as rows×columns, such as 15x12")
    return rows, columns


def parse_region(text: str) -> Region:
    return Region(*_numbers(text, 4, "a region as top,left,height,width, such as 10,20,64,64"))


def parse_pair(text: str) -> tuple[float, float]:
    try:
        row, column = map(float, text.split(","))
    except ValueError:
        raise LabgiError(f"Cannot read {text!r}. Give two numbers as row,column, such as 31.5,30.") from None
    return row, column


def parse_range(text: str) -> slice:
    ends = re.fullmatch(r"(\d{0,12}):(\d{0,12})", text.replace(" ", ""))
    if ends is None:
        raise LabgiError(f"Cannot read {text!r}. Give shots as first:end, such as 100:500, :500 or 100:.")
    return slice(int(ends[1] or 0), int(ends[2]) if ends[2] else None)


def _numbers(text: str, count: int, form: str) -> list[int]:
    parts = re.split(r"\s*[xX×,]\s*|\s+", text.strip())
    if len(parts) != count or not all(part.isdecimal() and len(part) < 10 for part in parts):
        raise LabgiError(f"Cannot read {text!r}. Give {form}.")
    return [int(part) for part in parts]


def parse_counts(text: str) -> list[int]:
    """Numbers of shots between commas or spaces, such as 100,200,400."""
    parts = text.replace(",", " ").split()
    if not all(re.fullmatch(r"[1-9]\d{0,11}", part, re.ASCII) for part in parts):
        raise LabgiError(f"Cannot read {text!r}. Give whole numbers of shots, such as 500,1000,2000.")
    return [int(part) for part in parts]

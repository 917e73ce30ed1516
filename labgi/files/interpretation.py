"""One way in which another set-up's files can be read."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from labgi.data.errors import LabgiError
from labgi.data.notices import Notice
from labgi.data.stacks import Stack
from labgi_models.optics.bases import BasisPatterns

Series = NDArray[np.float64]
Patterns = Stack | BasisPatterns

DOUBTS = ("missing", "layout_in_doubt", "order")  # the codes of the notices that are warnings


@dataclass(frozen=True, eq=False, kw_only=True)
class Assumptions:
    """What has been taken for granted on the way from the files.

    Attributes:
        choices: The import options that say the same.
        notices: The same in sentences.
        surprise: How many of them are not the usual thing. Each must be paid for with evidence.
        refusal: The error to raise unless the buckets, read in this way, prove to hold an image.
    """

    choices: Mapping[str, Any] = field(default_factory=dict)
    notices: tuple[Notice, ...] = ()
    surprise: int = 0
    refusal: LabgiError | None = None

    def assuming(
        self,
        notice: Notice | None = None,
        surprise: int = 0,
        unless: LabgiError | None = None,
        **choices: Any,
    ) -> Self:
        return replace(
            self,
            choices={**self.choices, **choices},
            notices=self.notices + ((notice,) if notice else ()),
            surprise=self.surprise + surprise,
            refusal=self.refusal or unless,
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class Readings(Assumptions):
    """What the detector read, before it is known which reading belongs to which pattern."""

    values: Series  # (M,), or (M, C) of several channels or of a pair of columns; NaN where one is missing
    arrays: tuple[str, ...]  # the names of those in the file that it came from
    beside: Mapping[str, Series] = field(default_factory=dict)  # the other columns of the same rows
    triggers: NDArray[np.int64] | None = None  # where an index or a clock shows that shots were lost
    numbers: NDArray[np.int64] | None = None  # each reading's place among the patterns, if the file gives it
    shape: tuple[int, int] | None = None  # of the image, if the readings are a table or have coordinates
    frames: Stack | None = None  # of the camera whose sums they are
    samples: Series | None = None  # (M, K) of a trace that nobody named, and whose means they are

    def rows(self, rows: slice | NDArray[Any]) -> Self:
        return replace(
            self,
            values=self.values[rows],
            beside={name: values[rows] for name, values in self.beside.items()},
            triggers=None if self.triggers is None else self.triggers[rows],
            numbers=None if self.numbers is None else self.numbers[rows],
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class PatternSet(Assumptions):
    """The different patterns, before it is known how often each was shown."""

    patterns: Patterns
    may_stop_early: bool = False  # a recipe goes on beyond the patterns that were used
    is_endless: bool = False  # and a seed never ends
    is_ordered: bool = True  # so that its first patterns alone make an image, as a scan's do not


@dataclass(frozen=True, eq=False, kw_only=True)
class Interpretation(Readings):
    """Readings with a pattern for each."""

    patterns: Patterns
    is_inverse: NDArray[np.bool_] | None = None  # of each shot, if the inverses were not among the patterns

    @property
    def monitor(self) -> Series | None:
        """The laser's power, if a column is named so. The bench model heeds it only where it helps."""
        named = (
            each for name, each in self.beside.items() if re.search("monitor|laser", name, re.IGNORECASE)
        )
        return next((each for each in named if np.isfinite(each).all()), None)


def taken(patterns: Patterns, rows: NDArray[np.int64] | range) -> Patterns:
    """Those patterns, which may repeat. None is read or computed yet."""
    if isinstance(patterns, BasisPatterns):
        return patterns.take(np.arange(rows.start, rows.stop, rows.step) if isinstance(rows, range) else rows)
    if isinstance(rows, range):
        return patterns.part(rows)
    return Stack(
        (len(rows), *patterns.shape[1:]), patterns.dtype, lambda start, stop: patterns[rows[start:stop]]
    )


def as_stack(patterns: Patterns | NDArray[Any]) -> Stack:
    return Stack(patterns.shape, patterns.dtype, lambda start, stop: patterns[start:stop])

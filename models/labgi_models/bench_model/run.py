"""What the bench model is fitted to, and how buckets find their patterns."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor

from labgi_models.bench_model.flaws import Flaws
from labgi_models.bench_model.response import Response
from labgi_models.bench_model.structure import Structure
from labgi_models.optics.bases import BasisPatterns

LONGEST_GAP = 64  # in triggers; the bench is taken to stand still through the rest of a longer one


@dataclass(frozen=True, eq=False)
class Run:
    """N shots in the order of their triggers. Every tensor is on the CPU."""

    buckets: Tensor  # (N,), float64: the mean of the channels
    triggers: Tensor
    readable: Tensor  # False where a reading is missing
    zero: float  # what a reading of 0 has become in `buckets`
    flaws: Flaws
    count_unit: float | None = None  # the same for one count, if the readings are whole numbers
    monitor: Tensor | None = None  # the laser's power, about its mean
    at_limit: Tensor | None = None  # the readings that the detector itself marked as clipped
    basis: BasisPatterns | None = None
    structure: Structure | None = None
    features: Tensor | None = (
        None  # (N, M) of dense patterns: their coarse modes, times the prior's amplitudes
    )
    probes: Tensor | None = None  # (N, Q): the next finer modes
    is_heavy_tailed: bool = False  # the dense patterns are some other basis, whose buckets are rightly huge

    def __len__(self) -> int:
        return len(self.buckets)

    def excerpt(self, count: int) -> Self:
        """This many shots, half from each end."""
        rows = torch.cat([torch.arange(count // 2), torch.arange(len(self) - count // 2, len(self))])
        series = {each.name: getattr(self, each.name) for each in fields(self)}
        parts: dict[str, Any] = {
            name: each[rows] for name, each in series.items() if isinstance(each, Tensor | Structure)
        }
        if self.basis is not None:
            basis = self.basis.take(rows.numpy())
            parts |= {"basis": basis, "structure": Structure.of_basis(basis)}
        return replace(self, **parts)

    @cached_property
    def clock(self) -> Tensor:
        """(N,): the time of each shot, in shots from the first."""
        return self.triggers.diff(prepend=self.triggers[:1]).clamp_max(LONGEST_GAP).cumsum(0)

    @property
    def fixed_response(self) -> Response:
        """The shares that the user has given."""
        return Response(*(float(getattr(self.flaws, each.name) or 0) for each in fields(Response)))

    @property
    def distinct_shots(self) -> int:
        """Shots, less exact repeats."""
        return len(self) if self.structure is None else self.structure.distinct_shots

    @property
    def has_repeats(self) -> bool:
        """Whether more than a few patterns are shown again."""
        return self.distinct_shots < 0.9 * len(self)

    @property
    def is_adjacent(self) -> bool:
        """Whether most shots have a partner beside them."""
        return self.structure is not None and self.structure.is_adjacent

    @cached_property
    def is_grouped(self) -> bool:
        """Whether the light is known through groups of shots, and not through a coarse image."""
        return self.basis is not None or self.is_adjacent or 2 * self.distinct_shots <= len(self)


def paired(triggers: Tensor, lags: Tensor) -> tuple[Tensor, Tensor]:
    """The row of the pattern for each bucket, and whether it has one of its own.

    With lag k, the bucket of trigger t + k belongs to the pattern of trigger t.
    """
    if not lags.any():
        return torch.arange(len(triggers)), torch.ones(len(triggers), dtype=torch.bool)
    wanted = triggers - lags
    rows = torch.searchsorted(triggers, wanted).clamp_max(len(triggers) - 1)
    found = triggers[rows] == wanted
    # After a reading too many, two buckets claim one pattern.
    taken = torch.where(found, rows, -1).cummax(0).values
    return rows, found & (rows > torch.cat([taken.new_full((1,), -1), taken[:-1]]))

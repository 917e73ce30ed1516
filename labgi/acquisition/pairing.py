"""Joins the records of several devices by trigger number, never by order of arrival."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Columns = Mapping[str, NDArray[Any]]
TRIGGER = "trigger"
EXPOSURE = "exposure"  # the camera's count, which is what a detector clocked by that camera counts


@dataclass
class _Lane:
    key: str  # the column that it shares with the lead
    waiting: Columns | None = None
    newest: int = -1

    def __len__(self) -> int:
        return 0 if self.waiting is None else len(self.waiting[self.key])

    def keep_from(self, row: int) -> None:
        self.waiting = _rows(self.waiting, slice(row, None)) if self.waiting and row < len(self) else None


class Pairing:
    """`keys` gives, for each device, the column that it is joined on. The first leads, and has every key."""

    def __init__(self, keys: Mapping[str, str]) -> None:
        self._lanes = {device: _Lane(key) for device, key in keys.items()}

    @property
    def backlog(self) -> int:
        """The most records that any device has waiting for the others."""
        return max(map(len, self._lanes.values()))

    def add(self, device: str, columns: Columns) -> None:
        """Add a device's next records, at least one, in the order of their key."""
        lane = self._lanes[device]
        lane.newest = int(columns[lane.key][-1])
        lane.waiting = columns if lane.waiting is None else joined([lane.waiting, columns])

    def take(self) -> Columns | None:
        """The shots that every device has now answered. One that a device has passed over is left out."""
        lead, *others = self._lanes.values()
        if lead.waiting is None:
            return None
        ends = [int(np.searchsorted(lead.waiting[lane.key], lane.newest, "right")) for lane in others]
        decided = min(ends, default=len(lead))
        if not decided:
            return None
        shots = dict(_rows(lead.waiting, slice(decided)))
        lead.keep_from(decided)
        whole = np.ones(decided, bool)
        for lane in others:
            assert lane.waiting is not None  # it holds at least the record numbered `newest`
            keys, wanted = lane.waiting[lane.key], shots[lane.key]
            rows = np.searchsorted(keys, wanted)
            whole &= keys[rows] == wanted
            shots |= {name: values[rows] for name, values in lane.waiting.items() if name not in shots}
            lane.keep_from(int(np.searchsorted(keys, wanted[-1], "right")))
        return shots if whole.all() else _rows(shots, whole)


def joined(blocks: Iterable[Columns]) -> Columns:
    first, *rest = blocks
    return {name: np.concatenate([first[name], *(block[name] for block in rest)]) for name in first}


def _rows(columns: Columns, rows: slice | NDArray[np.bool_]) -> Columns:
    return {name: values[rows] for name, values in columns.items()}

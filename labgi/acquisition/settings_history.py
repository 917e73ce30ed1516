"""The settings of a run as they really were, which the rig file no longer says once they are changed."""

import threading
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from typing import Any

from pydantic import BaseModel

from labgi.acquisition.source import Source
from labgi.data.json_values import plain
from labgi.data.runs import SourceInfo
from labgi.sessions.references import Reference

Settings = dict[str, Any]  # by "table.key", as `--set` names them


class SettingsHistory:
    """Of one started run. Whoever may have changed a setting calls `note`, from any thread."""

    def __init__(self, source: Source, live: Mapping[str, Any] | None = None) -> None:
        self._source, self._ring, self._info = source, source.ring, source.info
        self._live = live
        self._lock = threading.Lock()
        self._references: list[tuple[int, Reference]] = []  # each with the ring position when it was taken
        self._tables = self._current()
        self._entries: list[tuple[int, Settings]] = [(0, self._flat(self._tables))]  # from each ring position

    def note(self, live: Mapping[str, Any] | None = None) -> None:
        """Look for changes. `live` has the keys of the rig's [live] table, if those have changed."""
        with self._lock:
            self._live = live or self._live
            # A setting that is changed after the run describes none of its shots.
            if not self._ring.closed and (tables := self._current()) != self._tables:
                self._tables = tables
                self._entries.append((self._ring.written, self._flat(tables)))

    def note_reference(self, reference: Reference) -> None:
        """Say what ESPI frames are compared with from now on."""
        with self._lock:
            self._references.append((self._ring.written, reference))
            # Frames are large. One that was replaced a whole ring before the oldest shot is of no more use.
            while (
                len(self._references) > 1 and self._references[1][0] < self._ring.oldest - self._ring.capacity
            ):
                del self._references[0]

    def references(self, first_trigger: int, last_trigger: int) -> list[Reference]:
        """Those that hold for some shot from the one trigger to the other."""
        with self._lock:
            every = [each for _, each in self._references if each.comparison.from_trigger <= last_trigger]
        earlier = sum(each.comparison.from_trigger <= first_trigger for each in every)
        return every[max(0, earlier - 1) :]

    def info_at(self, position: int) -> SourceInfo:
        """The run's description, with the rig as it was at that shot."""
        settings = deepcopy(dict(self._info.settings))
        for name, value in self._at(position).items():
            table, _, key = name.partition(".")
            settings["rig"][table][key] = value
        return replace(self._info, settings=settings)

    def changes(self, start: int, stop: int) -> list[tuple[int, Settings]]:
        """What changed between those positions, each with the number of shots since `start`."""
        found, before = [], self._at(start)
        for position, after in self._entries.copy():
            if start < position < stop:
                if new := {name: value for name, value in after.items() if value != before.get(name)}:
                    found.append((position - start, new))
                before = after
        return found

    def _at(self, position: int) -> Settings:
        return next(settings for since, settings in self._entries[::-1] if since <= position)

    def _current(self) -> dict[str, Any]:
        calibration, bench = self._source.calibration, getattr(self._source, "bench", None)
        return {
            "stepping": getattr(self._source, "stepping", None),
            "simulator": getattr(bench, "settings", None),
            "faults": getattr(bench, "faults", None),
            "live": self._live,
            "regions": {
                "reference": calibration.region,
                "bucket": calibration.bucket_region,
                "binning": calibration.binning,
            },
        }

    def _flat(self, tables: Mapping[str, Any]) -> Settings:
        return {
            f"{name}.{key}": plain(value)
            for name, table in tables.items()
            if table is not None and name in self._info.settings.get("rig", {})
            for key, value in (table.model_dump() if isinstance(table, BaseModel) else table).items()
        }

"""A rig's settings as an editable tree, beside what the devices read back."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args, get_type_hints

from pydantic import BaseModel
from PyQt6.QtCore import QModelIndex, Qt, pyqtSignal
from PyQt6.QtGui import QColor
from PyQt6.QtWidgets import QStyledItemDelegate, QTreeWidget, QTreeWidgetItem, QWidget

from labgi.rig import Rig
from labgi.rig.loading import parse_value
from labgi_ui.theme import DIM
from labgi_ui.widgets.text import plain_tip

_IN_OTHER_PANELS = ("simulator", "faults", "regions", "stepping", "live")
_UNITS = {"us": "µs", "ms": "ms", "s": "s", "hz": "Hz", "db": "dB", "v": "V", "px": "pixels", "nm": "nm"}


class _ValuesOnly(QStyledItemDelegate):
    def createEditor(self, parent: QWidget | None, option: Any, index: QModelIndex) -> QWidget | None:
        return super().createEditor(parent, option, index) if index.column() == 1 else None


class SettingsTree(QTreeWidget):
    edited = pyqtSignal()

    def __init__(self) -> None:
        super().__init__()
        self.setHeaderLabels(["Setting", "Value"])
        self.setIndentation(10)
        self.setColumnWidth(1, 50)  # and then stretched
        self.setItemDelegate(_ValuesOnly(self))
        self.setEditTriggers(QTreeWidget.EditTrigger.AllEditTriggers)
        self.setColumnWidth(0, self.fontMetrics().horizontalAdvance("start_timeout_s") + 40)
        self.rows: dict[str, QTreeWidgetItem] = {}
        self._given: dict[str, str] = {}
        self._texts: set[str] = set()
        self._read_back: QTreeWidgetItem | None = None
        self.itemChanged.connect(self.edited)

    def show_rig(self, rig: Rig) -> None:
        self.clear()
        self.rows, self._given, self._texts, self._read_back = {}, {}, set(), None
        for table, values in rig.tables().items():
            if table in _IN_OTHER_PANELS:
                continue
            kind = type(rig.devices[table].settings if table in rig.devices else getattr(rig, table))
            types = get_type_hints(kind)
            branch = QTreeWidgetItem([table, values.pop("driver", "")])
            for key, value in values.items():
                path = f"{table}.{key}"
                self._given[path] = _as_text(value)
                self.rows[path] = row = QTreeWidgetItem(branch, [key, self._given[path]])
                row.setFlags(row.flags() | Qt.ItemFlag.ItemIsEditable)
                for column in range(2):
                    row.setToolTip(column, plain_tip(_tip(kind, key)))
                if {str, Path} & {types.get(key), *get_args(types.get(key))}:
                    self._texts.add(path)
            self.addTopLevelItem(branch)
            branch.setExpanded(table == "timing")

    def show_read_back(self, devices: Mapping[str, Mapping[str, Any]]) -> None:
        """What the devices say that they are doing, which may differ from what was asked."""
        if self._read_back is not None:
            self.takeTopLevelItem(self.indexOfTopLevelItem(self._read_back))
        self._read_back = QTreeWidgetItem(["As read back"])
        for role, values in devices.items():
            branch = QTreeWidgetItem(self._read_back, [role])
            for key, value in values.items():
                row = QTreeWidgetItem(branch, [key, _as_text(value)])
                row.setForeground(1, QColor(DIM))
                row.setToolTip(1, plain_tip(f"{key}: {row.text(1)}"))
        self.addTopLevelItem(self._read_back)

    def changes(self) -> dict[str, Any]:
        """The edited values, as `Rig.changed` takes them."""
        typed = {path: row.text(1).strip() for path, row in self.rows.items()}
        return {
            path: (text or None) if path in self._texts and not text.startswith('["') else parse_value(text)
            for path, text in typed.items()
            if text != self._given[path]
        }


def _as_text(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(k)} = {json.dumps(v)}" for k, v in value.items()) + "}"
    return "" if value is None else value if isinstance(value, str) else json.dumps(value)


def _tip(kind: type, key: str) -> str:
    described = kind.model_fields[key].description if issubclass(kind, BaseModel) else None
    unit = _UNITS.get(key.rpartition("_")[2])
    return f"{described or (f'{key}, in {unit}' if unit else key)}. Leave it empty for the default."

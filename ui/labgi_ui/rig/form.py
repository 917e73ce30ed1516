"""A rig's settings as a form, built from their types, beside what the devices read back."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from PyQt6.QtCore import pyqtSignal
from PyQt6.QtWidgets import QFormLayout, QLabel, QVBoxLayout, QWidget

from labgi.data.errors import LabgiError
from labgi.rig import Rig
from labgi.rig.drivers import driver_names, find_driver
from labgi.rig.loading import value_text
from labgi.rig.roles import kind_of
from labgi.rig.settings import Setting, settings_of, table_type
from labgi.rig.tables import BASES
from labgi_ui.rig.editors import editor, has_unit_inside
from labgi_ui.widgets.choices import narrow_combo
from labgi_ui.widgets.rows import check_box
from labgi_ui.widgets.text import Text, form_layout, plain_tip

_TITLES = {"slm": "Modulator", "bucket": "Bucket detector", "clock": "Shot clock", "espi": "Geometry"}


class Section(QWidget):
    """One table. `values` has every key, and `changes` only those that the user has edited."""

    edited = pyqtSignal()

    def __init__(self, table: str, kind: type, values: Mapping[str, Any]) -> None:
        super().__init__()
        self.table, self.settings = table, settings_of(kind)
        self.values = {name: values.get(name, each.default) for name, each in self.settings.items()}
        self._given = dict(self.values)
        self.editors: dict[str, QWidget] = {}
        self.reported = Text(wrap=True)
        self._form = form = form_layout(self)
        form.setContentsMargins(0, 0, 0, 0)
        form.setRowWrapPolicy(QFormLayout.RowWrapPolicy.DontWrapRows)
        for name, setting in self.settings.items():
            unit = f", {setting.unit}" * bool(setting.unit and not has_unit_inside(setting))
            label = row_label(setting.key.label + unit)
            self.editors[name] = editor(setting, self.values[name], partial(self._edited, name))
            for widget in (label, self.editors[name]):
                widget.setToolTip(
                    plain_tip(f"{setting.key.help or setting.key.label}. In a rig file: {table}.{name}")
                )
            form.addRow(label, self.editors[name])
        form.addRow(self.reported)

    @property
    def changes(self) -> dict[str, Any]:
        """An edit also removes the keys that it has left with no use."""
        edits = {name: value for name, value in self.values.items() if value != self._given[name]}
        if edits and self.table == "patterns":  # the file may give a count where the form shows a ratio
            edits |= {name: self.values[name] for name in ("set_size", "sampling_ratio")}
        unused = [name for name, each in self.settings.items() if edits and not each.applies(self.values)]
        return {f"{self.table}.{name}": value for name, value in (edits | dict.fromkeys(unused)).items()}

    def show_rows(self, everything: bool) -> None:
        for name, setting in self.settings.items():
            is_usual = not setting.key.rare or _is_set(setting, self.values[name])
            self._form.setRowVisible(
                self.editors[name], setting.applies(self.values) and (everything or is_usual)
            )
        self._form.setRowVisible(self.reported, bool(self.reported.text()))

    def show_reported(self, values: Mapping[str, Any], everything: bool) -> None:
        """What the device says that it is doing: all of it, or only where that is not what was asked."""
        differing = {
            name: value
            for name, value in values.items()
            if isinstance(value, int | float) and self._given.get(name) not in (None, value)
        }
        words = ", ".join(
            f"{name} = {value_text(value)}" for name, value in (values if everything else differing).items()
        )
        self.reported.say(words and f"Read back: {words}", "warning" if differing else "plain")

    def _edited(self, name: str, value: Any) -> None:
        self.values[name] = value
        self.edited.emit()


class RigForm(QWidget):
    edited = pyqtSignal()
    refused = pyqtSignal(str)

    def __init__(self) -> None:
        super().__init__()
        self.sections: dict[str, Section] = {}
        self.drivers: dict[str, Any] = {}
        self._new_drivers: dict[str, str] = {}
        self._reported: Mapping[str, Mapping[str, Any]] = {}
        self.everything = check_box(
            "Show every setting", "Also those that few benches need.", self._show_rows
        )
        self._body = QWidget()
        column = QVBoxLayout(self)
        column.setContentsMargins(6, 0, 6, 6)
        column.addWidget(self._body)
        column.addWidget(self.everything)
        column.addStretch()
        self._column = column

    def show_rig(self, rig: Rig) -> None:
        self.sections, self.drivers, self._new_drivers, self._reported = {}, {}, {}, {}
        old, self._body = self._body, QWidget()
        self._rows = QVBoxLayout(self._body)
        self._rows.setContentsMargins(0, 0, 0, 0)
        self._rows.setSpacing(4)
        tables = rig.tables()
        if (patterns := rig.patterns) is not None and patterns.kind in BASES and patterns.set_size:
            ratio = patterns.set_size / patterns.changed(set_size=None).sequence().period  # type: ignore[operator]
            tables["patterns"] |= {"sampling_ratio": ratio, "set_size": None}
        for table in (each for each in ("timing", "patterns", *rig.devices, "espi") if each in tables):
            heading = form_layout()
            heading.setContentsMargins(0, 6, 0, 0)
            title = row_label(_TITLES.get(table, table.replace("_", " ").capitalize()), bold=True)
            if device := rig.devices.get(table):
                self.drivers[table] = combo = narrow_combo("Its driver.", driver_names(device.driver.kind))
                combo.setCurrentText(device.name)
                combo.currentTextChanged.connect(partial(self._change_driver, table))
                heading.addRow(title, combo)
            else:
                heading.addRow(title)
            self._rows.addLayout(heading)
            self._rows.addWidget(self._new_section(table, table_type(rig, table), tables[table]))
        self._column.replaceWidget(old, self._body)
        old.hide()
        old.deleteLater()
        self._show_rows()

    def show_read_back(self, devices: Mapping[str, Mapping[str, Any]]) -> None:
        self._reported = devices
        self._show_rows()

    def editor(self, key: str) -> Any:
        table, _, name = key.partition(".")
        return self.sections[table].editors[name]

    def changes(self) -> dict[str, Any]:
        """The edited values, as `Rig.changed` takes them."""
        changes: dict[str, Any] = {role: {"driver": name} for role, name in self._new_drivers.items()}
        for section in self.sections.values():
            changes |= section.changes
        return changes

    def _new_section(self, table: str, kind: type, values: Mapping[str, Any]) -> Section:
        self.sections[table] = section = Section(table, kind, values)
        section.edited.connect(self._show_rows)
        section.edited.connect(self.edited)
        return section

    def _change_driver(self, role: str, name: str) -> None:
        kind = kind_of(role)
        assert kind is not None
        try:
            settings = find_driver(name, kind, role).settings
        except LabgiError as error:  # another package's driver may be for another kind of device
            self.refused.emit(str(error))
            return
        old, self._new_drivers[role] = self.sections[role], name
        self._rows.replaceWidget(old, self._new_section(role, settings, {}))
        old.hide()
        old.deleteLater()
        self._show_rows()
        self.edited.emit()

    def _show_rows(self) -> None:
        for table, section in self.sections.items():
            section.show_reported(self._reported.get(table, {}), self.everything.isChecked())
            section.show_rows(self.everything.isChecked())


def row_label(text: str, bold: bool = False) -> QLabel:
    """Of one width, so that the fields of all the tables line up."""
    label = Text(text, wrap=True, bold=bold)
    label.setFixedWidth(14 * QLabel().fontMetrics().horizontalAdvance("n"))
    label.setSizePolicy(QLabel().sizePolicy())
    return label


def _is_set(setting: Setting, value: Any) -> bool:
    return value not in (None, {}, setting.default)

"""The widget that edits one key of a rig, chosen by the key's type."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, get_origin

from PyQt6.QtWidgets import QCheckBox, QFileDialog, QLineEdit, QWidget

from labgi.rig.loading import parse_value, parse_values, value_text
from labgi.rig.settings import Setting
from labgi_ui.sessions.path_field import PathField
from labgi_ui.widgets.choices import CompactNumber, narrow_combo

_WORDS: dict[object, str] = {None: "automatic", True: "yes", False: "no"}
_LARGEST = 1e12


def editor(setting: Setting, value: Any, edited: Callable[[Any], object]) -> QWidget:
    """It shows `value`, and calls `edited` with each new one. None asks for the key's default."""
    if setting.types == (bool,) and not setting.is_optional:
        box = QCheckBox()
        box.setChecked(value)
        box.toggled.connect(edited)
        return box
    if setting.choices:
        return _choice([None] * setting.is_optional + list(setting.choices), value, edited)
    if setting.name.endswith("_ratio"):
        number = CompactNumber("", 1e-6, 100, " %")
        number.setValue(100 * (value or 1))
        number.valueChanged.connect(lambda percent: edited(percent / 100))
        return number
    if has_unit_inside(setting):
        kind, (low, high) = setting.types[0], setting.bounds
        number = CompactNumber("", max(low, -_LARGEST), min(high, _LARGEST), f" {setting.unit}".rstrip())
        number.setDecimals(0 if kind is int else number.decimals())
        number.setValue(value or 0)
        number.valueChanged.connect(lambda typed: edited(int(typed) if typed.is_integer() else typed))
        return number
    if setting.types == (Path,):
        choose = {"…": lambda: QFileDialog.getOpenFileName(field, setting.key.label)[0]}
        field: PathField = PathField("", choose)
        field.edit.setText(value_text(value))
        field.edit.textChanged.connect(lambda: edited(str(field.path) if field.text else None))
        return field
    line = QLineEdit(
        ", ".join(map(value_text, value)) if isinstance(value, list | tuple) else value_text(value)
    )
    line.setCursorPosition(0)
    line.setPlaceholderText("not set" if setting.is_optional else "")
    line.textChanged.connect(lambda text: edited(_typed(setting, text.strip())))
    return line


def has_unit_inside(setting: Setting) -> bool:
    return setting.types in ((int,), (float,)) and not setting.is_optional


def _choice(choices: list[Any], value: Any, edited: Callable[[Any], object]) -> QWidget:
    combo = narrow_combo(
        "", [each if isinstance(each, str) else _WORDS.get(each, str(each)) for each in choices]
    )
    combo.setCurrentIndex(choices.index(value))
    combo.currentIndexChanged.connect(lambda index: edited(choices[index]))
    return combo


def _typed(setting: Setting, text: str) -> Any:
    if not text:
        return None
    is_list = any(get_origin(each) is tuple for each in setting.types)
    if str in setting.types and not (is_list and "," in text):
        return text
    return (
        parse_values(re.sub(r"(?<=\d)\s*[x×]\s*(?=\d)", ",", text.strip("[]")))
        if is_list
        else parse_value(text)
    )

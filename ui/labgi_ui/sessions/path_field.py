"""A path that can be typed or browsed for."""

import os
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from PyQt6.QtCore import QSettings, pyqtSignal
from PyQt6.QtWidgets import QHBoxLayout, QLineEdit, QToolButton, QWidget

from labgi_ui.widgets.text import plain_tip


def sessions_folder(preferences: QSettings) -> str:
    return str(preferences.value("sessions", str(Path.home() / "labgi sessions")))


class PathField(QWidget):
    """`browsers` maps each button's text to a dialog that gives a path, or an empty text if cancelled."""

    changed = pyqtSignal()

    def __init__(self, tip: str, browsers: Mapping[str, Callable[[], str]]) -> None:
        super().__init__()
        self.edit = QLineEdit()
        self.setToolTip(plain_tip(tip))
        self.edit.editingFinished.connect(self.changed)
        row = QHBoxLayout(self)
        row.setContentsMargins(0, 0, 0, 0)
        row.setSpacing(2)
        row.addWidget(self.edit, stretch=1)
        for text, browse in browsers.items():
            button = QToolButton()
            button.setText(text)
            button.clicked.connect(partial(self._browse, browse))
            row.addWidget(button)

    @property
    def text(self) -> str:
        return self.edit.text().strip().strip('"')  # Windows copies a path with its quotes

    @property
    def path(self) -> Path:
        return Path(os.path.expanduser(self.text))  # noqa: PTH111  (pathlib raises on a half-typed ~name)

    def _browse(self, browse: Callable[[], str], _checked: bool = False) -> None:
        if chosen := browse():
            self.edit.setText(chosen)
            self.changed.emit()

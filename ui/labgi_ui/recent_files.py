"""The menu of what was opened lately."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from PyQt6.QtCore import QSettings
from PyQt6.QtWidgets import QMenu, QWidget

_KEPT = 10


class RecentFiles(QMenu):
    def __init__(self, preferences: QSettings, open_path: Callable[[Path], object], parent: QWidget) -> None:
        super().__init__("Open &recent", parent)
        self._preferences = preferences
        self._open_path = open_path
        self.setEnabled(bool(self.paths))
        self.aboutToShow.connect(self._fill)

    @property
    def paths(self) -> list[Path]:
        return [Path(name) for name in self._preferences.value("recent", [], list)]

    def remember(self, path: Path) -> None:
        newest_first = dict.fromkeys([path.absolute(), *self.paths])
        self._preferences.setValue("recent", [str(each) for each in newest_first][:_KEPT])
        self.setEnabled(True)

    def _fill(self) -> None:
        self.clear()
        for path in self.paths:
            self.addAction(str(path).replace("&", "&&"), partial(self._open_path, path))

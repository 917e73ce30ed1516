"""A colour bar whose two ends can be typed in."""

import math

import pyqtgraph as pg
from PyQt6.QtCore import QPointF, Qt, pyqtSignal
from PyQt6.QtGui import QPainter, QPaintEvent
from PyQt6.QtWidgets import QHBoxLayout, QLineEdit, QToolButton, QWidget

from labgi_ui.widgets.text import number_text

COLOUR_MAPS = ("grey", "viridis", "inferno", "turbo", "diverging", "cyclic")
_PYQTGRAPH_NAMES = {"diverging": "CET-D1", "cyclic": "CET-C2"}


def colour_map(name: str) -> pg.ColorMap:
    if name == "grey":
        return pg.ColorMap([0, 1], ["k", "w"])
    return pg.colormap.get(_PYQTGRAPH_NAMES.get(name, name))


class _Strip(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.colours = colour_map("grey")
        self.setFixedHeight(10)
        self.setMinimumWidth(16)

    def paintEvent(self, event: QPaintEvent | None) -> None:
        QPainter(self).fillRect(self.rect(), self.colours.getGradient(QPointF(), QPointF(self.width(), 0)))


class ColourBar(QWidget):
    """Follows the image until the user types a level. pyqtgraph's bar costs milliseconds to redraw.

    Where the image's unit means nothing, a `relative` bar reads 1 at its brightest pixel.
    """

    edited = pyqtSignal()

    def __init__(self, relative: bool = False) -> None:
        super().__init__()
        self.levels, self.relative = (0.0, 1.0), relative
        self.scale = 1.0  # the value that reads as 1
        self._strip = _Strip()
        self.low, self.high = QLineEdit(), QLineEdit()
        unit = "as a share of the brightest pixel" if relative else "in the image's unit"
        self.low.setAlignment(Qt.AlignmentFlag.AlignRight)
        for end, name in ((self.low, "lowest"), (self.high, "highest")):
            end.setFrame(False)
            end.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
            end.setFixedWidth(end.fontMetrics().horizontalAdvance("-8.88") + 10)
            end.setToolTip(f"The value of the {name} colour, {unit}. Type one to hold it.")
            end.editingFinished.connect(self._typed)
        self.automatic = QToolButton()
        self.automatic.setText("Auto")
        self.automatic.setToolTip("Let the levels follow the image.")
        self.automatic.setAutoRaise(True)
        self.automatic.setCheckable(True)
        self.automatic.setChecked(True)
        self.automatic.toggled.connect(self.edited)
        row = QHBoxLayout(self)
        row.setContentsMargins(0, 0, 0, 0)
        row.setSpacing(3)
        for widget in (self.low, self._strip, self.high, self.automatic):
            row.addWidget(widget, stretch=widget is self._strip)

    def set_colours(self, colours: pg.ColorMap) -> None:
        self._strip.colours = colours
        self._strip.update()

    def follow(self, low: float, high: float) -> None:
        if self.automatic.isChecked():
            self.levels = (low, high if high > low else low + max(1, abs(low)))
            self.scale = max(map(abs, self.levels)) if self.relative else 1.0
            self._write()

    def clear(self) -> None:
        if self.automatic.isChecked():
            self.low.setText("")
            self.high.setText("")

    def _write(self) -> None:
        for end, level in zip((self.low, self.high), self.levels, strict=True):
            text = number_text(round(level / self.scale, 2) if self.relative else level)
            if not end.isModified() and not end.hasSelectedText() and text != end.text():
                end.setText(text)
                end.setFixedWidth(max(end.width(), end.fontMetrics().horizontalAdvance(text) + 10))

    def _typed(self) -> None:
        ends = (self.low, self.high)
        try:
            low, high = (
                float(end.text().replace(",", ".")) * self.scale if end.isModified() else level
                for end, level in zip(ends, self.levels, strict=True)
            )
        except ValueError:
            low, high = self.levels
        for end in ends:
            end.setModified(False)
        if (low, high) != self.levels and low < high and math.isfinite(high - low):
            self.levels = (low, high)
            self.automatic.setChecked(False)
            self.edited.emit()
        self._write()

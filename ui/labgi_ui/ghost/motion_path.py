"""The plots of a free path."""

import numpy as np
import pyqtgraph as pg
from numpy.typing import NDArray
from PyQt6.QtWidgets import QVBoxLayout, QWidget

from labgi_ui.theme import TONES
from labgi_ui.widgets.trace import Trace

GAP_SPACINGS = 20  # of the usual ones between rows, across which the path is not known


class PathPlots(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.angle, self.shift = (
            Trace("Angle (°)", ""),
            Trace("Its middle, down (blue) and right (px)", "Shot"),
        )
        self.angle.setToolTip("Anticlockwise, from where the object was first seen.")
        self.shift.setToolTip(
            "How far the middle of the object has moved down, and in the other colour to the right."
        )
        self._right = pg.PlotCurveItem(pen=TONES["warning"], connect="finite")
        self.shift.plot.addItem(self._right)
        self._marks = [pg.InfiniteLine(pen=TONES["plain"]) for _ in range(2)]
        column = QVBoxLayout(self)
        column.setContentsMargins(0, 0, 0, 0)
        column.setSpacing(0)
        for trace, mark in zip((self.angle, self.shift), self._marks, strict=True):
            trace.plot.addItem(mark, ignoreBounds=True)
            column.addWidget(trace)

    def set_rows(self, rows: NDArray[np.float64]) -> None:
        """As `PathHistory` keeps them."""
        spacings = np.diff(rows[:, 0])
        gaps = np.flatnonzero(spacings > GAP_SPACINGS * np.quantile([1, *spacings], 0.75))
        shots, degrees, down, right = np.insert(rows, gaps + 1, np.nan, 0).T
        self.angle.set_data(shots, degrees)
        self.shift.set_data(np.tile(shots, 2), np.concatenate([down, right]))  # so that the axes cover both
        self.shift.curve.setData(shots, down)
        self._right.setData(shots, right)
        for mark in self._marks:
            mark.hide()

    def mark(self, shot: int) -> None:
        """Show which shot is drawn."""
        for mark in self._marks:
            mark.setValue(shot)
            mark.show()

"""The state of a series that is on show, the points that the user picks, and their curves over time."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyqtgraph as pg
from PyQt6.QtCore import QSignalBlocker, Qt, pyqtSignal
from PyQt6.QtWidgets import QSlider, QWidget

from labgi.files.figures import Plot
from labgi.fringes.reports import Point, point_name, time_axis
from labgi.fringes.series import PhaseSeries
from labgi_models.fringe.unwrapping import Map
from labgi_ui.widgets.image_view import ImageView
from labgi_ui.widgets.rows import button, row
from labgi_ui.widgets.text import plain_tip
from labgi_ui.widgets.trace import Trace

_COLOURS = ("#ff7f7f", "#7fd4ff", "#ffb347", "#d9a0ff", "#ffffff", "#9be58a")


class SeriesBar(QWidget):
    """`curves` is a plot for the page to place. The points are crosses on `view`."""

    points_changed = pyqtSignal()

    def __init__(self, view: ImageView) -> None:
        super().__init__()
        self._view = view
        self._crosses: list[Any] = []
        self._lines: list[Any] = []
        self._times, self._x_label = np.zeros(1), "State"
        self._plot: Plot | None = None
        self.state = QSlider(Qt.Orientation.Horizontal)
        self.state.setToolTip(plain_tip("The state of the series that the maps show."))
        self.curves = Trace("Over time, at the crosses", "State")
        self._now = pg.InfiniteLine(pen=pg.mkPen("#888888", style=Qt.PenStyle.DashLine))
        self.curves.plot.addItem(self._now)
        self.state.valueChanged.connect(lambda state: self._now.setValue(self._times[state]))
        self.add_button = button(
            "Add a point", "Add a cross to the map. Drag it to where you want a curve.", self._add
        )
        remove = button("Remove a point", "Remove the cross that was added last.", self._remove)
        layout = row("State", self.state, self.add_button, remove)
        layout.setStretchFactor(self.state, 100)
        self.setLayout(layout)
        self.show_series(None)

    @property
    def points(self) -> tuple[Point, ...]:
        """Each cross's (row, column), kept within the map."""
        rows, columns = (1, 1) if self._view.values is None else self._view.values.shape
        places = ((math.floor(each.pos().y()), math.floor(each.pos().x())) for each in self._crosses)
        return tuple((min(max(row, 0), rows - 1), min(max(column, 0), columns - 1)) for row, column in places)

    def show_series(self, series: PhaseSeries | None) -> None:
        """Go to its last state, unless it is as long as the one before. With None, go away."""
        for each in (self, self.curves, *self._crosses):
            each.setVisible(series is not None)
        if series is None:
            self._times = np.zeros(1)
            return
        is_new, (self._times, self._x_label) = len(series) != len(self._times), time_axis(series)
        self.curves.set_x_label(self._x_label)
        with QSignalBlocker(self.state):
            self.state.setRange(0, len(series) - 1)
            self.state.setValue(len(series) - 1 if is_new else self.state.value())
        self._now.setValue(self._times[self.state.value()])

    def add_point(self, point: Point) -> None:
        colour = _COLOURS[len(self._crosses) % len(_COLOURS)]
        cross = pg.TargetItem((point[1] + 0.5, point[0] + 0.5), pen=pg.mkPen(colour, width=2))
        cross.sigPositionChangeFinished.connect(self.points_changed)
        self._view.box.addItem(cross)
        self._crosses.append(cross)
        self._lines.append(pg.PlotCurveItem(pen=colour, connect="finite"))
        self.curves.plot.addItem(self._lines[-1])
        self.points_changed.emit()

    def show_curves(self, curves: Mapping[Point, Map], unit: str) -> None:
        self.curves.title.setText(f"Over time, at the crosses ({unit})")
        named = {point_name(point): (self._times, values) for point, values in curves.items()}
        self._plot = Plot(named, self._x_label, f"Value ({unit})", "Over time")
        # The trace's own curve only sets the axes, which must cover every line.
        self.curves.set_data(np.tile(self._times, len(curves)), np.concatenate(list(curves.values())))
        self.curves.clear()
        for line, point in zip(self._lines, self.points, strict=True):
            line.setData(self._times, curves.get(point, np.full(len(self._times), np.nan)))

    def figure(self) -> list[Plot]:
        """The curves for a figure, if they are on show."""
        return [self._plot] if self._plot is not None and self.isVisible() else []

    def _add(self) -> None:
        if self._view.values is not None:
            rows, columns = self._view.values.shape
            self.add_point((rows // 2, columns * (1 + len(self._crosses) % 7) // 8))

    def _remove(self) -> None:
        if len(self._crosses) > 1:
            self._view.box.removeItem(self._crosses.pop())
            self.curves.plot.removeItem(self._lines.pop())
            self.points_changed.emit()

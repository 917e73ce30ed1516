"""A line plot that is cheap enough to redraw live."""

import html
from typing import Any

import numpy as np
import pyqtgraph as pg
from numpy.typing import NDArray
from PyQt6.QtWidgets import QSizePolicy, QVBoxLayout, QWidget

from labgi_ui.theme import ACCENT
from labgi_ui.widgets.text import Text


class Trace(QWidget):
    """One curve; add more to `plot`. The axes are costly to redraw, so they move only when they must."""

    def __init__(self, title: str, x_label: str) -> None:
        super().__init__()
        self.title = Text(title, bold=True)
        self.plot = pg.PlotWidget(enableMenu=False)
        self.plot.setMinimumSize(80, 60)
        self.plot.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)
        self.set_x_label(x_label)
        self.plot.setMouseEnabled(False, False)
        self.plot.hideButtons()
        self.plot.disableAutoRange()
        for side in ("left", "bottom"):
            self.plot.getAxis(side).enableAutoSIPrefix(False)
            self.plot.getAxis(side).setStyle(maxTickLevel=1, maxTextLevel=0)
        self.curve = pg.PlotCurveItem(pen=ACCENT, connect="finite")
        self.plot.addItem(self.curve)
        self._ranges = {"xRange": (0.0, 0.0), "yRange": (0.0, 0.0)}
        column = QVBoxLayout(self)
        column.setContentsMargins(2, 2, 2, 2)
        column.setSpacing(2)
        column.addWidget(self.title)
        column.addWidget(self.plot, stretch=1)

    def set_data(self, x: NDArray[Any], y: NDArray[Any]) -> None:
        """NaN in `y` breaks the line."""
        self.curve.setData(x, y)
        self._cover("xRange", x, margin=0.01)
        self._cover("yRange", y, margin=0.25)

    def set_x_label(self, text: str) -> None:
        if self.plot.getAxis("bottom").labelText != (markup := html.escape(text)):
            self.plot.setLabel("bottom", markup)

    def clear(self) -> None:
        self.curve.clear()

    def _cover(self, axis: str, values: NDArray[Any], margin: float) -> None:
        finite = values[np.isfinite(values)]
        if not finite.size:
            return
        low, high = float(finite.min()), float(finite.max())
        span = high - low or abs(high) or 1.0
        shown_low, shown_high = self._ranges[axis]
        if low < shown_low or high > shown_high or shown_high - shown_low > 3 * span:
            self._ranges[axis] = (low - margin * span, high + margin * span)
            self.plot.setRange(**{axis: self._ranges[axis]}, padding=0)


class Histogram(Trace):
    """On a log scale, where thermal light falls in a straight line and clipping is a spike at the right."""

    def __init__(self, title: str, x_label: str) -> None:
        super().__init__(title, x_label)
        self.setToolTip("The share of the readings at each level, on a log scale.")
        self.plot.getAxis("left").setTicks([[(-n, f"{100 / 10**n:g} %") for n in range(6)]])
        self.bars = pg.BarGraphItem(x0=[], x1=[], y0=0, y1=[], pen=pg.mkPen(None), brush=ACCENT)
        self.plot.addItem(self.bars)

    def set_bins(self, edges: NDArray[Any], fractions: NDArray[Any]) -> None:
        """An empty bin gets no bar."""
        filled = fractions > 0
        heights = np.log10(fractions[filled])
        floor = np.floor(heights.min(initial=-1) - 0.3)
        self.bars.setOpts(x0=edges[:-1][filled], x1=edges[1:][filled], y0=floor, y1=heights)
        self._cover("xRange", edges, margin=0.01)
        self._cover("yRange", np.array([floor, 0]), margin=0.05)

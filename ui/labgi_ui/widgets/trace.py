"""A line plot that is cheap enough to redraw live."""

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
        self.plot.setLabel("bottom", x_label)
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

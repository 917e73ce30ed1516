"""An image with a title, a colour bar, levels and a pixel read-out."""

import math
from functools import partial
from typing import Any

import numpy as np
import pyqtgraph as pg
from numpy.typing import NDArray
from PyQt6.QtCore import QPoint, QPointF, Qt
from PyQt6.QtWidgets import QMenu, QSizePolicy, QVBoxLayout, QWidget

from labgi_ui.theme import Tone
from labgi_ui.widgets.colour_bar import COLOUR_MAPS, ColourBar, colour_map
from labgi_ui.widgets.text import Text

_LEVEL_SAMPLES = 256  # a side; enough to set levels, and quick on a 4096 × 4096 image


class ImageView(QWidget):
    """Add regions and markers to `box`, where x is the column and y the row, from the top left corner."""

    def __init__(self, title: str, colours: str = "grey", unit: str = "") -> None:
        super().__init__()
        self.values: NDArray[Any] | None = None
        self.unit = unit
        self._natural_levels = (0.0, 1.0)
        self._pointer: QPointF | None = None
        self.title, self.readout = Text(title, bold=True), Text()
        self._caption = ""
        self.box = pg.ViewBox(lockAspect=True, invertY=True, enableMenu=False, defaultPadding=0.0)
        self.box.disableAutoRange()
        self.item = pg.ImageItem(axisOrder="row-major")
        self.box.addItem(self.item)
        self.box.sigResized.connect(self.fit)
        self.canvas = pg.GraphicsView()
        self.canvas.setCentralItem(self.box)
        self.canvas.setMinimumSize(60, 48)
        self.canvas.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)
        self.canvas.setContextMenuPolicy(Qt.ContextMenuPolicy.CustomContextMenu)
        self.canvas.customContextMenuRequested.connect(self._open_menu)
        self.canvas.scene().sigMouseMoved.connect(self._point_at)
        self.notice = Text(wrap=True, bold=True)
        self.notice.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.notice.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)
        self.notice.hide()
        self.notice.setAutoFillBackground(True)
        QVBoxLayout(self.canvas).addWidget(self.notice, alignment=Qt.AlignmentFlag.AlignVCenter)
        self.notice.setMargin(4)
        self.bar = ColourBar()
        self.bar.edited.connect(self._apply_levels)
        self.column = column = QVBoxLayout(self)
        column.setContentsMargins(2, 2, 2, 2)
        column.setSpacing(2)
        for widget in (self.title, self.canvas, self.bar, self.readout):
            column.addWidget(widget, stretch=widget is self.canvas)
        self.set_colours(colours)

    def set_image(self, values: NDArray[Any], levels: tuple[float, float] | None = None) -> None:
        """Show (H, W) or colours (H, W, 3), uncopied. NaN is drawn clear. Levels default to its range."""
        resized = self.values is None or self.values.shape != values.shape
        self.values = values
        self._natural_levels = levels or range_of(values)
        self.bar.follow(*self._natural_levels)
        self.item.setImage(values, levels=self.bar.levels, autoDownsample=values.size > 1 << 20)
        if resized:
            self.fit()
        self.read_pixel()

    def clear(self, notice: str = "", tone: Tone = "plain") -> None:
        """Show no image, and say why."""
        self.values = None
        self.item.clear()
        self.set_caption("")
        self.set_notice(notice, tone)

    def set_notice(self, text: str, tone: Tone = "plain") -> None:
        """Write over the image; an empty text removes the notice."""
        self.notice.say(text, tone)
        self.notice.setVisible(bool(text))

    def set_caption(self, text: str) -> None:
        """The line under the image, wherever the pointer is not reading a pixel."""
        self._caption = text
        self.read_pixel()

    def set_colours(self, name: str) -> None:
        self.colours = name
        colours = colour_map(name)
        self.item.setLookupTable(colours.getLookupTable(nPts=256))
        self.bar.set_colours(colours)

    def fit(self) -> None:
        if self.values is not None:
            rows, columns = self.values.shape[:2]
            self.box.setRange(xRange=(0, columns), yRange=(0, rows), padding=0)

    def leaveEvent(self, event: object) -> None:
        self._pointer = None
        self.read_pixel()

    def _apply_levels(self) -> None:
        self.bar.follow(*self._natural_levels)
        self.item.setLevels(self.bar.levels)

    def _point_at(self, position: QPointF) -> None:
        self._pointer = self.box.mapSceneToView(position)
        self.read_pixel()

    @property
    def pointed_pixel(self) -> tuple[int, int] | None:
        """The row and column under the pointer."""
        if self._pointer is None or self.values is None:
            return None
        row, column = math.floor(self._pointer.y()), math.floor(self._pointer.x())
        return (
            (row, column) if 0 <= row < self.values.shape[0] and 0 <= column < self.values.shape[1] else None
        )

    def read_pixel(self) -> None:
        text = self._caption
        if (pixel := self.pointed_pixel) is not None and self.values is not None:
            value = ", ".join(f"{float(each):.5g}" for each in np.atleast_1d(self.values[pixel]))
            text = f"row {pixel[0]}, column {pixel[1]}: {value} {self.unit}"
        self.readout.setText(text.strip())

    def _open_menu(self, position: QPoint) -> None:
        menu = QMenu(self)
        menu.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        menu.addAction("Fit to view", self.fit)
        menu.addSection("Colour map")
        for name in COLOUR_MAPS:
            if action := menu.addAction(name, partial(self.set_colours, name)):
                action.setCheckable(True)
                action.setChecked(name == self.colours)
        menu.popup(self.canvas.mapToGlobal(position))


def range_of(values: NDArray[Any]) -> tuple[float, float]:
    """The least and the greatest of a sample of (H, W, ...)."""
    step = math.ceil(max(values.shape[:2]) / _LEVEL_SAMPLES)
    sample = values[::step, ::step]
    finite = sample[np.isfinite(sample)]
    return (float(finite.min()), float(finite.max())) if finite.size else (0.0, 1.0)

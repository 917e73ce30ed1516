"""An image with a title, a colour bar, a scale bar, a pixel read-out and tools that measure it."""

import math
from functools import partial
from typing import Any

import numpy as np
import pyqtgraph as pg
from numpy.typing import NDArray
from PyQt6.QtCore import QPoint, QPointF, Qt
from PyQt6.QtGui import QAction
from PyQt6.QtWidgets import QHBoxLayout, QMenu, QSizePolicy, QToolButton, QVBoxLayout, QWidget

from labgi.files.figures import RELATIVE, Picture, Plot
from labgi_ui.theme import Tone, icon
from labgi_ui.widgets.colour_bar import COLOUR_MAPS, ColourBar, colour_map
from labgi_ui.widgets.measuring import MeasuringStrip
from labgi_ui.widgets.scale_bar import ScaleBar
from labgi_ui.widgets.text import Text, plain_tip

_LEVEL_SAMPLES = 256  # a side; enough to set levels, and quick on a 4096 × 4096 image


class ImageView(QWidget):
    """Add regions and markers to `box`, where x is the column and y the row, from the top left corner.

    `tools` shows the buttons for the line and the rectangle, which every image has in its menu.
    """

    def __init__(
        self,
        title: str,
        colours: str = "grey",
        unit: str = "",
        *,
        tools: bool = False,
        relative: bool = False,
    ) -> None:
        super().__init__()
        self.values: NDArray[Any] | None = None
        self.unit = unit
        self.pixel_size_um: float | None = None
        self._strip: MeasuringStrip | None = None
        self._natural_levels = (0.0, 1.0)
        self._pointer: QPointF | None = None
        self.title, self.readout = Text(title, bold=True), Text()
        self._caption = ""
        self.box = pg.ViewBox(lockAspect=True, invertY=True, enableMenu=False, defaultPadding=0.0)
        self.box.disableAutoRange()
        self.item = pg.ImageItem(axisOrder="row-major")
        self.box.addItem(self.item)
        self.box.sigResized.connect(self.fit)
        self.scale_bar = ScaleBar(self.box)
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
        self.bar = ColourBar(relative)
        self.bar.edited.connect(self._apply_levels)
        self.column = column = QVBoxLayout(self)
        column.setContentsMargins(2, 2, 2, 2)
        column.setSpacing(2)
        heading = QHBoxLayout()
        heading.addWidget(self.title, stretch=1)
        self.line_tool, self.region_tool = QAction("Line profile", self), QAction("Region", self)
        for action, name, tip in (
            (self.line_tool, "line", "Drag a line over the image, to measure widths, edges and visibility."),
            (self.region_tool, "region", "Drag a rectangle over the image, for its mean and its noise."),
        ):
            action.setIcon(icon(name))
            action.setToolTip(plain_tip(tip))
            action.setCheckable(True)
            action.toggled.connect(self._use_tools)
            if tools:
                button = QToolButton()
                button.setDefaultAction(action)
                button.setToolButtonStyle(Qt.ToolButtonStyle.ToolButtonTextBesideIcon)
                button.setAutoRaise(True)
                heading.addWidget(button)
        column.addLayout(heading)
        for widget in (self.canvas, self.bar, self.readout):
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
            self.scale_bar.suit(values.shape, self.pixel_size_um)
        self._measure()
        self.read_pixel()

    def set_pixel_size(self, size_um: float | None) -> None:
        """The width of one of this image's pixels on the object."""
        if size_um != self.pixel_size_um:
            self.pixel_size_um = size_um
            self.scale_bar.suit((0, 0) if self.values is None else self.values.shape, size_um)
            self._measure()

    @property
    def strip(self) -> MeasuringStrip:
        """Built on first use, since its plot is slow to build."""
        if self._strip is None:
            self._strip = MeasuringStrip(self.box)
            self.column.addWidget(self._strip)
            self._measure()
        return self._strip

    def figure(self) -> list[Picture | Plot]:
        """The image as it is on the screen, and its profile."""
        if self.values is None:
            return []
        scale, strip = self.bar.scale, self._strip
        label = RELATIVE if self.bar.relative else f"Value ({self.unit or 'arbitrary units'})"
        picture = Picture(
            self.values / scale,
            self.title.text(),
            label,
            colour_map(self.colours).getLookupTable(nPts=256, alpha=False, mode="float"),
            (self.bar.levels[0] / scale, self.bar.levels[1] / scale),
            self.pixel_size_um,
            strip.ends if strip else None,
            strip.region if strip else None,
        )
        return [picture, *(strip.plot(label) if strip else ())]

    def clear(self, notice: str = "", tone: Tone = "plain") -> None:
        """Show no image, and say why."""
        self.values = None
        self.item.clear()
        self.bar.clear()
        self.scale_bar.suit((0, 0), None)
        self._measure()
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
        self._measure()

    def _use_tools(self) -> None:
        self.strip.use(self.line_tool.isChecked(), self.region_tool.isChecked())

    def _measure(self) -> None:
        if self._strip is not None:
            self._strip.set_image(self.values, self.bar.scale, self.pixel_size_um)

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
            digits = 3 if self.bar.relative else 5
            value = ", ".join(
                f"{float(each) / self.bar.scale:.{digits}g}" for each in np.atleast_1d(self.values[pixel])
            )
            text = f"row {pixel[0]}, column {pixel[1]}: {value} {self.unit}"
        self.readout.setText(text.strip())

    def _open_menu(self, position: QPoint) -> None:
        menu = QMenu(self)
        menu.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        menu.addAction("Fit to view", self.fit)
        menu.addActions([self.line_tool, self.region_tool])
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

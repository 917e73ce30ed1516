"""An input and its result side by side, with one zoom, an overlay and a line profile."""

import math
from typing import Any

import numpy as np
import pyqtgraph as pg
from numpy.typing import NDArray
from PyQt6.QtCore import QSignalBlocker, Qt
from PyQt6.QtWidgets import QSplitter
from scipy import ndimage
from skimage.draw import polygon2mask

from labgi.fringes.reports import Line
from labgi_ui.context import Context
from labgi_ui.widgets.image_view import ImageView
from labgi_ui.widgets.trace import Trace

_LINE_PEN = pg.mkPen("#ffd23f", width=2)
_LINES_RGBA = (255, 60, 60, 255)
MASK_PEN = pg.mkPen("#3fd2ff", width=2)

Corners = tuple[tuple[float, float], ...]  # of a polygon, as (row, column)


def polygon_mask(corners: Corners | None, shape: tuple[int, ...]) -> NDArray[np.bool_] | None:
    """True inside the polygon, if there is one."""
    return None if corners is None else np.asarray(polygon2mask(shape, corners))


class MaskOutline(pg.PolyLineROI):  # type: ignore[misc]
    """A polygon on a view, which the user drags round the object."""

    def __init__(self, view: ImageView) -> None:
        super().__init__([], closed=True, pen=MASK_PEN)
        self._view, self._is_on = view, False
        view.box.addItem(self)
        self.hide()

    def switch(self, on: bool) -> None:
        """Start again from an octagon, or go away."""
        rows, columns = (256, 256) if self._view.values is None else self._view.values.shape
        angles = np.linspace(0, 2 * np.pi, 8, endpoint=False)
        with QSignalBlocker(self):
            self.setPos((0, 0))
            self.setPoints(
                [(columns * (0.5 + 0.4 * np.cos(a)), rows * (0.5 + 0.4 * np.sin(a))) for a in angles]
            )
        self._is_on = on
        self.setVisible(on)

    @property
    def corners(self) -> Corners | None:
        points = [self.mapToParent(handle.pos()) for handle in self.getHandles()]
        # A pixel's centre is half a pixel from its corner.
        return tuple((p.y() - 0.5, p.x() - 0.5) for p in points) if self._is_on and len(points) > 2 else None


class ImagePair(QSplitter):
    """Two views. The right one can carry `lines`, and a `tint` of the given colour over doubtful areas."""

    def __init__(
        self, titles: tuple[str, str], colours: str, tint_rgba: tuple[int, int, int, int], context: Context
    ) -> None:
        super().__init__(Qt.Orientation.Vertical)
        self.left, self.right = ImageView(titles[0]), ImageView(titles[1], colours)
        self.profile = Trace("Along the yellow line", "Distance (px)")
        self.tint, self.lines = pg.ImageItem(axisOrder="row-major"), pg.ImageItem(axisOrder="row-major")
        for item, rgba in ((self.tint, tint_rgba), (self.lines, _LINES_RGBA)):
            item.setLookupTable(np.array([(0, 0, 0, 0), rgba], np.uint8))
            self.right.box.addItem(item)
        self.line = pg.LineSegmentROI([(0, 0), (1, 0)], pen=_LINE_PEN)
        self.line.sigRegionChanged.connect(self._draw_profile)
        self.right.box.addItem(self.line)
        self.line.hide()
        self._shape: tuple[int, ...] = ()
        self._following = False
        self.left.box.sigRangeChanged.connect(lambda: self._follow(self.left, self.right))
        self.right.box.sigRangeChanged.connect(lambda: self._follow(self.right, self.left))
        views = QSplitter()
        for view in (self.left, self.right):
            views.addWidget(view)
        self.addWidget(views)
        self.plots = QSplitter()
        self.plots.addWidget(self.profile)
        self.addWidget(self.plots)
        self.setSizes([400, 150])
        self._context = context
        context.pixel_size_changed.connect(self._use_pixel_size)

    @property
    def ends(self) -> Line | None:
        """Of the profile, as (row, column), within the picture."""
        if self.right.values is None:
            return None
        places = (self.line.mapToParent(handle.pos()) for handle in self.line.getHandles())
        # A pixel's centre is half a pixel from its corner.
        start, end = np.clip(
            [(each.y() - 0.5, each.x() - 0.5) for each in places], 0, np.subtract(self._shape, 1)
        )
        return (float(start[0]), float(start[1])), (float(end[0]), float(end[1]))

    def show_result(
        self,
        values: NDArray[Any],
        tint: NDArray[np.bool_] | None,
        levels: tuple[float, float] | None = None,
        lines: NDArray[np.bool_] | None = None,
    ) -> None:
        self.right.set_notice("")
        self.right.set_image(values, levels)
        for item, marked in ((self.tint, tint), (self.lines, lines)):
            item.setVisible(marked is not None and bool(marked.any()))
            if marked is not None and marked.any():
                # Thickened, or one-pixel lines would vanish when a large image is shrunk to the view.
                thick = ndimage.maximum_filter(marked.view(np.uint8), 1 + max(marked.shape) // 400)
                item.setImage(thick, levels=(0, 1))
        if values.shape != self._shape:
            self._shape = rows, columns = values.shape
            self.place_line((0.05 * columns, rows / 2), (0.95 * columns, rows / 2))
        self.line.show()
        self._draw_profile()

    def clear_result(self, notice: str = "") -> None:
        self.right.clear(notice)
        self.tint.hide()
        self.lines.hide()
        self.line.hide()
        self.profile.clear()

    def place_line(self, *ends: tuple[float, float]) -> None:
        """Put the profile's two ends at these (x, y)."""
        self.line.setPos((0, 0))
        for handle, end in zip(self.line.getHandles(), ends, strict=True):
            self.line.movePoint(handle, pg.Point(end))

    def _follow(self, moved: ImageView, other: ImageView) -> None:
        if not self._following and moved.values is not None:
            self._following = True
            other.box.setRange(moved.box.viewRect(), padding=0)
            self._following = False

    def _use_pixel_size(self) -> None:
        for view in (self.left, self.right):
            view.set_pixel_size(self._context.pixel_size_um)
        self.profile.set_x_label(f"Distance ({'mm' if self._context.pixel_size_um else 'px'})")
        self._draw_profile()

    def _draw_profile(self) -> None:
        if (values := self.right.values) is None or (ends := self.ends) is None:
            return
        length = math.dist(*ends)
        share = np.linspace(0, 1, min(int(length) + 2, 8192))
        where = [start + (end - start) * share for start, end in zip(*ends, strict=True)]
        scale = (self._context.pixel_size_um or 1000) / 1000
        self.profile.set_data(
            share * length * scale, ndimage.map_coordinates(values, where, order=1, mode="nearest")
        )

"""An input and its result side by side, with one zoom, an overlay and a line profile."""

from typing import Any

import numpy as np
import pyqtgraph as pg
from numpy.typing import NDArray
from PyQt6.QtCore import QSignalBlocker, Qt
from PyQt6.QtWidgets import QSplitter, QWidget
from scipy import ndimage
from skimage.draw import polygon2mask

from labgi.fringes.reports import Line
from labgi_ui.context import Context
from labgi_ui.widgets.image_view import ImageView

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
        self.tint, self.lines = pg.ImageItem(axisOrder="row-major"), pg.ImageItem(axisOrder="row-major")
        for item, rgba in ((self.tint, tint_rgba), (self.lines, _LINES_RGBA)):
            item.setLookupTable(np.array([(0, 0, 0, 0), rgba], np.uint8))
            self.right.box.addItem(item)
        self._following = False
        self.left.box.sigRangeChanged.connect(lambda: self._follow(self.left, self.right))
        self.right.box.sigRangeChanged.connect(lambda: self._follow(self.right, self.left))
        views = QSplitter()
        for view in (self.left, self.right):
            views.addWidget(view)
        self.addWidget(views)
        self.plots = QSplitter()
        self.plots.addWidget(self.right.strip)
        self.right.line_tool.setChecked(True)
        self.addWidget(self.plots)
        self.setSizes([400, 130])
        self._context = context
        context.pixel_size_changed.connect(self._use_pixel_size)

    @property
    def ends(self) -> Line | None:
        """Of the profile, as (row, column), within the picture."""
        if self.right.values is None or (ends := self.right.strip.ends) is None:
            return None
        start, end = np.clip(ends, 0, np.subtract(self.right.values.shape, 1)).tolist()
        return None if start == end else ((start[0], start[1]), (end[0], end[1]))

    def add_plot(self, plot: QWidget) -> None:
        """Below the profile. Both then go beside the images, which would otherwise have no height left."""
        self.plots.addWidget(plot)
        self.plots.setOrientation(Qt.Orientation.Vertical)
        self.setOrientation(Qt.Orientation.Horizontal)
        self.setSizes([640, 400])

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

    def clear_result(self, notice: str = "") -> None:
        self.right.clear(notice)
        self.tint.hide()
        self.lines.hide()

    def _follow(self, moved: ImageView, other: ImageView) -> None:
        if not self._following and moved.values is not None:
            self._following = True
            other.box.setRange(moved.box.viewRect(), padding=0)
            self._following = False

    def _use_pixel_size(self) -> None:
        for view in (self.left, self.right):
            view.set_pixel_size(self._context.pixel_size_um)

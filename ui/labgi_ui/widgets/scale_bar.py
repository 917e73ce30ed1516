"""The scale bar in the corner of an image."""

from typing import Any

import pyqtgraph as pg
from PyQt6.QtCore import QRectF, Qt
from PyQt6.QtGui import QColor, QPainter

from labgi.data.measuring import scale_bar

_MARGIN, _PADDING, _HEIGHT = 6, 5, 28  # on the screen


class ScaleBar(pg.GraphicsObject):  # type: ignore[misc]
    """Keeps a round length, and stays in the corner of what is visible of the image."""

    def __init__(self, box: pg.ViewBox) -> None:
        super().__init__(box)
        self.text, self.length = "", 0.0  # on the screen
        self._box, self._area = box, QRectF()
        self._image, self._pixel_size_um = QRectF(), None
        self.setZValue(10)
        box.sigTransformChanged.connect(self._place)

    def suit(self, shape: tuple[int, ...], pixel_size_um: Any) -> None:
        """To an image of these rows and columns. With none, it is not drawn."""
        self._image, self._pixel_size_um = QRectF(0, 0, shape[1], shape[0]), pixel_size_um
        self._place()

    def boundingRect(self) -> QRectF:
        return self._area

    def paint(self, painter: QPainter, *_: object) -> None:
        painter.fillRect(self._area, QColor(0, 0, 0, 200))
        left = self._area.center().x() - self.length / 2
        painter.fillRect(QRectF(left, self._area.bottom() - _PADDING - 3, self.length, 3), QColor("white"))
        painter.setPen(QColor("white"))
        painter.drawText(self._area.adjusted(0, 2, 0, 0), Qt.AlignmentFlag.AlignHCenter, self.text)

    def _place(self) -> None:
        visible = self._image.intersected(self._box.viewRect())
        on_screen = self._box.childGroup.transform().mapRect(visible)
        self.prepareGeometryChange()
        self.setVisible(min(on_screen.width(), on_screen.height()) > 4 * _HEIGHT)
        if self.isVisible():
            length_px, self.text = scale_bar(visible.width(), self._pixel_size_um)
            self.length = length_px * on_screen.width() / visible.width()
            width = max(self.length, 8 * len(self.text)) + 2 * _PADDING
            self._area = QRectF(-width, -_HEIGHT, width, _HEIGHT)
            self._area.translate(on_screen.right() - _MARGIN, on_screen.bottom() - _MARGIN)

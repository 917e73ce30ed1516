"""A rectangle on an image that the user drags, in whole pixels."""

from PyQt6.QtCore import QRectF, pyqtSignal
from PyQt6.QtWidgets import QCheckBox

from labgi.data.calibration import Region
from labgi_ui.widgets.image_view import ImageView
from labgi_ui.widgets.measuring import rectangle, region_of
from labgi_ui.widgets.text import plain_tip


class RegionBox(QCheckBox):
    """The check box switches the rectangle on. `chosen` gives a `Region`, or None for the whole frame."""

    chosen = pyqtSignal(object)

    def __init__(self, text: str, tip: str, colour: str) -> None:
        super().__init__(text)
        self.setToolTip(plain_tip(tip))
        self.setStyleSheet(f"QCheckBox:checked {{ color: {colour}; }}")
        self.roi = rectangle(colour)
        self.roi.hide()
        self.roi.sigRegionChangeFinished.connect(self._dragged)
        self.clicked.connect(self._switched)
        self._view: ImageView | None = None
        self._shape: tuple[int, ...] = (0, 0)
        self._shown: object = None

    def show_region(self, region: Region | None, view: ImageView, shape: tuple[int, ...]) -> None:
        """Does nothing while the region stays the same, so a drag in progress is left alone."""
        if view is not self._view:
            if self._view is not None:
                self._view.box.removeItem(self.roi)
            self._view = view
            view.box.addItem(self.roi, ignoreBounds=True)
        if (region, shape) == self._shown:
            return
        self._shown, self._shape = (region, shape), shape
        self.setChecked(region is not None)
        self.roi.setVisible(region is not None)
        self.roi.maxBounds = QRectF(0, 0, shape[1], shape[0])
        if region is not None:
            self.roi.setPos((region.left, region.top), finish=False)
            self.roi.setSize((region.width, region.height), finish=False)

    def _switched(self, on: bool) -> None:
        rows, columns = self._shape
        self._choose(
            Region(rows // 8, columns // 8, rows - rows // 4, columns - columns // 4) if on else None
        )

    def _dragged(self) -> None:
        self._choose(region_of(self.roi, self._shape))

    def _choose(self, region: Region | None) -> None:
        self._shown = None  # so that it is put back if the choice is refused
        self.chosen.emit(region)

"""A line and a rectangle that the user drags over an image, and what they measure."""

import math
from dataclasses import astuple, replace
from typing import Any

import pyqtgraph as pg
from numpy.typing import NDArray
from PyQt6.QtCore import QPointF, QRectF
from PyQt6.QtWidgets import QGridLayout, QVBoxLayout, QWidget

from labgi.data.calibration import Region
from labgi.data.measuring import Profile, length_text, line_profile, region_statistics
from labgi.files.figures import Plot
from labgi_ui.theme import TONES
from labgi_ui.widgets.rows import counter, row
from labgi_ui.widgets.text import Readings, Text, number_text
from labgi_ui.widgets.trace import Trace

Ends = tuple[tuple[float, float], tuple[float, float]]

_LINE_TIPS = {
    "Width": "The full width at half maximum. Of several bars or slits, the median.",
    "Edge": "The distance over which an edge rises from 10 % to 90 %: the image's resolution.",
    "Period": "The mean distance from one peak to the next.",
    "Visibility": "(max − min) / (max + min), from the peaks and the dips between them. 1 is fully resolved.",
}


def rectangle(colour: str) -> pg.ROI:
    """A rectangle that moves and stretches by whole pixels."""
    roi = pg.ROI((0, 0), pen=pg.mkPen(colour, width=2), handlePen=colour, snapSize=1, rotatable=False)
    roi.translateSnap = roi.scaleSnap = True
    roi.handleSize = 8
    roi.addScaleHandle((1, 1), (0, 0))
    roi.addScaleHandle((0, 0), (1, 1))
    return roi


def region_of(roi: pg.ROI, shape: tuple[int, ...]) -> Region:
    rows, columns = shape[:2]
    (left, top), (width, height) = (map(round, each) for each in (roi.pos(), roi.size()))
    top, left = min(max(top, 0), rows - 1), min(max(left, 0), columns - 1)
    return Region(top, left, max(1, min(height, rows - top)), max(1, min(width, columns - left)))


class MeasuringStrip(QWidget):
    """Sits under an image, and shows only while its line or its rectangle is in use."""

    def __init__(self, box: pg.ViewBox) -> None:
        super().__init__()
        self.profile: Profile | None = None
        self._values: NDArray[Any] | None = None
        self._shape: tuple[int, ...] = ()
        self._scale, self._pixel_size_um = 1.0, None
        self._has_line = self._has_region = False
        colour = TONES["warning"]
        self.line = pg.LineSegmentROI([(0, 0), (1, 0)], pen=pg.mkPen(colour, width=2), handlePen=colour)
        self.rectangle = rectangle(TONES["good"])
        for roi in (self.line, self.rectangle):
            box.addItem(roi, ignoreBounds=True)
            roi.sigRegionChanged.connect(self._measure)
        self.trace = Trace("", "")
        self.trace.title.hide()
        self.trace.setMinimumHeight(8 * self.fontMetrics().height())
        self.trace.curve.setPen(colour)
        self.thickness = counter(
            1, 999, "The pixels across the line that are averaged. More lowers the noise."
        )
        self.thickness.setSuffix(" px")
        self.thickness.valueChanged.connect(self._measure)
        self.line_readings, self.statistics = Readings(_LINE_TIPS), Text(wrap=True)
        self.statistics.setToolTip("Of the pixels in the rectangle, in the colour bar's unit.")
        self._beside = QWidget()
        beside = QVBoxLayout(self._beside)
        beside.setContentsMargins(0, 0, 0, 0)
        beside.addWidget(self.line_readings)
        beside.addLayout(row("Thickness", self.thickness))
        beside.addStretch()
        self._beside.setMinimumWidth(20 * self.fontMetrics().horizontalAdvance("0"))
        strip = QGridLayout(self)
        strip.setContentsMargins(0, 4, 0, 0)
        strip.addWidget(self.trace, 0, 0)
        strip.addWidget(self._beside, 0, 1)
        strip.addWidget(self.statistics, 1, 0, 1, 2)
        strip.setColumnStretch(0, 1)
        self.use(line=False, region=False)

    def use(self, line: bool, region: bool) -> None:
        self._has_line, self._has_region = line, region
        for widget, is_shown in ((self.trace, line), (self._beside, line), (self.statistics, region)):
            widget.setVisible(is_shown)
        self.setVisible(line or region)
        self._measure()

    def set_image(self, values: NDArray[Any] | None, scale: float, pixel_size_um: Any) -> None:
        """`scale` is the value that reads as 1. Colours are measured by their mean."""
        self._values, self._scale, self._pixel_size_um = values, scale, pixel_size_um
        if values is not None and values.shape[:2] != self._shape:
            rows, columns = self._shape = values.shape[:2]
            self.rectangle.maxBounds = QRectF(0, 0, columns, rows)
            self.rectangle.setPos((columns * 3 // 8, rows * 3 // 8))
            self.rectangle.setSize((max(1, columns // 4), max(1, rows // 4)))
            self.ends = (((rows - 1) // 2, 0.1 * columns - 0.5), ((rows - 1) // 2, 0.9 * columns - 0.5))
        self._measure()

    @property
    def ends(self) -> Ends | None:
        """Of the line, each as (row, column) from the middle of the first pixel."""
        start, end = (self.line.mapToParent(point) for point in self.line.listPoints())
        return (
            ((start.y() - 0.5, start.x() - 0.5), (end.y() - 0.5, end.x() - 0.5)) if self._has_line else None
        )

    @ends.setter
    def ends(self, ends: Ends) -> None:
        for handle, (down, across) in zip(self.line.getHandles(), ends, strict=True):
            self.line.movePoint(handle, QPointF(across + 0.5, down + 0.5))

    @property
    def region(self) -> Region | None:
        return region_of(self.rectangle, self._shape) if self._has_region and self._shape else None

    def plot(self, y_label: str) -> list[Plot]:
        """The profile for a figure, if there is one."""
        if (profile := self.profile) is None:
            return []
        return [
            Plot({"": (profile.distance, profile.values)}, f"Distance ({profile.unit})", y_label, "Profile")
        ]

    def _measure(self) -> None:
        values, ends, region = self._values, self.ends, self.region
        self.line.setVisible(values is not None and ends is not None)
        self.rectangle.setVisible(values is not None and region is not None)
        self.profile = None
        if values is None or not (ends or region):
            for part in (self.trace, self.line_readings, self.statistics):
                part.clear()
            return
        image, scale = values if values.ndim == 2 else values.mean(2), self._scale
        if ends is not None and 0 < math.dist(*ends) < 4 * sum(image.shape):
            profile = line_profile(image, *ends, self.thickness.value(), self._pixel_size_um)
            self._show_profile(replace(profile, values=profile.values / scale))
        if region is not None:
            found = region_statistics(image, region, self._pixel_size_um)
            mean, std, least, greatest = (number_text(each / scale) for each in astuple(found)[:4])
            sides = (
                length_text(n * (self._pixel_size_um or 1), found.unit) for n in (region.width, region.height)
            )
            self.statistics.say(
                f"Mean {mean}, deviation {std}, from {least} to {greatest}, in {' × '.join(sides)}", "good"
            )

    def _show_profile(self, profile: Profile) -> None:
        self.profile = profile
        self.trace.set_x_label(f"Distance ({profile.unit})")
        self.trace.set_data(profile.distance, profile.values)
        self.trace.plot.setXRange(0, profile.distance[-1], padding=0.01)
        for name, length in (("Width", profile.width), ("Edge", profile.edge), ("Period", profile.period)):
            self.line_readings[name].say(length_text(length, profile.unit) if math.isfinite(length) else "–")
        self.line_readings["Visibility"].say(
            f"{profile.visibility:.2f}" if math.isfinite(profile.visibility) else "–"
        )

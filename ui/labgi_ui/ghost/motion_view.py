"""A moving object, as it blurs and as frame merging sharpens it, with its speed."""

import math
from collections import deque

import numpy as np
import pyqtgraph as pg
from PyQt6.QtWidgets import QGridLayout, QVBoxLayout

from labgi.live.motion import MotionReading, read_motion
from labgi.live.results import LiveImage
from labgi_models.motion.kinds import Rotation
from labgi_models.optics.warp import image_centre
from labgi_ui.context import Context
from labgi_ui.ghost.motion_controls import MotionControls
from labgi_ui.ghost.verdict import present, verdict
from labgi_ui.panel import Panel
from labgi_ui.theme import ACCENT, TONES
from labgi_ui.widgets.channel_view import ChannelView
from labgi_ui.widgets.text import Readings, Text
from labgi_ui.widgets.trace import Trace

_HISTORY = 2000
_TIPS = {
    "Speed": "At the newest shot, with one standard deviation. Positive is anticlockwise.",
    "Turns": "The same speed, in turns a minute.",
    "Centre": "Row and column of the axis of rotation, in pixels.",
    "Sharp for": "Without merging, an image blurs by a grain at the field's edge after this many shots: "
    "the paper's Eq. 7.",
}


class MotionView(Panel):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.verdict = Text(wrap=True, bold=True, scale=1.15)
        self.uncompensated, self.merged = ChannelView("Uncompensated"), ChannelView("Frames merged")
        self.marker = pg.TargetItem(size=14, pen=pg.mkPen(TONES["warning"], width=2))
        self.marker.setToolTip("The centre of rotation. Drag it to fix it.")
        self.marker.hide()
        self.marker.sigPositionChangeFinished.connect(self._dragged)
        self.uncompensated.box.addItem(self.marker, ignoreBounds=True)
        self.controls = MotionControls(context)
        self.readings = Readings(_TIPS)
        self.blur = Text(wrap=True)
        self.trace = Trace("Speed", "Time (s)")
        self._newest = pg.ScatterPlotItem(size=6, pen=None, brush=ACCENT)
        self.trace.plot.addItem(self._newest)
        self.history: deque[tuple[float, float]] = deque(maxlen=_HISTORY)
        self.reading: MotionReading | None = None
        self._read: LiveImage | None = None
        self.shown_image: LiveImage | None = None
        self._unit = ""
        side = QVBoxLayout()
        for widget in (self.controls, self.readings, self.blur):
            side.addWidget(widget)
        side.addStretch()
        grid = QGridLayout(self)
        grid.setContentsMargins(4, 4, 4, 0)
        grid.setSpacing(2)
        grid.addWidget(self.verdict, 0, 0, 1, 2)
        grid.addWidget(self.uncompensated, 1, 0)
        grid.addWidget(self.merged, 1, 1)
        grid.addLayout(side, 2, 0)
        grid.addWidget(self.trace, 2, 1)
        for row, stretch in ((1, 5), (2, 3)):
            grid.setRowStretch(row, stretch)
            grid.setColumnStretch(row - 1, 1)
        context.ticked.connect(self._follow)
        context.started.connect(self._begin)

    def refresh(self) -> None:
        image = self._read
        text, tone = verdict(self.context)
        if image is not None and image.reconstruction.has_signal and image.reconstruction.motion is None:
            notes = [each.text for each in image.reconstruction.notices if each.code == "no_motion"]
            text, tone = (
                (notes[0], "warning") if notes else ("Choose a motion below, to find and undo it.", "plain")
            )
        self.verdict.say(text, tone)
        if image is not self.shown_image:
            self.shown_image = image
            self._show_images(image)
            self._show_reading(image)

    def _begin(self) -> None:
        self.history.clear()
        if self.context.settings.options.motion != "none" and self.context.pipeline is not None:
            self.bring_forward()

    def _follow(self) -> None:
        """Keeps the history while another view is in front, but spares the worker the second image."""
        context = self.context
        wanted = self.isVisible() and context.settings.options.motion != "none"
        if wanted != context.settings.uncompensated and (wanted or context.running):
            context.change_settings(uncompensated=wanted)
        image = context.pipeline.image if context.pipeline else None
        if image is self._read:
            return
        self._read = image
        self.reading = read_motion(image, context.info.exposure_us) if image and context.info else None
        if self.reading is not None and self.reading.unit != self._unit:
            self._unit = self.reading.unit
            self.history.clear()
        if image is not None:
            self.history.append((image.span.time_s, self.reading.speed if self.reading else math.nan))

    def _show_images(self, image: LiveImage | None) -> None:
        if image is None:
            self.uncompensated.clear()
            self.merged.clear()
        elif image.reconstruction.motion is None:
            present(self.uncompensated, image.reconstruction, str(image.span))
            self.merged.clear("No motion to undo.")
        else:
            present(self.merged, image.reconstruction, str(image.span))
            if image.uncompensated is None:
                self.uncompensated.clear()
            else:
                present(self.uncompensated, image.uncompensated, f"{image.uncompensated.shots:,} shots")

    def _show_reading(self, image: LiveImage | None) -> None:
        self.readings.clear()
        self._mark_centre(image)
        times, speeds = np.array(self.history).reshape(-1, 2).T
        self.trace.set_data(times, speeds)
        self._newest.setData(pos=[self.history[-1]] if self.reading else [])
        self.trace.title.say(f"Speed ({self._unit})" if self._unit else "Speed")
        if (reading := self.reading) is None:
            self.blur.say("")
            return
        if reading.rpm is not None:
            self.readings["Turns"].say(f"{reading.rpm:.4g} rpm")
        error = f" ± {reading.error:.2g}" if reading.error else ""
        self.readings["Speed"].say(f"{reading.speed:.4g}{error} {reading.unit}")
        if math.isfinite(reading.sharp_shots):
            self.readings["Sharp for"].say(f"{reading.sharp_shots:,.0f} shots without merging")
        warning = (
            f"One exposure blurs by {reading.blur_grains:.1f} grains, which merging cannot undo. Shorten it."
        )
        self.blur.say(warning if reading.blur_grains > 1 else "", "warning")

    def _mark_centre(self, image: LiveImage | None) -> None:
        options = self.context.settings.options
        turning = options.motion == "rotation" or isinstance(options.motion, Rotation)
        self.marker.setVisible(image is not None and turning)
        if image is None or not turning:
            return
        found = image.reconstruction.motion if isinstance(image.reconstruction.motion, Rotation) else None
        middle = image_centre(image.reconstruction.values.shape[-2:])
        row, column = options.centre or (found.centre if found else None) or middle
        self.controls.marked = (row, column)
        if not self.marker.moving:
            self.marker.setPos(column + 0.5, row + 0.5)  # a centre counts from the middle of the first pixel
        if found is not None:
            error = f" ± {max(found.centre_error):.2g}" if any(found.centre_error) else ""
            self.readings["Centre"].say(f"row {row:.1f}, column {column:.1f}{error} px")

    def _dragged(self) -> None:
        position = self.marker.pos()
        self.controls.set_centre((position.y() - 0.5, position.x() - 0.5))

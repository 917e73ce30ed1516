"""A moving object, as it blurs and as frame merging sharpens it, with its path."""

import math
from collections import deque

import numpy as np
import pyqtgraph as pg
from numpy.typing import NDArray
from PyQt6.QtWidgets import QGridLayout, QVBoxLayout

from labgi.live.motion import MotionReading, PathHistory, read_motion
from labgi.live.results import LiveImage
from labgi_models.motion.kinds import Rotation, Trajectory
from labgi_models.optics.warp import image_centre
from labgi_ui.context import Context
from labgi_ui.ghost.motion_controls import MotionControls
from labgi_ui.ghost.motion_movie import MovieBar
from labgi_ui.ghost.motion_path import PathPlots
from labgi_ui.ghost.verdict import present, verdict
from labgi_ui.panel import Panel
from labgi_ui.theme import ACCENT, TONES
from labgi_ui.widgets.channel_view import ChannelView
from labgi_ui.widgets.text import Readings, Text
from labgi_ui.widgets.trace import Trace

_HISTORY = 2000
_MODELS = {
    "rigid": "turns and shifts",
    "affine": "changes its size or shears",
    "layers": "passes before a background",
    "bending": "bends",
    "known": "known poses",
}
_TIPS = {
    "Motion": "The simplest model that explains the buckets.",
    "Speed": "At the newest shot, with one standard deviation. Positive is anticlockwise.",
    "Turning rate": "The same speed, in turns a minute.",
    "Centre": "Row and column of the axis of rotation, in pixels.",
    "Sharp for": "Without merging, an image blurs by a grain at the field's edge after this many shots: "
    "the paper's Eq. 7.",
}


class MotionView(Panel):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.verdict = Text(wrap=True, bold=True, scale=1.15)
        self.uncompensated, self.merged = ChannelView("As if still"), ChannelView("Motion undone")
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
        self._has_come_forward = False
        self.path, self.path_plots = PathHistory(), PathPlots()
        self.movie = MovieBar(context)
        self.movie.frame_chosen.connect(self._show_frame)
        self.add_command(
            "File", "Save &movie…", self.movie.save_movie, tip="Save the moving scene as a TIFF, GIF or MP4"
        )
        self.add_command(
            "File", "Save pat&h…", self.movie.save_path, tip="Save each shot's pose and its errors as a CSV"
        )
        plots = QVBoxLayout()
        plots.addWidget(self.trace)
        plots.addWidget(self.path_plots)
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
        grid.addWidget(self.movie, 2, 0, 1, 2)
        grid.addLayout(side, 3, 0)
        grid.addLayout(plots, 3, 1)
        for column, (row, stretch) in enumerate(((1, 5), (3, 4))):
            grid.setRowStretch(row, stretch)
            grid.setColumnStretch(column, 1)
        context.ticked.connect(self._follow)
        context.started.connect(self._begin)

    def refresh(self) -> None:
        image = self._read
        text, tone = verdict(self.context)
        if image is not None and image.reconstruction.has_signal and image.reconstruction.motion is None:
            notes = [
                each.text for each in image.reconstruction.notices if each.code in ("no_motion", "changed")
            ]
            is_off = image.options.motion == "none"
            plain = "Choose a motion below, to find and undo it." if is_off else "The object is still."
            text, tone = (notes[0], "warning") if notes else (plain, "plain")
        self.verdict.say(text, tone)
        if image is not self.shown_image:
            self.shown_image = image
            self._show_images(image)
            self._show_reading(image)

    def _begin(self) -> None:
        self.history.clear()
        self.path = PathHistory()
        self._has_come_forward = self.context.settings.options.motion not in ("auto", "none")
        if self._has_come_forward and self.context.pipeline is not None:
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
        self.movie.offer(image)
        if image is None:
            return
        self.history.append((image.span.time_s, self.reading.speed if self.reading else math.nan))
        self.path.add(image.reconstruction)
        if image.reconstruction.motion is not None and not self._has_come_forward:
            self._has_come_forward = True
            self.bring_forward()

    def _show_frame(self, shot: int, values: NDArray[np.float32]) -> None:
        self.merged.set_channels(values)
        self.merged.set_caption(f"At shot {shot:,}")
        self.path_plots.mark(shot)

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
        motion = image.reconstruction.motion if image else None
        self.trace.setVisible(not isinstance(motion, Trajectory))
        self.path_plots.setVisible(isinstance(motion, Trajectory))
        for name in _TIPS.keys() - {"Motion"}:
            self.readings.show_row(name, not isinstance(motion, Trajectory))
        if isinstance(motion, Trajectory):
            self.path_plots.set_rows(self.path.rows)
            self.readings["Motion"].say(_MODELS[motion.model])
            self.blur.say(f"In these shots {motion.extent}.")
            return
        self.readings["Motion"].say(f"steady {type(motion).__name__.lower()}" if motion else "")
        times, speeds = np.array(self.history).reshape(-1, 2).T
        self.trace.set_data(times, speeds)
        self._newest.setData(pos=[self.history[-1]] if self.reading else [])
        self.trace.title.say(f"Speed ({self._unit})" if self._unit else "Speed")
        if (reading := self.reading) is None:
            self.blur.say("")
            return
        if reading.rpm is not None:
            self.readings["Turning rate"].say(f"{reading.rpm:.4g} rpm")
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
        found = image.reconstruction.motion if image else None
        turning = (
            options.motion == "rotation"
            or isinstance(options.motion, Rotation)
            or isinstance(found, Rotation)
        )
        self.marker.setVisible(image is not None and turning)
        if image is None or not turning:
            return
        found = found if isinstance(found, Rotation) else None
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

"""The live reconstruction beside the plain correlation, the reference frame and the bucket trace."""

import time
from typing import Any

import numpy as np
from PyQt6.QtCore import Qt
from PyQt6.QtWidgets import QHBoxLayout, QProgressBar, QPushButton, QSplitter, QVBoxLayout, QWidget

from labgi.files.figures import Picture, Plot, error_picture
from labgi.ghost.record import result_record
from labgi.live.pipeline import Pipeline
from labgi.live.results import Correlation, LiveImage
from labgi.live.running_sums import TRACE_SHOTS
from labgi_ui.context import Context
from labgi_ui.ghost.verdict import present, verdict
from labgi_ui.panel import Panel
from labgi_ui.widgets.channel_view import ChannelView
from labgi_ui.widgets.image_view import ImageView
from labgi_ui.widgets.text import Text
from labgi_ui.widgets.trace import Trace

_RAW_PERIOD_S = (
    0.09  # speckle is no easier to read at 30 frames a second, and drawing takes the methods' time
)


class GhostView(Panel):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.verdict = Text(wrap=True, bold=True, scale=1.15)
        self.reconstruction = ChannelView("Reconstruction", tools=True)
        self.error = ImageView("Error of each pixel (1σ)", "inferno", "of the brightest pixel")
        self.correlation = ChannelView("Plain correlation (DGI)")
        self.reference = ImageView("Reference frame", "inferno")
        self.trace = Trace("Bucket", "")
        self.trace.setToolTip("The newest readings of the bucket, with the very newest at the right.")
        self.trace.plot.hideAxis("bottom")
        self.shown_image: LiveImage | None = None
        self.shown_correlation: Correlation | None = None
        self._shown_raw: Correlation | None = None
        self._raw_at = 0.0
        self._working, progress, self.cancel = QWidget(), QProgressBar(), QPushButton("Cancel")
        progress.setRange(0, 0)
        progress.setFixedWidth(80)
        self.cancel.setToolTip(
            "Give up the last image, and leave the preview on the screen. It cannot be saved."
        )
        self.cancel.clicked.connect(self._cancel)
        line = QHBoxLayout(self._working)
        line.setContentsMargins(0, 0, 0, 0)
        line.addWidget(progress)
        line.addWidget(self.cancel)
        self._working.hide()
        top = QHBoxLayout()
        top.addWidget(self.verdict, stretch=1)
        top.addWidget(self._working)
        # The reconstruction gets the room. What it is judged against stands in a column beside it.
        self.beside = QSplitter(Qt.Orientation.Vertical)
        for widget in (self.correlation, self.reference, self.trace):
            self.beside.addWidget(widget)
        self.beside.setSizes([4500, 3500, 2000])
        halves = QSplitter()
        halves.addWidget(self.reconstruction)
        halves.addWidget(self.error)
        halves.addWidget(self.beside)
        halves.setSizes([6900, 5000, 3100])
        self.error.hide()
        self.error_action = self.add_command(
            "View",
            "Each pixel's &error",
            self._choose_error,
            tip="Show where the shots fix the image, and where the prior guessed. Saved TIFFs then carry it",
        )
        self.error_action.setCheckable(True)
        column = QVBoxLayout(self)
        column.setContentsMargins(6, 4, 6, 0)
        column.setSpacing(2)
        column.addLayout(top)
        column.addWidget(halves, stretch=1)
        context.started.connect(self._name_units)

    def refresh(self) -> None:
        pipeline = self.context.pipeline
        self.verdict.say(*verdict(self.context))
        image, correlation = (pipeline.image, pipeline.correlation) if pipeline else (None, None)
        self._working.setVisible(pipeline is not None and pipeline.is_finishing)
        self.reconstruction.title.say(_title(pipeline, image))
        if image is not self.shown_image:
            self.shown_image = image
            self._show_image(image)
            self._show_error(image)
        if correlation is not self.shown_correlation:
            self.shown_correlation = correlation
            if correlation is None:
                self.correlation.clear()
            else:
                self.correlation.set_channels(correlation.values)
                self.correlation.set_caption(str(correlation.span))
        if correlation is not self._shown_raw and time.monotonic() > self._raw_at + _RAW_PERIOD_S:
            self._shown_raw, self._raw_at = correlation, time.monotonic()
            self._show_raw(correlation)

    def figure(self) -> list[Picture | Plot]:
        """The reconstruction with its profile, and the correlation unless its pane has been closed."""
        is_open = not self.correlation.visibleRegion().isEmpty()
        error = self.error.figure() if self.context.shows_error else ()
        return [*self.reconstruction.figure(), *error, *(self.correlation.figure() if is_open else ())]

    def figure_record(self) -> dict[str, Any]:
        image = self.shown_image
        made = result_record(image.reconstruction, image.options) if image else {}
        return {**super().figure_record(), **made, "preview": self.context.running}

    def _cancel(self) -> None:
        if self.context.pipeline is not None:
            self.context.pipeline.cancel()

    def _show_image(self, image: LiveImage | None) -> None:
        if image is None:
            self.reconstruction.clear()
        else:
            present(self.reconstruction, image.reconstruction, str(image.span))

    def _choose_error(self) -> None:
        self.context.shows_error = self.error_action.isChecked()
        self.error.setVisible(self.context.shows_error)
        self._show_error(self.shown_image)

    def _show_error(self, image: LiveImage | None) -> None:
        if image is None or not self.context.shows_error:
            self.error.clear()
        elif (result := image.reconstruction).std is None:
            cure = "Stop, then Solve again from the shots." if image.is_streamed else "Choose auto or bayes."
            self.error.clear(f"This image has no stated error. {cure}")
        else:
            picture = error_picture(result.values, result.std)
            self.error.set_notice("")
            self.error.set_image(picture.values, picture.levels)
            self.error.set_pixel_size(self.context.image_pixel_size_um)

    def _show_raw(self, correlation: Correlation | None) -> None:
        if correlation is None:
            self.reference.clear()
            self.trace.clear()
            return
        newest = correlation.triggers[-1]
        self.reference.set_image(correlation.reference)
        self.reference.set_pixel_size(self.context.image_pixel_size_um)
        self.reference.set_caption(f"Shot {newest:,}")
        # A lost shot shows as a break in the line.
        ago = newest - correlation.triggers
        line = np.full(TRACE_SHOTS, np.nan)
        line[ago[ago < TRACE_SHOTS]] = correlation.buckets[ago < TRACE_SHOTS]
        self.trace.set_data(-np.arange(TRACE_SHOTS), line)

    def _name_units(self) -> None:
        if (info := self.context.info) is not None:
            self.trace.title.say(f"Bucket ({info.bucket_unit})" if info.bucket_unit else "Bucket")
            self.reference.title.say("Reference frame" if "frame" in info.channels else "Pattern")


def _title(pipeline: Pipeline | None, image: LiveImage | None) -> str:
    if pipeline is None or image is None:
        return "Reconstruction"
    name = "Preview" if pipeline.settled else "Working… Preview"
    result = image.reconstruction
    how = ", motion undone" if result.motion is not None else ""
    return f"{name if pipeline.outdated else 'Reconstruction'} ({result.method}{how})"

"""The alignment view: numbers that can be read from across a dark room, and what to turn."""

import math
from dataclasses import replace
from typing import Any

from PyQt6.QtWidgets import QBoxLayout, QFrame, QGridLayout, QHBoxLayout, QLabel, QSpinBox, QVBoxLayout

from labgi.diagnostics.gauges import GAUGES, Gauge
from labgi.diagnostics.survey import Survey
from labgi.ghost.verdict import why_unfit
from labgi_drivers.channels import BUCKET, FRAME, OBJECT_FRAME
from labgi_ui.alignment.region_box import RegionBox
from labgi_ui.alignment.watch import Watch
from labgi_ui.context import Context
from labgi_ui.panel import Panel
from labgi_ui.theme import ACCENT, CANVAS, DIM, TONES
from labgi_ui.widgets.image_view import ImageView
from labgi_ui.widgets.text import Text, plain_tip
from labgi_ui.widgets.trace import Histogram

_SMALLEST_SIDE = 4  # of an image, after binning
_MOST_FINDINGS = 3


class Tile(QFrame):
    def __init__(self, gauge: Gauge) -> None:
        super().__init__()
        self.gauge = gauge
        self.setStyleSheet(f"Tile {{ background: {CANVAS}; border-radius: 4px; }} #aim {{ color: {DIM}; }}")
        self.setToolTip(plain_tip(gauge.advice))
        self.value, aim = Text("–", bold=True, scale=2.2), Text(f"good: {gauge.good}")
        aim.setObjectName("aim")
        column = QVBoxLayout(self)
        column.setContentsMargins(8, 3, 4, 3)
        column.setSpacing(0)
        for label in (Text(gauge.name), self.value, aim):
            column.addWidget(label)

    def show_survey(self, survey: Survey | None) -> None:
        value = math.nan if survey is None else self.gauge.value(survey)
        if math.isnan(value):
            self.value.say("–")
        else:
            self.value.say(self.gauge.form.format(value), "good" if self.gauge.is_good(value) else "bad")


class AlignView(Panel):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.tiles = {gauge.name: Tile(gauge) for gauge in GAUGES}
        self._placed: list[Tile] = []
        self._grid = QGridLayout()
        self._grid.setSpacing(4)
        self.findings = Text(wrap=True, bold=True, scale=1.1)
        self.views = {FRAME: ImageView("Camera"), OBJECT_FRAME: ImageView("Object camera")}
        self.peak = ImageView("Correlation peak")
        self.histograms = {
            FRAME: Histogram("Camera levels", "% of full scale"),
            OBJECT_FRAME: Histogram("Object camera levels", "% of full scale"),
            BUCKET: Histogram("Bucket readings", "V"),
        }
        self.region = RegionBox(
            "Reference region", "Drag the part of the frame that makes the image.", ACCENT
        )
        self.bucket_region = RegionBox("Bucket region", "Drag the part that is summed.", TONES["warning"])
        self.region.chosen.connect(lambda region: self._change(region=region))
        self.bucket_region.chosen.connect(lambda region: self._change(bucket_region=region))
        self.binning = QSpinBox()
        self.binning.setRange(1, 64)
        self.binning.setKeyboardTracking(False)
        self.binning.setToolTip(
            plain_tip("The side of the squares that are averaged, in px. Keep it under a grain.")
        )
        self.binning.valueChanged.connect(lambda binning: self._change(binning=binning))
        self._lay_out()
        self.watch = Watch(context, self.isVisible, self)
        self.watch.surveyed.connect(self._mark_stale)
        self._stale = True
        self.refresh()

    def _lay_out(self) -> None:
        pictures, plots, self._controls = QHBoxLayout(), QVBoxLayout(), QFrame()
        for view in (*self.views.values(), self.peak):
            pictures.addWidget(view, stretch=1)
        for trace in self.histograms.values():
            plots.addWidget(trace, stretch=1)
        controls = QHBoxLayout(self._controls)
        controls.setContentsMargins(2, 0, 2, 0)
        for control in (self.region, self.bucket_region, QLabel("Binning"), self.binning):
            controls.addWidget(control)
        controls.addStretch()
        column = QVBoxLayout(self)
        column.setContentsMargins(4, 4, 4, 4)
        column.addLayout(self._grid)
        column.addWidget(self.findings)
        body = QHBoxLayout()
        self._plots, self._body = plots, body
        body.addLayout(pictures, stretch=2)
        body.addLayout(plots, stretch=1)
        column.addLayout(body, stretch=1)
        column.addWidget(self._controls)

    def refresh(self) -> None:
        if not self._stale:
            return
        self._stale, survey = False, self.watch.survey
        if survey is not None and not survey.pictures:
            survey = None
        self._show_tiles(survey)
        self._show_findings(survey)
        self._controls.setEnabled(survey is not None and survey.info.kind == "ghost")
        if survey is not None:
            self._show_pictures(survey)
            self._show_regions(survey)
        else:
            self.views[FRAME].clear("Start a rig to align it.")
            self.views[OBJECT_FRAME].hide()
            self.peak.hide()
        for name, trace in self.histograms.items():
            trace.setVisible(survey is not None and name in survey.levels)
            if survey is not None and name in survey.levels:
                trace.set_bins(survey.levels[name].edges, survey.levels[name].fractions)

    def _mark_stale(self) -> None:
        self._stale = True

    def _show_tiles(self, survey: Survey | None) -> None:
        tiles = [tile for tile in self.tiles.values() if survey is not None and tile.gauge.applies(survey)]
        if tiles != self._placed:
            for tile in self._placed:
                self._grid.removeWidget(tile)
                tile.hide()
            self._placed, columns = tiles, len(tiles) if len(tiles) <= 5 else math.ceil(len(tiles) / 2)
            for number, tile in enumerate(tiles):
                self._grid.addWidget(tile, *divmod(number, columns))
                tile.show()
        for tile in tiles:
            tile.show_survey(survey)

    def _show_findings(self, survey: Survey | None) -> None:
        lines = [str(finding) for finding in self.watch.findings]
        if len(lines) > _MOST_FINDINGS:
            others = ", ".join(finding.fault for finding in self.watch.findings[_MOST_FINDINGS:])
            lines[_MOST_FINDINGS:] = [f"Also: {others}."]
        if lines:
            self.findings.say("\n".join(lines), "bad")
        elif survey is not None and survey.signal is not None and not survey.signal.has_signal:
            self.findings.say(
                "No fault found, but the newest shots hold no image. Check the object arm.", "warning"
            )
        elif survey is not None and survey.signal is not None and not survey.signal.fits:
            self.findings.say(f"No fault found. {why_unfit(survey.signal.notices)}", "warning")
        else:
            self.findings.say("" if survey is None else "No fault found.", "good")
        # Two lines are kept free, so the pictures do not jump as a fault comes and goes.
        self.findings.setMinimumHeight(2 * self.findings.fontMetrics().lineSpacing())

    def _show_pictures(self, survey: Survey) -> None:
        self.views[FRAME].title.say("Camera" if FRAME in survey.info.channels else "Pattern")
        for name, view in self.views.items():
            view.setVisible(name in survey.pictures)
            if name in survey.pictures:
                view.set_notice("")
                view.set_pixel_size(self.context.pixel_size_um if name == FRAME else None)
                view.set_image(survey.pictures[name])
        self.peak.setVisible(len(survey.info.bit_depths) == 2)
        # Three pictures need the whole width, so then the histograms go beneath them.
        across, down = QBoxLayout.Direction.LeftToRight, QBoxLayout.Direction.TopToBottom
        self._body.setDirection(across if self.peak.isHidden() else down)
        self._plots.setDirection(down if self.peak.isHidden() else across)
        if survey.arms is None:
            self.peak.clear("No peak" if survey.arms_compared else "")
        else:
            self.peak.set_notice("")
            self.peak.set_image(survey.arms.peak, (0.0, 1.0))
        self.histograms[BUCKET].set_x_label(survey.info.bucket_unit)

    def _show_regions(self, survey: Survey) -> None:
        if self.context.source is None:
            return
        calibration = self.context.source.calibration
        self.region.show_region(calibration.region, self.views[FRAME], survey.pictures[FRAME].shape)
        summed = OBJECT_FRAME if OBJECT_FRAME in survey.pictures else FRAME
        self.bucket_region.show_region(
            calibration.bucket_region, self.views[summed], survey.pictures[summed].shape
        )
        self.bucket_region.setVisible(BUCKET not in survey.info.channels)
        self.bucket_region.setEnabled(summed == OBJECT_FRAME)  # a lone camera cannot do without one
        if not self.binning.hasFocus():
            self.binning.setValue(calibration.binning)

    def _change(self, **parts: Any) -> None:
        source, survey = self.context.source, self.watch.survey
        if (
            source is None
            or survey is None
            or all(getattr(source.calibration, k) == v for k, v in parts.items())
        ):
            return
        changed = replace(source.calibration, **parts)
        shape = survey.pictures[FRAME].shape if changed.region is None else changed.region[2:]
        if min(shape) < _SMALLEST_SIDE * changed.binning:
            self.context.warn(
                f"That leaves under {_SMALLEST_SIDE} pixels a side. Widen the region, or bin less."
            )
            self.binning.setValue(source.calibration.binning)
        else:
            source.calibration = changed
        self._stale = True

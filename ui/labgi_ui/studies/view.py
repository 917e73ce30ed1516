"""What the Compare and Sweep views share: work that can be cancelled, and its images, plot and table."""

import html
import math
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from itertools import cycle
from threading import Event
from typing import Any

import numpy as np
import pyqtgraph as pg
from PyQt6.QtCore import Qt
from PyQt6.QtWidgets import (
    QGridLayout,
    QHBoxLayout,
    QHeaderView,
    QProgressBar,
    QSplitter,
    QTableWidget,
    QTableWidgetItem,
    QVBoxLayout,
    QWidget,
)

from labgi.files.figures import Picture, Plot
from labgi.studies.report import Study, Watch
from labgi.studies.scoring import Trial
from labgi_ui.context import Context
from labgi_ui.panel import Panel
from labgi_ui.theme import CURVES, DIM
from labgi_ui.widgets.channel_view import ChannelView
from labgi_ui.widgets.rows import button
from labgi_ui.widgets.text import Text, plain_tip

_MOST_IMAGES = 12
_COLUMNS = {
    "shots": ("Shots", "{:,}"),
    "psnr_db": ("PSNR, dB", "{:.1f}"),
    "ssim": ("SSIM", "{:.3f}"),
    "held_out_residual": ("Residual", "{:.3f}"),
    "seconds": ("Time, s", "{:.2f}"),
}


class StudyView(Panel):
    """A subclass puts its choices in `choices`, and calls `launch` from `begin`."""

    def __init__(self, context: Context, verb: str, hint: str) -> None:
        super().__init__(context)
        self.study: Study | None = None
        self.images: list[ChannelView] = []
        self._arrived: deque[Trial] = deque()
        self._cancelled = Event()
        self.go = button(verb, hint, self.begin)
        self.cancel = button("Cancel", "Keep what has been done so far.", self._cancelled.set)
        self.progress, self.state = QProgressBar(), Text(wrap=True)
        self._hint = Text(hint, wrap=True, scale=1.2)
        self._hint.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self._hint.setStyleSheet(f"color: {DIM}")
        self.progress.setFormat("%v of %m")
        self.progress.setFixedWidth(140)
        self.plot = pg.PlotWidget(enableMenu=False)
        self.plot.setMouseEnabled(False, False)
        self.plot.hideButtons()
        self.plot.showGrid(y=True, alpha=0.2)
        for side in ("left", "bottom"):
            self.plot.getAxis(side).enableAutoSIPrefix(False)
        self.table = QTableWidget()
        self.table.setEditTriggers(QTableWidget.EditTrigger.NoEditTriggers)
        self.table.setSelectionBehavior(QTableWidget.SelectionBehavior.SelectRows)
        self.table.setVerticalHeader(header := QHeaderView(Qt.Orientation.Vertical))
        header.hide()
        header.setDefaultSectionSize(self.fontMetrics().height() + 6)
        self._lay_out()
        self._show_busy(False)

    def _lay_out(self) -> None:
        self.choices, self.actions_row = QVBoxLayout(), QHBoxLayout()
        for widget in (self.go, self.cancel, self.progress, self.state):
            self.actions_row.addWidget(widget, stretch=widget is self.state)
        gallery, below = QWidget(), QSplitter()
        self._grid = QGridLayout(gallery)
        self._grid.setContentsMargins(0, 0, 0, 0)
        below.addWidget(self.plot)
        below.addWidget(self.table)
        below.setSizes([5200, 4800])
        self._results = QSplitter(Qt.Orientation.Vertical)
        self._results.addWidget(gallery)
        self._results.addWidget(below)
        self._results.setSizes([6000, 4000])
        self._results.hide()
        column = QVBoxLayout(self)
        column.addLayout(self.choices)
        column.addLayout(self.actions_row)
        column.addWidget(self._results, stretch=1)
        column.addWidget(self._hint, stretch=1)

    def begin(self) -> None:
        raise NotImplementedError

    def ended(self, study: Study | None) -> str:
        """Called however the work ends. Gives the words that go beside the button."""
        raise NotImplementedError

    def launch(self, work: Callable[[Watch], Study], empty: Study, total: int) -> None:
        def watch(trial: Trial | None) -> bool:
            if trial is not None:
                self._arrived.append(trial)
            return self._cancelled.is_set()

        self.study = empty
        self._cancelled.clear()
        self.progress.setRange(0, total)
        self.state.say("")
        self._show_busy(True)
        self._show_study()
        self.context.tasks.run(lambda: work(watch), self._finished, failed=self._finished, key=self)

    def refresh(self) -> None:
        if self._arrived and self.study is not None:
            new = (self._arrived.popleft() for _ in range(len(self._arrived)))
            self.study = replace(self.study, trials=(*self.study.trials, *new))
            self._show_study()

    def figure(self) -> list[Picture | Plot]:
        """The pictures, then any profiles and the plot."""
        panels = sorted(super().figure(), key=lambda panel: isinstance(panel, Plot))
        return [*panels, self.study.plot()] if self.study and panels else []

    def figure_record(self) -> dict[str, Any]:
        return {**self.study.origin, "trials": self.study.rows} if self.study else {}

    def abandon(self) -> None:
        self._cancelled.set()

    def _finished(self, outcome: Study | Exception) -> None:
        self._arrived.clear()
        self._show_busy(False)
        if isinstance(outcome, Exception):
            self.ended(None)
            self.context.report(outcome)
            return
        self.study, words = outcome, self.ended(outcome)
        failures = [f"{trial.name}: {trial.error}" for trial in outcome.trials if trial.error]
        if failures and not self._cancelled.is_set():
            self.context.warn(f"{len(failures)} of {len(outcome.trials)} failed. {failures[0]}")
        self.state.say("Cancelled. " * self._cancelled.is_set() + words)
        self._show_study()

    def _show_busy(self, is_busy: bool) -> None:
        self.go.setEnabled(not is_busy)
        self.cancel.setVisible(is_busy)
        self.progress.setVisible(is_busy)

    def _show_study(self) -> None:
        assert self.study is not None
        self.progress.setValue(len(self.study.trials))
        self._results.setVisible(bool(self.study.trials))
        self._hint.setVisible(not self.study.trials)
        self._show_images(self.study)
        self._show_table(self.study)
        self._show_plot(self.study.plot())

    def _show_images(self, study: Study) -> None:
        trials = study.shown[:: math.ceil(len(study.shown) / _MOST_IMAGES) or 1]
        count = len(trials) + (study.truth is not None)
        self.images += [ChannelView("") for _ in range(count - len(self.images))]
        columns = count if count <= 6 else math.ceil(count / 2)
        for number, view in enumerate(self.images):
            self._grid.removeWidget(view)
            if number < count:
                self._grid.addWidget(view, *divmod(number, columns))
            view.setVisible(number < count)
        for column in range(self._grid.columnCount()):
            self._grid.setColumnStretch(column, column < columns)
        views = iter(self.images)
        if study.truth is not None:
            _show(next(views), "Truth", study.truth, study.origin.get("pixel_size_um"))
        for trial, view in zip(trials, views, strict=False):
            _show(view, study.title(trial), trial.result and trial.result.values, trial.pixel_size_um)
            view.set_caption(f"{trial.shots:,} shots" if trial.shots else "")
            view.set_notice(trial.error, "bad")

    def _show_table(self, study: Study) -> None:
        rows = study.rows
        names = [name for name in _COLUMNS if any(row[name] for row in rows)]
        self.table.setColumnCount(len(names) + 2)
        self.table.setRowCount(len(rows))
        self.table.setHorizontalHeaderLabels([study.label, *(_COLUMNS[name][0] for name in names), "Notes"])
        for number, row in enumerate(rows):
            figures = ("" if row[name] is None else _COLUMNS[name][1].format(row[name]) for name in names)
            for column, text in enumerate(
                (row[study.varied], *figures, row["error"] or row["warnings"] or "")
            ):
                item = QTableWidgetItem(text)
                item.setToolTip(plain_tip(text) if text else "")
                self.table.setItem(number, column, item)
        if (header := self.table.horizontalHeader()) is not None:
            header.setStretchLastSection(True)
            for column in range(len(names) + 1):
                header.setSectionResizeMode(column, QHeaderView.ResizeMode.ResizeToContents)

    def _show_plot(self, plot: Plot) -> None:
        self.plot.clear()
        self.plot.setLabel("bottom", html.escape(plot.x_label))
        self.plot.setLabel("left", plot.y_label)
        colours = dict(zip(plot.curves, cycle(CURVES), strict=False))
        keys = (
            f'<span style="color: {colours[name]}">● {html.escape(name)}</span>' for name in colours if name
        )
        self.plot.setTitle(" &nbsp; ".join(keys) or None, size="9pt")  # a legend would hide part of a curve
        ticks: dict[float, str] = {}
        for name, (x, y) in plot.curves.items():
            is_words = any(isinstance(each, str) for each in x)
            places = np.arange(len(x)) if is_words else np.log10(x) if plot.log_x else np.array(x)
            ticks |= {
                float(at): each if is_words else f"{each:,g}" for at, each in zip(places, x, strict=True)
            }
            colour, known = colours[name], np.isfinite(y)
            self.plot.plot(
                places[known],
                np.array(y)[known],
                pen=None if is_words else pg.mkPen(colour, width=2),
                symbol="o",
                symbolSize=7,
                symbolPen=None,
                symbolBrush=colour,
            )
        self.plot.getAxis("bottom").setTicks(
            [list(ticks.items())] if len(ticks) <= 12 or plot.log_x else None
        )
        self.plot.getViewBox().setDefaultPadding(0.12)


def _show(view: ChannelView, title: str, values: Any, pixel_size_um: float | None) -> None:
    view.title.say(title)
    view.clear()
    view.set_pixel_size(pixel_size_um)
    if values is not None:
        view.set_channels(values)

"""From frames, a picture or a session to phase and displacement, for one state or for a series."""

import math
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyqtgraph as pg
from natsort import natsorted
from PyQt6.QtCore import QSignalBlocker, pyqtSignal
from PyQt6.QtWidgets import QFileDialog, QLineEdit, QVBoxLayout, QWidget

from labgi.data.errors import LabgiError
from labgi.fringes.derivatives import QUANTITIES
from labgi.fringes.maps import PhaseMap, WrappedPhase
from labgi.fringes.phase import WIDEST_RESOLUTION_PX
from labgi.fringes.phase_files import PhaseJob, parse_steps
from labgi.fringes.reports import Report, greatest, measuring_summary
from labgi.fringes.series import PhaseSeries
from labgi_models.compute import CancelledError, cancellable
from labgi_ui.context import Context
from labgi_ui.fringes.geometry_form import GeometryForm
from labgi_ui.fringes.pair import MASK_PEN, Corners, ImagePair, MaskOutline, polygon_mask
from labgi_ui.fringes.series_bar import SeriesBar
from labgi_ui.widgets.choices import narrow_combo
from labgi_ui.widgets.dialogs import IMAGE_FILTERS, choose_files, choose_output
from labgi_ui.widgets.rows import button, check_box, counter, row
from labgi_ui.widgets.text import Text, plain_tip

_KINDS = {
    "Steps or a carrier": "frames",
    "Wrapped map": "wrapped",
    "Closed fringes: hill": "hill",
    "Closed fringes: valley": "valley",
}
_EMPTY = "Open stepped frames, a series, a session, one picture of fringes, or a wrapped map."


@dataclass(frozen=True, slots=True)
class Unwrapper:
    """The page's choices at one moment, for use on another thread. Points are (row, column)."""

    outline: Corners | None
    remove_tilt: bool
    zero_at: tuple[int, int] | None

    def run(self, found: WrappedPhase | PhaseSeries) -> PhaseMap | PhaseSeries:
        if isinstance(found, PhaseSeries):
            return found.levelled(
                polygon_mask(self.outline, found.maps.shape[1:]), self.remove_tilt, self.zero_at
            )
        return found.unwrap(polygon_mask(self.outline, found.known.shape), self.remove_tilt, self.zero_at)


class PhasePage(QWidget):
    _progressed = pyqtSignal(object, float)

    def __init__(self, context: Context) -> None:
        super().__init__()
        self.context = context
        self.frames: list[Path] = []  # none while the page shows the camera
        self.reference: list[Path] = []
        self.result: PhaseMap | PhaseSeries | None = None
        self._found: WrappedPhase | PhaseSeries | None = None
        self._record: dict[str, object] = {}
        self._unwanted = threading.Event()  # of the measurement under way
        self._progressed.connect(self._show_progress)
        self.pair = ImagePair(("Wrapped phase (rad)", "Phase (rad)"), "viridis", (255, 60, 60, 110), context)
        self.pair.left.set_notice(_EMPTY)
        self.outline = MaskOutline(self.pair.left)
        self.zero = pg.TargetItem(pen=MASK_PEN)
        self.outline.sigRegionChangeFinished.connect(self._unwrap)
        self.zero.sigPositionChangeFinished.connect(self._unwrap)
        self.pair.left.box.addItem(self.zero)
        self.zero.hide()
        self.series = SeriesBar(self.pair.right)
        self.series.state.valueChanged.connect(self._show)
        self.series.points_changed.connect(self._find_curves)
        self.pair.add_plot(self.series.curves)
        self.form = GeometryForm()
        self.form.changed.connect(self._show_anew)
        context.pixel_size_changed.connect(self._show_anew)
        self.summary, self.warning = Text(), Text(wrap=True)
        column = QVBoxLayout(self)
        column.setContentsMargins(4, 4, 4, 0)
        column.setSpacing(4)
        column.addLayout(self._input_row())
        column.addLayout(self._result_row())
        for widget in (self.form, self.series, self.pair, self.summary, self.warning):
            column.addWidget(widget, stretch=widget is self.pair)

    @property
    def unwrapper(self) -> Unwrapper:
        zero = (math.floor(self.zero.pos().y()), math.floor(self.zero.pos().x()))
        return Unwrapper(
            self.outline.corners,
            self.remove_tilt.isChecked(),
            zero if self.set_zero.isChecked() else None,
        )

    @property
    def resolution_px(self) -> float | None:
        return self.resolution.value() or None

    def open(self, paths: list[Path], wrapped: bool | None = None) -> None:
        """Measure these frames, in the order of their names, or a folder or a session."""
        if paths:
            # A reference belongs to the frames that it was opened with.
            self.frames, self.reference = natsorted(paths), [] if self.frames else self.reference
            self.form.take_from_rig({})
            if (
                wrapped
                or len(paths) > 1
                or paths[0].is_dir()
                or (wrapped is False and self.kind.currentIndex() == 1)
            ):
                self.kind.setCurrentIndex(int(bool(wrapped)))
            self._measure()

    def use_reference(self, paths: list[Path]) -> None:
        self.reference = natsorted(paths)
        self._measure()

    def use_camera(self) -> None:
        self.frames, self.reference = [], []
        self.kind.setCurrentIndex(0)
        self.cancel()
        self.clear()

    def cancel(self) -> None:
        self._unwanted.set()
        for key in (self, self.outline, self.series):
            self.context.tasks.cancel(key)

    def show_result(self, result: PhaseMap | PhaseSeries, record: dict[str, object]) -> None:
        self.result, self._record = result, record
        if isinstance(result, PhaseMap):
            self._found = result.wrapped
        self.series.show_series(result if isinstance(result, PhaseSeries) else None)
        self._show_anew()

    def clear(self, notice: str = "") -> None:
        self._found = None
        self.pair.left.clear()
        self._clear_result(notice)

    def save(self, path: Path, overwrite: bool = False) -> None:
        self._saver()(path, overwrite)

    def _input_row(self) -> Any:
        self.kind = narrow_combo("What the files hold. One picture cannot tell a hill from a valley.", _KINDS)
        self.kind.setMinimumContentsLength(15)
        self.kind.activated.connect(self._measure)
        self.steps = QLineEdit("unknown")
        self.steps.setToolTip(plain_tip("unknown (measured), equal, one step in degrees, or 0,90,180,270"))
        self.steps.setMaximumWidth(90)
        self.steps.editingFinished.connect(lambda: self._measure() if self.steps.isModified() else None)
        self.save_button = button(
            "Save…", "Save the values, a report figure, or the curves.", self._choose_output
        )
        self.save_button.setEnabled(False)
        return row(
            button("Files…", "Open frames, a stack or one picture.", self._choose_files),
            button("Folder…", "Open a session, or a folder of frames.", self._choose_folder),
            button("Reference…", "Open the frames from before the load.", self._choose_reference),
            self.kind, "Steps", self.steps, self.save_button,
        )  # fmt: skip

    def _result_row(self) -> Any:
        self.quantity = narrow_combo("Slope, curvature and strain also need the pixel size, on the toolbar.")
        self.quantity.setMinimumContentsLength(11)
        for name in QUANTITIES:
            for along in ("x",) if name == "displacement" else ("x", "y"):
                self.quantity.addItem(
                    name.capitalize() + (f" in {along}" * (name != "displacement")), (name, along)
                )
        self.quantity.currentIndexChanged.connect(self._show_anew)
        tip = "The filter's width at half height. Auto keeps whatever stands above the noise."
        self.resolution = counter(0, WIDEST_RESOLUTION_PX, tip, "Auto")
        self.resolution.setSuffix(" px")
        self.resolution.setKeyboardTracking(False)
        self.resolution.valueChanged.connect(self._measure)
        self.draw_mask = check_box(
            "Draw mask", "Drag the corners, or click an edge to add one.", self._toggle_mask
        )
        self.set_zero = check_box(
            "Fixed point", "Drag the cross to a point that did not move.", self._toggle_zero
        )
        self.remove_tilt = check_box("Remove tilt", "Subtract the best plane.", self._unwrap)
        return row(
            self.quantity, "Resolution", self.resolution, self.draw_mask, self.set_zero, self.remove_tilt
        )

    def _saver(self) -> Callable[[Path, bool], None]:
        """Saves what is on show now, though a live map moves on while the dialog is open."""
        result, record, report = self.result, self._record, self._report()[0]
        assert result is not None
        return lambda path, overwrite: self.context.tasks.run(
            lambda: report.save(path, result, record, overwrite),
            lambda _: self.context.inform(f"Saved {path}."),
        )

    def _measure(self) -> None:
        if not self.frames:
            return
        self.cancel()
        self.steps.setModified(False)
        kind: Any = _KINDS[self.kind.currentText()]
        device, steps = self.context.settings.options.device, self.steps.text()
        job = PhaseJob(self.frames, self.reference, kind, resolution_px=self.resolution_px, device=device)
        self._record = {"frames": [p.name for p in job.paths], "reference": [p.name for p in job.reference]}
        self._unwanted = unwanted = threading.Event()

        def work() -> Any:
            with suppress(CancelledError), cancellable(unwanted.is_set):
                chosen = replace(job, steps=parse_steps(steps))
                return chosen.run(progress=lambda done: self._progressed.emit(unwanted, done)), job.session

        def done(outcome: Any) -> None:
            self._found, session = outcome
            if session is not None:
                self._record["simulated"] = session.record.simulated
                self.form.take_from_rig(session.settings_at(0).get("espi") or {})
                self.context.set_pixel_size(session.record.pixel_size_um or self.context.pixel_size_um)
            if isinstance(self._found, WrappedPhase):
                self._show_wrapped(self._found.phase_rad)
            self._unwrap()

        self.clear("Working…")
        self.context.tasks.run(work, done, failed=self._failed, key=self)

    def _show_progress(self, unwanted: threading.Event, done: float) -> None:
        if not unwanted.is_set():
            self.pair.right.set_notice(f"Following the load… {done:.0%}")

    def _unwrap(self) -> None:
        if (found := self._found) is not None:
            unwrapper = self.unwrapper
            record = {**self._record, "unwrapping": unwrapper}
            self.context.tasks.run(
                lambda: unwrapper.run(found),
                lambda result: self.show_result(result, record), failed=self._failed, key=self.outline,
            )  # fmt: skip

    def _show_wrapped(self, phase_rad: Any) -> None:
        self.pair.left.set_notice("")
        self.pair.left.set_image(phase_rad, (-math.pi, math.pi))

    def _report(self) -> tuple[Report, list[str]]:
        """As much of what is asked for as can be given, and why not the rest."""
        is_series = isinstance(self.result, PhaseSeries)
        report = Report(
            pixel_size_um=self.context.pixel_size_um,
            points=self.series.points if is_series else (),
            line=self.pair.ends,
            state=self.series.state.value() if is_series else None,
        )
        try:
            report = replace(report, geometry=self.form.chosen())
            quantity, along = self.quantity.currentData()
            return replace(report, quantity=quantity, along=along), []
        except LabgiError as error:
            return report, [str(error)]

    def _show_anew(self) -> None:
        self._show()
        if isinstance(self.result, PhaseSeries) and self.pair.right.values is not None:
            if not self.series.points:
                with QSignalBlocker(self.series):
                    self.series.add_point(greatest(self.pair.right.values))
            self._find_curves()

    def _show(self) -> None:
        if (result := self.result) is None:
            return
        report, problems = self._report()
        state, values = report.shown(result)
        if isinstance(result, PhaseMap):
            wrapped, unreliable = result.wrapped.phase_rad, result.unreliable
        else:
            wrapped, unreliable = (result.maps[state] + math.pi) % (2 * math.pi) - math.pi, np.isnan(values)
        self._show_wrapped(wrapped)
        self.pair.right.unit = report.unit
        self.pair.right.title.setText(report.label)
        self.pair.show_result(values, unreliable)
        lines = [f"Range {np.fmax.reduce(values, None) - np.fmin.reduce(values, None):.4g} {report.unit}."]
        if unreliable.any():
            lines.append(f"Blank, in red: {unreliable.mean():.1%}.")
        lines += measuring_summary(result, state)
        if self.frames:
            against = f", against {self.reference[0].name}" if self.reference else ""
            lines.append(f"From {self.frames[0].name}{against}.")
        self.summary.say(" ".join(lines))
        self.warning.say(" ".join([*problems, *result.warnings]), "warning")
        self.save_button.setEnabled(True)

    def _find_curves(self) -> None:
        if isinstance(series := self.result, PhaseSeries):
            report = self._report()[0]
            self.context.tasks.run(
                lambda: report.curves(series),
                lambda curves: (
                    self.series.show_curves(curves, report.unit) if series is self.result else None
                ),
                key=self.series,
            )

    def _clear_result(self, notice: str) -> None:
        self.result = None
        self.series.show_series(None)
        self.pair.clear_result(notice)
        self.summary.say("")
        self.warning.say("")
        self.save_button.setEnabled(False)

    def _failed(self, error: Exception) -> None:
        self._clear_result(str(error))
        if not isinstance(error, LabgiError):
            self.context.report(error)

    def _toggle_mask(self) -> None:
        self.outline.switch(self.draw_mask.isChecked())
        self._unwrap()

    def _toggle_zero(self) -> None:
        rows, columns = (256, 256) if self.pair.left.values is None else self.pair.left.values.shape
        self.zero.setPos(columns / 2, rows / 2)
        self.zero.setVisible(self.set_zero.isChecked())
        self._unwrap()

    def _choose_files(self) -> None:
        self.open(choose_files(self, "Open frames"))

    def _choose_folder(self) -> None:
        if folder := QFileDialog.getExistingDirectory(self, "Open a session, or a folder of frames"):
            self.open([Path(folder)])

    def _choose_reference(self) -> None:
        if paths := choose_files(self, "Open the reference frames"):
            self.use_reference(paths)

    def _choose_output(self) -> None:
        save = self._saver()
        source = self.frames[0] if self.frames else Path("live")
        filters = IMAGE_FILTERS + ";;Curves (*.csv)" * isinstance(self.result, PhaseSeries)
        if path := choose_output(self, "Save", filters, source.with_name(f"{source.stem}-phase")):
            save(path, True)

"""From stepped frames, a carrier or a wrapped map to phase and displacement."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyqtgraph as pg
from natsort import natsorted
from PyQt6.QtWidgets import QLineEdit, QVBoxLayout, QWidget

from labgi.data.errors import LabgiError
from labgi.fringes.geometry import Geometry
from labgi.fringes.phase import PhaseMap, WrappedPhase
from labgi.fringes.phase_files import measured_values, parse_steps, phase_from_files, save_phase_map
from labgi_ui.context import Context
from labgi_ui.fringes.geometry_form import GeometryForm
from labgi_ui.fringes.pair import MASK_PEN, Corners, ImagePair, MaskOutline, polygon_mask
from labgi_ui.widgets.dialogs import IMAGE_FILTERS, choose_files, choose_output
from labgi_ui.widgets.rows import button, check_box, row
from labgi_ui.widgets.text import Text, plain_tip


@dataclass(frozen=True, slots=True)
class Unwrapper:
    """The page's choices at one moment, for use on another thread. Points are (row, column)."""

    outline: Corners | None
    remove_tilt: bool
    zero_at: tuple[int, int] | None

    def run(self, wrapped: WrappedPhase) -> PhaseMap:
        mask = polygon_mask(self.outline, wrapped.phase_rad.shape)
        return wrapped.unwrap(mask, self.remove_tilt, self.zero_at)


class PhasePage(QWidget):
    def __init__(self, context: Context) -> None:
        super().__init__()
        self.context = context
        self.frames: list[Path] = []  # none while the page shows the camera
        self.reference: list[Path] = []
        self.result: PhaseMap | None = None
        self._wrapped: WrappedPhase | None = None
        self._record: dict[str, object] = {}
        self.steps = QLineEdit("unknown")
        self.steps.setToolTip(plain_tip("unknown (measured), equal, one step in degrees, or 0,90,180,270"))
        self.steps.setMaximumWidth(110)
        self.steps.editingFinished.connect(self._measure)
        self.is_wrapped = check_box("Wrapped map", "The file is a wrapped phase map", self._measure)
        self.draw_mask = check_box(
            "Draw mask", "Drag the corners, or click an edge to add one", self._toggle_mask
        )
        self.remove_tilt = check_box("Remove tilt", "Subtract the best plane", self._unwrap)
        self.set_zero = check_box("Zero", "Drag the cross to a point that did not move", self._toggle_zero)
        self.form = GeometryForm()
        self.form.changed.connect(self._show)
        self.save_button = button("Save…", "Save as a float TIFF or as a figure", self._choose_output)
        self.save_button.setEnabled(False)
        self.pair = ImagePair(("Wrapped phase, filtered (rad)", "Phase (rad)"), "viridis", (255, 60, 60, 110))
        self.pair.left.set_notice("Open stepped frames, one image with a carrier, or a wrapped map.")
        self.outline = MaskOutline(self.pair.left)
        self.zero = pg.TargetItem(pen=MASK_PEN)
        self.outline.sigRegionChangeFinished.connect(self._unwrap)
        self.zero.sigPositionChangeFinished.connect(self._unwrap)
        self.pair.left.box.addItem(self.zero)
        self.zero.hide()
        self.summary, self.warning = Text(), Text(wrap=True)
        frames = button("Frames…", "Open the frames", lambda: self.open(choose_files(self, "Open frames")))
        reference = button(
            "Reference…", "Open the frames from before the deformation", self._choose_reference
        )
        column = QVBoxLayout(self)
        column.setContentsMargins(4, 4, 4, 0)
        column.addLayout(
            row(
                frames,
                reference,
                "Steps",
                self.steps,
                self.is_wrapped,
                self.draw_mask,
                self.set_zero,
                self.remove_tilt,
                self.save_button,
            )
        )
        column.addWidget(self.form)
        column.addWidget(self.pair, stretch=1)
        column.addWidget(self.summary)
        column.addWidget(self.warning)

    @property
    def unwrapper(self) -> Unwrapper:
        zero = (math.floor(self.zero.pos().y()), math.floor(self.zero.pos().x()))
        return Unwrapper(
            self.outline.corners,
            self.remove_tilt.isChecked(),
            zero if self.set_zero.isChecked() else None,
        )

    def open(self, paths: list[Path], wrapped: bool | None = None) -> None:
        """Measure these frames, in the order of their names."""
        if paths:
            # A reference belongs to the frames that it was opened with.
            self.frames, self.reference = natsorted(paths), [] if self.frames else self.reference
            self.form.take_from_rig({})
            if wrapped is not None or len(paths) > 1:
                self.is_wrapped.setChecked(bool(wrapped))
            self._measure()

    def use_reference(self, paths: list[Path]) -> None:
        self.reference = natsorted(paths)
        self._measure()

    def use_camera(self) -> None:
        self.frames, self.reference = [], []
        self.is_wrapped.setChecked(False)
        self.context.tasks.cancel(self)
        self.context.tasks.cancel(self.outline)
        self.clear()

    def show_result(self, result: PhaseMap, record: dict[str, object]) -> None:
        self.result, self._record = result, record
        self._show_wrapped(result.wrapped)
        self._show()

    def clear(self, notice: str = "") -> None:
        self._wrapped = None
        self.pair.left.clear()
        self._clear_result(notice)

    def save(self, path: Path, overwrite: bool = False) -> None:
        self._saver()(path, overwrite)

    def _saver(self) -> Callable[[Path, bool], None]:
        """Saves what is on show now, though a live map moves on while the dialog is open."""
        result, record, geometry = self.result, self._record, self._geometry()[0]
        assert result is not None
        return lambda path, overwrite: self.context.tasks.run(
            lambda: save_phase_map(path, result, geometry, record, overwrite),
            lambda _: self.context.inform(f"Saved {path}."),
        )

    def _measure(self) -> None:
        if not self.frames:
            return
        frames, reference, steps = self.frames, self.reference, self.steps.text()
        wrapped, device = self.is_wrapped.isChecked(), self.context.settings.options.device
        self._record = {"frames": [p.name for p in frames], "reference": [p.name for p in reference]}

        def done(phase: WrappedPhase) -> None:
            self._show_wrapped(phase)
            self._unwrap()

        self.context.tasks.cancel(self.outline)
        self.clear("Working…")
        self.context.tasks.run(
            lambda: phase_from_files(frames, reference, parse_steps(steps), wrapped, device),
            done, failed=self._failed, key=self,
        )  # fmt: skip

    def _unwrap(self) -> None:
        if (wrapped := self._wrapped) is not None:
            unwrapper = self.unwrapper
            record = {**self._record, "unwrapping": unwrapper}
            self.context.tasks.run(
                lambda: unwrapper.run(wrapped),
                lambda result: self.show_result(result, record), failed=self._failed, key=self.outline,
            )  # fmt: skip

    def _show_wrapped(self, wrapped: WrappedPhase) -> None:
        self._wrapped = wrapped
        self.pair.left.set_notice("")
        self.pair.left.set_image(wrapped.phase_rad, (-math.pi, math.pi))

    def _geometry(self) -> tuple[Geometry | None, list[str]]:
        try:
            return self.form.chosen(), []
        except LabgiError as error:
            return None, [str(error)]

    def _show(self) -> None:
        if self.result is None:
            return
        geometry, problems = self._geometry()
        values, label, self.pair.right.unit = measured_values(self.result, geometry)
        self.pair.right.title.setText(label)
        self.pair.profile.title.setText(f"Profile along the yellow line ({self.pair.right.unit})")
        self.pair.show_result(values, self.result.unreliable)
        summary = f"Range {np.nanmax(values) - np.nanmin(values):.4g} {self.pair.right.unit}."
        if self.result.unreliable.any():
            summary += f" Unreliable, in red: {self.result.unreliable.mean():.1%} of the image."
        if steps := self.result.wrapped.steps_rad:
            summary += " Steps " + ", ".join(f"{math.degrees(step):.0f}°" for step in steps) + "."
        if self.frames:
            against = f", against {self.reference[0].name}" if self.reference else ", with no reference"
            summary += f" From {self.frames[0].name}{against}."
        self.summary.say(summary)
        self.warning.say(" ".join([*problems, *self.result.warnings]), "warning")
        self.save_button.setEnabled(True)

    def _clear_result(self, notice: str) -> None:
        self.result = None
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
        rows, columns = (256, 256) if self._wrapped is None else self._wrapped.phase_rad.shape
        self.zero.setPos(columns / 2, rows / 2)
        self.zero.setVisible(self.set_zero.isChecked())
        self._unwrap()

    def _choose_reference(self) -> None:
        if paths := choose_files(self, "Open the reference frames"):
            self.use_reference(paths)

    def _choose_output(self) -> None:
        save = self._saver()
        source = self.frames[0] if self.frames else Path("live")
        if path := choose_output(self, "Save", IMAGE_FILTERS, source.with_name(f"{source.stem}-phase")):
            save(path, True)

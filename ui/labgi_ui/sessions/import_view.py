"""The view that previews another set-up's files before they are reconstructed."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PyQt6.QtWidgets import QHBoxLayout, QVBoxLayout

from labgi.acquisition.replay import Imported, Replay, with_basis_recognised
from labgi.data.errors import LabgiError
from labgi.data.measurement import Measurement
from labgi.files.choices import ChoiceNeededError, ImportOptions
from labgi.files.formats import Role, likely_role
from labgi.files.interpretation import DOUBTS
from labgi.files.limits import sized
from labgi.ghost.loading import read_measurement
from labgi_ui.context import Context
from labgi_ui.panel import Panel
from labgi_ui.sessions.import_form import ImportForm
from labgi_ui.sessions.replay import begin_replay
from labgi_ui.widgets.image_view import ImageView
from labgi_ui.widgets.rows import button, row
from labgi_ui.widgets.text import Text
from labgi_ui.widgets.trace import Trace

_PREVIEW_BUCKETS = 4096


class ImportView(Panel):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.measurement: Measurement | None = None
        self._asked: tuple[Path, ImportOptions] | None = None
        self.form = ImportForm()
        self.form.changed.connect(self.preview)
        self.pattern, self.buckets = ImageView("A pattern"), Trace("Buckets", "Shot")
        self.verdict = Text(
            "Drop the buckets and the patterns on the window, or choose them here.", wrap=True
        )
        self.use_button = button(
            "Reconstruct", "Make the image, from the files as they are read here.", self.use
        )
        self.use_button.setEnabled(False)
        self.add_command("File", "&Import a measurement…", self.bring_forward, shortcut="Ctrl+I")
        context.started.connect(self._give_way)
        left, right = QVBoxLayout(), QVBoxLayout()
        left.addWidget(self.form)
        left.addWidget(self.verdict)
        left.addLayout(row(self.use_button))
        left.addStretch()
        right.addWidget(self.pattern, stretch=3)
        right.addWidget(self.buckets, stretch=2)
        halves = QHBoxLayout(self)
        halves.addLayout(left, stretch=2)
        halves.addLayout(right, stretch=3)

    def _give_way(self) -> None:
        if self.isVisible() and self.context.info is not None:
            self.context.view_wanted.emit(self.context.info.kind)

    def open_path(self, path: Path) -> bool:
        """Two files dropped in either order make one measurement. A clear one is reconstructed at once."""
        role = likely_role(path)
        if role is None or (role is Role.PICTURES and not self.isVisible()):
            return False
        field = self.form.input if role is Role.BUCKETS else self.form.patterns
        if self.measurement is not None or field.text or not self.isVisible():
            self.form.reset()
        field.edit.setText(str(path))
        self.bring_forward()
        self.preview(then_use=True)
        return True

    def preview(self, then_use: bool = False) -> None:
        try:
            asked = self.form.input.path, self.form.options()
        except LabgiError as error:
            self._refused(error)
            return
        if asked == self._asked and not then_use:  # a field lost the focus, with no change
            return
        self._clear()
        self._asked = asked
        if not self.form.input.text:
            self.verdict.say("Now drop or choose the buckets.")
            return

        def work() -> tuple[Measurement, NDArray[Any]]:
            measurement = with_basis_recognised(read_measurement(*asked))
            return measurement, measurement.patterns[len(measurement) // 2]  # a basis begins with a blank one

        def done(found: tuple[Measurement, NDArray[Any]]) -> None:
            self._show(*found)
            if then_use:
                self.use()

        self.verdict.say("Reading…")
        self.context.tasks.run(work, done, failed=self._refused, key=self)

    def use(self) -> None:
        if self.measurement is not None:
            name = self.form.input.path.name
            begin_replay(self.context, Replay(Imported(self.measurement, name)), name)
            for notice in self.measurement.notices:  # since the image takes this view's place
                tell = self.context.warn if notice.code in DOUBTS else self.context.inform
                tell(self.form.reworded(notice.text))

    def _show(self, measurement: Measurement, pattern: NDArray[Any]) -> None:
        self.measurement = measurement
        self.pattern.set_image(pattern)
        self.pattern.set_caption(f"Shot {len(measurement) // 2:,}")
        shown = measurement.buckets.reshape(len(measurement), -1)[:_PREVIEW_BUCKETS].mean(axis=1)
        read = np.flatnonzero(np.isfinite(shown))
        self.buckets.set_data(read, shown[read])
        self.form.show_found(measurement.origin.get("layout", {}))
        notes = [f"{len(measurement):,} shots of {sized(pattern.shape)}.", *measurement.notes]
        self.verdict.say(self.form.reworded(" ".join(notes)))
        self.use_button.setEnabled(True)

    def _refused(self, error: Exception) -> None:
        self._clear()
        if isinstance(error, ChoiceNeededError):
            self.verdict.say(self.form.offer(error), "warning")
        elif isinstance(error, LabgiError):
            self.verdict.say(self.form.reworded(str(error)), "bad")
            self.form.everything.setChecked(self.form.everything.isChecked() or " --" in str(error))
        else:
            self.verdict.say("")
            self.context.report(error)

    def _clear(self) -> None:
        self.measurement = self._asked = None
        self.context.tasks.cancel(self)
        self.use_button.setEnabled(False)
        self.form.show_found({})
        self.pattern.clear()
        self.buckets.clear()

"""The dock that chooses a rig, begins a new one, and changes its settings."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from PyQt6.QtCore import Qt
from PyQt6.QtWidgets import QCheckBox, QFileDialog, QFrame, QHBoxLayout, QScrollArea, QVBoxLayout

from labgi.acquisition.run import Acquisition
from labgi.diagnostics.validity import after_changes
from labgi.files.output import new_file
from labgi.live.settings import LiveSettings
from labgi.rig import Rig, load_rig, rig_names
from labgi.rig.simulating import simulated
from labgi.simulator.bench import Bench
from labgi_ui.context import Context
from labgi_ui.panel import Panel
from labgi_ui.rig.form import RigForm
from labgi_ui.rig.new_rig import NewRigDialog
from labgi_ui.widgets.choices import narrow_combo
from labgi_ui.widgets.rows import button

_FILTER = "Rig files (*.toml)"


@dataclass(frozen=True)
class _Choice:
    rig: Rig  # as it is described
    source: Acquisition  # that rig, or its simulation
    place: str  # a shipped rig's name or a file's path; empty until a new rig is saved


class RigPanel(Panel):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._chosen: _Choice | None = None
        self._pixel_size_um: float | None = None
        self.dialog: NewRigDialog | None = None
        self.choice = narrow_combo("A shipped rig, or a rig file that you have opened.")
        self.choice.setPlaceholderText("Choose a rig")
        for name in rig_names():
            self.choice.addItem(name, name)
        self.choice.activated.connect(lambda index: self.load(self.choice.itemData(index)))
        self.simulate = QCheckBox("Run it simulated")
        self.simulate.setToolTip(
            "Try this bench's timing and patterns on the simulator. No device is opened."
        )
        self.simulate.clicked.connect(self.apply)
        self.form = RigForm()
        self.form.edited.connect(self._show_edits)
        self.form.refused.connect(context.report)
        self.new_button = button("New…", "Describe your own bench.", self.begin_new)
        self.apply_button = button("Apply", "Use the edited settings. A run begins again.", self.apply)
        self.save_button = button("Save as…", "Save these settings as a rig file.", self._save_as)
        self.add_command("File", "&New rig…", self.begin_new, shortcut="Ctrl+N")
        self.back_action = self.add_command(
            "Run",
            "Back to the &bench",
            self._go_back,
            tip="Leave this recording",
            on_toolbar="Back to the bench",
        )
        self._lay_out()
        context.source_changed.connect(self._show_source)
        context.pixel_size_changed.connect(self._note_pixel_size)
        context.started.connect(self._show_read_back)
        self._show_source()

    def _lay_out(self) -> None:
        area = QScrollArea()
        area.setFrameShape(QFrame.Shape.NoFrame)
        area.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        area.setWidgetResizable(True)
        area.setWidget(self.form)
        top, buttons = QVBoxLayout(), QHBoxLayout()
        top.addWidget(self.choice)
        top.addWidget(self.simulate)
        for each in (
            self.new_button,
            button("Open…", "Open a rig file.", self._browse),
            self.save_button,
            self.apply_button,
        ):
            each.setMinimumWidth(40)
            buttons.addWidget(each, stretch=len(each.text()))
        buttons.setSpacing(2)
        for part in (top, buttons):
            part.setContentsMargins(6, 4, 6, 4)
        column = QVBoxLayout(self)
        column.setContentsMargins(0, 0, 0, 0)
        column.setSpacing(0)
        column.addLayout(top)
        column.addWidget(area, stretch=1)
        column.addLayout(buttons)

    def load(self, name_or_path: str, start: bool = False, changes: Mapping[str, Any] | None = None) -> None:
        place = name_or_path if name_or_path in rig_names() else str(Path(name_or_path).absolute())
        self._adopt(partial(load_rig, name_or_path, changes), place, start)

    def begin_new(self) -> None:
        self.dialog = dialog = NewRigDialog(self.context, self)
        dialog.accepted.connect(lambda: self._adopt(partial(load_rig, dialog.rig), "", start=False))
        dialog.open()

    def apply(self) -> None:
        if (chosen := self._chosen) is not None:
            work = partial(_with_changes, chosen, self._changes(), self.simulate.isChecked())
            was_simulated = chosen.source.rig is not chosen.rig
            # Real devices never start merely because the simulation was switched off.
            start = self.context.running and was_simulated == self.simulate.isChecked()
            self._prepare(work, lambda changed: self._use(changed, start))

    def open_path(self, path: Path) -> bool:
        if path.suffix.lower() != ".toml":
            return False
        self.load(str(path))
        return True

    def _changes(self) -> dict[str, Any]:
        changes, size_um = self.form.changes(), self.context.pixel_size_um
        if self._chosen is not None and size_um != self._chosen.rig.optics.pixel_size_um:
            changes["optics.pixel_size_um"] = size_um
        return changes

    def _adopt(self, read: Callable[[], Rig], place: str, start: bool) -> None:
        def work() -> _Choice:
            rig = read()
            LiveSettings().starting_from(rig.live)  # refuse a wrong [live] before leaving the rig in use
            return _Choice(rig, Acquisition(rig), place)

        self._prepare(work, partial(self._use_afresh, start=start))

    def _go_back(self) -> None:
        if (chosen := self._chosen) is None:
            self.load("simulated")
        else:
            changes = {"optics.pixel_size_um": self._pixel_size_um}
            work = partial(_with_changes, chosen, changes, chosen.source.rig is not chosen.rig)
            self._prepare(work, partial(self._use_afresh, start=False))

    def _note_pixel_size(self) -> None:
        """A replay has a size of its own, so the bench's is kept for the return to it."""
        if self._in_use:
            self._pixel_size_um = self.context.pixel_size_um

    def _use_afresh(self, chosen: _Choice, start: bool) -> None:
        if self._use(chosen, start):
            self.context.configure(self.context.settings.starting_from(chosen.rig.live))

    def _prepare(self, work: Callable[[], _Choice], done: Callable[[_Choice], object]) -> None:
        def failed(error: Exception) -> None:
            self.context.report(error)
            self._show_choice()

        self.context.tasks.run(work, done, failed=failed, key=self)

    def _use(self, chosen: _Choice, start: bool) -> bool:
        before, self._chosen = self._chosen, chosen
        if not self.context.use(chosen.source, chosen.rig.name, start):
            self._chosen = before
            self._show_choice()
            return False
        if chosen.place:
            self.context.preferences.setValue("rig", chosen.place)
        return True

    @property
    def _in_use(self) -> _Choice | None:
        return self._chosen if self._chosen and self.context.source is self._chosen.source else None

    def _show_source(self) -> None:
        if chosen := self._in_use:
            self.form.show_rig(chosen.rig)
        for widget in (self.form, self.save_button):
            widget.setEnabled(chosen is not None)
        self.back_action.setVisible(not isinstance(self.context.source, Acquisition | None))
        self._note_pixel_size()
        self._show_choice()
        self._show_edits()

    def _show_choice(self) -> None:
        chosen = self._in_use
        place = chosen.place if chosen else ""
        if place and self.choice.findData(place) < 0:
            self.choice.addItem(Path(place).name, place)
        self.choice.setPlaceholderText(f"{chosen.rig.name} (not saved)" if chosen else "Choose a rig")
        self.choice.setCurrentIndex(self.choice.findData(place))
        self.simulate.setChecked(chosen is not None and chosen.source.rig is not chosen.rig)
        self.simulate.setVisible(
            chosen is not None and not all(d.driver.simulated for d in chosen.rig.devices.values())
        )

    def _show_edits(self) -> None:
        self.apply_button.setEnabled(self._in_use is not None and bool(self.form.changes()))

    def _show_read_back(self) -> None:
        if (chosen := self._in_use) is None or (info := self.context.info) is None:
            return
        devices = info.settings["devices"] if chosen.source.rig is chosen.rig else {}
        self.form.show_read_back(
            {"timing": {"rate_hz": info.rate_hz, "exposure_us": info.exposure_us}, **devices}
        )
        if self.form.changes():
            self.context.warn("This run does not use your edits to the rig. Press Apply to use them.")

    def _browse(self) -> None:
        if name := QFileDialog.getOpenFileName(self, "Open a rig", "", _FILTER)[0]:
            self.load(name)
            self.context.opened.emit(Path(name))

    def _save_as(self) -> None:
        if (chosen := self._chosen) is None:
            return
        name = QFileDialog.getSaveFileName(self, "Save the rig", f"{chosen.rig.name}.toml", _FILTER)[0]
        path, changes = Path(name).absolute(), self._changes()

        def save() -> None:
            text = chosen.rig.changed(changes).to_toml(path.parent)
            with new_file(path, overwrite=True) as partial:  # the dialog has asked
                partial.write_text(text, encoding="utf-8")

        def saved(_: None) -> None:
            if self._chosen is chosen:
                self._chosen = replace(chosen, place=str(path))
                self.context.preferences.setValue("rig", str(path))
                self._show_choice()
            self.context.opened.emit(path)
            self.context.inform(f"Saved {path}.")

        if name:
            self.context.tasks.run(save, saved)


def _with_changes(chosen: _Choice, changes: Mapping[str, Any], simulate: bool) -> _Choice:
    """The same bench with other settings. It keeps each calibration that still holds."""
    rig, old = chosen.rig.changed(changes), chosen.source
    new = Acquisition(simulated(rig) if simulate else rig)
    if new.rig.simulated == old.rig.simulated:
        new.calibration, new.stepping = after_changes(old.calibration, new.calibration, changes), old.stepping
    if (
        isinstance(old.bench, Bench)
        and isinstance(new.bench, Bench)
        and new.rig.simulator == old.rig.simulator
    ):
        new.bench.settings, new.bench.faults = old.bench.settings, old.bench.faults
    return _Choice(rig, new, chosen.place)

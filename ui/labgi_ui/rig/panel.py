"""The dock that chooses a rig and changes its settings."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from PyQt6.QtWidgets import QComboBox, QFileDialog, QHBoxLayout, QPushButton, QVBoxLayout

from labgi.acquisition.run import Acquisition
from labgi.diagnostics.validity import after_changes
from labgi.files.output import new_file
from labgi.live.settings import LiveSettings
from labgi.rig import load_rig, rig_names
from labgi.simulator.bench import Bench
from labgi_ui.context import Context
from labgi_ui.panel import Panel
from labgi_ui.rig.settings_tree import SettingsTree
from labgi_ui.widgets.choices import narrow_combo

_FILTER = "Rig files (*.toml)"


class RigPanel(Panel):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._acquisition: Acquisition | None = None
        self._chosen = ""
        self.choice: QComboBox = narrow_combo("A shipped rig, or a rig file that you have opened.")
        self.choice.setPlaceholderText("Choose a rig")
        for name in rig_names():
            self.choice.addItem(name, name)
        self.choice.activated.connect(lambda index: self.load(self.choice.itemData(index)))
        self.tree = SettingsTree()
        self.apply_button = QPushButton("Apply")
        self.apply_button.setToolTip("Use the edited settings. A run begins again.")
        self.apply_button.clicked.connect(self.apply)
        self.tree.edited.connect(self._show_edits)
        browse, self.save_button = QPushButton("Open…"), QPushButton("Save as…")
        browse.setToolTip("Open a rig file.")
        browse.clicked.connect(self._browse)
        self.save_button.setToolTip("Save the applied settings as a rig file.")
        self.save_button.clicked.connect(self._save_as)
        buttons = QHBoxLayout()
        for button in (browse, self.save_button, self.apply_button):
            button.setMinimumWidth(50)
            buttons.addWidget(button)
        column = QVBoxLayout(self)
        column.setContentsMargins(6, 6, 6, 6)
        column.addWidget(self.choice)
        column.addWidget(self.tree, stretch=1)
        column.addLayout(buttons)
        context.source_changed.connect(self._show_source)
        context.started.connect(self._show_read_back)
        self._show_source()

    def load(self, name_or_path: str, start: bool = False, changes: Mapping[str, Any] | None = None) -> None:
        def loaded(acquisition: Acquisition) -> None:
            if self._use(acquisition, name_or_path, start):
                self.context.configure(self.context.settings.starting_from(acquisition.rig.live))

        def work() -> Acquisition:
            rig = load_rig(name_or_path, changes)
            LiveSettings().starting_from(rig.live)  # refuse a wrong [live] before leaving the rig in use
            return Acquisition(rig)

        self._prepare(work, loaded)

    def apply(self) -> None:
        if self._acquisition is not None:
            work = partial(_with_changes, self._acquisition, self.tree.changes())
            self._prepare(work, lambda changed: self._use(changed, self._chosen, self.context.running))

    def open_path(self, path: Path) -> bool:
        if path.suffix.lower() != ".toml":
            return False
        self.load(str(path))
        return True

    def _prepare(self, work: Callable[[], Acquisition], done: Callable[[Acquisition], object]) -> None:
        def failed(error: Exception) -> None:
            self.context.report(error)
            self._show_choice()

        self.context.tasks.run(work, done, failed=failed, key=self)

    def _use(self, acquisition: Acquisition, chosen: str, start: bool) -> bool:
        before = self._acquisition, self._chosen
        chosen = chosen if chosen in rig_names() else str(Path(chosen).absolute())
        self._acquisition, self._chosen = acquisition, chosen
        if not self.context.use(acquisition, acquisition.rig.name, start):
            self._acquisition, self._chosen = before
            self._show_choice()
            return False
        self.context.preferences.setValue("rig", chosen)
        return True

    @property
    def _in_use(self) -> bool:
        return self._acquisition is not None and self.context.source is self._acquisition

    def _show_source(self) -> None:
        if self._acquisition is not None and self._in_use:
            self.tree.show_rig(self._acquisition.rig)
        self.tree.setEnabled(self._in_use)
        self.save_button.setEnabled(self._in_use)
        self._show_choice()
        self._show_edits()

    def _show_choice(self) -> None:
        if self._in_use and self.choice.findData(self._chosen) < 0:
            self.choice.addItem(Path(self._chosen).name, self._chosen)
        self.choice.setCurrentIndex(self.choice.findData(self._chosen) if self._in_use else -1)

    def _show_edits(self) -> None:
        self.apply_button.setEnabled(self._in_use and bool(self.tree.changes()))

    def _show_read_back(self) -> None:
        if self._in_use and (info := self.context.info) is not None:
            timing = {"rate_hz": info.rate_hz, "exposure_us": info.exposure_us}
            self.tree.show_read_back({"timing": timing, **info.settings["devices"]})

    def _browse(self) -> None:
        if name := QFileDialog.getOpenFileName(self, "Open a rig", "", _FILTER)[0]:
            self.load(name)
            self.context.opened.emit(Path(name))

    def _save_as(self) -> None:
        if self._acquisition is None:
            return
        rig = self._acquisition.rig
        if name := QFileDialog.getSaveFileName(self, "Save the rig", f"{rig.name}.toml", _FILTER)[0]:

            def save() -> None:
                with new_file(Path(name), overwrite=True) as partial:  # the dialog has asked
                    partial.write_text(rig.to_toml(Path(name).parent), encoding="utf-8")

            self.context.tasks.run(save, lambda _: self.context.inform(f"Saved {name}."))


def _with_changes(old: Acquisition, changes: Mapping[str, Any]) -> Acquisition:
    """The same bench with other settings. It keeps each calibration that still holds."""
    new = Acquisition(old.rig.changed(changes))
    new.calibration, new.stepping = after_changes(old.calibration, new.calibration, changes), old.stepping
    if isinstance(old.bench, Bench) and isinstance(new.bench, Bench):
        new.bench.settings, new.bench.faults = old.bench.settings, old.bench.faults
    return new

"""The view that records a run for each value of one of the rig's settings."""

from datetime import datetime
from pathlib import Path

from PyQt6.QtCore import Qt
from PyQt6.QtWidgets import QComboBox, QFileDialog, QLineEdit, QMessageBox

from labgi.acquisition.run import Acquisition
from labgi.data.errors import LabgiError
from labgi.rig import Rig
from labgi.rig.loading import parse_values, value_text
from labgi.rig.settings import sweepable
from labgi.studies.report import Study, Watch
from labgi.studies.sweeping import empty_sweep, sweep
from labgi_ui.context import Context
from labgi_ui.run_controls import PlanField
from labgi_ui.sessions.path_field import PathField, sessions_folder
from labgi_ui.studies.view import StudyView
from labgi_ui.widgets.rows import row
from labgi_ui.widgets.text import form_layout, plain_tip

_FIRST_KEY = "timing.exposure_us"


class SweepView(StudyView):
    def __init__(self, context: Context) -> None:
        super().__init__(context, "Sweep", "Records a run for each value, then reconstructs and scores it.")
        self.saved_in = Path()
        self.key, self.values, self.plan = QComboBox(), QLineEdit(), PlanField(may_be_endless=False)
        self.key.setToolTip("The setting that changes from run to run.")
        self.key.setMaxVisibleItems(25)
        self.key.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToContents)
        self.key.currentIndexChanged.connect(self._suggest_values)
        self.values.setToolTip("Its values, between commas.")
        self.folder = PathField(
            "Each sweep gets a new folder in this one.",
            {"…": lambda: QFileDialog.getExistingDirectory(self, "The folder for sweeps", self.folder.text)},
        )
        self.folder.edit.setText(sessions_folder(context.preferences))
        form = form_layout()
        form.setContentsMargins(0, 0, 0, 0)
        for label, line in (
            ("Setting", (self.key, "  Values", self.values)),
            ("Each run", (self.plan, "  Folder", self.folder)),
        ):
            form.addRow(label, layout := row(*line))
            layout.setStretch(2, 1)
        self.choices.addLayout(form)
        context.source_changed.connect(self._show_keys)

    def begin(self) -> None:
        context, source = self.context, self.context.source
        if not isinstance(source, Acquisition) or self.key.currentData() is None:
            context.report("A sweep needs a rig. Choose Run > Back to the bench, or open a rig.")
            return
        key, values, plan = self.key.currentData(), parse_values(self.values.text()), self.plan.plan
        if not values:
            context.report("Type the values to sweep, between commas.")
            return
        try:
            rig = self._rig_as_it_is(source)
        except LabgiError as error:
            context.report(error)
            return
        if not all(guard() for guard in context.guards):
            return
        self.saved_in = folder = self.folder.path / f"{datetime.now():%Y-%m-%d_%H-%M-%S}_{key}"

        def work(watch: Watch) -> Study:
            source.stop()
            return sweep(
                rig,
                key,
                values,
                folder,
                plan.shots,
                cycles=plan.cycles,
                until_steady=plan.until_steady,
                calibration=source.calibration,
                watch=watch,
            )

        context.stop()
        context.bench_holder = "The sweep"
        self.launch(work, empty_sweep(rig, key), len(values))

    def ended(self, study: Study | None) -> str:
        self.context.bench_holder = ""
        return f"Saved in {self.saved_in}."

    def may_close(self) -> bool:
        if not self.context.tasks.busy(self):
            return True
        return (
            QMessageBox.question(self, "Sweep", "This ends the sweep. Go on?")
            == QMessageBox.StandardButton.Yes
        )

    def _rig_as_it_is(self, source: Acquisition) -> Rig:
        """With what has been changed in the window since it was loaded."""
        context, bench = self.context, source.bench
        changes = {"optics.pixel_size_um": context.pixel_size_um}
        tables = {
            "stepping": source.stepping,
            "simulator": getattr(bench, "settings", None),
            "faults": getattr(bench, "faults", None),
        }
        live = {"live": context.live_table()} if source.rig.kind == "ghost" else {}
        return source.rig.changed(
            {
                **changes,
                **live,
                **{name: each.model_dump(exclude_defaults=True) for name, each in tables.items() if each},
            }
        )

    def _show_keys(self) -> None:
        source, before = self.context.source, self.key.currentData() or _FIRST_KEY
        if not isinstance(source, Acquisition):
            return
        self.key.clear()
        for name, setting in sweepable(source.rig).items():
            table, unit = name.partition(".")[0].replace("_", " ").capitalize(), setting.unit
            self.key.addItem(f"{table}: {setting.key.label}{f' ({unit})' * bool(unit)}", name)
            self.key.setItemData(
                self.key.count() - 1, plain_tip(setting.key.help or name), Qt.ItemDataRole.ToolTipRole
            )
        self.key.setCurrentIndex(max(0, self.key.findData(before)))

    def _suggest_values(self) -> None:
        source, key = self.context.source, self.key.currentData()
        if isinstance(source, Acquisition) and (setting := sweepable(source.rig).get(key)):
            now = source.rig.tables()[key.partition(".")[0]][setting.name]
            choices = ", ".join(map(value_text, setting.choices))
            self.values.setPlaceholderText(
                choices or f"between commas; it is now {value_text(now) or 'not set'}"
            )

"""The dialog that begins a rig from the kind of bench and the devices that were found."""

from PyQt6.QtGui import QFontDatabase
from PyQt6.QtWidgets import QDialog, QDialogButtonBox, QLineEdit, QListWidget, QPlainTextEdit, QWidget

from labgi.doctor.new_rig import BENCHES, Found, about, find_devices, new_rig
from labgi.rig import Rig
from labgi_ui.context import Context
from labgi_ui.widgets.text import Text, form_layout


class NewRigDialog(QDialog):
    def __init__(self, context: Context, parent: QWidget) -> None:
        super().__init__(parent)
        self.setWindowTitle("New rig")
        self.found: Found | None = None
        self.name = QLineEdit("my-bench")
        self.benches = QListWidget()
        self.benches.addItems(BENCHES.values())
        self.benches.setFixedHeight((len(BENCHES) + 1) * self.benches.sizeHintForRow(0))
        self.wiring = QPlainTextEdit()
        self.wiring.setReadOnly(True)
        self.wiring.setFont(QFontDatabase.systemFont(QFontDatabase.SystemFont.FixedFont))
        self.devices, self.verdict = Text("Looking…", wrap=True), Text(wrap=True)
        self.buttons = QDialogButtonBox(QDialogButtonBox.StandardButton.Cancel)
        self.buttons.addButton("Create", QDialogButtonBox.ButtonRole.AcceptRole)
        self.buttons.accepted.connect(self.accept)
        self.buttons.rejected.connect(self.reject)
        form = form_layout(self)
        form.setContentsMargins(12, 12, 12, 12)
        form.setVerticalSpacing(8)
        for label, field in (
            ("Name", self.name),
            ("Kind of bench", self.benches),
            ("Wiring", self.wiring),
            ("Devices found", self.devices),
            ("", self.verdict),
        ):
            form.addRow(label, field)
        form.addRow(self.buttons)
        self.benches.currentRowChanged.connect(self._show_bench)
        self.benches.setCurrentRow(0)
        self.resize(760, 520)
        context.tasks.run(find_devices, self._show_found, key=NewRigDialog)

    @property
    def rig(self) -> Rig:
        return new_rig(self._bench, self.name.text().strip() or self._bench, self.found or Found())

    @property
    def _bench(self) -> str:
        return list(BENCHES)[self.benches.currentRow()]

    def _show_found(self, found: Found) -> None:
        self.found = found
        self.devices.say("\n".join(found.lines()) or "None. The Doctor view says where labgi looked.")
        if self.benches.currentRow() == 0:  # the user has not chosen yet
            self.benches.setCurrentRow(
                next((n for n, each in enumerate(BENCHES) if not found.missing(each)), 0)
            )
        self._show_bench()

    def _show_bench(self) -> None:
        first, _, wiring = about(self._bench).partition("\n\n")
        self.wiring.setPlainText(f"{' '.join(first.split())}\n\n{wiring}")
        if self.found is not None:
            missing = ", ".join(self.found.missing(self._bench))
            advice = f"Not found: {missing}. You can still describe the bench, and run it simulated."
            self.verdict.say(
                advice if missing else "Every device was found.", "warning" if missing else "good"
            )

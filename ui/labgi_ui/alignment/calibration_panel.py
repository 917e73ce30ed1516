"""The dock that walks through the calibrations of the running rig."""

from datetime import datetime
from functools import partial

from PyQt6.QtWidgets import QFileDialog, QGridLayout, QGroupBox, QPushButton, QVBoxLayout

from labgi.data.calibration import Calibration
from labgi.diagnostics.calibrating import PROCEDURES, Procedure, calibrate
from labgi.diagnostics.validity import reuse, without
from labgi.sessions.session import open_session
from labgi_ui.context import Context
from labgi_ui.panel import Panel
from labgi_ui.widgets.text import Text


class Step(QGroupBox):
    def __init__(self, procedure: Procedure) -> None:
        super().__init__(procedure.title)
        self.outcome = Text(wrap=True)
        self.measure, self.clear = QPushButton("Measure"), QPushButton("Clear")
        self.measure.setToolTip("Measure now, and apply the result to the live data.")
        self.clear.setToolTip("Stop applying this calibration.")
        grid = QGridLayout(self)
        grid.setContentsMargins(6, 4, 6, 6)
        grid.addWidget(Text(procedure.instruction, wrap=True), 0, 0, 1, 2)
        grid.addWidget(self.outcome, 1, 0, 1, 2)
        grid.addWidget(self.measure, 2, 0)
        grid.addWidget(self.clear, 2, 1)


class CalibrationPanel(Panel):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.steps = {name: Step(procedure) for name, procedure in PROCEDURES.items()}
        self._hint = Text(wrap=True)
        self._measuring = ""
        self._refusals: dict[str, str] = {}
        self._shown: object = None
        column = QVBoxLayout(self)
        column.setContentsMargins(6, 6, 6, 6)
        column.addWidget(self._hint)
        for name, step in self.steps.items():
            step.measure.clicked.connect(partial(self._measure, name))
            step.clear.clicked.connect(partial(self._clear, name))
            column.addWidget(step)
        self.reuse_button = QPushButton("Take from a session…")
        self.reuse_button.setToolTip(
            "Apply a recorded session's calibrations, where the settings are the same."
        )
        self.reuse_button.clicked.connect(self._browse)
        column.addWidget(self.reuse_button)
        column.addStretch()
        context.source_changed.connect(self._refusals.clear)
        self.refresh()

    def refresh(self) -> None:
        source, info, running = self.context.source, self.context.info, self.context.running
        calibration = None if source is None else source.calibration
        state = (calibration, info, running, self._measuring, dict(self._refusals))
        if state == self._shown:
            return
        self._shown = state
        offered = [name for name, each in PROCEDURES.items() if info is not None and each.applies(info)]
        idle = "This rig needs no calibration." if running else "Start a rig to calibrate it."
        self._hint.say(
            "Each result applies at once, and is stored with recordings." if running and offered else idle
        )
        self.reuse_button.setVisible(bool(offered))
        for name, step in self.steps.items():
            step.setVisible(name in offered)
            if name not in offered or calibration is None or info is None:
                continue
            done = PROCEDURES[name].describe(calibration, info)
            step.measure.setEnabled(running and not self._measuring)
            step.clear.setEnabled(bool(done) and not self._measuring)
            if name == self._measuring:
                step.outcome.say("Measuring…", "warning")
            elif name in self._refusals:
                step.outcome.say(self._refusals[name], "bad")
            else:
                step.outcome.say(
                    done + _when(calibration, name) if done else "Not measured", "good" if done else "plain"
                )

    def _measure(self, name: str) -> None:
        def done(_: Calibration) -> None:
            self._measuring = ""
            self.context.inform(f"Calibrated: {PROCEDURES[name].title}.")

        def failed(error: Exception) -> None:
            self._measuring, self._refusals[name] = "", str(error)
            self.context.report(error)

        if self.context.source is not None:
            self._measuring = name
            self._refusals.pop(name, None)
            self.context.tasks.run(partial(calibrate, self.context.source, name), done, failed=failed)
            self.refresh()

    def _browse(self) -> None:
        def done(left_out: list[str]) -> None:
            if left_out:
                self.context.warn(f"Left out, since the settings have changed: {'; '.join(left_out)}.")

        source = self.context.source
        if source is not None and (folder := QFileDialog.getExistingDirectory(self, "Choose a session")):

            def work() -> list[str]:
                session = open_session(folder)
                return reuse(source, session.calibration, session.info)

            self._refusals.clear()
            self.context.tasks.run(work, done)

    def _clear(self, name: str) -> None:
        if self.context.source is not None:
            self._refusals.pop(name, None)
            self.context.source.calibration = without(self.context.source.calibration, name)


def _when(calibration: Calibration, name: str) -> str:
    stamp = calibration.measured.get(name)
    return f", on {datetime.fromisoformat(stamp):%d %b at %H:%M}" if stamp else ""

"""`labgi doctor` in the window."""

import html
from collections import deque
from functools import partial
from threading import Event

from PyQt6.QtWidgets import QApplication, QHBoxLayout, QTextBrowser, QVBoxLayout

from labgi.acquisition.run import Acquisition
from labgi.data.runs import RunState
from labgi.doctor.examination import examine
from labgi.doctor.finding import Finding, summary
from labgi_ui.context import Context
from labgi_ui.panel import Panel
from labgi_ui.theme import DIM, TONES, Tone
from labgi_ui.widgets.rows import button
from labgi_ui.widgets.text import Text

_COLOURS = {"ok": TONES["good"], "absent": DIM, "warning": TONES["warning"], "fault": TONES["bad"]}


class DoctorPanel(Panel):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.findings: list[Finding] = []
        self._arrived: deque[Finding] = deque()
        self._cancelled = Event()
        self.check_button = button("Check", "Switch the laser on first. A running rig goes on.", self.check)
        self.copy_button = button(
            "Copy the report", "As plain text, for a message or a notebook.", self._copy
        )
        self.state = Text("Lists this computer's devices, then opens the chosen rig and fires a few shots.")
        self.report = QTextBrowser()
        row = QHBoxLayout()
        row.addWidget(self.check_button)
        row.addWidget(self.state, stretch=1)
        row.addWidget(self.copy_button)
        column = QVBoxLayout(self)
        column.addLayout(row)
        column.addWidget(self.report)
        self.copy_button.setEnabled(False)
        context.state_changed.connect(self._give_way)
        self.add_command("Tools", "Check the computer and the rig", self.check)

    def check(self) -> None:
        self.bring_forward()
        if self.context.tasks.busy(self):
            return
        if self.context.state in (RunState.STARTING, RunState.STOPPING):
            self.state.say(f"The rig is {self.context.state}. Check again in a moment.", "warning")
            return
        if self.context.bench_holder:
            self.state.say(f"{self.context.bench_holder} is using the bench. Check afterwards.", "warning")
            return
        source = self.context.source
        self.findings, self._cancelled = [], Event()
        self.report.clear()
        self.state.say("Checking…")
        self.check_button.setEnabled(False)
        work = partial(self._examine, source if isinstance(source, Acquisition) else None)
        self.context.tasks.run(work, self._finished, failed=self._finished, key=self)

    def refresh(self) -> None:
        if not self._arrived:
            return
        self.findings += [self._arrived.popleft() for _ in range(len(self._arrived))]
        rows = (
            f'<tr><td style="color: {_COLOURS[finding.verdict]}">{finding.verdict}</td>'
            f"<td><nobr>{html.escape(finding.topic)}</nobr></td><td>{html.escape(finding.text)}</td></tr>"
            for finding in self.findings
        )
        self.report.setHtml(f'<table cellpadding="4">{"".join(rows)}</table>')
        self.copy_button.setEnabled(True)

    def abandon(self) -> None:
        self._cancelled.set()

    def _examine(self, bench: Acquisition | None) -> None:
        for finding in examine(bench, self._cancelled):
            self._arrived.append(finding)

    def _finished(self, error: Exception | None) -> None:
        self.refresh()
        self.check_button.setEnabled(True)
        verdicts = {finding.verdict for finding in self.findings}
        if error is not None:
            self.context.report(error)
        if error is not None or self._cancelled.is_set():
            self.state.say("The check was cut short.", "warning")
        else:
            tone: Tone = "bad" if "fault" in verdicts else "warning" if "warning" in verdicts else "good"
            self.state.say(summary(self.findings), tone)

    def _give_way(self) -> None:
        """A run that is starting needs the devices."""
        if self.context.state is RunState.STARTING:
            self._cancelled.set()

    def _copy(self) -> None:
        if (clipboard := QApplication.clipboard()) is not None:
            clipboard.setText("\n".join(map(str, self.findings)))

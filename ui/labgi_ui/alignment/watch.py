"""Surveys the running bench off the interface thread. A fault that nobody is watching is reported once."""

import math
import time
from collections.abc import Callable
from functools import partial

from PyQt6.QtCore import QObject, pyqtSignal

from labgi.diagnostics.diagnosis import newest_signal_check
from labgi.diagnostics.faults import Fault, Symptom, name_faults
from labgi.diagnostics.signal_check import SignalCheck
from labgi.diagnostics.survey import Survey, survey
from labgi_ui.context import Context

# Seconds between surveys, and between the slower searches for a lag.
_WATCHED, _UNWATCHED = (0.15, 1.5), (2.0, 8.0)
_LASTING_S = 1.5  # a hand through the beam is not worth a message


class Watch(QObject):
    surveyed = pyqtSignal()

    def __init__(self, context: Context, watched: Callable[[], bool], parent: QObject) -> None:
        super().__init__(parent)
        self._context, self._watched = context, watched
        self._forget()
        context.ticked.connect(self._tick)
        context.started.connect(self._forget)
        context.source_changed.connect(self._forget)

    def _forget(self) -> None:
        self.survey: Survey | None = None
        self.findings: list[Symptom] = []
        self._signal: SignalCheck | None = None
        self._since_s: dict[Fault, float] = {}
        self._told: set[Fault] = set()
        self._surveyed_s, self._checked_s = -math.inf, time.monotonic()
        for job in ("survey", "signal"):
            self._context.tasks.cancel((self, job))
        self.surveyed.emit()

    def _tick(self) -> None:
        source, tasks, now_s = self._context.source, self._context.tasks, time.monotonic()
        if source is None or not self._context.running or source.info.imported:
            return
        survey_s, check_s = _WATCHED if self._watched() else _UNWATCHED
        if now_s - self._surveyed_s > survey_s and not tasks.busy((self, "survey")):
            tasks.run(
                partial(survey, source, self._signal), self._show, failed=self._fail, key=(self, "survey")
            )
        if now_s - self._checked_s > check_s and not tasks.busy((self, "signal")):
            tasks.run(
                partial(newest_signal_check, source),
                self._keep_signal,
                failed=self._fail,
                key=(self, "signal"),
            )

    def _keep_signal(self, signal: SignalCheck | None) -> None:
        self._signal, self._checked_s = signal, time.monotonic()

    def _show(self, found: Survey) -> None:
        self._surveyed_s = now_s = time.monotonic()
        self.survey, self.findings = found, name_faults(found)
        self._since_s = {each.fault: self._since_s.get(each.fault, now_s) for each in self.findings}
        self._told &= self._since_s.keys()
        for finding in self.findings:
            lasting = now_s - self._since_s[finding.fault] > _LASTING_S
            if lasting and finding.fault not in self._told and not self._watched():
                self._told.add(finding.fault)
                self._context.warn(str(finding))
        self.surveyed.emit()

    def _fail(self, error: Exception) -> None:
        self._surveyed_s = self._checked_s = time.monotonic() + 30  # or it would fill the log
        self._context.report(error)

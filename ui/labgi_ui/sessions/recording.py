"""The dock that records a run, or saves the shots that are still in memory."""

import re
from datetime import datetime
from itertools import count
from pathlib import Path

from PyQt6.QtCore import QTimer
from PyQt6.QtWidgets import QFileDialog, QLineEdit, QMessageBox, QPushButton

from labgi.acquisition.recorder import Recorder, minutes_of_disk
from labgi.acquisition.replay import Replay
from labgi.acquisition.source import Source
from labgi.data.errors import LabgiError
from labgi.sessions.layout import SUFFIX
from labgi_ui.context import Context
from labgi_ui.panel import Panel
from labgi_ui.sessions.path_field import PathField, sessions_folder
from labgi_ui.widgets.text import Text, form_layout

_LOW_MINUTES = 10


class RecordingPanel(Panel):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.recorder: Recorder | None = None
        self._wanted = False  # the user has pressed Record, and not yet released it
        self._opening = False
        self._is_saved = False
        self.folder = PathField("Where new sessions go.", {"…": self._browse})
        self.folder.edit.setText(sessions_folder(context.preferences))
        self.notes = QLineEdit()
        self.notes.setPlaceholderText("Object, alignment, laser…")
        self.notes.setToolTip("Kept with the session. They can be changed until the recording ends.")
        self.notes.textChanged.connect(self._pass_notes)
        self.record_action = self.add_command(
            "Run",
            "Record",
            self.toggle,
            shortcut="Ctrl+R",
            tip="Begin or end a recording",
            on_toolbar="Record",
            icon_name="record",
        )
        self.record_action.setCheckable(True)
        self.ring_button = QPushButton("Save the last shots")
        self.ring_button.setToolTip("Forgot to record? The newest shots are still in memory.")
        self.ring_button.clicked.connect(self.save_ring)
        self.progress, self.disk = Text(wrap=True), Text()
        form = form_layout(self)
        form.addRow("Folder", self.folder)
        form.addRow("Notes", self.notes)
        for row in (self.ring_button, self.progress, self.disk):
            form.addRow(row)
        context.guards.append(self._may_end_recording)
        context.pixel_size_changed.connect(self._pass_notes)
        context.started.connect(self._run_started)
        context.state_changed.connect(self._show)
        timer = QTimer(self)  # its own, since a hidden dock must still see its recording end
        timer.timeout.connect(self._poll)
        timer.start(250)
        self._show()

    def toggle(self) -> None:
        """Begin to record, starting the rig if need be, or end the recording and leave the rig running."""
        self._wanted = not self._wanted
        if not self._wanted:
            if self.recorder is not None:
                self.recorder.stop()
        elif self.context.running and self._bench is not None:
            self._begin(self._bench.ring.written)
        else:
            self.context.start()
        self._show()

    def save_ring(self) -> None:
        self._begin(None)

    def may_close(self) -> bool:
        if not self._unsaved:
            return self._may_end_recording()
        buttons = QMessageBox.StandardButton
        answer = QMessageBox.question(
            self,
            "Unsaved run",
            f"The last {self._unsaved:,} shots are not saved. Save them in {self.folder.path}?",
            buttons.Save | buttons.Discard | buttons.Cancel,
            buttons.Save,
        )
        return self._save_now() if answer == buttons.Save else answer == buttons.Discard

    def _save_now(self) -> bool:
        """End the run and save it before the window closes. Whether that worked."""
        source = self._bench
        assert source is not None
        try:
            source.stop()
            path = _free_name(self.folder.path, source.info.name)
            self.recorder = Recorder(source, path, self.notes.text(), None, self.context.history)
        except (LabgiError, OSError) as error:
            self.context.report(str(error))
            return False
        self._pass_notes()
        self.recorder.wait()
        self._collect()
        return not self._unsaved

    def _may_end_recording(self) -> bool:
        if not (self._wanted and self._busy):
            return True
        answer = QMessageBox.question(self, "Recording", "This ends the recording. Go on?")
        return answer == QMessageBox.StandardButton.Yes

    def shut_down(self) -> None:
        if self.recorder is not None:
            self.recorder.wait()

    @property
    def _bench(self) -> Source | None:
        source = self.context.source
        return None if isinstance(source, Replay) else source

    @property
    def _has_ended(self) -> bool:
        return self._bench is None or self.context.info is None or self._bench.ring.closed

    @property
    def _busy(self) -> bool:
        return self._opening or self.recorder is not None

    @property
    def _unsaved(self) -> int:
        """The shots in memory, unless the run was recorded or is being so."""
        if (bench := self._bench) is None or self.context.info is None or self._busy or self._is_saved:
            return 0
        return bench.ring.written - bench.ring.oldest

    def _run_started(self) -> None:
        self._is_saved = False
        if self._wanted and self.recorder is not None and self._bench is not None:
            self.recorder.wait(5)  # a restart: the next run goes to a session of its own
            self._collect()
        if self._wanted and self._bench is not None:
            self._begin(0)

    def _begin(self, start: int | None) -> None:
        source, notes, folder = self._bench, self.notes.text(), self.folder.path
        if source is None or self._busy:
            return
        self.context.preferences.setValue("sessions", str(folder))

        def began(recorder: Recorder) -> None:
            self.recorder, self._opening = recorder, False
            self._pass_notes()
            if not self._wanted:
                recorder.stop()
            self._show()

        def failed(error: Exception) -> None:
            self._opening = self._wanted = False
            self.context.report(error)
            self._show()

        def begin() -> Recorder:
            return Recorder(source, _free_name(folder, source.info.name), notes, start, history)

        self._opening, history = True, self.context.history
        self.context.tasks.run(begin, began, failed=failed)
        self._show()

    def _pass_notes(self) -> None:
        if self.recorder is not None and self.context.info is not None:  # and not for the next source
            self.recorder.notes, self.recorder.pixel_size_um = self.notes.text(), self.context.pixel_size_um

    def _poll(self) -> None:
        self._collect()
        if not self._busy and not self.context.running and not self.context.tasks.acquiring:
            self._wanted = False  # the run has ended, or never began
        self._show()

    def _collect(self) -> None:
        recorder = self.recorder
        if recorder is None or not recorder.wait(0):
            return
        self.recorder, self._is_saved = None, not recorder.error and self._has_ended
        if recorder.error:
            self._wanted = False
            self.context.report(recorder.error)
        else:
            self.context.inform(f"Saved {recorder.shots:,} shots to {recorder.path}.")
        self.context.opened.emit(recorder.path)

    def _show(self) -> None:
        bench, info, recorder = self._bench, self.context.info, self.recorder
        held = bench.ring.written - bench.ring.oldest if bench and info else 0
        may_record = bench is not None and (self._wanted or not self._busy)
        self.record_action.setChecked(self._wanted)
        self.record_action.setEnabled(may_record)
        self.record_action.setVisible(not isinstance(self.context.source, Replay))
        self.record_action.setIconText("End recording" if self._wanted else "Record")
        self.ring_button.setEnabled(held > 0 and not self._busy)
        self.folder.setEnabled(not self._busy)
        if recorder is not None:
            asleep = " Keep the computer from sleeping." if recorder.keeps_awake is False else ""
            self.progress.say(f"● {recorder.shots:,} shots, {recorder.nbytes / 1e6:,.0f} MB.{asleep}", "bad")
        elif self._opening:
            self.progress.say("Opening a session…")
        elif self._unsaved and not self.context.running:
            self.progress.say(f"The last {held:,} shots can still be saved.", "warning")
        else:
            self.progress.say("Not recording.")
        if bench is None or info is None:
            self.disk.say("")
        elif self.isVisible():
            try:
                minutes = minutes_of_disk(self.folder.path, info.shot_bytes * info.rate_hz)
            except OSError:
                self.disk.say("That folder cannot be reached.", "bad")
            else:
                self.disk.say(
                    f"{minutes:,.0f} minutes of disk left", "bad" if minutes < _LOW_MINUTES else "plain"
                )

    def _browse(self) -> str:
        return QFileDialog.getExistingDirectory(self, "The folder for sessions", self.folder.edit.text())


def _free_name(folder: Path, rig: str) -> Path:
    stem = f"{datetime.now():%Y-%m-%d_%H-%M-%S}_" + re.sub(r"[^\w-]+", "-", rig)[:40]
    paths = (folder / f"{stem}{f'_{number}' if number > 1 else ''}{SUFFIX}" for number in count(1))
    return next(path for path in paths if not path.exists())

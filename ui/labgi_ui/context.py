"""What the panels share: the source and its run, the live settings, background tasks and the error sink."""

import logging
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from PyQt6.QtCore import QObject, QSettings, pyqtSignal

from labgi.acquisition.replay import Replay
from labgi.acquisition.run import Acquisition
from labgi.acquisition.settings_history import SettingsHistory
from labgi.acquisition.source import Source
from labgi.data.errors import LabgiError
from labgi.data.runs import FinishReason, RunState, SourceInfo
from labgi.ghost.methods import find_method
from labgi.live.pipeline import Pipeline
from labgi.live.settings import LiveSettings
from labgi.sessions.session import Session
from labgi.studies.plans import Plan, Steadiness
from labgi_ui.tasks import Tasks

_log = logging.getLogger("labgi")


class Context(QObject):
    """`use`, `start`, `stop` and `restart` return at once: they state a wish, and a thread carries it out."""

    source_changed = pyqtSignal()
    moved_on = pyqtSignal()  # a run or another source was asked for
    started = pyqtSignal()  # `info`, `pipeline` and the source's ring are new
    finished = pyqtSignal()  # however the run ended
    state_changed = pyqtSignal()
    settings_changed = pyqtSignal()
    pixel_size_changed = pyqtSignal()
    ticked = pyqtSignal()  # about 30 times a second, whatever is visible
    message = pyqtSignal(str, str)  # its text and tone
    panel_wanted = pyqtSignal(object, bool)
    view_wanted = pyqtSignal(str)  # the first view of this kind, "ghost" or "espi"
    opened = pyqtSignal(Path)  # emit it to put a path among the recent files

    def __init__(self, preferences: QSettings, parent: QObject | None = None) -> None:
        super().__init__(parent)
        self.preferences = preferences
        self.tasks = Tasks(self.report, self)
        self.settings = LiveSettings()
        self.plan = Plan()  # of a bench's next run
        self.most_shots: int | None = None  # of the latest run
        self.steadiness = Steadiness()
        self.shows_error = False  # of each pixel, beside the image and in what is saved
        self.pixel_size_um: float | None = None  # on the object, before binning
        self.bench_holder = ""  # the job that has the devices to itself, such as "The sweep"
        self.state = RunState.IDLE
        self.source: Source | None = None
        self.source_name = ""
        self.info: SourceInfo | None = None  # of this source's latest run, which may have ended
        self.pipeline: Pipeline | None = None  # likewise; ghost imaging only
        self.history: SettingsHistory | None = None  # of that run, for whatever records it
        self.guards: list[Callable[[], bool]] = []  # asked before the source changes, as during a recording
        self._next_source: tuple[Source, str] | None = None
        self._start_wanted = False
        self._stop_wanted = False

    @property
    def running(self) -> bool:
        return self.state is RunState.RUNNING

    @property
    def image_pixel_size_um(self) -> float | None:
        """Of a ghost image, whose pixels may be binned."""
        return self.pixel_size_um and self.pixel_size_um * (
            self.source.calibration.binning if self.source else 1
        )

    def set_pixel_size(self, size_um: float | None) -> None:
        if size_um != self.pixel_size_um:
            self.pixel_size_um = size_um
            self.pixel_size_changed.emit()

    def use(self, source: Source, name: str, start: bool = False) -> bool:
        """End any run, and change to another source. False if a guard refused."""
        if not all(guard() for guard in self.guards):
            return False
        self._next_source = (source, name)
        self._wish(start=start, stop=True)
        return True

    def start(self) -> None:
        if self.state not in (RunState.STARTING, RunState.RUNNING) or self._stop_wanted:
            self._wish(start=True, stop=self._stop_wanted)

    def stop(self) -> None:
        self._wish(start=False, stop=True)

    def restart(self) -> None:
        self._wish(start=True, stop=True)

    def clear(self) -> None:
        """Begin the images again from the next shot."""
        if self.pipeline is not None and self.running:
            self.pipeline.clear()

    def configure(self, settings: LiveSettings) -> None:
        if settings != self.settings:
            self.settings = settings
            if self.pipeline is not None:
                self.pipeline.configure(settings)
            if self.history is not None:
                self.history.note(self.live_table())
            self.settings_changed.emit()

    def change_options(self, **changes: Any) -> None:
        """Change fields of `labgi.ghost.options.Options`, such as the lag."""
        self.configure(self.settings.with_options(**changes))

    def change_settings(self, **changes: Any) -> None:
        self.configure(replace(self.settings, **changes))

    def report(self, error: BaseException | str) -> None:
        """Show an error in the window, and log it. Any thread may call it."""
        if isinstance(error, LabgiError | str):
            _log.error("%s", error)
            self.message.emit(str(error), "bad")
        else:
            _log.error("Unexpected error", exc_info=error)
            self.message.emit(f"Unexpected {type(error).__name__}: {error}. The log file has more.", "bad")

    def warn(self, text: str) -> None:
        _log.warning("%s", text)
        self.message.emit(text, "warning")

    def inform(self, text: str) -> None:
        _log.info("%s", text)
        self.message.emit(text, "plain")

    def tick(self) -> None:
        if self.history is not None:
            self.history.note()
        if self.running and self.source is not None and self.source.status.state is RunState.FINISHED:
            self._ended()
        if self.running and isinstance(self.source, Acquisition) and self.pipeline and self.plan.until_steady:
            self._stop_if_steady(self.pipeline, self.plan.until_steady)
        while self.pipeline is not None and self.pipeline.notices:
            self.warn(self.pipeline.notices.popleft().text)
        self.ticked.emit()

    def close(self) -> None:
        """Release the devices and end every thread. Slow."""
        if self.pipeline is not None:
            self.pipeline.abandon()
        self.tasks.close()
        if self.source is not None:
            self.source.stop()
        if self.pipeline is not None:
            self.pipeline.close()

    def _stop_if_steady(self, pipeline: Pipeline, least_change: float) -> None:
        if not self.settings.accumulate:
            self.change_settings(accumulate=True)  # or the image would never gain from more shots
        elif self.steadiness.follow(pipeline.image) < least_change:
            self.stop()

    def _wish(self, start: bool, stop: bool) -> None:
        self._start_wanted, self._stop_wanted = start, stop
        if start or self._next_source is not None:
            self.moved_on.emit()
        self._advance()

    def _advance(self) -> None:
        if self.state in (RunState.STARTING, RunState.STOPPING):
            return
        if self.running and self.source is not None:
            if self._stop_wanted:
                self._enter(RunState.STOPPING)
                self.tasks.run(self.source.stop, lambda _: self._ended(), failed=self._failed)
            return
        start, self._start_wanted, self._stop_wanted = self._start_wanted, False, False
        if self._next_source is not None:
            (self.source, self.source_name), self._next_source = self._next_source, None
            self._forget_run()
            self._enter(RunState.IDLE)
            self.set_pixel_size(_pixel_size_of(self.source))
            self.source_changed.emit()
        if start and self.bench_holder and isinstance(self.source, Acquisition):
            self.warn(f"{self.bench_holder} is using the bench. Wait for it, or cancel it.")
        elif start and self.source is not None and self.state in (RunState.IDLE, RunState.FINISHED):
            self._forget_run()
            self._enter(RunState.STARTING)
            self.tasks.run(self._start_run, self._began, failed=self._failed)

    def _start_run(self) -> None:
        assert self.source is not None
        self.most_shots = self.plan.most_shots(self.source) if isinstance(self.source, Acquisition) else None
        self.source.start(self.most_shots)
        if self.source.info.kind == "ghost":
            self.pipeline = Pipeline(self.source, self.settings)

    def _began(self, _: None) -> None:
        assert self.source is not None
        self.info, self.history = self.source.info, SettingsHistory(self.source, self.live_table())
        if self.pipeline is not None:
            self.pipeline.configure(self.settings)  # they may have changed while the devices opened
        self._enter(RunState.RUNNING)
        self.inform(f"Started {self.source_name}.")
        self.started.emit()
        self._advance()

    def live_table(self) -> dict[str, Any]:
        """The live settings, as a rig file gives them."""
        settings, options = self.settings, self.settings.options
        return {
            "method": find_method(options.method).name,
            "prior": str(options.prior),
            "motion": options.motion
            if isinstance(options.motion, str)
            else type(options.motion).__name__.lower(),
            "accumulate": settings.accumulate,
            "fading": settings.fading,
            "shots_per_image": settings.shots_per_image,
        }

    def _ended(self) -> None:
        assert self.source is not None
        status = self.source.status
        self._enter(RunState.FINISHED)
        if status.reason is FinishReason.FAILED:
            self.report(status.message)
        self.inform(f"The run ended after {status.shots:,} shots, with {status.lost:,} lost.")
        self.finished.emit()
        self._advance()

    def _failed(self, error: Exception) -> None:
        had_run = self.state is RunState.STOPPING
        self._enter(RunState.FINISHED if had_run else RunState.IDLE)
        self.report(error)
        if had_run:
            self.finished.emit()
        self._advance()

    def _forget_run(self) -> None:
        if self.pipeline is not None:
            self.tasks.run(self.pipeline.close)
        self.info = self.pipeline = self.history = None
        self.steadiness = Steadiness()

    def _enter(self, state: RunState) -> None:
        self.state = state
        self.tasks.acquiring = state in (RunState.STARTING, RunState.RUNNING)
        self.state_changed.emit()


def _pixel_size_of(source: Source) -> float | None:
    if isinstance(source, Replay) and isinstance(source.recording, Session):
        return source.recording.record.pixel_size_um
    return source.rig.optics.pixel_size_um if isinstance(source, Acquisition) else None

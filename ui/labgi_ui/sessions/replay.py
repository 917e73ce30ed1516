"""The dock that plays a session or an imported measurement through the live pipeline."""

import html
from dataclasses import replace
from pathlib import Path

from PyQt6.QtCore import QSignalBlocker, Qt
from PyQt6.QtWidgets import (
    QComboBox,
    QHBoxLayout,
    QLabel,
    QLineEdit,
    QSlider,
    QSpinBox,
    QVBoxLayout,
)

from labgi.acquisition.replay import Replay
from labgi.data.errors import LabgiError
from labgi.data.measurement import shot_range
from labgi.data.runs import RunState
from labgi.files.choices import parse_range, parse_region
from labgi.files.exported import is_export, open_recording
from labgi.sessions.layout import is_session
from labgi.sessions.session import Session
from labgi.sessions.summary import describe
from labgi_ui.context import Context
from labgi_ui.panel import Panel
from labgi_ui.widgets.rows import button
from labgi_ui.widgets.text import Text

SPEEDS = {"Fastest": None, "10×": 10.0, "As recorded": 1.0, "0.1×": 0.1}


def begin_replay(context: Context, replay: Replay, name: str) -> None:
    """Keep the method and the prior, but nothing that described the last bench."""
    if context.use(replay, name, start=True):
        options = replace(context.settings.options, lag="auto", motion="auto", centre=None, base_shot=0)
        settings = replace(context.settings, options=options, accumulate=True)
        recording = replay.recording
        live = recording.settings_at(len(recording)).get("live", {}) if isinstance(recording, Session) else {}
        if live.get("motion", "none") not in (
            "none",
            "auto",
        ):  # a moving object is seen only through a window of shots
            settings = replace(
                settings, accumulate=live["accumulate"], shots_per_image=live["shots_per_image"]
            )
            settings = settings.with_options(motion=live["motion"])
        context.configure(settings)
        context.view_wanted.emit(replay.info.kind)


class ReplayPanel(Panel):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._resume: tuple[int, bool] | None = None  # where the next run goes, and whether it then plays
        self._summed: tuple[object, ...] = ()
        self.play_button = button("Play", "Play or pause (Ctrl+Space)", self.toggle)
        self.play_action = self.add_command("Run", "Play or pause", self.toggle, shortcut="Ctrl+Space")
        self.slider = QSlider(Qt.Orientation.Horizontal)
        self.slider.setToolTip("The image uses the shots up to here.")
        self.slider.actionTriggered.connect(lambda _: self.seek(self.slider.sliderPosition()))
        self.place, self.about = QLabel(), Text()
        self.speed = QComboBox()
        self.speed.setToolTip("How fast the shots are played.")
        self.speed.addItems(SPEEDS)
        self.speed.currentTextChanged.connect(self._change_speed)
        self.span = _field("all", "The range of shots to use, as first:end.")
        self.span.editingFinished.connect(self._change_span)
        self.region = _field("whole frame", "The part of each pattern to use, as top,left,height,width.")
        self.region.editingFinished.connect(self._change_pixels)
        self.binning = QSpinBox()
        self.binning.setToolTip("The side of the squares of pixels that are averaged.")
        self.binning.setRange(1, 64)
        self.binning.setKeyboardTracking(False)
        self.binning.valueChanged.connect(self._change_pixels)
        transport, choices = QHBoxLayout(), QHBoxLayout()
        for widget in (self.play_button, self.speed, self.slider, self.place):
            transport.addWidget(widget, stretch=widget is self.slider)
        for label, field in (("Shots", self.span), ("Region", self.region), ("Binning", self.binning)):
            choices.addWidget(QLabel(label))
            choices.addWidget(field)
        choices.addWidget(self.about, stretch=1)
        column = QVBoxLayout(self)
        column.setContentsMargins(6, 4, 6, 4)
        column.addLayout(transport)
        column.addLayout(choices)
        context.source_changed.connect(self._show_source)
        context.started.connect(self._run_started)
        context.ticked.connect(self._sum_again_if_needed)
        self._show_source()

    @property
    def replay(self) -> Replay | None:
        return self.context.source if isinstance(self.context.source, Replay) else None

    def open_path(self, path: Path) -> bool:
        path = path.parent if path.name == "zarr.json" else path
        if not (is_session(path) or is_export(path)):
            return False

        def work() -> tuple[Replay, list[str]]:
            session = open_recording(path)
            return Replay(session), session.damage()

        def opened(found: tuple[Replay, list[str]]) -> None:
            begin_replay(self.context, found[0], path.name)
            if found[1]:
                self.context.warn(f"{found[1][0]} The other shots can still be played.")

        self.context.tasks.run(work, opened, key=self)
        return True

    def toggle(self) -> None:
        if (replay := self.replay) is None:
            return
        if not self.context.running:
            self._restart(replay.position if replay.position < replay.end else replay.first, playing=True)
        elif replay.playing:
            replay.pause()
        else:
            replay.play()

    def seek(self, position: int) -> None:
        """Pause with the image of the shots up to there. Going back starts the sums again."""
        if (replay := self.replay) is None:
            return
        if self.context.running and position >= replay.position:
            replay.pause()
            replay.seek(position)
        else:
            self._restart(position, playing=False)

    def refresh(self) -> None:
        if (replay := self.replay) is None:
            return
        self.slider.setRange(replay.first, replay.end)
        if not self.slider.isSliderDown():
            self.slider.setValue(self._resume[0] if self._resume else replay.destination)
        self.place.setText(f"{replay.position:,} of {len(replay.recording):,}")
        self.play_button.setText("Pause" if replay.playing else "Play")

    def _restart(self, position: int, playing: bool) -> None:
        self._resume = position, playing
        self.context.restart()

    def _run_started(self) -> None:
        if (replay := self.replay) is None:
            return
        position, playing = self._resume or (replay.first, True)
        self._resume, self._summed = None, self._what_is_summed(replay)
        replay.seek(position)
        if playing:
            replay.play()

    def _what_is_summed(self, replay: Replay) -> tuple[object, ...]:
        settings = self.context.settings
        return replay.calibration, settings.options.lag, settings.accumulate, settings.fading

    def _sum_again_if_needed(self) -> None:
        """The pipeline redoes its sums from the ring. Shots that have left the ring are read again."""
        replay = self.replay
        if replay is None or self.context.state not in (RunState.RUNNING, RunState.FINISHED):
            return
        if (summed := self._what_is_summed(replay)) != self._summed:
            self._summed = summed
            self._show_pixels(replay)
            if replay.ring.written > replay.ring.capacity or replay.position < replay.end:
                self._restart(replay.destination, replay.playing)

    def _show_source(self) -> None:
        replay, self._resume = self.replay, None
        self.setEnabled(replay is not None)
        self.play_action.setEnabled(replay is not None)
        self.span.clear()
        if replay is None:
            self.place.clear()
            self.about.say("Open or drop a session or a measurement.")
            self.put_away()
            return
        ghost = replay.info.kind == "ghost"
        self.speed.setCurrentText("Fastest" if ghost else "As recorded")
        self._change_speed()
        self.region.setEnabled(ghost)
        self.binning.setEnabled(ghost)
        self._show_pixels(replay)
        self.about.say("")
        self.about.setToolTip("")
        if isinstance(session := replay.recording, Session):
            self.context.tasks.run(
                lambda: describe(session, session.damage()), self._show_facts, key=self.about
            )
        self.bring_forward()

    def _show_facts(self, facts: dict[str, str]) -> None:
        self.about.say(" · ".join(facts[key] for key in ("Started", "State", "Notes") if key in facts))
        self.about.setToolTip("<br>".join(f"<b>{key}</b> {html.escape(text)}" for key, text in facts.items()))

    def _show_pixels(self, replay: Replay) -> None:
        self.region.setText(",".join(map(str, replay.calibration.region or ())))
        with QSignalBlocker(self.binning):
            self.binning.setValue(replay.calibration.binning)

    def _change_speed(self) -> None:
        if self.replay is not None:
            self.replay.speed = SPEEDS[self.speed.currentText()]

    def _change_span(self) -> None:
        if (replay := self.replay) is None:
            return
        try:
            span = parse_range(self.span.text()) if self.span.text().strip() else slice(None)
            shot_range(span, len(replay.recording))
        except LabgiError as error:
            self.context.report(error)
            return
        if span != replay.span:
            replay.span = span
            self._restart(replay.first, playing=True)

    def _change_pixels(self) -> None:
        if (replay := self.replay) is None:
            return
        old = replay.calibration
        try:
            region = parse_region(self.region.text()) if self.region.text().strip() else None
            calibration = replace(old, region=region, binning=self.binning.value())
            calibration.patterns(replay.ring.newest(0), replay.recording.lookup)  # refuses what does not fit
        except LabgiError as error:
            self.context.report(error)
            self._show_pixels(replay)
            return
        if (region, calibration.binning) != (old.region, old.binning):
            replay.calibration = calibration


def _field(placeholder: str, tip: str) -> QLineEdit:
    field = QLineEdit()
    field.setPlaceholderText(placeholder)
    field.setToolTip(tip)
    field.setFixedWidth(110)
    return field

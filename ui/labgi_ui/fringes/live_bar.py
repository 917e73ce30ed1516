"""Live ESPI: the reference, the phase stepping, and feeding the pages from the camera."""

import time
from collections.abc import Callable

from PyQt6.QtCore import QSignalBlocker, pyqtSignal
from PyQt6.QtWidgets import QLabel, QWidget

from labgi.acquisition.replay import Replay
from labgi.acquisition.run import Acquisition
from labgi.data.errors import LabgiError
from labgi.fringes.cycles import Cycle, Cycles, RecordedCycles, cycle_phase
from labgi.live.espi import (
    DECORRELATED,
    newest_cycle,
    recent_cycles,
    speckle_correlation,
    step_gain,
    updated_reference,
)
from labgi.sessions.references import Reference
from labgi.sessions.session import Session
from labgi_drivers.channels import FRAME, STEP
from labgi_ui.context import Context
from labgi_ui.fringes.denoise_page import DenoisePage
from labgi_ui.fringes.phase_page import PhasePage
from labgi_ui.widgets.choices import narrow_combo
from labgi_ui.widgets.rows import button, check_box, counter, row

REFERENCE_KEY = "F8"
_STEP_COUNTS = {1, 3, 4, 5, 8}
# A frame that takes a little longer than video rate allows is overlapped with the next, on another core.
_VIDEO_S, _LONGEST_OVERLAPPED_S = 0.03, 0.06
_CHECK_EVERY = 8  # shots: speckle decorrelates slowly, and a live frame has no time to spare
_DECORRELATED = (
    "The speckle no longer matches the reference, or the fringes are too dense. Take a new reference."
)

Show = Callable[[], object]  # made by the worker, and called on the interface thread


class LiveBar(QWidget):
    series_wanted = pyqtSignal()

    def __init__(self, context: Context, fringes: DenoisePage, phase: PhasePage) -> None:
        super().__init__()
        self.context, self._fringes, self._phase = context, fringes, phase
        self.reference: Reference | None = None
        self._wants_reference = False
        self._oldest_trigger = 0  # of the shots with the present stepping
        self._recorded: RecordedCycles | None = None  # of the session that is replayed
        self._shown: object = None
        self._keys = (object(), object())
        self._begun_s = self._delivered_s = self._took_s = 0.0
        self._checked = (-1, -1, False)  # the last frames whose speckle was compared, and if it differed
        self.average = counter(
            1, 32, "The frames that are averaged before subtracting, in the reference too."
        )
        self.rolling = counter(0, 100, "Subtract the frame this many before, not a fixed reference.", "Off")
        self.steps = narrow_combo("Step the phase through the piezo or the SLM, to measure it.")
        self.steps.activated.connect(lambda: self.step(self.steps.currentData()))
        self.calibrate_button = button(
            "Calibrate", "Correct the piezo's volts from the frames.", self.calibrate
        )
        take = button(
            f"Take reference ({REFERENCE_KEY})", "Compare with the object as it is now.", self.take_reference
        )
        self.as_recorded = check_box(
            "As recorded",
            "Use the references, and the averaging, that were used live.",
            self._choose_recorded,
        )
        self.whole_button = button(
            "Measure the whole run",
            "Follow the phase through every state of the session.",
            self._measure_whole,
        )
        self._stepping = (QLabel("Phase steps"), self.steps, self.calibrate_button)
        self.setLayout(
            row(
                take,
                "Average",
                self.average,
                "Rolling",
                self.rolling,
                *self._stepping,
                self.as_recorded,
                self.whole_button,
            )
        )
        self.hide()
        context.started.connect(self._started)
        context.source_changed.connect(self._source_changed)

    @property
    def has_camera(self) -> bool:
        return self.context.info is not None and FRAME in self.context.info.channels

    @property
    def _session(self) -> Session | None:
        source = self.context.source
        return (
            source.recording if isinstance(source, Replay) and isinstance(source.recording, Session) else None
        )

    def take_reference(self) -> None:
        """Use the newest frames, and turn both pages to the camera."""
        if not self.has_camera or self.context.info is None:
            self.context.report("There is no camera to take a reference from. Start a rig that has one.")
            return
        self._cancel()
        self.as_recorded.setChecked(False)
        self._wants_reference = True
        self._turn_to_camera()

    def _turn_to_camera(self) -> None:
        self._shown = None
        if self._fringes.path is not None or not self._fringes.files.count():
            self._fringes.open([None])
        if self._phase.frames:
            self._phase.use_camera()
            self._fill_geometry()

    def step(self, count: int) -> None:
        """Step through `count` phases, or hold still with 1. The reference must have the same steps."""
        if isinstance(source := self.context.source, Acquisition):
            source.stepping = source.stepping.changed(steps=count)
            self.steps.setCurrentIndex(self.steps.findData(count))
            self._renew_reference()

    def calibrate(self) -> None:
        if not isinstance(source := self.context.source, Acquisition) or not self.context.running:
            return
        stepping = source.stepping

        def work() -> float:
            if (cycle := newest_cycle(source.ring, oldest_trigger=self._oldest_trigger)) is None:
                raise LabgiError("No whole cycle of steps has arrived yet. Try again in a moment.")
            return step_gain(cycle)

        def done(gain: float) -> None:
            text = f"The steps were {gain:.1%} of those asked for."
            if "piezo" in source.rig.devices:
                source.stepping = source.stepping.changed(volts_per_turn=stepping.volts_per_turn / gain)
                volts = source.stepping.volts_per_turn
                text += f" volts_per_turn is now {volts:.4g}; keep it in the rig's [stepping]."
                self._renew_reference()
            self.context.inform(text)

        self.context.tasks.run(work, done, key=self.calibrate_button)

    def feed(self, page: QWidget) -> None:
        """Work on the newest frames for the page on show, unless the last are still being worked on."""
        source, info = self.context.source, self.context.info
        if source is None or info is None or not self.has_camera or (key := self._free_key()) is None:
            return
        is_phase = page is self._phase
        if self._phase.frames if is_phase else (self._fringes.path or not self._fringes.files.count()):
            return
        average, rolling, session = self.average.value(), self.rolling.value(), self._session
        position = source.position if isinstance(source, Replay) else source.ring.written
        request, unwrapper, resolution_px = (
            self._fringes.request,
            self._phase.unwrapper,
            self._phase.resolution_px,
        )
        as_recorded = session is not None and self.as_recorded.isChecked()
        state = (position, is_phase, request, unwrapper, resolution_px, average, rolling, as_recorded)
        if state == self._shown:
            return
        self._shown, self._begun_s = state, (begun_s := time.perf_counter())
        kept, renew, oldest_trigger = self.reference, self._wants_reference, self._oldest_trigger

        def work() -> tuple[Reference | None, Show | None]:
            cycles, number = self._cycles(session, position, average + rolling)
            if number < 0 or not (kept or renew or rolling or as_recorded):
                return (None if renew else kept), None
            if isinstance(cycles, RecordedCycles) and as_recorded:
                reference: Reference | None = cycles.reference(number)
            else:
                reference = updated_reference(
                    cycles, number, None if renew else kept, average, rolling, oldest_trigger
                )
            pair = cycles.compared(number, reference) if reference else None
            return reference, shown(*pair) if pair else None

        def shown(cycle: Cycle, reference: Cycle) -> Show:
            record: dict[str, object] = {
                "source": info.name, "simulated": info.simulated,
                "trigger": cycle.trigger, "reference_trigger": reference.trigger, "average": average,
            }  # fmt: skip
            if is_phase:
                try:
                    result = unwrapper.run(cycle_phase(cycle, reference, resolution_px))
                except LabgiError as error:
                    reason = str(error)
                    return lambda: self._phase.clear(reason)
                return lambda: self._phase.show_result(result, {**record, "unwrapping": unwrapper})
            denoised = request.run(cycle.frames[0], reference.frames[0], record)
            last_trigger, last_reference, decorrelated = self._checked
            if reference.trigger != last_reference or not 0 <= cycle.trigger - last_trigger < _CHECK_EVERY:
                decorrelated = speckle_correlation(cycle.frames[0], reference.frames[0]) < DECORRELATED
                self._checked = cycle.trigger, reference.trigger, decorrelated
            return lambda: self._fringes.show_result(denoised, _DECORRELATED if decorrelated else "")

        def done(outcome: tuple[Reference | None, Show | None]) -> None:
            if begun_s < self._delivered_s:  # a newer frame has overtaken it
                return
            self._delivered_s, self._took_s = begun_s, time.perf_counter() - begun_s
            self.reference, show = outcome
            self._wants_reference = renew and self.reference is None
            if self.reference is not None and self.reference is not kept:
                self._adopt(self.reference, as_recorded)
            if show and not (self._phase.frames if is_phase else self._fringes.path):
                if page.isVisible():  # the next frame is worked on while this one is drawn
                    self.feed(page)
                show()

        self.context.tasks.run(work, done, failed=self._failed, key=key)

    def _free_key(self) -> object | None:
        """Of a task for the next frame, if one may begin."""
        first, second = (self.context.tasks.busy(key) for key in self._keys)
        if not (first or second):
            return self._keys[0]
        is_due = time.perf_counter() - self._begun_s > _VIDEO_S and self._took_s < _LONGEST_OVERLAPPED_S
        return self._keys[first] if is_due and not ((first and second) or self._wants_reference) else None

    def _cancel(self) -> None:
        for key in self._keys:
            self.context.tasks.cancel(key)

    def _cycles(self, session: Session | None, position: int, count: int) -> tuple[Cycles, int]:
        """The cycles that can be read, and the number of the newest, or −1. For the worker."""
        assert self.context.source is not None
        if session is None:
            cycles = recent_cycles(self.context.source.ring, count)
            return cycles, len(cycles) - 1
        if (known := self._recorded) is None or known.session is not session or known.shots < position:
            self._recorded = known = RecordedCycles(session)
        return known, known.number_at(position)

    def _adopt(self, reference: Reference, as_recorded: bool) -> None:
        if as_recorded:
            self.average.setValue(reference.comparison.average)
            self.rolling.setValue(reference.comparison.rolling)
        elif self.context.history is not None and self._session is None:
            self.context.history.note_reference(reference)

    def _renew_reference(self) -> None:
        assert self.context.source is not None
        newest = self.context.source.ring.recent(1, ()).trigger
        self._oldest_trigger = (
            int(newest[0]) + 2 if len(newest) else 0
        )  # the shot under way has the old setting
        self.take_reference()

    def _choose_recorded(self) -> None:
        for counted in (self.average, self.rolling):
            counted.setEnabled(not self.as_recorded.isChecked())

    def _measure_whole(self) -> None:
        if (session := self._session) is not None:
            self._phase.use_camera()
            self._phase.open([session.path])
            self.series_wanted.emit()

    def _source_changed(self) -> None:
        self.hide()
        self.reference, self._recorded, self._checked = None, None, (-1, -1, False)
        with QSignalBlocker(self.as_recorded):
            self.as_recorded.setChecked(self._session is not None)
        self._choose_recorded()

    def _fill_geometry(self) -> None:
        assert self.context.info is not None
        self._phase.form.take_from_rig(self.context.info.settings.get("rig", {}).get("espi") or {})

    def _failed(self, error: Exception) -> None:
        self._fringes.clear(str(error))
        self._phase.clear(str(error))

    def _started(self) -> None:
        source, info = self.context.source, self.context.info
        assert info is not None
        self._cancel()
        session, self._shown = self._session, None
        is_seeking = session is not None and self._recorded is not None  # a replay starts again to go back
        if not is_seeking:
            self.reference, self._oldest_trigger, self._wants_reference = None, 0, False
        self.setVisible(self.has_camera)
        can_step = isinstance(source, Acquisition) and STEP in info.channels
        for each in self._stepping:
            each.setVisible(can_step)
        self.as_recorded.setVisible(session is not None)
        self.whole_button.setVisible(session is not None and STEP in info.channels)
        if isinstance(source, Acquisition) and can_step:
            self.steps.clear()
            for count in sorted({*_STEP_COUNTS, source.stepping.steps}):
                self.steps.addItem(str(count) if count > 1 else "Off", count)
            self.steps.setCurrentIndex(self.steps.findData(source.stepping.steps))
        if info.kind == "espi" and not is_seeking:
            self._phase.use_camera()
            self._fill_geometry()
            self._wants_reference = session is None
            self._turn_to_camera()
        elif is_seeking and self._phase.frames:
            self._turn_to_camera()

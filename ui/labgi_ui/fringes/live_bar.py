"""Live ESPI: the reference, the phase stepping, and feeding the pages from the camera."""

from collections.abc import Callable

from PyQt6.QtWidgets import QWidget

from labgi.acquisition.run import Acquisition
from labgi.data.errors import LabgiError
from labgi.live.espi import DECORRELATED, Cycle, live_phase, newest_cycle, speckle_correlation, step_gain
from labgi_drivers.channels import FRAME, STEP
from labgi_ui.context import Context
from labgi_ui.fringes.denoise_page import DenoisePage
from labgi_ui.fringes.phase_page import PhasePage
from labgi_ui.widgets.choices import narrow_combo
from labgi_ui.widgets.rows import button, counter, row

REFERENCE_KEY = "F8"
_STEP_COUNTS = {1, 3, 4, 5, 8}
_DECORRELATED = (
    "The speckle no longer matches the reference, or the fringes are too dense. Take a new reference."
)

Show = Callable[[], object]  # made by the worker, and called on the interface thread


class LiveBar(QWidget):
    def __init__(self, context: Context, fringes: DenoisePage, phase: PhasePage) -> None:
        super().__init__()
        self.context, self._fringes, self._phase = context, fringes, phase
        self.reference: Cycle | None = None
        self._wants_reference = False
        self._not_before = 0  # the ring's first position with the present stepping
        self._shown: object = None
        self.average = counter(1, 32, "Frames that are averaged before subtracting, in the reference too")
        self.rolling = counter(0, 100, "Subtract the frame this many before, not a fixed reference", "Off")
        self.steps = narrow_combo("Step the phase through the piezo or the SLM, to measure it")
        self.steps.activated.connect(lambda: self.step(self.steps.currentData()))
        self.calibrate_button = button(
            "Calibrate", "Correct the piezo's volts from the frames", self.calibrate
        )
        take = button(
            f"Take reference ({REFERENCE_KEY})", "Compare with the object as it is now", self.take_reference
        )
        self.setLayout(
            row(
                take,
                "Average",
                self.average,
                "Rolling",
                self.rolling,
                "Phase steps",
                self.steps,
                self.calibrate_button,
            )
        )
        self.hide()
        context.started.connect(self._started)
        context.source_changed.connect(self.hide)

    @property
    def has_camera(self) -> bool:
        return self.context.info is not None and FRAME in self.context.info.channels

    def take_reference(self) -> None:
        """Use the newest frames, and turn both pages to the camera."""
        if not self.has_camera or self.context.info is None:
            self.context.report("There is no camera to take a reference from. Start a rig that has one.")
            return
        self.context.tasks.cancel(self)
        self._wants_reference, self._shown = True, None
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
            if (cycle := newest_cycle(source.ring, not_before=self._not_before)) is None:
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
        if source is None or info is None or not self.has_camera or self.context.tasks.busy(self):
            return
        is_phase = page is self._phase
        if self._phase.frames if is_phase else (self._fringes.path or not self._fringes.files.count()):
            return
        ring, average, rolling = source.ring, self.average.value(), self.rolling.value()
        request, unwrapper = self._fringes.request, self._phase.unwrapper
        state = (ring.written, is_phase, request, unwrapper, average, rolling)
        if state == self._shown:
            return
        self._shown = state
        kept, renew, not_before = self.reference, self._wants_reference, self._not_before

        def work() -> tuple[Cycle | None, Show | None]:
            cycle = newest_cycle(ring, average, not_before=not_before)
            fixed = cycle if renew else kept
            reference = newest_cycle(ring, average, rolling, not_before) if rolling else fixed
            if cycle is None or reference is None:
                return fixed, None
            record: dict[str, object] = {
                "source": info.name, "simulated": info.simulated,
                "trigger": cycle.trigger, "reference_trigger": reference.trigger, "average": average,
            }  # fmt: skip
            if is_phase:
                try:
                    result = unwrapper.run(live_phase(cycle, reference))
                except LabgiError as error:
                    reason = str(error)
                    return fixed, lambda: self._phase.clear(reason)
                return fixed, lambda: self._phase.show_result(result, {**record, "unwrapping": unwrapper})
            denoised = request.run(cycle.frames[0], reference.frames[0], record)
            decorrelated = speckle_correlation(cycle.frames[0], reference.frames[0]) < DECORRELATED
            return fixed, lambda: self._fringes.show_result(denoised, _DECORRELATED if decorrelated else "")

        def done(outcome: tuple[Cycle | None, Show | None]) -> None:
            self.reference, show = outcome
            self._wants_reference = renew and self.reference is None
            if show and not (self._phase.frames if is_phase else self._fringes.path):
                if page.isVisible():  # the next frame is worked on while this one is drawn
                    self.feed(page)
                show()

        self.context.tasks.run(work, done, failed=self._failed, key=self)

    def _renew_reference(self) -> None:
        assert self.context.source is not None
        self._not_before = self.context.source.ring.written + 1  # the shot under way has the old setting
        self.take_reference()

    def _fill_geometry(self) -> None:
        assert self.context.info is not None
        self._phase.form.take_from_rig(self.context.info.settings.get("rig", {}).get("espi") or {})

    def _failed(self, error: Exception) -> None:
        self._fringes.clear(str(error))
        self._phase.clear(str(error))

    def _started(self) -> None:
        source, info = self.context.source, self.context.info
        assert info is not None
        self.context.tasks.cancel(self)
        self.reference, self._not_before, self._wants_reference = None, 0, False
        self.setVisible(self.has_camera)
        can_step = isinstance(source, Acquisition) and STEP in info.channels
        self.steps.setEnabled(can_step)
        self.calibrate_button.setEnabled(can_step)
        if isinstance(source, Acquisition) and can_step:
            self.steps.clear()
            for count in sorted({*_STEP_COUNTS, source.stepping.steps}):
                self.steps.addItem(str(count) if count > 1 else "Off", count)
            self.steps.setCurrentIndex(self.steps.findData(source.stepping.steps))
        if info.kind == "espi":
            self._phase.use_camera()
            self._fill_geometry()
            self.take_reference()

"""A counter's pulses as the shot clock."""

from contextlib import ExitStack
from dataclasses import dataclass
from typing import Annotated

from labgi_drivers.errors import release
from labgi_drivers.keys import Key
from labgi_drivers.nidaq.session import connection, explained, new_task
from labgi_drivers.protocols import ClockInfo, Timing


@dataclass(frozen=True, slots=True, kw_only=True)
class ClockSettings:
    counter: Annotated[str, Key("The card's counter that makes the pulses")] = "Dev1/ctr0"
    terminal: Annotated[
        str | None, Key("The pin that the cameras are wired to; by default, the counter's own")
    ] = None
    pulse_us: Annotated[float, Key("Its length, which is cut to half the time between shots", rare=True)] = (
        100.0
    )
    server: Annotated[
        str | None, Key("The host:port of NI's gRPC Device Server, for a card in another computer", rare=True)
    ] = None

    def __post_init__(self) -> None:
        if not 1 <= self.pulse_us <= 1e6:
            raise ValueError("pulse_us must be from 1 to 1,000,000")


class NiClock:
    """Two tasks take turns on one counter: an endless train, and a single pulse."""

    def __init__(self, settings: ClockSettings) -> None:
        self._settings = settings
        self._name = f"The clock {settings.counter}"
        self._opened = ExitStack()

    def open(self, timing: Timing) -> ClockInfo:
        settings = self._settings
        pulse_s = min(settings.pulse_us / 1e6, 0.5 / timing.rate_hz)
        with explained(self._name):
            from nidaqmx.constants import AcquisitionType, TaskMode

            self._modes, self._single_ready = TaskMode, False
            options = self._opened.enter_context(connection(settings.server))
            self._train, self._single = new_task(options, self._opened), new_task(options, self._opened)
            train = self._train.co_channels.add_co_pulse_chan_freq(
                settings.counter, freq=timing.rate_hz, duty_cycle=pulse_s * timing.rate_hz
            )
            self._train.timing.cfg_implicit_timing(AcquisitionType.CONTINUOUS)
            single = self._single.co_channels.add_co_pulse_chan_time(
                settings.counter, low_time=1e-6, high_time=pulse_s
            )
            if settings.terminal is not None:
                train.co_pulse_term = single.co_pulse_term = settings.terminal
            # Committing finds a bad route or a busy counter now, and not at the first shot.
            self._train.control(TaskMode.TASK_COMMIT)
            rate_hz, terminal = train.co_pulse_freq, train.co_pulse_term
            self._train.control(TaskMode.TASK_UNRESERVE)
        read_back = {"rate_hz": rate_hz, "terminal": terminal, "pulse_us": pulse_s * 1e6}
        return ClockInfo(name=settings.counter, settings=read_back, rate_hz=rate_hz)

    def start(self) -> None:
        with explained(self._name):
            if self._single_ready:
                self._single.control(self._modes.TASK_UNRESERVE)
                self._single_ready = False
            self._train.start()

    def stop(self) -> None:
        with explained(self._name):
            self._train.stop()

    def fire(self) -> None:
        with explained(self._name):
            if not self._single_ready:  # a committed task starts and stops without reprogramming the card
                self._single.control(self._modes.TASK_COMMIT)
                self._single_ready = True
            self._single.start()
            try:
                self._single.wait_until_done(2.0)
            finally:
                self._single.stop()

    def close(self) -> None:
        release(self._opened)

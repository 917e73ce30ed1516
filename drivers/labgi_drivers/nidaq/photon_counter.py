"""A photon counter's pulses on a counter input, as the bucket."""

import time
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from labgi_drivers.errors import DeviceError, release
from labgi_drivers.keys import Key
from labgi_drivers.nidaq.inputs import (
    POLL_S,
    READ_EVERY_S,
    Timestamps,
    TriggerSettings,
    buffer_size,
    read_counts,
)
from labgi_drivers.nidaq.session import connection, counter_beside, explained, new_task, stop_early
from labgi_drivers.photons import PHOTON_CHANNELS, photon_limits, photon_records
from labgi_drivers.protocols import DetectorInfo, Records, Timing

GATE_DELAY_S = 1e-6  # from the trigger to the gate; a counter needs some, and as much again to re-arm


@dataclass(frozen=True, slots=True, kw_only=True)
class CounterSettings(TriggerSettings):
    terminal: Annotated[str, Key("The pin that the detector's pulses come in on")] = "/Dev1/PFI8"
    dead_time_ns: Annotated[float, Key("From the detector's data sheet; 0 corrects nothing")] = 0.0
    counter: Annotated[str, Key("The card's counter that counts the photons")] = "ctr2"
    gate_counter: Annotated[str, Key("The card's counter that times the exposure")] = "ctr1"

    def __post_init__(self) -> None:
        TriggerSettings.__post_init__(self)
        if not 0 <= self.dead_time_ns <= 1e6:
            raise ValueError("dead_time_ns must be from 0 to 1,000,000")
        if self.terminal.strip("/").count("/") != 1:
            raise ValueError("terminal must name one pin, like /Dev1/PFI8")


class NiPhotonCounter:
    """At each trigger one counter opens a gate for the exposure. Another measures that gate in photons."""

    def __init__(self, settings: CounterSettings) -> None:
        self._settings = settings
        self._name = f"The photon counter on {settings.terminal}"
        self._software = settings.trigger == "software"
        self._opened = ExitStack()

    def open(self, timing: Timing) -> DetectorInfo:
        settings, self._exposure_s = self._settings, timing.exposure_us / 1e6
        if not self._software and self._exposure_s + 2 * GATE_DELAY_S > 1 / timing.rate_hz:
            raise DeviceError(
                f"{self._name} would miss triggers while it counts. Lower exposure_us or rate_hz."
            )
        with explained(self._name):
            from nidaqmx.constants import AcquisitionType, Edge, TaskMode, TimeUnits

            options = self._opened.enter_context(connection(settings.server))
            self._counting, self._gate = new_task(options, self._opened), new_task(options, self._opened)
            counter, _ = counter_beside(settings.counter, settings.terminal, options)
            gate, gate_output = counter_beside(settings.gate_counter, settings.terminal, options)
            self._gate.co_channels.add_co_pulse_chan_time(
                gate, initial_delay=GATE_DELAY_S, low_time=GATE_DELAY_S, high_time=self._exposure_s
            )
            if not self._software:
                source = settings.trigger_terminal or counter_beside("ctr0", settings.terminal, options)[1]
                trigger = self._gate.triggers.start_trigger
                trigger.cfg_dig_edge_start_trig(source, Edge[settings.trigger_edge.upper()])
                trigger.retriggerable = True
            width = self._counting.ci_channels.add_ci_pulse_width_chan(
                counter, min_val=2, max_val=1e8, units=TimeUnits.TICKS
            )
            width.ci_pulse_width_term, width.ci_ctr_timebase_src = gate_output, settings.terminal
            self._counting.timing.cfg_implicit_timing(AcquisitionType.CONTINUOUS, buffer_size(timing))
            self._inputs, self._stamps = [self._counting], None
            if settings.timestamp_counter:
                self._inputs.append(task := new_task(options, self._opened))
                timer, _ = counter_beside(settings.timestamp_counter, settings.terminal, options)
                self._stamps = Timestamps(task, timer, gate_output, timing.rate_hz, buffer_size(timing))
            for task in (*self._inputs, self._gate):
                task.control(TaskMode.TASK_COMMIT)
        return DetectorInfo(
            name=f"Photon counter on {settings.terminal}",
            settings={"counter": counter, "gate_counter": gate, "dead_time_ns": settings.dead_time_ns},
            trigger=settings.trigger,
            channels=PHOTON_CHANNELS,
            limits=photon_limits(self._exposure_s, settings.dead_time_ns),
            timestamps=self._stamps is not None,
        )

    def start(self) -> None:
        self.stop()
        self._count, self._next_read = 0, 0.0
        with explained(self._name):
            for task in self._inputs:
                task.start()
            if not self._software:
                self._gate.start()

    def trigger(self) -> None:
        with explained(self._name):
            self._gate.start()
            try:
                self._gate.wait_until_done(self._exposure_s + 2)
            finally:
                self._gate.stop()

    def read(self, timeout_s: float) -> Records:
        deadline = time.monotonic() + timeout_s
        time.sleep(min(max(self._next_read - time.monotonic(), 0), timeout_s))
        with explained(self._name):
            while not (shots := self._counting.in_stream.avail_samp_per_chan) and time.monotonic() < deadline:
                time.sleep(POLL_S)
            counts = read_counts(self._counting, shots)
            times_s = None if self._stamps is None else self._stamps.read(shots, not self._count)
        if shots and not self._software:
            self._next_read = time.monotonic() + READ_EVERY_S
        first, self._count = self._count, self._count + shots
        channels = photon_records(counts, self._exposure_s, self._settings.dead_time_ns)
        return Records(np.arange(first, self._count), channels, times_s)

    def stop(self) -> None:
        with explained(self._name):
            for task in (self._gate, *self._inputs):
                stop_early(task)

    def close(self) -> None:
        release(self._opened)

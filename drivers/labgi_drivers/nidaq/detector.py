"""A photodiode on an analog input, as the bucket, with an optional second one that watches the laser."""

import time
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from labgi_drivers.channels import BUCKET, CLIPPED, MONITOR, voltage_channels
from labgi_drivers.errors import DataLostError, DeviceError, release
from labgi_drivers.nidaq.session import connection, explained, new_task, stop_early
from labgi_drivers.protocols import DetectorInfo, Records, Timing

BUFFERED_S = 10.0  # of samples; they are small, so the buffer can outlast a long pause of the computer
READ_EVERY_S = 0.01  # thousands of tiny reads a second overflow the buffer
POLL_S = 0.002  # short beside an SLM's settling, since single shots wait for it
DEFAULT_SAMPLE_RATE_HZ = 50e3  # 50 samples to average in an exposure of 1 ms
REARM_US = 20.0  # the least pause between bursts: a trigger that comes during one is ignored
WIRINGS = {"differential": "DIFF", "rse": "RSE", "nrse": "NRSE", "pseudo-differential": "PSEUDO_DIFF"}


@dataclass(frozen=True, slots=True, kw_only=True)
class DetectorSettings:
    channel: str = "Dev1/ai0"
    monitor_channel: str | None = None
    range_v: tuple[float, float] = (-10.0, 10.0)
    wiring: Literal["differential", "rse", "nrse", "pseudo-differential"] = "differential"
    trigger: Literal["clock", "camera", "software"] = "clock"
    trigger_terminal: str | None = None  # by default, the output of ctr0 inside the same card
    trigger_edge: Literal["rising", "falling"] = "rising"
    # burst: retriggered input (X series). counter: a retriggered counter clocks the input (M series).
    # single: one sample at each trigger, for a detector that integrates by itself.
    sampling: Literal["burst", "counter", "single"] = "burst"
    burst_counter: str = "ctr1"
    sample_rate_hz: float | None = None
    server: str | None = None

    def __post_init__(self) -> None:
        if not self.range_v[0] < self.range_v[1]:
            raise ValueError("range_v must be the lowest voltage, then a higher one")
        if self.sample_rate_hz is not None and not 0 < self.sample_rate_hz <= 1e7:
            raise ValueError("sample_rate_hz must be above 0 and at most 10,000,000")
        if self.trigger == "camera" and self.trigger_terminal is None:
            raise ValueError(
                "trigger_terminal must name the pin that the camera's exposure output is wired to"
            )
        if self.trigger == "software" and (self.sampling != "burst" or self.trigger_terminal):
            raise ValueError('with trigger = "software", leave out sampling and trigger_terminal')
        if any("/" not in name or {":", ","} & set(name) for name in self.channels):
            raise ValueError("channel and monitor_channel must each name one input, like Dev1/ai0")

    @property
    def channels(self) -> list[str]:
        return [self.channel, self.monitor_channel] if self.monitor_channel else [self.channel]


class NiDetector:
    def __init__(self, settings: DetectorSettings) -> None:
        self._settings = settings
        self._name = f"The detector {settings.channel}"
        self._card = settings.channel.strip("/").split("/")[0]
        self._software = settings.trigger == "software"
        self._opened = ExitStack()

    def open(self, timing: Timing) -> DetectorInfo:
        settings = self._settings
        with explained(self._name):
            from nidaqmx.constants import TaskMode, TerminalConfiguration
            from nidaqmx.stream_readers import AnalogMultiChannelReader

            self._options = self._opened.enter_context(connection(settings.server))
            self._input = new_task(self._options, self._opened)
            self._tasks = [self._input]
            channels = [
                self._input.ai_channels.add_ai_voltage_chan(
                    name,
                    terminal_config=TerminalConfiguration[WIRINGS[settings.wiring]],
                    min_val=settings.range_v[0],
                    max_val=settings.range_v[1],
                )
                for name in settings.channels
            ]
            sample_rate_hz = self._set_timing(timing)
            for task in self._tasks:
                task.control(TaskMode.TASK_COMMIT)
            self._limits = (channels[0].ai_min, channels[0].ai_max)  # the card picks its nearest range
            self._reader = AnalogMultiChannelReader(self._input.in_stream)
            self._reader.verify_array_shape = False
        return DetectorInfo(
            name=settings.channel,
            settings={
                "channels": settings.channels,
                "range_v": list(self._limits),
                "wiring": settings.wiring,
                "sampling": settings.sampling,
                "samples_per_shot": self._samples,
                "sample_rate_hz": sample_rate_hz,
            },
            trigger=settings.trigger,
            limits=self._limits,
            channels=voltage_channels(monitor=len(channels) > 1),
        )

    def start(self) -> None:
        self.stop()
        self._count, self._next_read, self._exposing = 0, 0.0, False
        self._waiting: list[NDArray[np.float64]] = []
        if not self._software:
            with explained(self._name):
                for task in self._tasks:  # the input first, then the counter that clocks it
                    task.start()

    def trigger(self) -> None:
        with explained(self._name):
            if self._exposing:
                self._collect(1, self._exposure_s + 1)
            self._input.start()
            self._exposing = True

    def read(self, timeout_s: float) -> Records:
        deadline = time.monotonic() + timeout_s
        time.sleep(min(max(self._next_read - time.monotonic(), 0), timeout_s))
        with explained(self._name):
            while True:
                # Only whole shots that have already arrived are read, so a read never waits or splits one.
                running = self._exposing or not self._software
                if running and (shots := self._input.in_stream.avail_samp_per_chan // self._samples):
                    self._collect(shots, 1.0)
                if self._waiting or time.monotonic() >= deadline:
                    break
                time.sleep(POLL_S)
        return self._readings()

    def stop(self) -> None:
        with explained(self._name):
            for task in reversed(self._tasks):
                stop_early(task)

    def close(self) -> None:
        release(self._opened)

    def _collect(self, shots: int, timeout_s: float) -> None:
        samples = np.empty((len(self._settings.channels), shots * self._samples))
        if self._reader.read_many_sample(samples, samples.shape[1], timeout_s) != samples.shape[1]:
            raise DataLostError(f"{self._name} lost count: the card returned only part of a shot.")
        self._waiting.append(samples.reshape(len(samples), shots, self._samples))
        if self._software:
            self._input.stop()
            self._exposing = False
        else:
            self._next_read = time.monotonic() + READ_EVERY_S

    def _readings(self) -> Records:
        none = np.empty((len(self._settings.channels), 0, self._samples))
        samples, self._waiting = np.concatenate([none, *self._waiting], axis=1), []
        low, high = self._limits
        margin = (high - low) / 2048  # two steps of a 12-bit converter
        # Zero volts is darkness, not clipping, on an input whose range starts there.
        clipped = (samples >= high - margin) | ((samples <= low + margin) & (low < 0))
        means = samples.mean(axis=2)
        first, self._count = self._count, self._count + samples.shape[1]
        channels = dict(zip((BUCKET, MONITOR), means, strict=False)) | {CLIPPED: clipped.any(axis=(0, 2))}
        return Records(np.arange(first, self._count), channels)

    def _set_timing(self, timing: Timing) -> float | None:
        """Make each trigger yield `_samples` samples across the exposure. Returns their rate."""
        from nidaqmx.constants import AcquisitionType, Edge

        settings, clock = self._settings, self._input.timing
        source = settings.trigger_terminal or f"/{self._card}/Ctr0InternalOutput"
        edge = Edge[settings.trigger_edge.upper()]
        self._exposure_s, self._samples, rate_hz = timing.exposure_us / 1e6, 1, None
        if settings.sampling == "single":
            # For an external clock, `rate` is the highest to expect, and paces the channels of one scan.
            clock.cfg_samp_clk_timing(2 * timing.rate_hz, source, edge, AcquisitionType.CONTINUOUS)
        else:
            highest_hz = clock.samp_clk_max_rate
            # Half the highest rate lets a multiplexed converter settle between channels.
            wanted_hz = settings.sample_rate_hz or min(DEFAULT_SAMPLE_RATE_HZ, highest_hz / 2)
            self._samples = max(2, int(wanted_hz * self._exposure_s + 1e-6))
            rate_hz = self._samples / self._exposure_s
            if rate_hz > highest_hz:
                raise DeviceError(
                    f"{self._name} takes at most {highest_hz:g} samples a second, and these settings need "
                    f"{rate_hz:g}. Lower sample_rate_hz, or lengthen exposure_us."
                )
            rate_hz = self._set_burst(rate_hz, source, edge)
            burst_us = (self._samples - 0.5) / rate_hz * 1e6 + REARM_US
            if not self._software and burst_us > 1e6 / timing.rate_hz:
                raise DeviceError(
                    f"{self._name} would miss triggers: it is busy for {burst_us:.0f} µs after each, and "
                    f"they come every {1e6 / timing.rate_hz:.0f} µs. Lower exposure_us or rate_hz."
                )
        if not self._software:
            self._input.in_stream.input_buf_size = (
                16 * self._samples * int(timing.rate_hz * BUFFERED_S / 16 + 1)
            )
        return rate_hz

    def _set_burst(self, rate_hz: float, source: str, edge: Any) -> float:
        from nidaqmx.constants import AcquisitionType, Edge

        clock = self._input.timing
        if self._settings.sampling == "counter":
            counter = self._settings.burst_counter.split("/")[-1]
            triggered = new_task(self._options, self._opened)
            self._tasks.append(triggered)
            pulses = triggered.co_channels.add_co_pulse_chan_freq(f"{self._card}/{counter}", freq=rate_hz)
            triggered.timing.cfg_implicit_timing(AcquisitionType.FINITE, self._samples)
            output = f"/{self._card}/{counter.title()}InternalOutput"
            clock.cfg_samp_clk_timing(rate_hz, output, Edge.RISING, AcquisitionType.CONTINUOUS)
            rate_hz = pulses.co_pulse_freq
        else:
            triggered = self._input
            clock.cfg_samp_clk_timing(
                rate_hz, sample_mode=AcquisitionType.FINITE, samps_per_chan=self._samples
            )
            rate_hz = clock.samp_clk_rate
        if not self._software:
            triggered.triggers.start_trigger.cfg_dig_edge_start_trig(source, edge)
            triggered.triggers.start_trigger.retriggerable = True
        return float(rate_hz)

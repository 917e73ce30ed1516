"""Photodiodes on analog inputs, as the bucket, with an optional one more that watches the laser."""

import time
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray

from labgi_drivers.channels import BUCKET, CLIPPED, MONITOR, SYNC, Channel, voltage_channels
from labgi_drivers.errors import DataLostError, DeviceError, release
from labgi_drivers.keys import Key
from labgi_drivers.nidaq.inputs import POLL_S, READ_EVERY_S, WIRED, Timestamps, TriggerSettings, buffer_size
from labgi_drivers.nidaq.session import (
    connection,
    counter_beside,
    explained,
    new_task,
    stop_early,
    timing_device,
)
from labgi_drivers.protocols import DetectorInfo, Records, Timing

DEFAULT_SAMPLE_RATE_HZ = 50e3  # 50 samples to average in an exposure of 1 ms
REARM_US = 20.0  # the least pause between bursts: a trigger that comes during one is ignored
SYNC_THRESHOLD_V = 0.9  # half of the lowest logic level in use, 1.8 V
WIRINGS = {"differential": "DIFF", "rse": "RSE", "nrse": "NRSE", "pseudo-differential": "PSEUDO_DIFF"}


@dataclass(frozen=True, slots=True, kw_only=True)
class DetectorSettings(TriggerSettings):
    channel: Annotated[
        str | tuple[str, ...],
        Key("The card's analog input. A list of several gives as many numbers, such as colours", "Input"),
    ] = "Dev1/ai0"
    minus_channel: Annotated[
        str | None, Key("Subtracted from the input: the other output of a DMD", "Minus input", rare=True)
    ] = None
    monitor_channel: Annotated[str | None, Key("A second photodiode, on the laser", "Monitor input")] = None
    sync_channel: Annotated[
        str | None,
        Key("A logic pulse that comes with the first pattern of each cycle", "Sync input", rare=True),
    ] = None
    range_v: Annotated[tuple[float, float], Key("The lowest and the highest that the input can read")] = (
        -10.0,
        10.0,
    )
    wiring: Annotated[
        Literal["differential", "rse", "nrse", "pseudo-differential"],
        Key("How the photodiode is connected to the input"),
    ] = "differential"
    sampling: Annotated[
        Literal["burst", "counter", "single"],
        Key(
            "burst for X-series cards, counter for M-series, single for a detector that integrates",
            only=WIRED,
        ),
    ] = "burst"
    burst_counter: Annotated[
        str, Key("The card's counter that clocks the input", only={"sampling": ("counter",)})
    ] = "ctr1"
    sample_rate_hz: Annotated[
        float | None, Key("Of the samples that are averaged in each exposure", rare=True)
    ] = None

    def __post_init__(self) -> None:
        TriggerSettings.__post_init__(self)
        if not self.range_v[0] < self.range_v[1]:
            raise ValueError("range_v must be the lowest voltage, then a higher one")
        if self.sample_rate_hz is not None and not 0 < self.sample_rate_hz <= 1e7:
            raise ValueError("sample_rate_hz must be above 0 and at most 10,000,000")
        if self.trigger == "software" and self.sampling != "burst":
            raise ValueError('with trigger = "software", leave out sampling')
        if not self.buckets or any("/" not in name or {":", ","} & set(name) for name in self.channels):
            raise ValueError('each channel must name one input, like "Dev1/ai0"; give several as a list')
        if len(set(self.channels)) < len(self.channels):
            raise ValueError("each input can be named only once")
        if self.minus_channel and len(self.buckets) > 1:
            raise ValueError("minus_channel goes with a single channel")
        if self.sync_channel and self.range_v[1] < 2 * SYNC_THRESHOLD_V:
            raise ValueError(f"range_v must reach {2 * SYNC_THRESHOLD_V:g} V, for the pulse on sync_channel")

    @property
    def buckets(self) -> list[str]:
        return [self.channel] if isinstance(self.channel, str) else list(self.channel)

    @property
    def channels(self) -> list[str]:
        return [*self.buckets, *filter(None, (self.minus_channel, self.monitor_channel, self.sync_channel))]


class NiDetector:
    def __init__(self, settings: DetectorSettings) -> None:
        self._settings = settings
        self._name = f"The detector {settings.buckets[0]}"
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
            self._stamps = self._timestamps(sample_rate_hz or timing.rate_hz, timing)
            for task in self._tasks:
                task.control(TaskMode.TASK_COMMIT)
            self._limits = (channels[0].ai_min, channels[0].ai_max)  # the card picks its nearest range
            self._reader = AnalogMultiChannelReader(self._input.in_stream)
            self._reader.verify_array_shape = False
        self._channels = voltage_channels(bool(settings.monitor_channel), len(settings.buckets))
        self._channels |= {SYNC: Channel((), "bool")} if settings.sync_channel else {}
        low, high = self._limits
        return DetectorInfo(
            name=", ".join(settings.buckets),
            settings={
                "channels": settings.channels,
                "range_v": list(self._limits),
                "wiring": settings.wiring,
                "sampling": settings.sampling,
                "samples_per_shot": self._samples,
                "sample_rate_hz": sample_rate_hz,
            },
            trigger=settings.trigger,
            limits=(low - high, high - low) if settings.minus_channel else self._limits,
            channels=self._channels,
            timestamps=self._stamps is not None,
        )

    def start(self) -> None:
        self.stop()
        self._count, self._next_read, self._exposing = 0, 0.0, False
        self._waiting: list[NDArray[np.float64]] = []
        self._times_s: list[NDArray[np.float64]] = []
        if not self._software:
            with explained(self._name):
                for task in self._tasks:  # each before the one that clocks it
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
        if self._stamps is not None:
            self._times_s.append(self._stamps.read(samples.shape[1], not self._count)[:: self._samples])
        if self._software:
            self._input.stop()
            self._exposing = False
        else:
            self._next_read = time.monotonic() + READ_EVERY_S

    def _readings(self) -> Records:
        none = np.empty((len(self._settings.channels), 0, self._samples))
        samples, self._waiting = np.concatenate([none, *self._waiting], axis=1), []
        times_s, self._times_s = np.concatenate([[], *self._times_s]), []
        settings, (low, high) = self._settings, self._limits
        margin = (high - low) / 2048  # two steps of a 12-bit converter
        light = samples[: len(samples) - bool(settings.sync_channel)]
        # Zero volts is darkness, not clipping, on an input whose range starts there.
        clipped = (light >= high - margin) | ((light <= low + margin) & (low < 0))
        means = dict(zip(settings.channels, samples.mean(axis=2), strict=True))
        buckets = np.stack([means[name] for name in settings.buckets], 1).reshape(
            -1, *self._channels[BUCKET].shape
        )
        values = {
            BUCKET: buckets - means[settings.minus_channel] if settings.minus_channel else buckets,
            CLIPPED: clipped.any(axis=(0, 2)),
            MONITOR: means.get(settings.monitor_channel or ""),
            SYNC: samples[-1].max(axis=1) > SYNC_THRESHOLD_V,
        }
        first, self._count = self._count, self._count + samples.shape[1]
        channels = {name: np.asarray(values[name]) for name in self._channels}
        return Records(np.arange(first, self._count), channels, None if self._stamps is None else times_s)

    def _timestamps(self, sample_rate_hz: float, timing: Timing) -> Timestamps | None:
        """The input's own clock reads them out, so there is exactly one for each sample."""
        if not (name := self._settings.timestamp_counter):
            return None
        channel = self._settings.buckets[0]
        counter, _ = counter_beside(name, channel, self._options)
        clock = f"/{timing_device(channel, self._options)[0]}/ai/SampleClock"
        self._tasks.insert(0, task := new_task(self._options, self._opened))
        return Timestamps(task, counter, clock, sample_rate_hz, self._samples * buffer_size(timing))

    def _set_timing(self, timing: Timing) -> float | None:
        """Make each trigger yield `_samples` samples across the exposure. Returns their rate."""
        from nidaqmx.constants import AcquisitionType, Edge

        settings, clock = self._settings, self._input.timing
        source = settings.trigger_terminal or counter_beside("ctr0", settings.buckets[0], self._options)[1]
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
            self._input.in_stream.input_buf_size = self._samples * buffer_size(timing)
        return rate_hz

    def _set_burst(self, rate_hz: float, source: str, edge: Any) -> float:
        from nidaqmx.constants import AcquisitionType, Edge

        clock = self._input.timing
        if self._settings.sampling == "counter":
            counter, output = counter_beside(
                self._settings.burst_counter, self._settings.buckets[0], self._options
            )
            triggered = new_task(self._options, self._opened)
            self._tasks.append(triggered)
            pulses = triggered.co_channels.add_co_pulse_chan_freq(counter, freq=rate_hz)
            triggered.timing.cfg_implicit_timing(AcquisitionType.FINITE, self._samples)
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

"""Acquisition one shot at a time: show a pattern or move the piezo, settle, fire, and collect."""

import math
import queue
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labgi.acquisition.open_rig import OpenRig, ShotLostError
from labgi.acquisition.shot_writer import ShotWriter
from labgi.data.calibration import Calibration
from labgi.data.runs import Gap
from labgi.data.shots import Shots
from labgi.rig.tables import Stepping
from labgi_drivers.channels import PATTERN, STEP, STEP_RAD, Channel
from labgi_drivers.errors import DataLostError, DeviceError
from labgi_drivers.protocols import ModulatorInfo, OutputInfo
from labgi_models.optics.patterns import PatternSequence

Levels = NDArray[np.uint8]


@dataclass(frozen=True, slots=True)
class Probe:
    """Test patterns to fire between two shots of the run, as they are, each with its own settle time."""

    levels: Levels
    settle_ms: NDArray[np.float64]
    answer: Future[Shots] = field(default_factory=Future)


class Sequencer:
    """`live` gives the settings that may change between two shots."""

    def __init__(
        self,
        rig: OpenRig,
        writer: ShotWriter,
        sequence: PatternSequence | None,
        live: Callable[[], tuple[Calibration, Stepping]],
    ) -> None:
        self._rig, self._writer, self._sequence, self._live = rig, writer, sequence, live
        self.probes: queue.SimpleQueue[Probe] = queue.SimpleQueue()
        limits = [info.max_rate_hz for info in rig.sensors.values()]
        self._period_s = 1 / min(filter(None, [rig.timing.rate_hz, *limits]))
        self._fired_s = -math.inf
        self._trigger = 0
        self._drive: float | None = None
        self._steps_phase = sequence is None and (rig.has(ModulatorInfo) or rig.has(OutputInfo))

    def channels(self) -> dict[str, Channel]:
        return (
            {STEP: Channel((), "int64"), STEP_RAD: Channel((), "float64", "rad")} if self._steps_phase else {}
        )

    def run(self) -> None:
        self._rig.arm()
        number = 0
        while self._writer.going:
            if not self.probes.empty():
                self._probe(self.probes.get())
            if shot := self._until_answered(partial(self._prepare, number)):
                self._writer.write(shot)
                number += 1

    def _until_answered(self, prepare: Callable[[], tuple[float, dict[str, Any]]]) -> Shots | None:
        """One shot, or None if the run ends first. A lost one is fired again, so a basis stays complete."""
        rig, writer = self._rig, self._writer
        deadline, failures = time.perf_counter() + rig.limits.timeout_s, 0
        while writer.going:
            settle_s, labels = prepare()
            self._pause(max(settle_s, self._fired_s + self._period_s - time.perf_counter()))
            if not writer.going:
                break
            trigger, self._trigger = self._trigger, self._trigger + 1
            writer.announce(trigger)
            self._fired_s, time_s = time.perf_counter(), writer.now_s()
            try:
                records = rig.single_shot()
            except DataLostError as error:
                if not isinstance(error, ShotLostError):
                    writer.mark(Gap(trigger, trigger + 1, str(error)))
                failures += 1
                if failures > 2 and time.perf_counter() > deadline:
                    raise DeviceError(
                        f"{error} Check its cable and trigger line, then start again."
                    ) from None
                continue
            channels = {name: np.array([value]) for name, value in labels.items()}
            for role, block in records.items():
                channels |= rig.columns(role, block)
            return Shots(np.array([trigger]), np.array([time_s]), channels)
        return None

    def _prepare(self, number: int) -> tuple[float, dict[str, Any]]:
        """Set the bench for a shot. Gives the time to settle, and the channels that say how it was set."""
        calibration, stepping = self._live()
        if self._sequence is not None:
            return self._show_calibrated(self._sequence.levels([number])[0], calibration), {PATTERN: number}
        if not self._steps_phase:
            return 0.0, {}
        step = number % stepping.steps
        turns = step / stepping.steps
        labels = {STEP: step, STEP_RAD: 2 * math.pi * turns}
        by_slm = self._rig.has(ModulatorInfo)
        drive = round(255 * turns) if by_slm else stepping.start_v + stepping.volts_per_turn * turns
        if drive == self._drive:
            return 0.0, labels
        self._drive = drive
        if by_slm:
            flat = np.full(self._rig.info(ModulatorInfo).shape, drive, np.uint8)
            return self._show_calibrated(flat, calibration), labels
        self._rig.thread(OutputInfo).call(lambda piezo: piezo.write(drive))
        return stepping.settle_ms / 1e3, labels

    def _show_calibrated(self, levels: Levels, calibration: Calibration) -> float:
        self._show(levels if calibration.grey_table is None else calibration.grey_table[levels])
        own_ms = self._rig.info(ModulatorInfo).settle_ms
        return (own_ms if calibration.settle_ms is None else calibration.settle_ms) / 1e3

    def _show(self, levels: Levels) -> None:
        timeout_s = self._rig.limits.timeout_s
        self._rig.thread(ModulatorInfo).call(lambda slm: slm.show(levels, timeout_s), extra_s=1.0)

    def _probe(self, probe: Probe) -> None:
        def prepare(levels: Levels, settle_ms: float) -> tuple[float, dict[str, Any]]:
            self._show(levels)
            return settle_ms / 1e3, {}

        shots, trigger = [], self._trigger
        for levels, settle_ms in zip(probe.levels, probe.settle_ms, strict=True):
            # The pace is kept before the pattern is shown, so that it adds nothing to the settle time.
            self._pause(self._fired_s + self._period_s - time.perf_counter())
            if (shot := self._until_answered(partial(prepare, levels, settle_ms))) is None:
                return
            shots.append(shot)
        self._trigger = trigger  # test shots are not part of the run, and so not lost from it
        probe.answer.set_result(Shots.joined(shots))

    def _pause(self, seconds: float) -> None:
        # time.sleep is precise on Windows, where waiting on an event rounds up to 16 ms.
        until = time.perf_counter() + seconds
        while (left := until - time.perf_counter()) > 0 and self._writer.going:
            time.sleep(min(left, 0.05))

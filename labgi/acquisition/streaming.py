"""Acquisition from a steady train of triggers: each sensor streams on its own thread."""

import threading
import time
from collections import deque
from concurrent.futures import Future
from dataclasses import replace
from functools import partial

import numpy as np

from labgi.acquisition.cycles import CycleLock, Cycles
from labgi.acquisition.numbering import Anchor, Numbering
from labgi.acquisition.open_rig import OpenRig, ShotLostError
from labgi.acquisition.pairing import EXPOSURE, TRIGGER, Columns, Pairing, joined
from labgi.acquisition.shot_writer import ShotWriter
from labgi.acquisition.wiring import Master, follows_camera
from labgi.data.runs import Gap
from labgi.data.shots import Shots
from labgi_drivers.channels import PATTERN
from labgi_drivers.errors import DataLostError, DeviceError
from labgi_drivers.protocols import CameraInfo, Clock, ClockInfo, Records, Sensor, SequenceModulatorInfo

_TICK_S = 0.005  # pairing works on blocks, so its cost does not grow with the rate
_READ_S = 0.05  # the longest that a sensor's thread takes to notice the end of a train
_FRUITLESS_TRAINS = 5  # in a row, before the run is given up


def stream(rig: OpenRig, writer: ShotWriter, cycles: Cycles | None = None) -> None:
    """Run until told to stop. Where the counts cannot be reconciled, re-arm and record the gap.

    `cycles` is for a modulator that repeats its patterns by itself.
    """
    fruitless = 0
    lost: DataLostError | None = None
    zero_s: float | None = None
    while writer.going:
        train, before = _Train(rig, writer, cycles), writer.status.shots
        try:
            train.begin()
            zero_s = train.started_s if zero_s is None else zero_s
            if lost:
                # Numbered by the time that has passed, since motion is counted in triggers.
                due = round((train.started_s - zero_s) * rig.timing.rate_hz)
                train.first = max(due, writer.next_trigger + 1)
                writer.mark(Gap(writer.next_trigger, train.first, str(lost)))
            train.run()
            return
        except DataLostError as error:
            # The single pulse before a train is no shot of the run, so its loss leaves no gap.
            failure, lost = error, lost if isinstance(error, ShotLostError) else error
        finally:
            train.end()
        fruitless = fruitless + 1 if writer.status.shots - before < 2 else 0
        if rig.master is Master.EXTERNAL and cycles is None:
            raise DeviceError(f"{failure} An external clock cannot be re-armed: stop it, then start again.")
        if fruitless >= _FRUITLESS_TRAINS:
            raise DeviceError(
                f"{failure} Re-arming did not help. Check the trigger's wiring, then start again."
            )
        rig.disarm()


class _Train:
    """The shots between one arming of the sensors and the next."""

    def __init__(self, rig: OpenRig, writer: ShotWriter, cycles: Cycles | None) -> None:
        self._rig, self._writer = rig, writer
        self._sensors = rig.sensors
        self._rate_hz = rig.timing.rate_hz
        self._done = threading.Event()
        self._arrived: dict[str, deque[Records]] = {role: deque() for role in self._sensors}
        self._pumps: dict[str, Future[None]] = {}
        self._numberings: dict[str, Numbering] = {}
        self._counted: dict[str, int] = {}  # the last trigger that each sensor has answered
        self._silent_s = dict.fromkeys(self._sensors, 0.0)
        self._keys = {
            role: EXPOSURE if follows_camera(info) else TRIGGER for role, info in self._sensors.items()
        }
        self._pairing = Pairing(self._keys)
        self._primed: dict[str, Records] = {}
        self._plays_patterns = rig.has(SequenceModulatorInfo) or cycles is not None
        self._lock = cycles and CycleLock(cycles.new_marker(), cycles.period, self._rate_hz, self._mark)
        self.first = 0
        self.started_s = 0.0

    def begin(self) -> None:
        rig = self._rig
        rig.arm()
        self._primed = rig.single_shot() if rig.master is Master.CLOCK else {}
        self._pumps = {role: rig.threads[role].submit(partial(self._pump, role)) for role in self._sensors}
        self.started_s = self._writer.now_s()

    def run(self) -> None:
        rig, writer = self._rig, self._writer
        writer.announce(self.first)
        latest_start_s = 0.0
        if rig.master is Master.CLOCK:
            begun_s = rig.thread(ClockInfo).call(_start_clock)
            latest_start_s, self.started_s = begun_s - rig.fired_s, writer.now_s()
        elif rig.master is Master.EXTERNAL:
            self._await_external_clock()
        self._anchor(latest_start_s)
        while writer.going:
            self._tick()
        if rig.master is Master.CLOCK:
            self._confirm_counts()

    def end(self) -> None:
        """Stop the pulses and the reading. A device may just have failed, so nothing is waited for."""
        if self._rig.master is Master.CLOCK:
            self._rig.thread(ClockInfo).submit(lambda clock: clock.stop())
        self._done.set()

    def _pump(self, role: str, sensor: Sensor) -> None:
        while not self._done.is_set():
            if len(records := sensor.read(_READ_S)):
                self._arrived[role].append(records)

    def _anchor(self, latest_start_s: float) -> None:
        cameras = sum(isinstance(info, CameraInfo) for info in self._sensors.values())
        steady_hz = None if self._rig.master is Master.FREE and cameras < 2 else self._rate_hz
        for role, info in self._sensors.items():
            anchor = None
            if (record := self._primed.get(role)) is not None:
                time_s = None if record.times_s is None else float(record.times_s[0])
                anchor = Anchor(int(record.ids[0]), time_s, latest_start_s)
            self._numberings[role] = Numbering(info, steady_hz, anchor)

    def _await_external_clock(self) -> None:
        """Devices armed one after another under a running clock would count from different triggers."""
        halt = self._writer.halt
        if sum(info.trigger == "clock" for info in self._sensors.values()) > 1:
            halt.wait(self._rig.patience_s + 1 / self._rate_hz)
            if any(self._arrived.values()):
                raise DeviceError(
                    "The external clock was already running, so the devices began at different triggers. "
                    "Start it after the run, or let the camera's exposure output clock the bucket "
                    '(trigger = "camera").'
                )
        deadline = time.perf_counter() + self._rig.limits.start_timeout_s
        while not any(self._arrived.values()) and not halt.wait(_TICK_S):
            self._check_pumps()
            if time.perf_counter() > deadline:
                raise DeviceError(
                    "No trigger came from the external clock. Check its cable, or add a [clock]."
                )
        self.started_s = self._writer.now_s()

    def _tick(self) -> None:
        time.sleep(_TICK_S)
        for role, arrived in self._arrived.items():
            # Counted in ticks, so that a computer that was busy or asleep is not taken for a silent device.
            self._silent_s[role] = 0.0 if arrived else self._silent_s[role] + _TICK_S
            if blocks := [arrived.popleft() for _ in range(len(arrived))]:
                self._pairing.add(role, self._numbered(role, blocks))
        if (paired := self._pairing.take()) is not None:
            count = paired[TRIGGER]
            channels = {name: values for name, values in paired.items() if name not in (TRIGGER, EXPOSURE)}
            shots = Shots(count, self.started_s + count / self._rate_hz, channels)
            for block in self._lock.take(shots) if self._lock else [shots]:
                self._write(block)
        self._check_pumps()
        self._check_silence()

    def _write(self, shots: Shots) -> None:
        """Their triggers count from the start of the train, at which a modulator shows its first pattern."""
        labels = {PATTERN: shots.trigger} if self._plays_patterns else {}
        self._writer.write(Shots(self.first + shots.trigger, shots.time_s, {**shots.channels, **labels}))

    def _mark(self, gap: Gap) -> None:
        if self._writer.going:
            self._writer.mark(replace(gap, start=self.first + gap.start, stop=self.first + gap.stop))

    def _numbered(self, role: str, blocks: list[Records]) -> Columns:
        columns = dict(joined(self._rig.columns(role, block) for block in blocks))
        numbering = self._numberings[role]
        dropped, missed = numbering.dropped_frames, numbering.missed_triggers
        times = [block.times_s for block in blocks if block.times_s is not None]
        ids = np.concatenate([block.ids for block in blocks])
        columns[EXPOSURE], columns[TRIGGER] = numbering.number(ids, np.concatenate(times) if times else None)
        self._writer.count_losses(numbering.dropped_frames - dropped, numbering.missed_triggers - missed)
        if self._keys[role] == TRIGGER:
            self._counted[role] = int(columns[TRIGGER][-1])
        return columns

    def _check_pumps(self) -> None:
        for pump in self._pumps.values():
            if pump.done():
                pump.result()

    def _check_silence(self) -> None:
        limit_s = self._rig.limits.timeout_s + 3 / self._rate_hz
        if silent := [role for role, seconds in self._silent_s.items() if seconds > limit_s]:
            if self._rig.master is Master.CLOCK:  # a clock that is gone says so now, and takes the blame
                self._rig.thread(ClockInfo).call(lambda clock: clock.stop())
            waiting = [role for role, seconds in self._silent_s.items() if seconds > limit_s / 2]
            names = " and ".join(f"{self._sensors[role].name} ([{role}])" for role in waiting or silent)
            raise DeviceError(
                f"Nothing came from {names} for {limit_s:.3g} s. "
                "Check the cables, the power and the trigger line, then start again."
            )
        drifted = self._pairing.backlog > max(256, 2 * limit_s * self._rate_hz)
        if drifted and max(self._silent_s.values()) < limit_s / 4:
            raise DataLostError("One device has counted far more triggers than another.")

    def _confirm_counts(self) -> None:
        """Once the pulses have stopped, every sensor must have reached the same trigger."""
        self._rig.thread(ClockInfo).call(lambda clock: clock.stop())
        deadline = time.perf_counter() + self._rig.limits.timeout_s + self._rig.patience_s
        self._silent_s = dict.fromkeys(self._sensors, 0.0)
        while time.perf_counter() < deadline:
            self._tick()
            agreed = len(set(self._counted.values())) <= 1
            if min(self._silent_s.values()) > (2 * _TICK_S if agreed else self._rig.patience_s):
                break
        if len(set(self._counted.values())) > 1:
            counts = ", ".join(f"[{role}] {count + 1}" for role, count in self._counted.items())
            reason = (
                f"The devices ended on different counts of triggers: {counts}. Either the last frames were "
                "lost, or a device miscounted and later shots have a lag."
            )
            self._writer.mark(Gap(self.first, self._writer.next_trigger, reason, kept=True))


def _start_clock(clock: Clock) -> float:
    clock.start()
    return time.perf_counter()

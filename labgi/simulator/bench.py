"""The simulated bench: its pulses, and the light that each one sends to the armed devices.

It has no thread. Whichever device is read next renders the pulses that have fallen due.
"""

import math
import threading
import time
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from labgi.rig import Rig
from labgi.rig.roles import in_order, kind_of
from labgi.rig.simulation import Faults, Simulation
from labgi.simulator.base import Pulses, SimulatedSensor
from labgi.simulator.ground_glass import SlidingGlass
from labgi.simulator.optics import EspiOptics, GhostOptics, Light, Panel
from labgi.simulator.projection import DmdOptics
from labgi.simulator.scene import Scene
from labgi_models.compute import limit_torch
from labgi_models.optics.patterns import PatternSequence

Signals = dict[str, tuple[NDArray[Any], ...]]  # what each sensor makes of the light, by role
_RENDERED_PIXELS = 2**19  # at once, at most
_RENDERED_BUCKETS = 2048  # likewise, where no image of a shot is drawn
_RENDERING_S = 0.1  # that a batch should take, so that catching up never holds the lock for long
_DRAWN_PIXELS_A_SECOND = 1e7  # of new speckle and noise, which take about a third of a core
_NO_FAULTS = Faults()


class Bench:
    """`settings` and `faults` may be replaced at any time, from any thread."""

    def __init__(self, rig: Rig, sequence: PatternSequence | None) -> None:
        self._rig, self._sequence = rig, sequence
        self._settings = rig.simulator
        self.faults: Faults = rig.faults
        self.shape = rig.simulator.shape if sequence is None else sequence.image_shape
        # A ghost rig's only camera sees both arms, side by side.
        self._split = rig.kind == "ghost" and not {"bucket", "object_camera"} & rig.devices.keys()
        self.frame_shape = (self.shape[0], self.shape[1] * (1 + self._split))
        self._dmd = "slm" in rig.devices and bool(getattr(rig.devices["slm"].settings, "memory", 0))
        self._imaged = not self._dmd or any(kind_of(role) == "camera" for role in rig.devices)
        self.is_fast = math.prod(self.shape) * rig.timing.rate_hz > _DRAWN_PIXELS_A_SECOND
        self.lock = threading.RLock()
        self.reset()

    def reset(self) -> None:
        """Return to the first shot, with no device open."""
        rig, seed = self._rig, self._settings.seed
        coloured = any(getattr(each.settings, "colours", False) for each in rig.devices.values())
        colours = range(3) if coloured else [None]
        self._scenes = [Scene(self._settings, self.shape, rig.folder, colour) for colour in colours]
        self._optics = [self._new_optics(scene, seed) for scene in self._scenes]
        self.panel = Panel()
        self.piezo_v = 0.0
        self.exposure_s = rig.timing.exposure_us / 1e6
        self.sensors: dict[str, SimulatedSensor] = {}
        self.next_trigger = 0
        self._first_trigger = 0  # of the train, at which a DMD shows its first pattern
        self._next_pulse_s = math.inf
        self._period_s = 0.0
        self._is_pulsing = False
        self._batch = 64  # pulses that can be rendered in good time
        self._loop: Signals | None = None
        self._shared: Signals = {}  # the shot that software triggers are answering

    @property
    def settings(self) -> Simulation:
        return self._settings

    @settings.setter
    def settings(self, settings: Simulation) -> None:
        for scene in self._scenes:
            scene.change(settings, self.next_trigger)
        self._settings = settings

    @property
    def acting(self) -> Faults:
        """The faults of the next pulse: none outside the span that they are given for."""
        faults = self.faults
        return (
            faults if faults.from_shot <= self.next_trigger < (faults.until_shot or math.inf) else _NO_FAULTS
        )

    @property
    def late_s(self) -> float:
        """How long the train's next pulse has been due. Negative where none is."""
        silent = ("slm" if self._dmd else "clock") in (self.acting.stalled, self.acting.unplugged)
        return -math.inf if silent or not self._is_pulsing else time.perf_counter() - self._next_pulse_s

    def announce(self, trigger: int) -> None:
        """Give the next pulse its number in the run, which is the clock of everything that moves."""
        with self.lock:
            self.next_trigger, self._shared = trigger, {}

    def truth(self, trigger: int) -> NDArray[np.float32]:
        if isinstance(optics := self._optics[0], EspiOptics):
            return optics.truth(trigger, self._settings).numpy()
        colours = torch.cat([scene.images(torch.tensor([trigger])) for scene in self._scenes])
        return colours.repeat(1, 1, 1 + self._split).squeeze(0).numpy()

    def start_pulses(self, rate_hz: float) -> None:
        with self.lock:
            self._period_s, self._next_pulse_s = 1 / rate_hz, time.perf_counter()
            self._first_trigger, self._is_pulsing = self.next_trigger, True

    def stop_pulses(self) -> None:
        # First of all, since a reader that has fallen behind takes the lock again as soon as it lets go.
        self._is_pulsing = False
        with self.lock:
            self._next_pulse_s = math.inf

    def fire(self) -> None:
        """One pulse on the clock's wire."""
        now_s = time.perf_counter()
        with self.lock:
            self._shared = self._signals(1)
            self._deliver(self._shared, np.array([now_s]), {"clock"})
            self.next_trigger += 1

    def trigger(self, role: str) -> None:
        """A software trigger. Those of one shot, to different devices, see the same light."""
        now_s = time.perf_counter()
        with self.lock:
            if role in self._shared:
                self.next_trigger -= 1
            else:
                self._shared = self._signals(1)
            self._deliver(self._shared, np.array([now_s]), {"software"}, role)
            self.next_trigger += 1
            del self._shared[role]

    def advance(self) -> None:
        """Render the pulses that are due, or a batch of them if the computer has fallen behind."""
        with self.lock:
            if (late_s := self.late_s) < 0:
                return
            most = max(1, _RENDERED_PIXELS // math.prod(self.shape)) if self._imaged else _RENDERED_BUCKETS
            ahead = (shot - self.next_trigger for shot in (self.faults.from_shot, self.faults.until_shot))
            due, begun_s = int(late_s / self._period_s) + 1, time.perf_counter()
            count = min(due, most, self._batch, *(shots for shots in ahead if shots > 0))
            times_s = self._next_pulse_s + self._period_s * np.arange(count)
            self._next_pulse_s += self._period_s * count
            self._deliver(self._signals(count), times_s, {"clock", "free"})
            self.next_trigger += count
            self._batch = 8 + int(count * _RENDERING_S / max(time.perf_counter() - begun_s, 1e-4))

    def _new_optics(self, scene: Scene, seed: int) -> EspiOptics | GhostOptics | DmdOptics:
        if self._rig.kind == "espi":
            return EspiOptics(self.shape, seed)
        if self._dmd and self._sequence is not None:
            return DmdOptics(scene, self._sequence, self._rig.timing.rate_hz, self._imaged)
        glass = SlidingGlass(self.shape, seed) if self.is_fast else None
        return GhostOptics(scene, self.shape, seed, self._sequence, glass)

    def _deliver(
        self, signals: Signals, times_s: NDArray[np.float64], wires: set[str], only: str = ""
    ) -> None:
        pulses = Pulses(self.next_trigger + np.arange(len(times_s)), times_s)
        exposed = np.zeros(len(times_s), bool)
        order = in_order(self.sensors)
        for role in order:
            sensor = self.sensors[role]
            if sensor.wire == "camera":
                sensor.receive(signals[role], pulses, exposed)
            elif sensor.wire in wires and only in ("", role):
                answered = sensor.receive(signals[role], pulses, np.ones(len(times_s), bool))
                exposed = answered if role == order[0] else exposed

    def _signals(self, count: int) -> Signals:
        triggers = np.arange(self.next_trigger, self.next_trigger + count)
        if not (length := self._settings.loop_shots):
            return self._rendered(triggers)
        if self._loop is None:
            blocks = [self._rendered(part) for part in np.array_split(np.arange(length), -(-length // 64))]
            self._loop = {
                role: tuple(map(np.concatenate, zip(*(block[role] for block in blocks), strict=True)))
                for role in self.sensors
            }
        return {role: tuple(part[triggers % length] for part in parts) for role, parts in self._loop.items()}

    def _rendered(self, triggers: NDArray[np.int64]) -> Signals:
        limit_torch(1)  # on a device's thread, which must not wait for a busy core
        colours = [self._light(optics, torch.from_numpy(triggers)) for optics in self._optics]
        return {role: sensor.sense(colours) for role, sensor in self.sensors.items()}

    def _light(self, optics: EspiOptics | GhostOptics | DmdOptics, triggers: torch.Tensor) -> Light:
        settings, faults = self._settings, self.acting
        panel = self.panel.state(settings, self.exposure_s)
        if isinstance(optics, EspiOptics):
            turns = self.piezo_v / settings.piezo_volts_per_turn * (1 + settings.piezo_gain_error)
            turns += float(panel.mean())
            return optics.light(triggers, settings, faults, 2 * math.pi * turns)
        if isinstance(optics, DmdOptics):
            light = optics.light(triggers, settings, faults, self._first_trigger)
        else:
            light = optics.light(triggers, settings, faults, panel)
        if faults.room_light or faults.background_drift:
            swing = torch.sin(math.pi * (triggers.double() / faults.background_drift_shots)).float() ** 2
            room = settings.brightness * (faults.room_light + faults.background_drift * swing)
            light = replace(light, transmitted=light.transmitted + room[:, None, None])
        if self._split:
            light = replace(light, reference=torch.cat([light.reference, light.transmitted], 2))
        return light

"""What the simulated devices share: their bench, and for sensors a bounded buffer."""

import time
from collections import deque
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from labgi.rig import Rig
from labgi_drivers.errors import DeviceError
from labgi_drivers.protocols import Timing, Trigger
from labgi_models.optics.patterns import PatternSequence

if TYPE_CHECKING:
    from labgi.simulator.bench import Bench
    from labgi.simulator.optics import Light

Parts = tuple[NDArray[Any], ...]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NotNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
_POLL_S = 0.008  # rendering is cheaper in batches
_BUFFERED_BLOCKS = 256  # a real device's buffer is bounded too, and loses what is not read
_CLOCK_ERROR = 1 + 5e-5  # of a camera's quartz


class Pulses(NamedTuple):
    triggers: NDArray[np.int64]  # their numbers in the run
    times_s: NDArray[np.float64]


class SimulatedDevice:
    bench: "Bench"

    def __init__(self, settings: Any) -> None:
        self.settings = settings

    def new_bench(self, rig: Rig, sequence: PatternSequence | None) -> "Bench":
        from labgi.simulator.bench import Bench  # needs torch, which reading a rig file does not

        return Bench(rig, sequence)

    def connect(self, bench: "Bench", role: str) -> None:
        self.bench, self.role = bench, role
        self.name = f"Simulated {role.replace('_', ' ')}"

    def close(self) -> None:
        pass

    def _working(self) -> bool:
        """False while stalled."""
        if self.bench.acting.unplugged == self.role:
            raise DeviceError(f"{self.name} is unplugged. Plug it in, then start again.")
        return self.bench.acting.stalled != self.role

    def _described(self) -> dict[str, Any]:
        self._working()
        return {"name": self.name, "settings": asdict(self.settings)}


class SimulatedSensor(SimulatedDevice):
    """What cameras and detectors share: arming, a bounded buffer, and reading."""

    def _open(self, timing: Timing) -> None:
        self.wire: Trigger = self.settings.trigger
        self._timing = timing
        self._armed = False
        self._count = 0
        self._waiting: deque[Parts] = deque(maxlen=_BUFFERED_BLOCKS)
        seeds = [self.bench.settings.seed, len(self.role)]
        self._noise, self._luck = np.random.default_rng(seeds).spawn(2)
        with self.bench.lock:
            self.bench.sensors[self.role] = self
            self.bench.exposure_s = timing.exposure_us / 1e6

    def sense(self, colours: "list[Light]") -> Parts:
        """What it makes of each shot's light, which comes in one colour or in three."""
        raise NotImplementedError

    def receive(self, signal: Parts, pulses: Pulses, triggered: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Take the pulses that reach this device, and say which it exposed."""
        raise NotImplementedError

    def start(self) -> None:
        self._working()
        with self.bench.lock:
            self._waiting.clear()
            self._count, self._armed = 0, True
            if self.wire == "free":
                self.bench.start_pulses(self._timing.rate_hz)

    def trigger(self) -> None:
        self._working()
        self.bench.trigger(self.role)

    def stop(self) -> None:
        self._armed = False
        if self.wire == "free":
            self.bench.stop_pulses()

    def close(self) -> None:
        with self.bench.lock:
            if self.bench.sensors.pop(self.role, None):
                self.stop()

    def _arrived(self, timeout_s: float) -> Parts | None:
        deadline = time.perf_counter() + timeout_s
        while True:
            self._working()
            if not self._waiting:
                if (left_s := deadline - time.perf_counter()) > 0 and self.bench.late_s < _POLL_S:
                    time.sleep(min(left_s, _POLL_S))
                self.bench.advance()
            if blocks := [self._waiting.popleft() for _ in range(len(self._waiting))]:
                return (
                    blocks[0] if len(blocks) == 1 else tuple(map(np.concatenate, zip(*blocks, strict=True)))
                )
            if time.perf_counter() >= deadline:
                return None

    def _stamps(self, times_s: NDArray[np.float64]) -> NDArray[np.float64]:
        """Those times on its own clock."""
        return (times_s + 2e-6 * self._luck.random(len(times_s))) * _CLOCK_ERROR

    def _listening(self) -> bool:
        return self._armed and self.role not in (self.bench.acting.stalled, self.bench.acting.unplugged)

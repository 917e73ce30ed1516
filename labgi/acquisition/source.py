"""What the pipeline, the recorder and the window need from a bench or a replayed session."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from labgi.acquisition.calibration import Calibration
from labgi.acquisition.ring import Ring
from labgi.acquisition.shots import Channel, Shots
from labgi_models.optics.patterns import PatternSequence


class RunState(StrEnum):
    IDLE = "idle"
    STARTING = "starting"
    RUNNING = "running"
    STOPPING = "stopping"
    FINISHED = "finished"


class FinishReason(StrEnum):
    STOPPED = "stopped"
    COMPLETED = "completed"
    FAILED = "failed"


@dataclass(frozen=True, slots=True)
class Gap:
    """The triggers from `start` up to `stop`, whose counts could not be reconciled."""

    start: int
    stop: int
    reason: str
    kept: bool = False  # the doubt arose after these shots had been handed on


@dataclass(frozen=True, slots=True)
class Status:
    state: RunState = RunState.IDLE
    reason: FinishReason | None = None
    message: str = ""  # why the run failed
    shots: int = 0
    lost: int = 0  # triggers that gave no shot, for any cause
    dropped_frames: int = 0  # exposed, but never delivered
    missed_triggers: int = 0  # never exposed
    gaps: tuple[Gap, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class SourceInfo:
    """What a run declares before its first shot. `dataclasses.asdict` of it is valid JSON."""

    name: str
    kind: Literal["ghost", "espi"]
    simulated: bool
    rate_hz: float  # an upper limit where shots are fired one at a time
    exposure_us: float
    channels: Mapping[str, Channel]
    bit_depths: Mapping[str, int] = field(default_factory=dict)  # of the camera channels
    bucket_limits: tuple[float, float] | None = None
    bucket_unit: str = "V"
    patterns: Mapping[str, Any] | None = None  # the settings of the SLM's sequence, seed and order included
    settings: Mapping[str, Any] = field(default_factory=dict)  # the rig, and each device as read back
    started_unix_s: float = 0.0  # the moment at which `Shots.time_s` is 0

    @property
    def imported(self) -> bool:
        """Whether the shots are another set-up's files, which say nothing of its clock or its devices."""
        return not self.exposure_us

    @property
    def shot_bytes(self) -> int:
        """The size of one shot, with its trigger number and time."""
        return 16 + sum(channel.nbytes for channel in self.channels.values())


class Source(Protocol):
    """`info` and `ring` exist once `start` has returned. Each start makes new ones, which outlive the run."""

    calibration: Calibration
    """Replaced whole, at any time. Whoever accumulates images starts again when it is another object."""

    @property
    def sequence(self) -> PatternSequence | None:
        """What the SLM shows, where there is one."""

    @property
    def info(self) -> SourceInfo: ...

    @property
    def ring(self) -> Ring: ...

    @property
    def status(self) -> Status: ...

    def start(self, shots: int | None = None) -> None:
        """Begin a run, of that many shots or without end. Slow; raises `LabgiError` if it cannot begin."""

    def stop(self, error: str | None = None) -> None:
        """End the run, as a failure if there is an `error`, and wait until everything is released. Slow."""

    def wait(self, timeout_s: float) -> bool:
        """Wait for the run to finish, and say whether it has."""

    def measurement(self, shots: Shots) -> tuple[NDArray[Any], NDArray[np.float64]]:
        """The calibrated patterns (N, H, W), of any real type, and buckets (N,) of raw shots."""

    def truth(self, trigger: int) -> NDArray[np.float32] | None:
        """The simulated object at that trigger, on the patterns' grid. For metrics only."""

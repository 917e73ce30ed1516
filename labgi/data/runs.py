"""What a run declares before its first shot, and how it is going. Sessions store both."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Literal

from labgi_drivers.channels import Channel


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
    def pixel_size_um(self) -> float | None:
        """The width on the object of one pixel before binning, where the rig gives it."""
        size: float | None = self.settings.get("rig", {}).get("optics", {}).get("pixel_size_um")
        return size

    @property
    def shot_bytes(self) -> int:
        """The size of one shot, with its trigger number and time."""
        return 16 + sum(channel.nbytes for channel in self.channels.values())

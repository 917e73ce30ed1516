"""What the pipeline, the recorder and the window need from a bench or a replayed session."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from labgi.acquisition.ring import Ring
from labgi.data.calibration import Calibration
from labgi.data.runs import SourceInfo, Status
from labgi.data.shots import Shots
from labgi_models.optics.patterns import PatternSequence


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

"""When a run ends: after a number of shots, after whole cycles, or once its image has stopped improving."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from labgi.acquisition.recorder import Recorder
from labgi.acquisition.run import Acquisition
from labgi.acquisition.scripting import POLL_S, bench, recording
from labgi.data.calibration import Calibration
from labgi.data.errors import LabgiError, whole_number
from labgi.rig import Rig
from labgi.sessions.session import Session, open_session
from labgi.sessions.writer import check_new_session

if TYPE_CHECKING:
    from labgi.live.results import LiveImage

_KEPT_EVERY = 1.1  # an image is kept for comparing whenever the shots have grown by this factor


@dataclass(frozen=True, slots=True)
class Plan:
    """A run ends at the first of these that it reaches. With none, it goes on until it is stopped."""

    shots: int | None = None
    cycles: int | None = None
    until_steady: float | None = None  # the `Steadiness.change` at which it ends

    def __post_init__(self) -> None:
        for name in ("shots", "cycles"):
            if (count := getattr(self, name)) is not None:
                object.__setattr__(self, name, whole_number(f"The number of {name}", count, least=1))
        if (change := self.until_steady) is not None and not (isinstance(change, Real) and 0 < change < 1):
            raise LabgiError(
                f"The change of a steady image is between 0 and 1, such as 0.05, not {change!r}."
            )

    def most_shots(self, source: Acquisition) -> int | None:
        """Raises `LabgiError` if this rig cannot follow the plan."""
        rig, sequence = source.rig, source.sequence
        if self.until_steady and rig.kind != "ghost":
            raise LabgiError(f"{rig.name} makes no ghost image that could improve. Give a number of shots.")
        if self.cycles is None:
            return self.shots
        period = source.stepping.steps if rig.kind == "espi" else sequence and sequence.period
        if not period:
            raise LabgiError(f"The patterns of {rig.name} never repeat, so it has no cycles. Give shots.")
        return min(self.cycles * period, self.shots or self.cycles * period)


class Steadiness:
    """Follows a growing image.

    Attributes:
        change: What the newest half of the shots did to the image, as a share of its standard deviation,
            apart from gain and offset. Where noise limits the image, about as much error remains in it.
    """

    def __init__(self) -> None:
        self.change = math.inf
        self._kept: list[tuple[int, NDArray[np.float32]]] = []
        self._last: LiveImage | None = None

    def follow(self, image: "LiveImage | None") -> float:
        """Give the `change`, which is infinite while there is no signal or nothing to compare with."""
        if image is None or image is self._last:
            return self.change
        last, self._last, self.change = self._last, image, math.inf
        count, values = image.span.count, image.reconstruction.values
        if not image.reconstruction.has_signal or (
            last is not None
            and (
                count < last.span.count
                or image.options != last.options
                or values.shape != last.reconstruction.values.shape
            )
        ):
            self._kept.clear()
            return self.change
        while len(self._kept) > 1 and 2 * self._kept[1][0] <= count:
            del self._kept[0]
        if self._kept and 2 * self._kept[0][0] <= count and np.ptp(values) and np.ptp(self._kept[0][1]):
            likeness = np.corrcoef(values.ravel(), self._kept[0][1].ravel())[0, 1]
            self.change = math.sqrt(max(0.0, 1 - likeness**2))
        if not self._kept or count >= _KEPT_EVERY * self._kept[-1][0]:
            self._kept.append((count, values))
        return self.change


def record(
    rig: str | PathLike[str] | Rig,
    path: str | PathLike[str],
    shots: int | None = None,
    notes: str = "",
    *,
    cycles: int | None = None,
    until_steady: float | None = None,
    calibration: Calibration | None = None,
) -> Session:
    """Take shots on any bench, and store them as a session. Ctrl+C leaves a good session of those so far.

    The run ends at the first of `shots`, `cycles` and `until_steady` that it reaches. Give at least one.

    Args:
        rig: A rig file, the name of a shipped rig, or a `Rig`.
        path: The new session's folder, such as "run.labgi". One that exists is never overwritten.
        shots: How many. A lost shot is made up for, and leaves a jump in the triggers.
        notes: Your own text, kept with the session.
        cycles: How many times the patterns, or an ESPI rig's phase steps, go round.
        until_steady: End once the newest half of the shots changed the image by less than this share of its
            standard deviation, such as 0.05. An image with no signal is never steady.
        calibration: One that was measured on this rig, in place of the rig file's regions alone.

    Returns:
        The finished session, as from `open_session`.

    Raises:
        LabgiError: The run ended early. The message says how many shots the session holds.
    """
    record_to_plan(bench(rig, calibration), Path(path), finite_plan(shots, cycles, until_steady), notes)
    return open_session(path)


def finite_plan(shots: int | None, cycles: int | None, until_steady: float | None) -> Plan:
    if (plan := Plan(shots, cycles, until_steady)) == Plan():
        raise LabgiError("Say when the run ends: give a number of shots or of cycles, or until it is steady.")
    return plan


def record_to_plan(
    source: Acquisition,
    path: Path,
    plan: Plan,
    notes: str = "",
    watch: Callable[[Recorder], object] = lambda _: False,
) -> Recorder:
    """Make one run. `watch` is called ten times a second, and ends the run early by returning true."""
    check_new_session(path)
    shots, steadiness, pipeline = plan.most_shots(source), Steadiness(), None
    with ExitStack() as opened:
        if plan.until_steady:
            from labgi.live.pipeline import Pipeline  # only now, since torch loads slowly
            from labgi.live.settings import LiveSettings

            settings = LiveSettings(LiveSettings().starting_from(source.rig.live).options)
        source.start(shots)
        recorder = opened.enter_context(recording(source, path, notes))
        if plan.until_steady:
            pipeline = Pipeline(source, settings)
            opened.callback(pipeline.close)
            opened.callback(source.stop)  # first, since closing waits for the image in hand
        while not (recorder.wait(POLL_S) or watch(recorder)):
            if pipeline and plan.until_steady and steadiness.follow(pipeline.image) < plan.until_steady:
                break
    return recorder

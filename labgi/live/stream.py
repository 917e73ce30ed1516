"""What the streams share. A stream takes every shot from the ring, and makes an image of them on demand."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labgi.acquisition.ring import OverrunError
from labgi.data.notices import Notice
from labgi.data.shots import Shots
from labgi.ghost.options import Options
from labgi.ghost.result import Reconstruction, for_viewing
from labgi.live.conditioning import KnownFlaws
from labgi.live.results import LiveImage
from labgi.live.state import LiveState, Request
from labgi_models.compute import find_device

SURPRISE = Notice("changed", "The newest shots do not fit it. The beam is blocked, or the scene has changed.")
LOST = Notice("changed", "The object moves, and its path was lost. It is blurred until that is found again.")


class Stream(ABC):
    """Follows the ring from one place, at one lag and sign. Only `refine` may run on a second thread."""

    def __init__(
        self, state: LiveState, request: Request, checked: Reconstruction, known: KnownFlaws, first: int
    ) -> None:
        self.footing, self.lag, self.inverted = request.footing, checked.lag, checked.inverted
        self._state, self._ring, self._calibration = state, state.ring, request.calibration
        self._device = find_device(state.options(request).device)
        self._reader = self._ring.reader("reconstruction", first)
        self._first, self._corrected, self.time_s = first, known.codes, 0.0

    def read(self, stop: int, checked: LiveImage, known: KnownFlaws) -> bool:
        """Take in one block of the shots before `stop`, if there are any."""
        reader, ring = self._reader, self._ring
        if reader.position >= stop:
            return False
        if (window := self._window) is not None:
            reader.position = max(reader.position, stop - window - abs(self.lag))
        try:
            shots = reader.read(min(self._block_shots, stop - reader.position), timeout_s=0)
        except OverrunError:  # it cannot keep up, and the count under the image shows what it left out
            reader.position = max(ring.oldest, ring.written - self._block_shots)
            return True
        self._add(shots, checked, known)
        return True

    def release(self) -> None:
        self._reader.close()

    @property
    @abstractmethod
    def _block_shots(self) -> int:
        """How many to read at once."""

    @property
    def _window(self) -> int | None:
        """The number of newest shots before which none matters."""
        return None

    @abstractmethod
    def _add(self, shots: Shots, checked: LiveImage, known: KnownFlaws) -> None: ...

    @abstractmethod
    def suits(self, options: Options, checked: LiveImage, known: KnownFlaws) -> bool:
        """Whether it can go on under these, and take them up. Otherwise it is replaced."""

    @abstractmethod
    def image(self, checked: LiveImage, known: KnownFlaws, is_last: bool) -> Reconstruction | None:
        """Of the shots so far, under the verdict of `checked`. None where that image is the better one."""

    @property
    def is_proven(self) -> bool:
        """Whether it predicts the newest shots, whatever a single check may say of their pairing."""
        return False

    @property
    def is_refined(self) -> bool:
        return True

    def refine(self) -> None:  # noqa: B027
        """Do the slow work that later images will build on."""

    def _begins_again(self, corrected: frozenset[str], young_shots: int) -> bool:
        """Whether it took its shots before these flaws were known, and could still read them all again."""
        is_young = self._reader.position - self._first < min(young_shots, self._ring.capacity // 2)
        return is_young and not corrected <= self._corrected

    def _buckets(self, shots: Shots) -> NDArray[np.float64]:
        """With their sign, but not divided by a monitor's readings."""
        buckets = self._calibration.readings(shots)
        return -buckets if self.inverted else buckets


def carried(
    checked: Reconstruction,
    values: NDArray[np.float32],
    span: tuple[int, int, int],
    is_surprised: bool,
    **more: Any,
) -> Reconstruction:
    """A checked image's record, with a stream's values and its first trigger, last trigger and shots."""
    notices = tuple(each for each in checked.notices if each.code not in ("no_signal", "prior_not_run"))
    return replace(
        checked,
        values=values,
        image=more.pop("image") if "image" in more else for_viewing(values, from_zero=True),
        first_trigger=span[0],
        last_trigger=span[1],
        shots=span[2],
        outliers=(),
        motion=None,
        moving=None,
        std=more.pop("std", None),
        has_signal=True,
        fits=(checked.fits or not checked.has_signal) and not is_surprised and checked.motion is None,
        notices=(*notices, *[SURPRISE] * is_surprised, *[LOST] * (checked.motion is not None)),
        **more,
    )

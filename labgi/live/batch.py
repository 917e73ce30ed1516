"""Which shots of the ring go into the next image. Their number is bounded, however long the run."""

from dataclasses import dataclass

import numpy as np

from labgi.data.errors import LabgiError
from labgi.data.shots import Shots
from labgi.ghost.methods import find_method
from labgi.ghost.streaming import LEAST_BUDGETED_SHOTS
from labgi.live.state import LiveState, Request

PART_SHOTS = 2048  # of a part that is checked and summed: enough for the bench model to find a slow drift
PART_VALUES = 2**25  # of the dense patterns of such a part
LONGEST_PART_SHOTS = 2**15  # of a basis, where the sums have fallen behind
LAST_IMAGE_VALUES = 2**29  # of dense patterns, once the run has ended
QUICK_VALUES, QUICK_SHOTS = 2**22, 2**16  # of dense patterns and of a basis, whose image takes under a second
LAST_IMAGE_SHOTS = 2**20  # of a basis, whose bench model would take many seconds on more


@dataclass(frozen=True, slots=True)
class Limits:
    """How a request takes its shots."""

    window: int | None
    most: int  # in the last image, after the run's end
    part: int | None  # the shots that are retired together, where the method can work from sums
    is_operator: bool

    @classmethod
    def of(cls, state: LiveState, request: Request, is_still: bool = True) -> "Limits":
        options, period, pixels = request.settings.options, state.period, state.pixels(request)
        if period and state.ring.capacity < period:
            raise LabgiError(
                f"One cycle of these patterns is {period:,} shots, but only {state.ring.capacity:,} of their "
                "frames fit in memory. Lower set_size, or use a smaller camera region."
            )
        is_operator = is_still and state.shown.is_operator(state.ring.newest(0), request.calibration)
        most = LAST_IMAGE_SHOTS if is_operator else max(LEAST_BUDGETED_SHOTS, LAST_IMAGE_VALUES // pixels)
        part = None
        if period and is_operator:
            part = period * -(-PART_SHOTS // period)
        elif not period and is_still and find_method(options.method).kind == "correlation":
            part = min(PART_SHOTS, max(LEAST_BUDGETED_SHOTS // 4, PART_VALUES // pixels))
            part = max(2, min(part, state.ring.capacity // 3))
        window = state.window(request)
        return cls(window, max(most, period or 0), None if window else part, is_operator)


def newest_shots(state: LiveState, request: Request, count: int) -> Shots:
    """At most `count`, since Clear. Of a basis, only shots that make an image of the whole object."""
    ring = state.ring
    return state.shown.from_start_of_basis(ring.recent(min(count, ring.written - request.start)))


def newest_of_each(state: LiveState, request: Request, period: int) -> Shots:
    """The last cycle of a basis, and from the cycle before it the patterns whose shots it lost."""
    lag = abs(state.lag(request))
    shots = newest_shots(state, request, 2 * period + lag)
    if len(shots) <= period:
        return shots
    kept = shots.trigger > shots.trigger[-1] - period - lag
    places = state.shown.places(shots)
    return shots[kept | ~np.isin(places, places[kept])]

"""What the user says of each part of the bench model. This module loads no torch."""

import math
from dataclasses import dataclass, fields
from numbers import Real
from typing import Self

from labgi_models.errors import ModelError

# The parts that may be given a value, with the least and the greatest.
_RANGES = {
    "hum": (0.0, 0.5),
    "slow_detector": (0.0, 0.99),
    "ac_coupling": (0.0, 0.5),
    "previous_shot": (0.0, 0.5),
    "next_shot": (0.0, 0.5),
}


@dataclass(frozen=True, slots=True)
class Flaws:
    """Which flaws of the bench to model. None admits a flaw on evidence, False never, and True always.

    A number fixes the flaw's size. `True` is not for those flaws, nor for `steps`, `blocked` and `spikes`,
    which have to be found.

    Attributes:
        drift: A slow change of the background.
        steps: Sudden changes of the background.
        hum: A periodic background. A number is its frequency, in cycles a shot.
        gain: A change in the size of the signal, slow or in step with the background.
        monitor: The laser's power, as its monitor read it.
        slow_detector: The share of each reading that is left over from the reading before.
        ac_coupling: The share of the signal that a coupling capacitor loses in each shot.
        previous_shot: The share of each exposure that falls on the pattern before.
        next_shot: The share that falls on the pattern after.
        gamma: A projector whose light is not in proportion to its levels. For Fourier patterns.
        clipping: Readings at the detector's limit.
        blocked: Spans of shots in which no light came.
        spikes: Single readings that are far off, dropouts included.
        photon_noise: Counts, whose variance is their mean.
        inverted: A detector whose reading falls as the light rises.
    """

    drift: bool | None = None
    steps: bool | None = None
    hum: float | None = None
    gain: bool | None = None
    monitor: bool | None = None
    slow_detector: float | None = None
    ac_coupling: float | None = None
    previous_shot: float | None = None
    next_shot: float | None = None
    gamma: bool | None = None
    clipping: bool | None = None
    blocked: bool | None = None
    spikes: bool | None = None
    photon_noise: bool | None = None
    inverted: bool | None = None

    def __post_init__(self) -> None:
        for name in (each.name for each in fields(self)):
            value = getattr(self, name)
            if value is None or value is False:
                continue
            if name in _RANGES:
                low, high = _RANGES[name]
                if not isinstance(value, Real) or not (math.isfinite(value) and low <= float(value) <= high):
                    raise ModelError(f"The flaw {name} takes off, or a number from {low:g} to {high:g}.")
            elif value is not True or name in ("steps", "blocked", "spikes"):
                choices = "only off" if name in ("steps", "blocked", "spikes") else "on or off"
                raise ModelError(f"The flaw {name} takes {choices}, not {value!r}.")

    @classmethod
    def none(cls) -> Self:
        """Every flaw switched off: the buckets are taken as they are."""
        return cls(**{each.name: False for each in fields(cls)})

"""A fault of the bench by name, with what to turn."""

from dataclasses import dataclass
from enum import StrEnum


class Fault(StrEnum):
    BLOCKED = "Beam blocked"
    SATURATED = "Saturation"
    STOPPED = "Diffuser stopped"
    SLOW = "Diffuser too slow"
    SMEARED = "Speckle smeared"
    FINE_GRAIN = "Grain too small"
    DRIFT = "Laser drift"
    LAG = "Bucket lag"
    UNSETTLED = "SLM not settled"
    MIRRORED = "Arm mirrored"
    MAGNIFIED = "Arm magnified"
    TURNED = "Arm rotated"
    DEFOCUSED = "Arm out of focus"
    UNRELATED = "Arms not correlated"
    LOSING = "Shots lost"
    INTERRUPTED = "Beam interrupted"
    SLIPPING = "Triggers slip"
    ORDER = "Wrong pattern order"
    REPEATING = "Speckle repeats"
    BACKGROUND = "Background drift"
    HUM = "Hum"
    SPIKES = "Spikes or dropouts"
    SLOW_DETECTOR = "Slow detector"
    AC_COUPLED = "Detector AC-coupled"
    LATE_READING = "Reading overruns"
    INVERTED = "Bucket inverted"
    GAMMA = "Projector not linear"
    FEW_PHOTONS = "Few photons"


@dataclass(frozen=True, slots=True)
class Symptom:
    fault: Fault
    advice: str

    def __str__(self) -> str:
        return f"{self.fault}. {self.advice}"

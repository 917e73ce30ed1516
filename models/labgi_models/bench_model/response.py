"""The detector's response: four first-order filters along the shots."""

from dataclasses import dataclass

import torch
from torch import Tensor

NEGLIGIBLE = 1e-7  # of an impulse response


@dataclass(frozen=True, slots=True)
class Response:
    """Each field is a share, as `Flaws` explains. With all at zero, the detector is ideal."""

    slow_detector: float = 0.0
    ac_coupling: float = 0.0
    previous_shot: float = 0.0
    next_shot: float = 0.0

    @property
    def shares(self) -> dict[str, float]:
        """Each field, by name."""
        return {name: getattr(self, name) for name in self.__slots__}

    def __bool__(self) -> bool:
        return any(self.shares.values())

    def apply(self, light: Tensor) -> Tensor:
        """The readings of light (N, ...)."""
        if self.next_shot:
            light = light.lerp(_delayed(light.flip(0)).flip(0), self.next_shot)
        if self.previous_shot:
            light = light.lerp(_delayed(light), self.previous_shot)
        if self.slow_detector:
            light = _recursive(light * (1 - self.slow_detector), self.slow_detector)
        if self.ac_coupling:
            light = _recursive(light - _delayed(light), 1 - self.ac_coupling)
        return light

    def undo(self, readings: Tensor) -> Tensor:
        """The light of readings (N, ...). This amplifies their noise."""
        if self.ac_coupling:
            readings = readings + self.ac_coupling * _delayed(readings).cumsum(0)
        if self.slow_detector:
            readings = (readings - self.slow_detector * _delayed(readings)) / (1 - self.slow_detector)
        if share := self.previous_shot:
            readings = _recursive(readings / (1 - share), -share / (1 - share))
        if share := self.next_shot:
            readings = _recursive(readings.flip(0) / (1 - share), -share / (1 - share)).flip(0)
        return readings


def _delayed(series: Tensor) -> Tensor:
    return torch.cat([torch.zeros_like(series[:1]), series[:-1]])


def _recursive(series: Tensor, pole: float) -> Tensor:
    """y[t] = x[t] + pole·y[t − 1], in place. Each pass doubles how far back the sum reaches."""
    reach = 1
    while reach < len(series) and abs(pole) > NEGLIGIBLE:
        series[reach:] += pole * series[:-reach]
        reach, pole = 2 * reach, pole**2
    return series

"""The likelihood of a rotation or a translation, as a function of a few numbers."""

import math
from abc import ABC, abstractmethod

import torch
from torch import Tensor

from labgi_models.ghost.likelihood import Spectrum, log_bayes_factor
from labgi_models.ghost.measurement import DenseMeasurement
from labgi_models.motion.harmonics import Harmonics, circular, plane
from labgi_models.motion.kinds import Rotation, Steady, Translation
from labgi_models.optics.warp import image_centre

GRID_PIXELS = 40**2
FINEST = 20.0  # half-periods across the field


class MotionLikelihood(ABC):
    """A family of motions, scored on the first `shots` of a measurement with modes up to a fineness."""

    speeds: list[int]  # which parameters are speeds

    def __init__(self, measurement: DenseMeasurement, times: Tensor) -> None:
        self.shape, self.times = measurement.shape, times.double()
        self.patterns = measurement.within(GRID_PIXELS).gather()
        self.buckets = measurement.buckets[0].float()

    @abstractmethod
    def harmonics(self, point: Tensor, shots: int, fineness: float) -> Harmonics:
        """The patterns in the basis that suits a point."""

    @abstractmethod
    def displacements(self, points: Tensor, times: Tensor) -> Tensor:
        """(C, N, D): how far the object has moved at each time."""

    @abstractmethod
    def scales(self, shots: int) -> Tensor:
        """For each parameter, the change that moves the object by about a 64th of the field."""

    @abstractmethod
    def motion(self, point: Tensor, errors: Tensor) -> Steady:
        """The motion at a point."""

    def span(self, shots: int) -> float:
        """The time that the first shots take."""
        return float(self.times[shots - 1] - self.times[0]) + 1

    def _moved(self, points: Tensor, shots: int, fineness: float) -> Tensor:
        harmonics = self.harmonics(points[0], shots, fineness)
        return harmonics.moved(self.displacements(points, self.times[:shots]), fineness)

    def _centred(self, shots: int) -> Tensor:
        return self.buckets[:shots] - self.buckets[:shots].mean()

    def scores(self, points: Tensor, shots: int, fineness: float, ratio: float) -> Tensor:
        """Log Bayes factors against noise alone, for points (C, K)."""
        scores = torch.empty(len(points), dtype=torch.float64)
        bases = points[:, 2:] if points.shape[1] > 2 else points[:, :1] * 0  # only a centre changes the basis
        groups = bases.unique(dim=0, return_inverse=True)[1]
        for group in groups.unique():
            for part in (groups == group).nonzero()[:, 0].split(max(1, int(2e5 / (shots * fineness**2)))):
                moved = self._moved(points[part], shots, fineness)
                scores[part] = log_bayes_factor(moved, self._centred(shots), ratio).cpu()
        return scores

    def noise_ratio(self, point: Tensor, shots: int, fineness: float) -> float:
        """What a point leaves unexplained, over what it explains."""
        spectrum = Spectrum.of(self._moved(point[None], shots, fineness)[0])
        return max(float(spectrum.noise_ratio(self._centred(shots)[None])), 3e-4)


class RotationLikelihood(MotionLikelihood):
    """Points are (degrees a shot, degrees a shot², centre row, centre column)."""

    def __init__(self, measurement: DenseMeasurement, times: Tensor) -> None:
        super().__init__(measurement, times)
        self.speeds = [0]
        self._projected: dict[tuple[float, float, float], Harmonics] = {}

    def still(self, centre: tuple[float, float] | None) -> Tensor:
        """No motion."""
        return torch.tensor([0, 0, *(centre or image_centre(self.shape))], dtype=torch.float64)

    def harmonics(self, point: Tensor, shots: int, fineness: float) -> Harmonics:
        key = (float(point[2]), float(point[3]), fineness)
        if key not in self._projected or len(self._projected[key].features) < shots:
            if len(self._projected) > 12:
                self._projected.clear()
            self._projected[key] = circular(self.patterns[:shots], self.shape, key[:2], fineness)
        return self._projected[key]

    def displacements(self, points: Tensor, times: Tensor) -> Tensor:
        degrees = times * (points[:, :1] + points[:, 1:2] * times / 2)
        return torch.deg2rad(degrees % 360)[..., None]

    def scales(self, shots: int) -> Tensor:
        span, pixel = self.span(shots), max(self.shape) / 64
        return torch.tensor([6 / span, 24 / span**2, pixel, pixel], dtype=torch.float64)

    def motion(self, point: Tensor, errors: Tensor) -> Rotation:
        (speed, drift, row, column), (error, _, *centre) = point.tolist(), errors.tolist()
        return Rotation(speed, (row, column), error, (centre[0], centre[1]), drift)


class TranslationLikelihood(MotionLikelihood):
    """Points are (rows a shot, columns a shot)."""

    def __init__(self, measurement: DenseMeasurement, times: Tensor) -> None:
        super().__init__(measurement, times)
        self.speeds = [0, 1]
        self._projected = plane(self.patterns, self.shape, FINEST)

    def harmonics(self, point: Tensor, shots: int, fineness: float) -> Harmonics:
        return self._projected

    def displacements(self, points: Tensor, times: Tensor) -> Tensor:
        return times[:, None] * points[:, None]

    def scales(self, shots: int) -> Tensor:
        return torch.full((2,), math.sqrt(3) * max(self.shape) / 64 / self.span(shots), dtype=torch.float64)

    def motion(self, point: Tensor, errors: Tensor) -> Translation:
        (down, across), (down_error, across_error) = point.tolist(), errors.tolist()
        return Translation((down, across), (down_error, across_error))

"""The motions that frame merging undoes. Pairs are (row, column), and time counts in shots."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Rotation:
    """A turn, anticlockwise on screen where positive. Each error is one standard deviation."""

    degrees_per_shot: float  # at the first shot
    centre: tuple[float, float] | None = None  # None is the middle of the image
    degrees_per_shot_error: float = 0.0
    centre_error: tuple[float, float] = (0.0, 0.0)
    degrees_per_shot_squared: float = 0.0  # how much the speed grows with each shot

    def speed_at(self, shots: float) -> float:
        """Degrees a shot, this many shots after the first."""
        return self.degrees_per_shot + self.degrees_per_shot_squared * shots


@dataclass(frozen=True, slots=True)
class Translation:
    """A slide at constant velocity. Each error is one standard deviation."""

    pixels_per_shot: tuple[float, float]
    pixels_per_shot_error: tuple[float, float] = (0.0, 0.0)


Motion = Rotation | Translation

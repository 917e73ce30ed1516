"""A found motion in the operator's units, and what it means for the exposure."""

import math
from dataclasses import dataclass

from labgi.live.results import LiveImage
from labgi_models.motion.kinds import Rotation
from labgi_models.motion.merging import sharp_shots


@dataclass(frozen=True, slots=True)
class MotionReading:
    speed: float  # at the newest shot, in `unit`; positive is anticlockwise
    error: float  # one standard deviation
    unit: str
    rpm: float | None
    sharp_shots: float  # the paper's Eq. 7, at the edge of the field
    blur_grains: float  # how far that edge moves in one exposure


def read_motion(image: LiveImage, exposure_us: float) -> MotionReading | None:
    """Imported data has no clock, which its exposure of 0 shows: its speeds are per shot."""
    motion = image.reconstruction.motion
    rate_hz, per = (image.rate_hz, "s") if exposure_us else (1.0, "shot")
    if motion is None:
        return None
    limit = sharp_shots(motion, min(image.reconstruction.values.shape[-2:]) / 2, image.grain_px or math.nan)
    blur = exposure_us * 1e-6 * rate_hz / limit
    if isinstance(motion, Rotation):
        speed = motion.speed_at(image.span.last - image.span.first) * rate_hz
        rpm = speed / 6 if exposure_us else None
        return MotionReading(speed, motion.degrees_per_shot_error * rate_hz, f"°/{per}", rpm, limit, blur)
    speed, error = math.hypot(*motion.pixels_per_shot), math.hypot(*motion.pixels_per_shot_error)
    return MotionReading(speed * rate_hz, error * rate_hz, f"px/{per}", None, limit, blur)

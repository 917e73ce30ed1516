"""A moving object between one image and the next, and its motion in the operator's units."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from labgi.data.measurement import Measurement
from labgi.ghost.inputs import dense_measurement
from labgi.ghost.result import Reconstruction, for_viewing
from labgi.live.results import LiveImage
from labgi_models.bench_model.run import paired
from labgi_models.compute import inference
from labgi_models.ghost.measurement import spread_rows
from labgi_models.motion.free_path import LONGEST_GAP
from labgi_models.motion.kinds import Rotation, Translation
from labgi_models.motion.paths import POSE
from labgi_models.motion.poses import relative, sharp_shots
from labgi_models.motion.scene import Scene
from labgi_models.motion.shots import coarse_rows
from labgi_models.optics.bases import BasisPatterns

PLOTTED_SHOTS, HISTORY_ROWS = 200, 1200


class MotionTracker:
    """Draws the sharp object of a finished image where it is now, by following it through the later shots.

    Attributes:
        last_trigger: Of the newest shot that it has taken.
    """

    def __init__(self, result: Reconstruction) -> None:
        assert result.moving is not None
        self._result, self._moving, self._path = result, result.moving, result.moving.path
        self.last_trigger = result.last_trigger
        self._time = float(self._moving.timeline.times[-1])  # of that shot
        self._newest: Reconstruction | None = None
        if self._path is not None:
            self._follower, self._knot = self._path.follower, float(self._path.clock[-1])

    @inference()
    def update(self, measurement: Measurement) -> Reconstruction | None:
        """The image at the newest of these shots; None if the object is lost. Older shots are passed over."""
        triggers = torch.from_numpy(np.asarray(measurement.triggers, np.int64))
        is_new = triggers > self.last_trigger
        if not is_new.any():
            return self._newest
        since = (triggers - self.last_trigger).double()
        self._time, self.last_trigger = self._time + float(since[-1]), int(triggers[-1])
        scene = self._moving.scene
        if self._path is None:
            pose = scene.warp.poses.at(torch.tensor([self._time], dtype=torch.float64))
        elif (followed := self._followed(measurement, triggers, is_new, since)) is not None:
            pose = followed
        else:
            return None
        values = scene.in_poses(pose).numpy().reshape(self._result.values.shape)
        self._newest = replace(
            self._result,
            values=values,
            image=for_viewing(values, from_zero=True),
            last_trigger=self.last_trigger,
            moving=replace(self._moving, newest=pose[0]),
        )
        return self._newest

    def _followed(
        self, measurement: Measurement, triggers: Tensor, is_new: Tensor, since: Tensor
    ) -> Tensor | None:
        path, units, patterns = self._path, self._moving.units, measurement.patterns
        assert path is not None
        buckets = torch.tensor(measurement.buckets, dtype=torch.float64).view(len(triggers), -1).mean(1)
        buckets = ((buckets - units.level) / units.bucket - path.level) / path.unit
        source, is_paired = paired(triggers, torch.full_like(triggers, self._result.lag))
        is_coarse = torch.zeros_like(is_new)
        is_coarse[
            coarse_rows(patterns if isinstance(patterns, BasisPatterns) else None, len(triggers), path.finest)
        ] = True
        rows = (is_new & is_paired & is_coarse[source] & buckets.isfinite()).nonzero()[:, 0]
        times = self._knot + since.clamp_min(0) / path.pace
        self._knot = float(times[-1])
        if len(rows):
            if times[rows[0]] > len(self._follower.path.knots) + LONGEST_GAP:
                return None
            device = self._follower.blur.mean.device
            dense = dense_measurement(patterns, buckets[None].to(device), units.pattern)
            dense = replace(dense, numbers=source[rows], buckets=dense.buckets[:, rows])
            if (follower := self._follower.after(self._follower.views(dense, times[source[rows]]))) is None:
                return None
            self._follower = follower
        return self._follower.path.until(self._knot).at(times[-1:])[:, POSE:]


class PathHistory:
    """The angle of a moving object, and the shift of its middle, joined up from one image to the next.

    Attributes:
        rows: (N, 4): the trigger, degrees, and pixels down and to the right.
    """

    def __init__(self) -> None:
        self.rows = np.zeros((0, 4))
        self._scene: Scene | None = None
        self._middle, self._offset = (0.0, 0.0), np.zeros(4)

    def add(self, result: Reconstruction) -> None:
        """A finished image rewrites the part that it covers, and one from a tracker adds a row."""
        if (moving := result.moving) is None:
            return
        if moving.scene is not self._scene:
            self._scene, weights = moving.scene, moving.scene.pictures.square().sum(0).numpy() + 1e-30
            row, column = np.indices(weights.shape).reshape(2, -1) @ weights.ravel() / weights.sum()
            self._middle = row + moving.scene.warp.canvas.top, column + moving.scene.warp.canvas.left
            timeline, shots = moving.timeline, spread_rows(len(moving.timeline.times), PLOTTED_SHOTS)
            poses = moving.scene.warp.poses.at(timeline.times[shots])
            new = self._rows(moving.scene, timeline.shots[shots].numpy() + result.first_trigger, poses)
            old = self.rows[self.rows[:, 0] >= new[0, 0]]
            old = old[old[:, 0] <= new[-1, 0]]
            known = np.stack([np.interp(old[:, 0], new[:, 0], each) for each in new.T], 1)
            self._offset = (old - known).mean(0) if len(old) else np.zeros(4)
            self.rows = np.concatenate([self.rows[self.rows[:, 0] < new[0, 0]], new + self._offset])
        if moving.newest is not None and result.last_trigger > self.rows[-1, 0]:
            new = self._rows(moving.scene, np.array([result.last_trigger]), moving.newest[None])
            self.rows = np.concatenate([self.rows, new + self._offset])
        self.rows = self.rows[-HISTORY_ROWS:]

    def _rows(self, scene: Scene, triggers: NDArray[np.float64], poses: Tensor) -> NDArray[np.float64]:
        base = scene.warp.poses.at(poses.new_tensor([scene.warp.base]))
        return np.column_stack(
            [triggers, relative(poses, base, self._middle, scene.warp.shape)[:, :3].numpy()]
        )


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
    if not isinstance(motion, Rotation | Translation):
        return None
    limit = sharp_shots(motion, min(image.reconstruction.values.shape[-2:]) / 2, image.grain_px or math.nan)
    blur = exposure_us * 1e-6 * rate_hz / limit
    if isinstance(motion, Rotation):
        speed = motion.speed_at(image.span.last - image.span.first) * rate_hz
        rpm = speed / 6 if exposure_us else None
        return MotionReading(speed, motion.degrees_per_shot_error * rate_hz, f"°/{per}", rpm, limit, blur)
    speed, error = math.hypot(*motion.pixels_per_shot), math.hypot(*motion.pixels_per_shot_error)
    return MotionReading(speed * rate_hz, error * rate_hz, f"px/{per}", None, limit, blur)

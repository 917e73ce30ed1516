"""A free path that was found, and what is reported of it."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from labgi_models.ghost.measurement import spread_rows
from labgi_models.motion.following import Follower
from labgi_models.motion.free_path import FreePath
from labgi_models.motion.kinds import Steady, Trajectory
from labgi_models.motion.maps import AFFINE, pixel_of
from labgi_models.motion.paths import POSE, interpolated
from labgi_models.motion.poses import Centre, SampledPoses, between, relative, trajectory
from labgi_models.motion.steadiness import as_steady


@dataclass(frozen=True, slots=True)
class Found:
    """A free path through the whole run."""

    name: str
    follower: Follower
    clock: Tensor  # the time of each shot, in knots
    pace: float
    times: Tensor  # and in shots
    errors: Tensor  # (K, size, S): draws of the knots' errors
    level: float  # as in `Shots`
    unit: float
    finest: float

    @classmethod
    def of(cls, fit: FreePath) -> Self | None:
        """None if the object is lost outside the stretch that was fitted."""
        if (whole := fit.whole()) is None:
            return None
        stretch, run, errors = fit.stretch, fit.stretch.run, whole[1][:, : AFFINE.size].float()
        return cls(
            fit.name,
            whole[0],
            stretch.clock,
            stretch.pace,
            run.times,
            errors,
            run.level,
            run.unit,
            run.finest,
        )

    @property
    def poses(self) -> SampledPoses:
        """At each shot."""
        path = self.follower.path
        return SampledPoses(path.model, self.times, path.at(self.clock)[:, POSE:])

    def _draws(self, rows: Tensor) -> Tensor:
        """(1 + S, n, size): the poses at some shots, and then draws from their posterior."""
        poses = self.follower.path.at(self.clock[rows])[:, POSE:]
        errors = interpolated(self.errors, self.clock[rows]).permute(2, 0, 1)
        return torch.cat([torch.zeros_like(errors[:1]), errors]) + poses[:, : AFFINE.size]

    def lit_points(self, time: float) -> Tensor:
        """Where the object had light at this time."""
        poses = self.poses
        return poses.model.forward(poses.at(self.times.new_tensor([time])), self.follower.layers[0].lit)[0]

    def steady(self, centre: Centre) -> Steady | None:
        """The steady motion that it amounts to, if any."""
        if self.name != "rigid":
            return None
        rows, layer = spread_rows(len(self.times), min(2 * len(self.errors), 1000)), self.follower.layers[0]
        shape = self.follower.blur.shape
        return as_steady(self.times[rows], self._draws(rows), layer.middle, layer.radius, shape, centre)

    def trajectory(self, times: Tensor, base: float, centre: Centre) -> Trajectory:
        """At these times, counted from the pose at the time `base`."""
        shape, poses, moment = self.follower.blur.shape, self.poses, times.new_tensor([base])
        if centre is None and self.name == "layers":
            middle = poses.model.forward(poses.at(moment), torch.tensor([self.follower.layers[0].middle]))
            row, column = pixel_of(middle[0, 0], shape).tolist()
            centre = row, column
        nearest = (self.times - base).abs().argmin()[None]
        rows = torch.linspace(0, len(self.times) - 1, min(3 * len(self.errors), 2000)).long().unique()
        drawn = relative(self._draws(rows), self._draws(nearest), centre, shape)
        errors = between(times, self.times[rows], (drawn[1:] - drawn[0]).square().mean(0).sqrt())
        return trajectory(
            relative(poses.at(times), poses.at(moment), centre, shape), errors, centre, self.name
        )

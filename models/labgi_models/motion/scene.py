"""A picture of the object with its motion, from which any moment can be drawn."""

from dataclasses import dataclass

import torch
from torch import Tensor

from labgi_models.motion.merging import Warp


@dataclass(frozen=True, slots=True)
class Scene:
    """All its tensors are on the CPU."""

    warp: Warp
    pictures: Tensor  # (C, h, w), on the warp's canvas
    cover: Tensor | None = None  # (h, w): how far the object hides a background
    background: Tensor | None = None  # (C, H, W)

    def in_poses(self, poses: Tensor) -> Tensor:
        """(N, C, H, W)."""
        if self.cover is None or self.background is None:
            return self.warp.drawn(self.pictures, poses)
        drawn = self.warp.drawn(torch.cat([self.pictures, self.cover[None]]), poses)
        return drawn[:, :-1] + (1 - drawn[:, -1:]) * self.background

    def at(self, times: Tensor) -> Tensor:
        """(N, C, H, W), for times in shots."""
        return self.in_poses(self.warp.poses.at(times))

    def frame(self, time: float) -> Tensor:
        """(C, H, W). At the warp's base time the picture needs no resampling."""
        if time != self.warp.base or self.background is not None:
            return self.at(torch.tensor([time], dtype=torch.float64))[0]
        (top, left, *_), (height, width) = self.warp.canvas, self.warp.shape
        return self.pictures[:, -top : height - top, -left : width - left]

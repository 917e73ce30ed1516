"""The geometry between the two arms of a two-camera bench."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, slots=True)
class Registration:
    """How the object camera's view relates to the reference camera's, about the centres of their frames.

    The reference is mirrored left to right, then turned anticlockwise, magnified and shifted.
    """

    mirrored: bool = False
    degrees: float = 0.0
    scale: float = 1.0
    shift: tuple[float, float] = (0.0, 0.0)  # rows and columns of the object camera

    @property
    def matrix(self) -> NDArray[np.float64]:
        """Takes a (row, column) offset from the reference's centre to the object camera."""
        cos, sin = np.cos(np.radians(self.degrees)), np.sin(np.radians(self.degrees))
        mirror = np.diag([1.0, -1.0 if self.mirrored else 1.0])
        return np.asarray(self.scale * np.array([[cos, -sin], [sin, cos]]) @ mirror)

    def apply(self, frames: NDArray[Any], shape: tuple[int, ...]) -> NDArray[np.float32]:
        """Reference frames (N, H, W) as the object camera, whose frames have `shape`, would see them."""
        import torch  # here, so that opening a session does not wait for it

        if not len(frames):
            return np.zeros((0, *shape), np.float32)
        offsets = np.moveaxis(np.indices(shape), 0, -1) - (np.array(shape) - 1) / 2 - self.shift
        sources = offsets @ np.linalg.inv(self.matrix).T / (np.array(frames.shape[1:]) / 2)
        grid = torch.from_numpy(sources[None, ..., ::-1].astype(np.float32))
        stack = torch.from_numpy(frames.astype(np.float32))[None]
        return torch.nn.functional.grid_sample(stack, grid, align_corners=False)[0].numpy()

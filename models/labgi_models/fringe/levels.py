"""The brightness that a fringe image is divided by, so that gain and bit depth do not matter."""

import torch.nn.functional as F
from torch import Tensor


def lit_level(images: Tensor) -> Tensor:
    """The mean of the lit part of each (N, 1, H, W) image: a dark surround does not lower it."""
    block = (min(32, images.shape[-2]), min(32, images.shape[-1]))
    means = F.avg_pool2d(images, block, ceil_mode=True)
    axes = (-2, -1)
    return means.square().sum(axes, keepdim=True) / means.sum(axes, keepdim=True)

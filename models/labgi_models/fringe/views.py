"""What the U-Net is shown of a levelled image: maps of about unit size, each of the speckle's strength."""

import torch
import torch.nn.functional as F
from torch import Tensor


def pixel_views(images: Tensor) -> list[Tensor]:
    """Speckle multiplies the signal: the logarithm resolves dark fringes, the value itself bright ones."""
    return [images.clamp(max=6) - 1, 2 * images.sqrt() - 1.8, 0.7 * torch.log(images + 0.02) + 0.4]


def roughness_views(images: Tensor) -> list[Tensor]:
    """The pixels' neighbourhoods: their mean, slope and curvature.

    Within one grain these are nearly independent of the value, and scale with it. For grains of 3.5 px they
    almost double what an area tells of the fringe's brightness.
    """
    padded = F.pad(images, (1, 1, 1, 1), mode="replicate")
    up, down = padded[..., :-2, 1:-1] - images, padded[..., 2:, 1:-1] - images
    left, right = padded[..., 1:-1, :-2] - images, padded[..., 1:-1, 2:] - images
    across = padded[..., 2:] - padded[..., :-2]
    twist = across[..., 2:, :] - across[..., :-2, :]
    vertical, horizontal = up + down, left + right
    mean = images + (vertical + horizontal) / 5
    slope = (up.square() + down.square() + left.square() + right.square()).sqrt()
    curvature = (vertical.square() + horizontal.square() + twist.square() / 8).sqrt()
    return [(mean + 0.02).log() + 0.3, (slope + 0.03).log(), 2 * curvature.sqrt() - 2]

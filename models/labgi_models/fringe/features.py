"""What the U-Net is shown of a levelled image: maps (N, 1, H, W) of about unit size."""

import torch
import torch.nn.functional as F
from torch import Tensor

from labgi_models.fringe.smoothing import binomial_blur

PICTURE_FEATURES = 7  # those of `picture_features`, and `local_contrast`
FRAME_FEATURES = 7


def picture_features(images: Tensor) -> list[Tensor]:
    """Each pixel's value, with the mean, the slope and the curvature around it.

    Speckle multiplies the signal: the logarithm resolves dark fringes, the value itself bright ones. Within
    one grain the slope and the curvature are nearly independent of the value, and scale with it. For grains
    of 3.5 px they almost double what an area tells of the fringe's brightness.
    """
    mean, slope, curvature = _neighbourhood(images)
    return [
        images.clamp(max=6) - 1,
        2 * images.sqrt() - 1.8,
        0.7 * torch.log(images + 0.02) + 0.4,
        (mean + 0.02).log() + 0.3,
        (slope.sqrt() + 0.03).log(),
        2 * curvature.sqrt().sqrt() - 2,
    ]


def frame_features(frames: Tensor) -> list[Tensor]:
    """What two raw frames add to |I₂ − I₁|. `frames` is (N, 2, H, W): their difference and their sum.

    The sum is the beam. Its speckle is weakest on a bright fringe, just where the difference is noisiest,
    and (sum² − difference²) / (sum² + difference²) of any derivative is the frames' local correlation.
    """
    difference, total = frames.chunk(2, 1)
    _, slopes, curvatures = _neighbourhood(frames)
    beam = _local_mean(total)
    correlations = [
        2 * (power[:, 1:] - power[:, :1]) / (power[:, 1:] + power[:, :1] + 0.01)
        for power in (slopes, curvatures)
    ]
    return [
        (total + 0.3).log() - 1.3,
        4 * (difference.abs() / (total + 0.3)).clamp(max=1.5).sqrt() - 2,
        4 * ((total - beam).abs() / (beam + 0.3)).sqrt() - 2.2,
        *(0.5 * (slopes + 0.002).log() - 0.6).chunk(2, 1),
        *correlations,
    ]


def local_contrast(images: Tensor) -> Tensor:
    """Each pixel's departure from the mean within about 6 px, in standard deviations of that area."""
    detail = images - _local_mean(images)
    return detail * (_local_mean(detail.square()) + 1e-4).rsqrt()


def to_pixels(cells: Tensor) -> Tensor:
    """(N, C, H, W) values, one for each cell of 4×4 pixels, interpolated to the pixels."""
    return F.interpolate(cells, scale_factor=4, mode="bilinear")


def _local_mean(images: Tensor) -> Tensor:
    return to_pixels(binomial_blur(binomial_blur(F.avg_pool2d(images, 4))))


def _neighbourhood(images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The mean, the squared slope and the squared curvature around each pixel."""
    padded = F.pad(images, (1, 1, 1, 1), mode="replicate")
    up, down = padded[..., :-2, 1:-1] - images, padded[..., 2:, 1:-1] - images
    left, right = padded[..., 1:-1, :-2] - images, padded[..., 1:-1, 2:] - images
    across = padded[..., 2:] - padded[..., :-2]
    twist = across[..., 2:, :] - across[..., :-2, :]
    vertical, horizontal = up + down, left + right
    mean = images.add(vertical + horizontal, alpha=0.2)
    slope = (up * up).addcmul_(down, down).addcmul_(left, left).addcmul_(right, right)
    curvature = (vertical * vertical).addcmul_(horizontal, horizontal).addcmul_(twist, twist, value=1 / 8)
    return mean, slope, curvature

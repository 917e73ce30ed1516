"""Bringing any fringe image to one scale, so that gain, offset and bit depth do not matter."""

import torch
import torch.nn.functional as F
from torch import Tensor

_SAMPLES = 20_000


def lit_level(images: Tensor) -> Tensor:
    """The mean of the lit part of each (N, 1, H, W) image: a dark surround does not lower it."""
    block = (min(32, images.shape[-2]), min(32, images.shape[-1]))
    means = F.avg_pool2d(images, block, ceil_mode=True)
    axes = (-2, -1)
    return means.square().sum(axes, keepdim=True) / means.sum(axes, keepdim=True)


def levelled(image: Tensor) -> Tensor:
    """An (H, W) image that is not constant, made non-negative with a lit level of 1."""
    low, high = image.aminmax()
    image = image / torch.maximum(high, -low)
    sample = _sample(image)
    if low < 0 and _is_signed_difference(sample):
        image, sample = image.abs(), sample.abs()
    lowest, top = sample.quantile(sample.new_tensor([0.001, 0.999]))
    # A pedestal beyond the signal's own mean is more than the networks saw in training.
    black = lowest if lowest < 0 else (2 * lowest - sample.mean()).clamp(min=0)
    # Hot pixels are clipped, or they would set the level.
    image = (image - black).clamp_(0, 4 * float(top - black)) if top > lowest else image - image.min()
    return image.div_(lit_level(image[None])[0])


def full_scale(filtered: Tensor) -> Tensor:
    """A linear filter's result, scaled so that its bright fringes reach about 1."""
    return filtered / _sample(filtered).quantile(0.98).clamp(min=1e-6)


def _sample(image: Tensor) -> Tensor:
    return image.flatten()[:: image.numel() // _SAMPLES | 1]


def _is_signed_difference(sample: Tensor) -> bool:
    """I₁ − I₂ of speckle is symmetric about zero with long tails. A plain cos φ has short ones."""
    power = sample.square().mean()
    skew, kurtosis = sample.pow(3).mean() / power**1.5, sample.pow(4).mean() / power**2
    return bool(
        skew.abs() < 0.15 * kurtosis and kurtosis > 3.3 and sample.median().abs() < 0.1 * power.sqrt()
    )

"""Bringing any fringe image to one scale, so that gain, offset, bit depth and margins do not matter."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

SAMPLES = 20_000  # pixels from which quantiles and moments are taken
WHITE = 0.96  # of the brightest value; JPEG leaves a white margin within this of it
HOT_PIXEL = 4.0  # times the 99.9th percentile; brighter pixels are clipped, or they would set the level
LEAST_DIFFERENCE = 0.005  # of two frames' sum: about a camera's noise, and all that an unloaded object gives


def lit_level(images: Tensor, counted: Tensor | None = None) -> Tensor:
    """The mean of the lit part of each (N, 1, H, W) image: a dark surround does not lower it.

    Only the pixels where `counted` is true take part.
    """
    block = (min(32, images.shape[-2]), min(32, images.shape[-1]))
    if counted is None:
        sums = means = F.avg_pool2d(images, block, ceil_mode=True)
    else:
        sums = F.avg_pool2d(images * counted, block, ceil_mode=True)
        means = sums / F.avg_pool2d(counted.to(images.dtype), block, ceil_mode=True).clamp(min=1e-6)
    axes = (-2, -1)
    return (sums * means).sum(axes, keepdim=True) / sums.sum(axes, keepdim=True).clamp(min=1e-30)


def levelled(image: Tensor, mask: Tensor | None = None) -> Tensor:
    """An (H, W) image that is not constant, made non-negative with a lit level of 1.

    It is black where `mask` is false. Areas of plain white, such as a figure's margin, do not set the level.
    """
    low, high = (image if mask is None else image[mask]).aminmax()
    image = image / torch.maximum(high, -low)
    counted = without_margin(image, mask)
    sample = _sample(image, counted)
    if low < 0 and _is_signed_difference(sample):
        image, sample = image.abs(), sample.abs()
    lowest, top = _quantiles(sample, 0.001, 0.999)
    if top > lowest:
        # A pedestal beyond the signal's own mean is more than the networks saw in training.
        black = lowest if lowest < 0 else max(2 * lowest - float(sample.mean()), 0)
        image = (image - black).clamp_(0, HOT_PIXEL * (top - black))
    else:
        image, counted = image - image.min(), mask
    if mask is not None:
        image *= mask
    return image.div_(lit_level(image[None], None if counted is None else counted[None])[0].clamp(min=1e-30))


def levelled_frames(after: Tensor, before: Tensor, mask: Tensor | None = None) -> Tensor:
    """The difference and the sum of two raw (H, W) frames, as (2, H, W) on one scale.

    The difference's size has a lit level of 1, and the sum has lost the camera's black level.
    """
    scale = torch.maximum(after.abs().max(), before.abs().max()).clamp(min=1e-30)
    after, before = after / scale, before / scale
    difference, total = after - before, after + before
    lowest, top = _quantiles(_sample(total, mask), 0.001, 0.999)
    limit = HOT_PIXEL * (top - lowest) or None
    frames = torch.stack([difference, (total - lowest).clamp_(min=0)])
    if limit:
        frames.clamp_(-limit, limit)
    if mask is not None:
        frames *= mask
    of_difference, of_total = lit_level(
        frames.abs()[:, None], mask if mask is None else mask[None, None]
    ).flatten()
    return frames.div_(torch.maximum(of_difference, LEAST_DIFFERENCE * of_total).clamp(min=1e-30))


def full_scale(filtered: Tensor, mask: Tensor | None = None) -> Tensor:
    """A linear filter's result, scaled so that its bright fringes reach about 1."""
    return filtered / max(_quantiles(_sample(filtered, mask), 0.98)[0], 1e-6)


def without_margin(image: Tensor, mask: Tensor | None = None) -> Tensor | None:
    """`mask` less an (H, W) image's areas of plain white, such as a figure's margin. None is every pixel."""
    if min(image.shape) < 8:
        return mask
    low, high = map(float, (image if mask is None else image[mask]).aminmax())
    white = image >= low + WHITE * (high - low)
    # Saturated grains of speckle fill fewer blocks than this.
    blocks = F.avg_pool2d(white[None].to(image.dtype), 4, ceil_mode=True) == 1
    if blocks.sum() < 0.02 * blocks.numel():
        return mask
    rest = ~white if mask is None else mask & ~white
    values = _sample(image, rest)
    # White that the picture's own values reach is an overexposed fringe, and belongs to it.
    if len(values) < 16 or _quantiles(values, 0.9)[0] > low + 0.8 * (high - low) or values.std() == 0:
        return mask
    return rest


def _sample(image: Tensor, counted: Tensor | None = None) -> Tensor:
    values = image.flatten() if counted is None else image[counted.expand_as(image)]
    return values[:: len(values) // SAMPLES | 1]


def _quantiles(sample: Tensor, *shares: float) -> list[float]:
    ordered = np.sort(sample.cpu().numpy())  # many times faster than torch's
    return [float(ordered[round(share * (len(ordered) - 1))]) for share in shares]


def _is_signed_difference(sample: Tensor) -> bool:
    """I₁ − I₂ of speckle is symmetric about zero with long tails. A plain cos φ has short ones."""
    power = sample.square().mean()
    skew, kurtosis = sample.pow(3).mean() / power**1.5, sample.pow(4).mean() / power**2
    return bool(
        skew.abs() < 0.15 * kurtosis and kurtosis > 3.3 and sample.median().abs() < 0.1 * power.sqrt()
    )

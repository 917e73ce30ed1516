"""Smoothing, for the generators, the network, the filters and the quality maps."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor


def gaussian_blur(images: Tensor, sigma_px: float) -> Tensor:
    """Blur the last two axes of real or complex images, repeating the edge pixels outwards."""
    if images.is_complex():
        return torch.complex(*gaussian_blur(torch.stack([images.real, images.imag]), sigma_px))
    reach = math.ceil(3 * sigma_px)
    offsets = torch.arange(-reach, reach + 1, dtype=images.dtype, device=images.device)
    taps = torch.softmax(-0.5 * (offsets / sigma_px) ** 2, 0)
    # One group for each image selects the fast depthwise kernels.
    stack = F.pad(images.reshape(1, -1, *images.shape[-2:]), (reach,) * 4, mode="replicate")
    count = stack.shape[1]
    for kernel in (taps[:, None], taps[None, :]):
        stack = F.conv2d(stack, kernel.expand(count, 1, -1, -1), groups=count)
    return stack.reshape(images.shape)


def binomial_blur(images: Tensor) -> Tensor:
    """A blur by (1, 2, 1) / 4 along the last two axes of (N, C, H, W) images."""
    padded = F.pad(images, (1, 1, 1, 1), mode="replicate")
    across = (padded[..., 2:] + padded[..., :-2]).add_(padded[..., 1:-1], alpha=2)
    return (across[..., 2:, :] + across[..., :-2, :]).add_(across[..., 1:-1, :], alpha=2).div_(16)


def wide_blur(images: Tensor, sigma_px: float) -> Tensor:
    """A Gaussian blur of (N, H, W) images, done on binned pixels."""
    factor = max(1, int(sigma_px / 2))
    small = gaussian_blur(F.avg_pool2d(images, factor, ceil_mode=True), sigma_px / factor)
    return F.interpolate(small[None], images.shape[-2:], mode="bilinear")[0]

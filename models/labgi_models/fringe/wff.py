"""The windowed Fourier filter (Kemao, 2004).

Convolving with the modulated window of every band is a short-time Fourier transform. Its coefficients vary
no faster than the window, so they are computed only every `hop` pixels, for all bands in one FFT.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

NOISE_BAND = 1.2  # rad/px: speckle's spectrum is roughly flat below this, and fringes fill little of it


def wff(
    images: Tensor, sigma_px: float = 10.0, threshold: float = 3.0, peak_share: float = 0.0, hop: float = 1.0
) -> Tensor:
    """Filter real fringes or complex fields, (N, H, W).

    Coefficients are kept above `threshold` noise deviations, which are measured in each window because
    speckle follows the brightness, and above `peak_share` of the window's strongest. `hop` is in σ.
    """
    step = max(1, round(hop * sigma_px))
    blocks = math.ceil(6 * sigma_px / step)
    size = blocks * step
    taps = torch.exp(
        -0.5
        * ((torch.arange(size, dtype=images.real.dtype, device=images.device) - (size - 1) / 2) / sigma_px)
        ** 2
    )
    window = taps[:, None] * taps
    height, width = images.shape[-2:]
    is_field = images.is_complex()
    mean = 0.0 if is_field else images.mean((-2, -1), keepdim=True)
    edge = size // 2
    padded = F.pad(images - mean, (edge, edge + -width % step, edge, edge + -height % step))
    patches = padded.unfold(1, size, step).unfold(2, size, step)

    across = torch.fft.fftfreq(size) if is_field else torch.fft.rfftfreq(size)
    radii = 2 * math.pi * torch.hypot(torch.fft.fftfreq(size)[:, None], across)
    noise_bins = (radii.flatten() < NOISE_BAND).nonzero()[:, 0].to(images.device)
    result = images.new_zeros(len(images), patches.shape[1] + blocks, step, patches.shape[2] + blocks, step)
    rows_at_once = max(1, 250_000 // patches[:, 0].numel())  # what stays in the processor's cache
    for first in range(0, patches.shape[1], rows_at_once):
        windowed = patches[:, first : first + rows_at_once] * window
        spectra = torch.fft.fft2(windowed) if is_field else torch.fft.rfft2(windowed)
        power = (spectra.real.square() + spectra.imag.square()).flatten(-2)
        variance = power[..., noise_bins].median(-1, keepdim=True).values / math.log(2)
        peak = power.amax(-1, keepdim=True)
        limit = torch.maximum(threshold**2 * variance, peak_share**2 * peak)
        if is_field:  # a phase needs something left to be the angle of
            limit = torch.minimum(limit, 0.7 * peak)
        spectra *= (power >= limit).view(spectra.shape)
        kept = torch.fft.ifft2(spectra) if is_field else torch.fft.irfft2(spectra, (size, size))
        _overlap_add(result[:, first:], kept * window, blocks, step)

    summed = result.flatten(3).flatten(1, 2)[:, edge : edge + height, edge : edge + width]
    down, along = (
        F.conv_transpose1d(taps.new_ones(1, count), taps.square()[None, None], stride=step)[0, edge:][:length]
        for count, length in zip(patches.shape[1:3], (height, width), strict=True)
    )
    filtered: Tensor = summed / (down[:, None] * along) + mean
    return filtered


def _overlap_add(total: Tensor, patches: Tensor, blocks: int, step: int) -> None:
    """Add (N, rows, columns, size, size) patches, `step` apart, to an image held as step × step blocks."""
    count, rows, columns, size, _ = patches.shape
    strips = patches.new_zeros(count, rows, size, columns + blocks, step)
    for block, part in enumerate(patches.split(step, -1)):
        strips[:, :, :, block : block + columns] += part.transpose(2, 3)
    for block, part in enumerate(strips.split(step, 2)):
        total[:, block : block + rows] += part

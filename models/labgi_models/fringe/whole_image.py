"""Running the U-Net on a whole image: binned to the sizes that it knows, tiled, and checked."""

import math
from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import Tensor

from labgi_models.fringe.consistency import checked
from labgi_models.fringe.levels import full_scale, without_margin
from labgi_models.fringe.smoothing import wide_blur
from labgi_models.fringe.tiling import tiled
from labgi_models.optics.interferograms import GREY, UNKNOWN_VARIANCE

# Confidence is the share of grey's squared error that the network expects to remove.
UNSURE = 0.75  # a pixel below this is marked: its RMS error is expected to exceed 0.18 of the full range
# The network's answer is already the mean of all that the picture allows, and so pales with its confidence.
# It fades the rest of the way to grey without support. These are a Gaussian's width in px, and the mean
# confidences under it at which support begins and is full. Chance in plain speckle stays below them.
LOCAL_SUPPORT, WIDE_SUPPORT = (8, 0.7, 0.9), (64, 0.17, 0.25)
AMPLE_PX = 256  # a side; chance goes further in a smaller picture, which needs up to twice the wide support
SMALLEST_BINNED_PX = 64  # a side; fewer grains than this across do not tell fringes from chance
LARGE_PX = 400  # a side from which fringes can be broader than the network sees, and so a reason to bin
# Speckle's power at a period of 5 px over that at 16 px, for grains of 4.4 and of 3.8 px. The second is for a
# picture that stays ample when binned. The network can take a clump of such grains for a flaw.
COARSE_GRAIN = (0.15, 0.25)
SECOND_LOOK_PIXELS = 1_500_000  # it gains a quarter of a dB, which is not worth seconds on a larger picture
ENVELOPE_PX = (
    5.0  # twice over; it averages some 100 grains, and follows the fall from a node to the next fringe
)
FLAT_GUIDE = 0.003  # a variance; fringes that vary less than this in a place would fit its speckle
_GRAIN_WINDOW_PX = 64


def unet_fringes(
    images: Tensor, network: Callable[[Tensor], Tensor], time_averaged: bool, quick: bool
) -> Tensor:
    """Denoise one image of any size, halved as often as loses no fringe.

    Args:
        images: (1, H, W) from `levelled`, or (2, H, W) from `levelled_frames`.
        network: A `FringeUNet`.
        time_averaged: Give each fringe the brightness that it has in the picture, not full contrast.
        quick: Look once. Otherwise the network also sees the image upside down, and the answers are averaged.
            A result that is sure everywhere then also goes unchecked.

    Returns:
        (3, H, W), all in about 0..1: the fringes, the confidence, and the share of each pixel that comes from
        the plain filter because the picture contradicted the network.
    """
    small, factor = images, 1

    def run(images: Tensor) -> Tensor:
        once = quick or images[0].numel() > SECOND_LOOK_PIXELS
        return tiled(partial(_tile, network, once, quick), images, tile_px=1024, margin_px=192)

    while min(small.shape[1:]) >= 2 * SMALLEST_BINNED_PX and _has_coarse_grain(small[0].abs()):
        small, factor = F.avg_pool2d(small, 2, ceil_mode=True), 2 * factor
    result = run(small)
    # Two frames give the beam and the zero at every place, so they need no wider view.
    while len(images) == 1 and min(small.shape[1:]) >= LARGE_PX and not _has_narrow_fringes(result[0]):
        small, factor = F.avg_pool2d(small, 2, ceil_mode=True), 2 * factor
        result = run(small)
    if time_averaged:
        result[0] = _at_own_brightness(result[0], small[0])
    if factor > 1:
        result = F.interpolate(result[None], scale_factor=factor, mode="bicubic")[0]
    return result[:, : images.shape[1], : images.shape[2]]


def _tile(network: Callable[[Tensor], Tensor], once: bool, quick: bool, images: Tensor) -> Tensor:
    height, width = images.shape[1:]
    padded = F.pad(images, (0, -width % 4, 0, -height % 4), mode="replicate")
    answers = [network(padded[None])[0]]
    if not once:
        answers.append(network(padded.flip(1, 2)[None])[0].flip(1, 2))
    views, log_variances = torch.stack(answers, 1)[..., :height, :width]
    fringes = views.mean(0)
    variance = (log_variances.exp() + (views - fringes).square()).mean(0)
    confidence = (1 - variance / UNKNOWN_VARIANCE).clamp_(min=0)
    faded = GREY + _support(confidence) * (fringes.clamp(0, 1) - GREY)
    if quick and float(confidence.min()) > UNSURE:  # the check takes a fifth of a live frame's time
        return torch.stack([faded, confidence, torch.zeros_like(faded)])
    fringes, filtered = checked(images[0].abs(), faded, confidence)
    return torch.stack([fringes, confidence * (1 - filtered), filtered])


def _support(confidence: Tensor) -> Tensor:
    """1 where a small area is very confident or a wide one somewhat, and 0 where neither is."""
    chance = min(max(AMPLE_PX / math.sqrt(confidence.numel()), 1), 2)
    local, wide = (
        (wide_blur(values[None], width_px)[0] - least) / (full - least)
        for values, (width_px, least, full) in (
            (confidence, LOCAL_SUPPORT),
            (confidence / chance, WIDE_SUPPORT),
        )
    )
    return torch.maximum(local, wide).clamp_(0, 1)


def _at_own_brightness(fringes: Tensor, picture: Tensor) -> Tensor:
    """The picture, fitted around each pixel by a gain and an offset of √fringes: a guided filter (He, 2010).

    Beyond its first zero |J₀| is a slowly fading |cos|, and the fringes are cos².
    """
    guide = fringes.clamp(min=0).sqrt()
    moments = wide_blur(torch.stack([guide, picture, guide * guide, guide * picture]), ENVELOPE_PX)
    mean_guide, mean, square, product = moments
    gain = (product - mean_guide * mean) / (square - mean_guide.square() + FLAT_GUIDE)
    gain, offset = wide_blur(torch.stack([gain, mean - gain * mean_guide]), ENVELOPE_PX)
    return full_scale(gain * guide + offset, without_margin(picture))


def _has_coarse_grain(image: Tensor) -> bool:
    """Whether there is strong speckle, with grains that are better binned."""
    down, across = (max(_GRAIN_WINDOW_PX, side // 6) for side in image.shape)
    windows = image.unfold(0, _GRAIN_WINDOW_PX, down).unfold(1, _GRAIN_WINDOW_PX, across).flatten(0, 1)
    means = windows.mean((1, 2), keepdim=True)
    taper = torch.hann_window(_GRAIN_WINDOW_PX, dtype=image.dtype, device=image.device)
    spectra = torch.fft.rfft2((windows - means) * taper[:, None] * taper)
    cycles = (
        torch.hypot(torch.fft.fftfreq(_GRAIN_WINDOW_PX)[:, None], torch.fft.rfftfreq(_GRAIN_WINDOW_PX))
        * _GRAIN_WINDOW_PX
    )
    # Fringes fill few directions of a ring of frequencies, so its median is the speckle's.
    broad, fine = (
        spectra[:, (cycles - ring).abs() < 1].abs().square().median(1).values.mean() for ring in (4, 12)
    )
    uncorrelated = means.square().mean() * taper.square().sum() ** 2  # of speckle with one-pixel grains
    limit = COARSE_GRAIN[min(image.shape) >= 2 * AMPLE_PX]
    return bool(broad > 2 * uncorrelated and fine < limit * broad)


def _has_narrow_fringes(clean: Tensor) -> bool:
    """Whether some ridge or valley is under about 20 px wide. An object's edge is neither."""
    coarse = clean[::2, ::2].clamp(0, 1).cpu().numpy()
    return bool((ndimage.grey_closing(coarse, 7) - ndimage.grey_opening(coarse, 7) > 0.35).sum() > 30)

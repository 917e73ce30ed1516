"""Running the U-Net on a whole image: binned to the sizes that it knows, tiled, and checked."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import Tensor

from labgi_models.fringe.consistency import checked
from labgi_models.fringe.features import to_pixels
from labgi_models.fringe.smoothing import gaussian_blur
from labgi_models.fringe.tiling import tiled
from labgi_models.optics.interferograms import GREY, UNKNOWN_VARIANCE

# Confidence is the share of grey's squared error that the network expects to remove.
UNSURE = 0.5  # a pixel below this is marked: its error is expected to exceed a quarter of the full range
# The network's answer is already the mean of all that the picture allows, and so pales with its confidence.
# Between these two values an area fades the rest of the way to grey. Plain speckle stays below the first.
FADE = (0.15, 0.3)
SMALLEST_BINNED_PX = 64  # a side; fewer grains than this across do not tell fringes from chance
LARGE_PX = 400  # a side from which fringes can be broader than the network sees, and so a reason to bin
_GRAIN_WINDOW_PX = 64


def unet_fringes(network: Callable[[Tensor], Tensor], images: Tensor, quick: bool = False) -> Tensor:
    """Denoise one image of any size, halved as often as loses no fringe.

    Args:
        network: A `FringeUNet`.
        images: (1, H, W) from `levelled`, or (2, H, W) from `levelled_frames`.
        quick: Look once. Otherwise the network also sees the image upside down, and the answers are averaged.

    Returns:
        (3, H, W), all in about 0..1: the fringes, the confidence, and the share of each pixel that comes from
        the plain filter because the picture contradicted the network.
    """
    small, factor = images, 1
    run = partial(tiled, partial(_tile, network, quick), tile_px=1024, margin_px=192)
    while min(small.shape[1:]) >= 2 * SMALLEST_BINNED_PX and _has_coarse_grain(small[0].abs()):
        small, factor = F.avg_pool2d(small, 2, ceil_mode=True), 2 * factor
    result = run(small)
    # Two frames give the beam and the zero at every place, so they need no wider view.
    while len(images) == 1 and min(small.shape[1:]) >= LARGE_PX and not _has_narrow_fringes(result[0]):
        small, factor = F.avg_pool2d(small, 2, ceil_mode=True), 2 * factor
        result = run(small)
    if factor > 1:
        result = F.interpolate(result[None], scale_factor=factor, mode="bicubic")[0]
    return result[:, : images.shape[1], : images.shape[2]]


def _tile(network: Callable[[Tensor], Tensor], quick: bool, images: Tensor) -> Tensor:
    height, width = images.shape[1:]
    padded = F.pad(images, (0, -width % 4, 0, -height % 4), mode="replicate")
    answer = network(padded[None])[0]
    if not quick:
        answer = (answer + network(padded.flip(1, 2)[None])[0].flip(1, 2)) / 2
    fringes, log_variance = answer[:, :height, :width]
    confidence = (1 - log_variance.exp() / UNKNOWN_VARIANCE).clamp_(min=0)
    cells = gaussian_blur(F.avg_pool2d(confidence[None], 4, ceil_mode=True), 2.0)
    contrast = to_pixels(((cells[None] - FADE[0]) / (FADE[1] - FADE[0])).clamp_(0, 1))[0, 0, :height, :width]
    faded = GREY + contrast * (fringes.clamp(0, 1) - GREY)
    fringes, filtered = checked(images[0].abs(), faded, confidence < UNSURE)
    return torch.stack([fringes, confidence * (1 - filtered), filtered])


def _has_coarse_grain(image: Tensor) -> bool:
    """Whether there is strong speckle, with grains of more than about 4.5 px."""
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
    return bool(broad > 2 * uncorrelated and fine < 0.15 * broad)


def _has_narrow_fringes(clean: Tensor) -> bool:
    """Whether some ridge or valley is under about 20 px wide. An object's edge is neither."""
    coarse = clean[::2, ::2].clamp(0, 1).cpu().numpy()
    return bool((ndimage.grey_closing(coarse, 7) - ndimage.grey_opening(coarse, 7) > 0.35).sum() > 30)

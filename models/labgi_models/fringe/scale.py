"""Binning an image until its grains and fringes are of the sizes that the U-Net knows."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import Tensor

SMALLEST_PX = 64  # a side of the binned image
LARGE_PX = 400  # a side from which broad fringes are a reason to bin
_WINDOW = 64


def at_best_scale(denoiser: Callable[[Tensor], Tensor], image: Tensor) -> Tensor:
    """Run `denoiser` on a levelled (1, H, W) image, halved as often as loses no fringe."""
    small, factor = image, 1
    while min(small.shape[1:]) >= 2 * SMALLEST_PX and _has_coarse_grain(small[0]):
        small, factor = F.avg_pool2d(small, 2, ceil_mode=True), 2 * factor
    clean = denoiser(small)
    while min(small.shape[1:]) >= LARGE_PX and not _has_narrow_fringes(clean):
        small, factor = F.avg_pool2d(small, 2, ceil_mode=True), 2 * factor
        clean = denoiser(small)
    if factor > 1:
        clean = F.interpolate(clean[None], scale_factor=factor, mode="bicubic")[0]
    return clean[:, : image.shape[1], : image.shape[2]]


def _has_coarse_grain(image: Tensor) -> bool:
    """Whether there is strong speckle, with grains of more than about 4.5 px."""
    down, across = (max(_WINDOW, side // 6) for side in image.shape)
    windows = image.unfold(0, _WINDOW, down).unfold(1, _WINDOW, across).flatten(0, 1)
    means = windows.mean((1, 2), keepdim=True)
    taper = torch.hann_window(_WINDOW, device=image.device)
    spectra = torch.fft.rfft2((windows - means) * taper[:, None] * taper)
    cycles = torch.hypot(torch.fft.fftfreq(_WINDOW)[:, None], torch.fft.rfftfreq(_WINDOW)) * _WINDOW
    # Fringes fill few directions of a ring of frequencies, so its median is the speckle's.
    broad, fine = (
        spectra[:, (cycles - ring).abs() < 1].abs().square().median(1).values.mean() for ring in (4, 12)
    )
    uncorrelated = means.square().mean() * taper.square().sum() ** 2  # of speckle with one-pixel grains
    return bool(broad > 2 * uncorrelated and fine < 0.15 * broad)


def _has_narrow_fringes(clean: Tensor) -> bool:
    """Whether some ridge or valley is under about 20 px wide. An object's edge is neither."""
    coarse = clean[0, ::2, ::2].clamp(0, 1).cpu().numpy()
    return bool((ndimage.grey_closing(coarse, 7) - ndimage.grey_opening(coarse, 7) > 0.35).sum() > 30)

"""Coherence-enhancing diffusion (after Weickert, and Wang and Kemao): ∂u/∂t = div(D∇u)."""

import torch
import torch.nn.functional as F
from torch import Tensor

from labgi_models.fringe.smoothing import gaussian_blur

TIME_STEP = 0.4
_ALL, _HEAD, _TAIL = slice(None), slice(None, -1), slice(1, None)
# The two ends of the links to the right, downwards, and along both diagonals.
_LINKS = (
    ((..., _ALL, _HEAD), (..., _ALL, _TAIL)),
    ((..., _HEAD, _ALL), (..., _TAIL, _ALL)),
    ((..., _HEAD, _HEAD), (..., _TAIL, _TAIL)),
    ((..., _HEAD, _TAIL), (..., _TAIL, _HEAD)),
)


def ced(
    images: Tensor, rounds: int = 6, steps: int = 20, tensor_px: float = 6.0, broad_frequency: float = 0.035
) -> Tensor:
    """Diffuse (N, H, W) images, measuring the fringes' direction anew in each round.

    Diffusion is 1 along the fringes. Across them it falls to a half at `broad_frequency`, in rad/px.
    """
    images = images.clone()
    if min(images.shape[-2:]) < 2:  # a line of pixels has no direction to follow
        return images
    for _ in range(rounds):
        conductances = _conductances(images, tensor_px, broad_frequency)
        for _ in range(steps):
            flows = [(images[b] - images[a]).mul_(c) for (a, b), c in zip(_LINKS, conductances, strict=True)]
            for (a, b), flow in zip(_LINKS, flows, strict=True):
                images[a].add_(flow)
                images[b].sub_(flow)
    return images


def _conductances(images: Tensor, tensor_px: float, broad_frequency: float) -> list[Tensor]:
    smooth = gaussian_blur(images, 1.0)
    dy, dx = torch.gradient(smooth, dim=(-2, -1))
    # The tensor is smoothed, never the angle, which wraps.
    cos2, sin2, mean = gaussian_blur(torch.stack([dx * dx - dy * dy, 2 * dx * dy, smooth]), tensor_px)
    coherence = torch.hypot(cos2, sin2) + 1e-12
    # Fringes m(1 − cos ωx) have a coherence of m²ω²/2, and isotropic noise has none.
    frequency_squared = 2 * coherence / (mean.square() + 1e-12)
    across = 1 / (1 + frequency_squared / broad_frequency**2)
    lean = (1 - across) / (2 * coherence)
    tensor = torch.stack([(1 + across) / 2 - lean * cos2, (1 + across) / 2 + lean * cos2, -lean * sin2], 1)
    # Each cell of four pixels gives its own D to its six links, which keeps the scheme stable.
    xx, yy, xy = (F.avg_pool2d(tensor, 2, stride=1) * (TIME_STEP / 2)).unbind(1)
    diagonal = 0.3 * (xx + yy) + 0.2 * xy.abs()  # this share keeps dense oblique fringes sharp
    sideways, upright = F.pad(xx - diagonal, (0, 0, 1, 1)), F.pad(yy - diagonal, (1, 1))
    return [
        sideways[:, 1:] + sideways[:, :-1],
        upright[..., 1:] + upright[..., :-1],
        diagonal + xy,
        diagonal - xy,
    ]

"""Phase from stepped frames Iₖ = a + b cos(φ + δₖ), and the steps δₖ from the frames themselves."""

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from labgi_models.errors import ModelError

Radians = NDArray[np.float64]
SAMPLES = 8000  # pixels that the steps are measured on


def _solver(steps: Radians) -> NDArray[np.float64]:
    """The least-squares map from a pixel's frames to (a, b cos φ, b sin φ)."""
    design = np.stack([np.ones_like(steps), np.cos(steps), -np.sin(steps)], 1)
    if np.linalg.cond(design) > 200:
        degrees = ", ".join(f"{step:.0f}°" for step in np.degrees(steps))
        raise ModelError(
            f"Steps of {degrees} do not determine a phase. At least three must differ, by other than whole "
            "turns: use steps near 90°."
        )
    return np.linalg.pinv(design)


def demodulated(frames: Tensor, steps: Radians) -> tuple[Tensor, Tensor]:
    """The field b exp(iφ) and the background a of (N, H, W) frames."""
    background, real, imaginary = torch.tensordot(torch.from_numpy(_solver(steps)).to(frames), frames, 1)
    return torch.complex(real, imaginary), background


def measured_steps(frames: Tensor, bin_px: int = 2) -> Radians:
    """The steps, from 0 and taken as rising: frames alone cannot tell φ from −φ.

    Less their mean, the frames are points on a circle in the plane of their two principal components, if
    the field holds every phase equally. Alternating least squares (Wang and Han, 2004) lifts that condition.
    """
    binned = F.avg_pool2d(frames, bin_px).flatten(1).cpu().numpy()
    # Scattered, because a regular grid can lock onto straight fringes.
    pixels = binned[:, np.random.default_rng(0).integers(binned.shape[1], size=SAMPLES)].astype(np.float64)
    changes = pixels - pixels.mean(0)
    powers, components = np.linalg.eigh(np.cov(changes))
    noise = powers[1:-2].mean() if len(frames) > 3 else 0.0
    if powers[-2] <= max(1e-4 * powers[-1], 2 * noise):
        raise ModelError(_UNMEASURABLE)
    steps = _angles_on_circle(components[:, -2:] * np.sqrt(powers[-2:] - noise))
    for _ in range(40):
        _, real, imaginary = _solver(steps) @ pixels
        modulation = np.hypot(real, imaginary) + 1e-30
        # Pixels count by their modulation, so that a dark surround does not.
        basis = np.stack([real, imaginary, modulation]) / modulation
        weighted = basis * modulation
        fit = np.linalg.lstsq(weighted @ basis.T, weighted @ changes.T)[0]
        previous, steps = steps, _angles_on_circle(fit[:2].T)
        if np.abs(steps - previous).max() < 3e-4:
            break
    if np.hypot(real.sum(), imaginary.sum()) > 0.6 * modulation.sum():
        raise ModelError(_UNMEASURABLE)
    return steps


_UNMEASURABLE = (
    "The steps cannot be measured from these frames: they show less than one fringe, or differ only by noise "
    "or brightness. Check that the phase was stepped, or give the steps."
)


def _angles_on_circle(points: NDArray[np.float64]) -> Radians:
    points = points / np.abs(points).max()
    design = np.column_stack([2 * points, np.ones(len(points))])
    x, y = (points - np.linalg.lstsq(design, np.square(points).sum(1))[0][:2]).T
    angles = np.unwrap(np.arctan2(y, x))
    return np.asarray(angles - angles[0] if angles[-1] > angles[0] else angles[0] - angles)

"""Phase from stepped frames Iₖ = a + b cos(φ + δₖ), and the steps δₖ from the frames themselves."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from labgi_models.errors import ModelError

Radians = NDArray[np.float64]
SAMPLES = 8000  # pixels that the steps are measured on
BANDS = 4
SHARPNESS = 20.0  # two frames lie on one ramp if they are within about 15° of it


def _solver(steps: Radians) -> NDArray[np.float64]:
    """The least-squares map from a pixel's frames to (a, b cos φ, b sin φ)."""
    design = np.stack([np.ones_like(steps), np.cos(steps), -np.sin(steps)], 1)
    left, sizes, right = np.linalg.svd(design, full_matrices=False)
    if sizes[0] > 200 * sizes[-1]:
        degrees = ", ".join(f"{step:.0f}°" for step in np.degrees(steps))
        raise ModelError(
            f"Steps of {degrees} do not determine a phase. At least three must differ, by other than whole "
            "turns: use steps near 90°."
        )
    return np.asarray((right.T / sizes) @ left.T)


def demodulated(frames: Tensor, steps: Radians) -> tuple[Tensor, Tensor]:
    """The field b exp(iφ) and the background a of (N, H, W) frames."""
    background, real, imaginary = torch.tensordot(torch.from_numpy(_solver(steps)).to(frames), frames, 1)
    return torch.complex(real, imaginary), background


def completed(varying: Tensor, expected: Tensor) -> Tensor:
    """A field of which one frame shows only the real part, `varying`, given about what it should be.

    That part holds half of any change from `expected`, on average over the speckle, so it counts twice.
    """
    return expected + 2 * (varying - expected.real)


def measured_steps(frames: Tensor, nominal: Radians | None = None) -> Radians:
    """The steps of (N, H, W) frames, from 0. Frames cannot tell φ from −φ: see `oriented` for the sign."""
    return oriented(_fitted_steps(_sampled(frames)), nominal)


def step_errors(frames: Tensor) -> Radians:
    """The standard error of each of `measured_steps`, from leaving out each band of the picture in turn."""
    pixels = _sampled(frames)[:, ::2]
    whole, bands = _fitted_steps(pixels), np.arange(pixels.shape[1]) * BANDS // pixels.shape[1]
    try:
        found = np.array([oriented(_fitted_steps(pixels[:, bands != band]), whole) for band in range(BANDS)])
    except ModelError:  # they rest on one band alone
        return np.where(whole == 0, 0, np.pi / 2)
    return np.asarray(np.sqrt((BANDS - 1) * found.var(0)))


def oriented(steps: Radians, nominal: Radians | None = None) -> Radians:
    """`steps` or their negative, with the whole turns that put each nearest to its `nominal` value.

    Without nominal steps, the sign is that with which most frames lie on one rising ramp. So one frame that
    was jolted backwards does not reverse it.
    """
    order = np.arange(len(steps))
    if nominal is None:
        slopes = np.radians(np.arange(2, 179, 2))
        ramps, usual = slopes[:, None] * order, 0.3 * np.cos(slopes - 2 * np.pi / len(steps))
    else:  # a shifter that is not calibrated stretches all its steps alike
        gains = np.linspace(0.6, 1.4, 41)
        ramps, usual = gains[:, None] * (nominal - nominal[0]), -np.abs(gains - 1)
    rests = np.array([steps, -steps])[:, None] - ramps
    agreement = np.exp(SHARPNESS * (np.cos(rests[..., None] - rests[..., None, :]) - 1)).sum((-2, -1))
    side, best = np.unravel_index(np.argmax(agreement + usual), agreement.shape)
    return np.asarray(ramps[best] + np.angle(np.exp(1j * rests[side, best])))


def is_reversed(field: Tensor, reference: Tensor) -> bool:
    """Whether a speckle field matches the conjugate of `reference`, as it does if its steps are reversed."""
    rows = slice(None, None, 1 + len(field) // 64)
    now, then = (each[rows, 4:].sgn() * each[rows, :-4].sgn().conj() for each in (field, reference))
    runs = now.shape[1] // 16 * 16
    if not runs:
        return False
    same, opposite = (
        float((now * each)[:, :runs].reshape(-1, 16).mean(1).abs().square().mean())
        for each in (then.conj(), then)
    )
    return opposite > 1.3 * same


def is_one_state(frames: Tensor) -> bool:
    """Whether frames vary in only the two ways that steps allow, besides noise and the laser's power."""
    if len(frames) < 8:  # too few to tell a third way from the noise
        return True
    pixels = _sampled(frames)
    powers = np.linalg.eigvalsh(np.cov(pixels - pixels.mean(0)))[::-1]
    return bool((powers[2:] - np.median(powers[2:-1])).clip(0).sum() < 0.15 * powers[:2].sum())


def _sampled(frames: Tensor) -> NDArray[np.float64]:
    """(N, SAMPLES) means of 2 × 2 px, from the top down."""
    count, height, width = frames.shape
    # Scattered, because a regular grid can lock onto straight fringes.
    places = np.sort(np.random.default_rng(0).integers((height // 2) * (width // 2), size=SAMPLES))
    corners = torch.from_numpy(2 * (places // (width // 2) * width + places % (width // 2))).to(frames.device)
    flat = frames.reshape(count, -1)
    total = flat[:, corners] + flat[:, corners + 1] + flat[:, corners + width] + flat[:, corners + width + 1]
    return total.cpu().numpy().astype(np.float64)


def _fitted_steps(pixels: NDArray[np.float64]) -> Radians:
    """The steps, of either sign.

    Less their mean, the frames are points on a circle in the plane of their two principal components, if
    the field holds every phase equally. Alternating least squares (Wang and Han, 2004) lifts that condition.
    """
    changes = pixels - pixels.mean(0)
    powers, components = np.linalg.eigh(np.cov(changes))
    noise = powers[1:-2].mean() if len(pixels) > 3 else 0.0
    if powers[-2] <= max(1e-4 * powers[-1], 2 * noise):
        raise ModelError(_UNMEASURABLE)
    steps = _angles_on_circle(components[:, -2:] * np.sqrt(powers[-2:] - noise))
    for _ in range(40):
        _, real, imaginary = _solver(steps) @ pixels
        modulation = np.sqrt(real**2 + imaginary**2) + 1e-30
        # Pixels count by their modulation, so that a dark surround does not.
        basis = np.stack([real, imaginary, modulation]) / modulation
        weighted = basis * modulation
        fit = np.linalg.lstsq(weighted @ basis.T, weighted @ changes.T)[0]
        previous, steps = steps, _angles_on_circle(fit[:2].T)
        if np.abs(steps - previous).max() < 1e-3:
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

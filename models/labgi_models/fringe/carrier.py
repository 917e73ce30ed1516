"""Phase from one image of open fringes, by keeping one side of its spectrum (Takeda, 1982)."""

import math

import torch
import torch.nn.functional as F
from scipy import ndimage
from scipy.fft import next_fast_len
from torch import Tensor

from labgi_models.errors import ModelError
from labgi_models.fringe.phase_filter import NOISE_COHERENCE, wrap
from labgi_models.fringe.smoothing import gaussian_blur, wide_blur

FEWEST_FRINGES = 5
RINGS = 48  # of the spectrum, up to its edge
SMALLEST_PUPIL = 0.012  # of the spectrum, on both sides: grains of about 11 px
_CURE = (
    "For closed fringes, say whether they are a hill or a valley (--hill, --valley or "
    "labgi.phase_from_fringes). Raw speckle needs its reference frame."
)


def find_carrier(image: Tensor) -> tuple[float, float]:
    """The mean fringe frequency (down, across) in rad/px, pointing right, or down if that is nearer."""
    down, across = _frequencies(image.shape[0], image.shape[1], image.device)
    radius = torch.hypot(down, across)
    window = torch.outer(
        *(torch.hann_window(side, dtype=image.dtype, device=image.device).sqrt() for side in image.shape)
    )
    power = torch.fft.fft2((image - image.mean()) * window).abs().square()
    # Weighting by frequency keeps the beam and the aperture from passing as fringes.
    weights = gaussian_blur(torch.fft.fftshift(power * radius.square().clamp(max=0.1)), 1.5)
    weights = torch.fft.ifftshift(weights)
    weights = (weights - 0.15 * weights.max()).clamp(min=0)
    carrier = _mean_frequency(weights, down, across)
    if (
        not math.hypot(carrier[0] * image.shape[0], carrier[1] * image.shape[1])
        > 2 * math.pi * FEWEST_FRINGES
    ):
        raise ModelError(f"One image gives a phase only from {FEWEST_FRINGES} or more open fringes. {_CURE}")
    return carrier


def sideband(image: Tensor, carrier: tuple[float, float]) -> Tensor:
    """The field b exp(iφ) of a + b cos φ, with the carrier still in φ."""
    height, width = image.shape
    frequency = math.hypot(*carrier)
    period = 2 * math.pi / frequency
    shape = tuple(next_fast_len(side + round(3 * period)) for side in image.shape)  # keeps the edges apart
    # The background goes first, or the image's edge would be a step.
    factor = max(1, int(period / 4))
    small = gaussian_blur(F.avg_pool2d(image[None], factor, ceil_mode=True), 0.8 * period / factor)
    varying = image - F.interpolate(small[None], (height, width), mode="bilinear")[0, 0]
    down, across = _frequencies(shape[0], shape[1], image.device)
    along = (down * carrier[0] + across * carrier[1]) / frequency**2
    gain = ((along - 0.05) / 0.25).clamp(0, 1)
    field: Tensor = torch.fft.ifft2(torch.fft.fft2(varying, shape) * 2 * gain)[:height, :width]
    return field


def off_axis_pupil(images: Tensor) -> tuple[Tensor, tuple[float, float]] | None:
    """Where the spectrum of (N, H, W) speckle frames holds the object's field, and their carrier.

    An off-axis reference beam moves the lens's pupil off the centre of the spectrum. All else there is the
    same in every direction, so the pupil is what stands above its ring. None if there is no such pupil.
    """
    spectra = torch.fft.fft2(images - images.mean((1, 2), keepdim=True))
    power = torch.fft.fftshift(spectra.abs().square().sum(0))
    power = torch.fft.ifftshift(wide_blur(power[None], max(2.0, min(power.shape) / 100))[0])
    down, across = _frequencies(images.shape[1], images.shape[2], images.device)
    rings = (torch.hypot(down, across) * (RINGS / math.pi)).long().clamp(max=RINGS)
    sampled, at = (
        power.flatten()[:: 1 + power.numel() // 60_000],
        rings.flatten()[:: 1 + power.numel() // 60_000],
    )
    floors = [sampled[at == ring] for ring in range(RINGS + 1)]
    floor = torch.stack([each.quantile(0.1) if len(each) else sampled.max() for each in floors])[rings]
    excess = (power - 3 * floor).clamp(min=0) * (rings > 1)
    pupil = excess > 0.15 * (excess.square().sum() / (excess.sum() + 1e-30))
    # Fringes fill far less of the spectrum than a pupil does.
    if excess.sum() < 0.15 * power.sum() or pupil.float().mean() < SMALLEST_PUPIL:
        return None
    carrier = _mean_frequency(excess, down, across)
    # The spectrum repeats, so a pupil that crosses its edge comes back on the other side.
    near, far = (
        wrap(down - sign * carrier[0]) ** 2 + wrap(across - sign * carrier[1]) ** 2 for sign in (1, -1)
    )
    pupil &= near < far
    inside = spectra[-1][pupil].abs().square()
    if (
        inside.mean().square() < 0.2 * inside.square().mean()
    ):  # it is 0.5 for speckle, and far less for fringes
        return None
    size = through_pupil(images[-1], pupil).abs()
    grainy = (size - wide_blur(size[None], 8.0)[0]).std() > 0.35 * size.mean()
    return (pupil, carrier) if grainy else None


def through_pupil(images: Tensor, pupil: Tensor) -> Tensor:
    """The object's complex field in off-axis frames."""
    fields: Tensor = torch.fft.ifft2(torch.fft.fft2(images) * pupil)
    return fields


def turning_back(
    phase: Tensor, on_object: Tensor, quality: Tensor, carrier: tuple[float, float], most: float
) -> Tensor:
    """Around where the phase stops rising along the carrier, and loses its sign. Over `most` is refused."""
    slopes = torch.stack([wrap(phase.diff(dim=0))[:, 1:], wrap(phase.diff(dim=1))[1:]])
    down, across = gaussian_blur(F.pad(slopes, (1, 0, 1, 0), mode="replicate"), 2.0)
    frequency = math.hypot(*carrier)
    rising = (down * carrier[0] + across * carrier[1]) / frequency
    turning = on_object & (rising < 0.35 * torch.hypot(down, across).clamp(min=rising[on_object].median()))
    faded = on_object & (quality < NOISE_COHERENCE)  # fringes that run along the carrier leave the sideband
    if turning.sum() + 0.2 * faded.sum() > most * on_object.sum():
        raise ModelError(
            "The fringes close, turn back or are lost in noise, so they are no carrier. "
            f"{_CURE} If this is a wrapped phase map, open it as one (--wrapped)."
        )
    reach = 2 * round(math.pi / frequency) + 1
    return torch.from_numpy(ndimage.maximum_filter(turning.cpu().numpy(), reach)).to(phase.device)


def _mean_frequency(weights: Tensor, down: Tensor, across: Tensor) -> tuple[float, float]:
    angle = 0.5 * math.atan2((weights * 2 * down * across).sum(), (weights * (across**2 - down**2)).sum())
    if angle < -math.pi / 4:
        angle += math.pi
    frequency = float(
        (weights * (down * math.sin(angle) + across * math.cos(angle)).abs()).sum() / weights.sum()
    )
    return frequency * math.sin(angle), frequency * math.cos(angle)


def _frequencies(height: int, width: int, device: torch.device) -> tuple[Tensor, Tensor]:
    down, across = (
        2 * math.pi * torch.fft.fftfreq(side, dtype=torch.float32, device=device) for side in (height, width)
    )
    return down[:, None], across

"""The paper's two estimators of a rotation, which look for the peak of a correlation over the angle."""

import torch
from torch import Tensor
from torch.nn import functional

from labgi_models.ghost.correlation import correlate
from labgi_models.ghost.measurement import DenseMeasurement
from labgi_models.ghost.priors import stationary_prior
from labgi_models.motion.kinds import Rotation
from labgi_models.motion.search import Outcome
from labgi_models.optics.warp import image_centre

GROUP_SHOTS = 100  # the paper's GF; a turn of more than 180° in this time is ambiguous
MAX_GROUPS = 30
ANGLES = 360
FINENESS = 14  # half-periods across the field that the smoothing keeps


def _rings(images: Tensor, centre: tuple[float, float]) -> Tensor:
    """The smoothed images' spectra along circles about the centre, (B, radii, orders)."""
    height, width = images.shape[1:]
    prior = stationary_prior((height, width)).to(images.device)
    fineness = prior.frequencies.norm(dim=1) * max(height, width) / torch.pi
    smooth = prior.synthesise(prior.analyse(images) * torch.exp(-((fineness / FINENESS) ** 2)))
    radii = torch.linspace(0, min(height, width) / 2 - 1, 17).to(images)[1:, None]
    angles = torch.arange(ANGLES).to(images) * (2 * torch.pi / ANGLES)
    x, y = centre[1] + radii * angles.cos(), centre[0] - radii * angles.sin()
    grid = torch.stack([(2 * x + 1) / width - 1, (2 * y + 1) / height - 1], -1)
    rings = functional.grid_sample(smooth[None], grid[None], align_corners=False)[0]
    spectra: Tensor = torch.fft.rfft(rings * radii.sqrt())[..., :24]
    return spectra


def _from_pairs(rings: Tensor, times: Tensor, apart: int, centre: tuple[float, float]) -> Outcome:
    """Eq. 9: the angle of each pair's greatest correlation, over the time between them."""
    correlation = torch.fft.irfft((rings[apart:] * rings[:-apart].conj()).sum(1), 10 * ANGLES)
    degrees = (correlation.argmax(1).cpu() * (36 / ANGLES) + 180) % 360 - 180
    speeds = degrees / (times[apart:] - times[:-apart])
    speed = float(speeds.quantile(0.5))
    # The median, since a pair now and then peaks at an unrelated angle.
    error = 1.86 * float((speeds - speed).abs().mean()) / (len(speeds) - 1) ** 0.5
    if abs(speed) <= 2 * error:
        return Outcome(None, f"The correlation finds no motion: {speed:.2g} ± {error:.2g}° a shot.")
    return Outcome(Rotation(speed, centre, error))


def from_images(measurement: DenseMeasurement, times: Tensor, centre: tuple[float, float] | None) -> Outcome:
    """Eq. 6: correlate the ghost images of successive group frames."""
    size, centre = min(GROUP_SHOTS, len(measurement) // 3), centre or image_centre(measurement.shape)
    if size < 8:
        return Outcome(None, f"{len(measurement)} shots are too few to make three images to compare.")
    groups = [slice(start, start + size) for start in range(0, len(measurement) - size + 1, size)][
        :MAX_GROUPS
    ]
    images = torch.cat([correlate(measurement[group], "dgi")[:1] for group in groups])
    middles = torch.stack([times[group].double().mean() for group in groups])
    return _from_pairs(_rings(images, centre), middles, 1, centre)


def from_frames(object_arm: DenseMeasurement, times: Tensor, centre: tuple[float, float] | None) -> Outcome:
    """Eq. 8 and 9, on the frames of a camera that sees the lit object.

    On the images SᵢIᵢ, as printed, they give 0° whatever the object does: two such frames of one pattern
    differ only by a factor.
    """
    part, centre = object_arm[: GROUP_SHOTS * MAX_GROUPS], centre or image_centre(object_arm.shape)
    if len(part) < 8:
        return Outcome(None, f"{len(part)} shots are too few to compare.")
    rings = part.gather(lambda frames: _rings(frames, centre))
    return _from_pairs(rings, times[: len(part)].double(), min(GROUP_SHOTS, len(part) // 3), centre)

"""One object that moves in front of a still background, which it hides."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from labgi_models.ghost.linear_algebra import cholesky_factor, cholesky_solve, gram_matrix
from labgi_models.ghost.measurement import DenseMeasurement, grid_within, resampled, resamplers
from labgi_models.ghost.priors import stationary_prior
from labgi_models.motion.adjustment import Layer
from labgi_models.motion.blobs import Blobs
from labgi_models.motion.maps import units_per_pixel
from labgi_models.motion.merging import Warp

SHOTS, BACKGROUND_MODES, MOST_BLOBS = 3000, 600, 400
FAINT = 0.12  # of the moving object's peak, under which nothing moves


@dataclass(frozen=True, slots=True)
class Foreground:
    """The scene is `pictures`, moved, plus the background times 1 − `cover`, moved alike."""

    pictures: Tensor  # (C, h, w), on the warp's canvas
    cover: Tensor  # (h, w), from 0 to 1
    background: Tensor  # (C, H, W): a rough one, in the unit of `pictures`

    def beside(self, background: Tensor) -> Tensor:
        """`pictures` with the gain and the offset of a method's image of the background."""
        rough, fine = (each.flatten() - each.mean() for each in (self.background, background))
        # The level counts too, so that an even background still gives the gain.
        gain = (rough @ fine) / (rough @ rough).clamp_min(1e-30)
        plain = background.mean() / self.background.mean()
        gain = plain if abs(plain.abs() - 1) < 0.15 else gain
        return gain * self.pictures + (background.mean() - gain * self.background.mean()) * self.cover


def separated(
    measurement: DenseMeasurement,
    is_sound: Tensor,
    times_of: Callable[[Tensor], Tensor],
    warp: Warp,
    layer: Layer,
    noise: float,
) -> tuple[Foreground, DenseMeasurement]:
    """The moving object, and the measurement of the background alone. `noise` is a share of the variance."""
    device, part = measurement.buckets.device, measurement[is_sound].spread(SHOTS)
    shapes, blobs = _blob_pictures(warp, layer)
    shapes, prior = shapes.to(device), stationary_prior(grid_within(part.shape, 64**2)).to(device)
    moving = warp.merged(part, times_of).forward(shapes).T
    buckets = (part.buckets - part.buckets.mean(1, keepdim=True)).float()
    rows, columns = resamplers(prior.shape, part.shape, device)
    amplitudes = prior.variances[:BACKGROUND_MODES].sqrt()
    root = torch.linalg.cholesky(blobs.correlation).to(device)
    moving = (moving - moving.mean(0)) @ root

    def behind(source: DenseMeasurement, cover: Tensor) -> DenseMeasurement:
        def read(numbers: Tensor) -> Tensor:
            return source.read(numbers) * (
                1 - warp.drawn(cover[None], warp.poses.at(times_of(numbers)))[:, 0]
            )

        return replace(source, read=read)

    def fitted(cover: Tensor) -> tuple[float, Foreground]:
        still = behind(part, cover).gather(
            lambda each: prior.analyse(rows.T @ each @ columns)[:, : len(amplitudes)]
        )
        still = (still - still.mean(0)) * amplitudes
        scales = torch.cat(
            [(len(each) / each.square().sum()).sqrt().expand(each.shape[1]) for each in (moving, still)]
        )
        features = torch.cat([moving, still], 1) * scales
        sizes = cholesky_solve(cholesky_factor(gram_matrix(features.T), 2 * noise), buckets @ features)
        heights, modes = (sizes * scales).split([len(blobs), len(amplitudes)], 1)
        modes = torch.nn.functional.pad(modes * amplitudes, (0, len(prior.variances) - len(amplitudes)))
        pictures = (heights @ root.T @ shapes.flatten(1)).unflatten(1, shapes.shape[1:])
        found = Foreground(pictures, cover, resampled(prior.synthesise(modes), part.shape))
        return float((buckets - sizes @ features.T).square().sum()), found

    # A reflection or a fluorescent bead adds to the background, and anything else hides it.
    added = fitted(torch.zeros_like(shapes[0]))
    contrast = added[1].pictures.square().mean(0).sqrt()
    level = contrast[contrast > 0.4 * contrast.max()].median()
    found = min(added, fitted(((contrast / level - 0.08) / 0.84).clamp(0, 1)), key=lambda each: each[0])[1]
    light = warp.merged(measurement, times_of).forward(found.pictures)
    return found, replace(behind(measurement, found.cover), buckets=measurement.buckets - light)


def _blob_pictures(warp: Warp, layer: Layer) -> tuple[Tensor, Blobs]:
    """(M, h, w): tents on the canvas, as fine as can be afforded, where a moving layer has light."""
    unit, canvas = units_per_pixel(warp.shape), warp.canvas
    moved = replace(layer.blobs, points=warp.at_base(layer.blobs.points))
    area = float((layer.blobs.brightness(layer.heights, layer.blobs.points) > FAINT).sum()) * moved.spacing**2
    step = max(1.0, (area / MOST_BLOBS) ** 0.5 / unit)
    axes = [torch.arange(0, side, step).float() for side in canvas[2:]]
    nodes = torch.cartesian_prod(*axes)
    offsets = nodes + torch.tensor(canvas[:2]) - (torch.tensor(warp.shape) - 1) / 2
    points = torch.view_as_complex((offsets.flip(1) * unit).float())
    kept = moved.brightness(layer.heights, points) > FAINT
    down, across = (
        (1 - (torch.arange(side) - places[:, None]).abs() / step).clamp_min(0)
        for side, places in zip(canvas[2:], nodes[kept].T, strict=True)
    )
    return down[:, :, None] * across[:, None], Blobs(points[kept], step * unit)

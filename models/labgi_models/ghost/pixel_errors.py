"""The error of each pixel, for a method that does not state its own."""

import torch
from torch import Tensor
from torch.nn import functional

from labgi_models.ghost.bayes import Posterior, Problem
from labgi_models.ghost.measurement import Shape

CROSSTALK = 0.5  # the share of the error that dense patterns spread evenly over the field
LEAST_SPREAD = 0.03  # likewise for a basis without noise
LOST_SLOPE = 0.2  # a grid's pixel holds details of this size, relative to the step to its neighbour


def _slope_squares(images: Tensor) -> Tensor:
    """(B, H, W): the squared gradient, averaged over 3×3 pixels."""
    wide = functional.pad(images[:, None], (2, 2, 2, 2), mode="replicate")
    squares = (wide[..., 2:, 1:-1] - wide[..., :-2, 1:-1]) ** 2 + (
        wide[..., 1:-1, 2:] - wide[..., 1:-1, :-2]
    ) ** 2
    return functional.avg_pool2d(squares / 4, 3, 1)[:, 0]


def gaussian_std(problem: Problem, posterior: Posterior) -> Tensor:
    """(B, H, W): the error of a Gaussian posterior's images.

    That posterior is equally unsure everywhere. But the detail that it misses lies at the object's edges, so
    its variance is moved there, except for what noise and crosstalk spread over the field.
    """
    variances, noise = posterior.variances, posterior.noise
    unknown = problem.system.unknown(variances, noise)
    level, even = unknown.mean(), unknown.new_tensor(CROSSTALK)
    if problem.known_noise is not None:
        of_noise = noise * (1 - unknown / variances).square().mean()
        even = (of_noise / level.clamp_min(1e-30)).clamp(LEAST_SPREAD, 1)
    slopes = _slope_squares(posterior.images) + 1e-30
    return (level * torch.lerp(slopes / slopes.mean((1, 2), keepdim=True), even.new_ones(()), even)).sqrt()


def on_pixels(std: Tensor, images: Tensor, shape: Shape) -> Tensor:
    """From the errors of images on a working grid to those of the patterns' pixels, which may be finer."""
    if images.shape[1:] == shape:
        return std
    variance = std.square() + LOST_SLOPE**2 * _slope_squares(images)
    return functional.interpolate(variance[:, None], shape, mode="bilinear")[:, 0].sqrt()

"""Non-negative total variation by ADMM, whose linear step is a Gaussian posterior mean."""

import torch
from torch import Tensor
from torch.nn import functional

from labgi_models.compute import stop_if_cancelled
from labgi_models.ghost.bayes import Problem
from labgi_models.ghost.systems import IterativeSystem
from labgi_models.ghost.unrolled import shifted_to_nonnegative

ITERATIONS = 100
QUIET = 3e-4  # a noise ratio above which half as many already reach the noise
POSITIVE = 0.3  # the weight of the split that keeps the image non-negative, beside the gradient's
THRESHOLD = 0.7  # in units of the mean gradient
STRENGTH = 0.5  # the Laplace prior's rate times the mean gradient, chosen on validation objects
UNSEEN = 0.7  # the mean gradient over the root mean square that the spectrum gives
MOST_DEVIATIONS = 0.7  # of the noise in the back-projection, which λσ² may reach; more would leave a blank


def gradient(images: Tensor) -> Tensor:
    """The differences down and across, (2, B, H, W)."""
    down = functional.pad(images.diff(dim=1), (0, 0, 0, 1))
    return torch.stack([down, functional.pad(images.diff(dim=2), (0, 1))])


def _gradient_adjoint(field: Tensor) -> Tensor:
    down, across = functional.pad(field[0], (0, 0, 1, 0)), functional.pad(field[1], (1, 0))
    return -down.diff(dim=1) - across.diff(dim=2)


def total_variation(problem: Problem, weight: float = 1.0) -> Tensor:
    """Minimise ‖y − Ax‖²/2σ² + λ·TV(x) over x ≥ 0. The posterior gives σ and λ; `weight` scales λ.

    The result fits the buckets, and may still be slightly negative in places.
    """
    prior, start = problem.prior, problem.posterior
    image = shifted_to_nonnegative(start.images)
    # Cosines are the eigenvectors of the gradient's normal matrix, so the penalties act as a prior.
    roughness = (2 - 2 * prior.frequencies.cos()).sum(1)
    steepness = float(torch.hypot(*gradient(image)).mean()) + 1e-3 * float(image.abs().mean())
    # Strong noise leaves that image nearly flat, so the size of the steps comes from the spectrum.
    stride = max(steepness, UNSEEN * float((roughness * start.variances).mean().sqrt()))
    threshold, variances = weight * THRESHOLD * stride, 1 / (roughness + POSITIVE)
    system = problem.system
    deviation = (
        start.noise * system.count * float(system.power @ prior.variances / prior.variances.sum())
    ) ** 0.5
    penalty = weight * min(start.noise * STRENGTH / steepness, MOST_DEVIATIONS * deviation)
    step = system.step(variances, penalty / threshold)
    dual_slopes, dual_levels = torch.zeros_like(gradient(image)), torch.zeros_like(image)
    iterations = ITERATIONS if float(problem.noise_ratio.min()) < QUIET else ITERATIONS // 2
    for _ in range(ITERATIONS // 5 if isinstance(system, IterativeSystem) else iterations):
        stop_if_cancelled()
        slopes, levels = gradient(image) + dual_slopes, image + dual_levels
        dual_slopes = slopes * (threshold / torch.hypot(*slopes).clamp_min(threshold))
        dual_levels = levels.clamp_max(0)
        wanted = _gradient_adjoint(slopes - 2 * dual_slopes) + POSITIVE * (levels - 2 * dual_levels)
        modes = prior.analyse(wanted) * variances
        image = prior.synthesise(modes + step(modes))
    return image

"""Non-negative total variation by ADMM, whose linear step is a Gaussian posterior mean."""

import torch
from torch import Tensor
from torch.nn import functional

from labgi_models.ghost.bayes import adapt, problem_for
from labgi_models.ghost.frames import GroupFrame
from labgi_models.ghost.systems import Iterative
from labgi_models.ghost.unrolled import lifted

ITERATIONS = 100
POSITIVE = 0.3  # the weight of the split that keeps the image non-negative, beside the gradient's
THRESHOLD = 0.7  # in units of the mean gradient
STRENGTH = 0.5  # the Laplace prior's rate times the mean gradient, chosen on validation objects


def _gradient(images: Tensor) -> Tensor:
    down = functional.pad(images.diff(dim=1), (0, 0, 0, 1))
    return torch.stack([down, functional.pad(images.diff(dim=2), (0, 1))])


def _gradient_adjoint(field: Tensor) -> Tensor:
    down, across = functional.pad(field[0], (0, 0, 1, 0)), functional.pad(field[1], (1, 0))
    return -down.diff(dim=1) - across.diff(dim=2)


def total_variation(frame: GroupFrame) -> Tensor:
    """Minimise ‖y − Ax‖²/2σ² + λ·TV(x) over x ≥ 0. `bayes` gives σ, and its image's mean gradient λ."""
    problem = problem_for(frame, None)
    prior, start = problem.prior, adapt(problem)
    image = lifted(start.images)
    steepness = float(torch.hypot(*_gradient(image)).mean()) + 1e-3 * float(image.abs().mean())
    threshold = THRESHOLD * steepness
    # Cosines are the eigenvectors of the gradient's normal matrix, so the penalties act as a prior.
    variances = 1 / ((2 - 2 * prior.frequencies.cos()).sum(1) + POSITIVE)
    step = problem.system.step(variances, start.noise * STRENGTH / (steepness * threshold))
    slope_debt, level_debt = torch.zeros_like(_gradient(image)), torch.zeros_like(image)
    for _ in range(ITERATIONS // 5 if isinstance(problem.system, Iterative) else ITERATIONS):
        slopes, levels = _gradient(image) + slope_debt, image + level_debt
        slope_debt = slopes * (threshold / torch.hypot(*slopes).clamp_min(threshold))
        level_debt = levels.clamp_max(0)
        wanted = _gradient_adjoint(slopes - 2 * slope_debt) + POSITIVE * (levels - 2 * level_debt)
        modes = prior.analyse(wanted) * variances
        image = prior.synthesise(modes + step(modes))
    return frame.enlarge(image.clamp_min(0))

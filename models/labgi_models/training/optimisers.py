"""Adam, and Muon, which reaches the same loss in far fewer steps on small networks."""

from typing import Any

import torch
from torch import Tensor, nn

from labgi_models.training.recipe import Recipe

MOMENTUM = 0.95
QUINTIC = 3.4445, -4.7750, 2.0315  # five rounds of it bring all singular values near to 1


def _orthogonal(matrix: Tensor) -> Tensor:
    """With its singular values evened out, by Newton and Schulz's iteration."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonal(matrix.T).T
    # The iteration needs only the small Gram matrix, so the filters are multiplied once.
    matrix = matrix / matrix.norm().clamp_min(1e-20)
    gram, (first, second, third) = matrix @ matrix.T, QUINTIC
    whole = identity = torch.eye(len(gram), device=gram.device)
    for _ in range(5):
        factor = torch.addmm(first * identity + second * gram, gram, gram, alpha=third)
        whole, gram = factor @ whole, factor @ gram @ factor
    return whole @ matrix


class _Muon(torch.optim.Optimizer):
    """As `torch.optim.Muon`, but in float32. On most processors its bfloat16 outlasts the network."""

    def __init__(self, filters: list[nn.Parameter], weight_decay: float) -> None:
        super().__init__(filters, {"lr": 0.0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        for filters in (each for each in group["params"] if each.grad is not None):
            matrix, gradient = _as_matrix(filters), _as_matrix(filters.grad)
            momentum = self.state[filters].setdefault("momentum_buffer", torch.zeros_like(matrix))
            update = _orthogonal(gradient.lerp(momentum.lerp_(gradient, 1 - MOMENTUM), MOMENTUM))
            matrix.mul_(1 - group["lr"] * group["weight_decay"])
            matrix.sub_(update, alpha=group["lr"] * 0.2 * max(matrix.shape) ** 0.5)  # as large as Adam's


def _as_matrix(filters: Tensor) -> Tensor:
    """A view, never a copy: convolutions are kept channels-last."""
    return (filters.permute(0, 2, 3, 1) if filters.ndim == 4 else filters).view(len(filters), -1)


class Optimiser:
    """Muon for the hidden filters if the recipe asks for it, and Adam for all else."""

    def __init__(self, network: nn.Module, recipe: Recipe) -> None:
        self._recipe = recipe
        self._parameters = [p for p in network.parameters() if p.requires_grad]
        hidden, rest = list[nn.Parameter](), list[nn.Parameter]()
        for p in self._parameters:
            is_hidden = recipe.optimiser == "muon" and p.ndim in (2, 4) and min(p.shape[:2]) >= 16
            (hidden if is_hidden else rest).append(p)
        self._parts: list[torch.optim.Optimizer] = [torch.optim.Adam(rest, betas=(0.9, 0.99), fused=True)]
        if hidden:
            self._parts.append(_Muon(hidden, recipe.weight_decay))

    def step(self, step: int, steps: int) -> None:
        """Apply and clear the gradients. The rate is flat until the decay, so a run can be lengthened."""
        warm_up = (step + 1) / min(50, steps / 10)
        decay = (steps - step) / max(self._recipe.decay * steps, 1)
        if torch.isfinite(nn.utils.clip_grad_norm_(self._parameters, 1.0)):
            for part in self._parts:
                part.param_groups[0]["lr"] = self._recipe.learning_rate * min(1, warm_up, decay)
                part.step()
        for parameter in self._parameters:
            parameter.grad = None

    def state(self) -> list[dict[str, Any]]:
        """What a checkpoint keeps."""
        return [part.state_dict() for part in self._parts]

    def restore(self, state: list[dict[str, Any]]) -> None:
        """Go on from `state()`."""
        for part, saved in zip(self._parts, state, strict=True):
            part.load_state_dict(saved)

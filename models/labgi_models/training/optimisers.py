"""Adam, and Muon, which reaches the same loss in far fewer steps on small networks."""

from typing import Any

import torch
from torch import Tensor, nn

from labgi_models.training.recipe import Recipe


def _as_matrix(filters: Tensor) -> Tensor:
    """A view, never a copy: convolutions are kept channels-last."""
    return (filters.permute(0, 2, 3, 1) if filters.ndim == 4 else filters).view(len(filters), -1)


class Optimiser:
    """Muon for the hidden filters if the recipe asks for it, and Adam for all else."""

    def __init__(self, network: nn.Module, recipe: Recipe) -> None:
        self._recipe = recipe
        self._parameters = [p for p in network.parameters() if p.requires_grad]
        self._hidden, rest = [], []
        for p in self._parameters:
            is_hidden = recipe.optimiser == "muon" and p.ndim in (2, 4) and min(p.shape[:2]) >= 16
            if is_hidden:
                self._hidden.append((p, _as_matrix(p.detach())))
            else:
                rest.append(p)
        self._parts: list[torch.optim.Optimizer] = [torch.optim.Adam(rest, betas=(0.9, 0.99), fused=True)]
        if self._hidden:
            matrices = [matrix for _, matrix in self._hidden]
            self._parts.append(
                torch.optim.Muon(matrices, weight_decay=recipe.weight_decay, adjust_lr_fn="match_rms_adamw")
            )

    def step(self, step: int, steps: int) -> None:
        """Apply and clear the gradients. The rate is flat until the decay, so a run can be lengthened."""
        warm_up = (step + 1) / min(50, steps / 10)
        decay = (steps - step) / max(self._recipe.decay * steps, 1)
        if torch.isfinite(nn.utils.clip_grad_norm_(self._parameters, 1.0)):
            for parameter, matrix in self._hidden:
                matrix.grad = None if parameter.grad is None else _as_matrix(parameter.grad)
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

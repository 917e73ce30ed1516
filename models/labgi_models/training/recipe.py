"""What the training loop needs to know about one network."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor, nn

from labgi_models.optics.bases import BasisPatterns


@dataclass(frozen=True, slots=True)
class Job:
    """One run of a recipe: the user's data, and this process's share of it."""

    device: torch.device
    seed: int = 0
    rank: int = 0
    images: Path | None = None  # an idx file, or a folder of pictures
    speckle: Tensor | None = None  # recorded frames (N, H, W), to use as patterns
    patterns: Tensor | BasisPatterns | None = None  # or a fixed set, all of which is shown for every image

    def generator(self, *keys: int) -> torch.Generator:
        """A CPU generator that depends only on the seed, the rank and the keys, so a resumed run repeats."""
        return torch.Generator().manual_seed(hash((self.seed, self.rank, *keys)) % 2**63)


@dataclass(frozen=True, slots=True)
class Lesson:
    """A network with the way to train and to validate it."""

    network: nn.Module
    # (network, step) -> loss. It makes the step's batch and calls the network, which may be wrapped for DDP,
    # once. It wraps whatever suits bfloat16 in `compute.mixed_precision`.
    loss: Callable[[nn.Module, int], Tensor]
    validate: Callable[[nn.Module], dict[str, float]]


@dataclass(frozen=True, slots=True)
class Recipe:
    """A named way to make a set of weights."""

    name: str
    architecture: str
    settings: dict[str, Any]
    prepare: Callable[[Job], Lesson]
    steps: int
    data: str  # for the model card, with credits
    limits: str
    learning_rate: float = 2e-3
    optimiser: Literal["muon", "adam"] = "muon"
    decay: float = 0.5  # the last share of the steps, over which the rate falls to zero
    weight_decay: float = 0.02  # of Muon's filters; a long run needs more, or they grow
    start_from: str = ""  # shipped weights to begin with
    takes_user_data: bool = False

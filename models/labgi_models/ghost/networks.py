"""Running trained ghost networks on a group frame of any size and length."""

from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import torch
from torch import Tensor, nn

from labgi_models.compute import for_inference, graphed
from labgi_models.errors import ModelError
from labgi_models.ghost.baselines import DnCNN, ImageUNet
from labgi_models.ghost.bayes import Problem, unadapted
from labgi_models.ghost.gfnn import GFNN
from labgi_models.ghost.pixel_errors import gaussian_std
from labgi_models.ghost.priors import Prior, StoredCovariance
from labgi_models.ghost.recurrent import Recurrent
from labgi_models.ghost.unet import Levels, UNet
from labgi_models.ghost.unrolled import Unrolled
from labgi_models.weights import load_weights, shipped

SIDE = 64  # the paper's image size, on which its networks and the stored priors work
STORED_PRIORS = ("digits", "fashion")
ARCHITECTURES: dict[str, type[nn.Module]] = {
    "covariance": StoredCovariance,
    "unrolled": Unrolled,
    "recurrent": Recurrent,
    "gfnn": GFNN,
    "unet": ImageUNet,
    "dncnn": DnCNN,
}


@dataclass(frozen=True, slots=True)
class Trained:
    """A network, and the stored prior under which it was trained, if any."""

    architecture: str
    network: nn.Module
    stored: Prior | None
    sha256: str

    @property
    def method(self) -> str:
        """The name of the method that runs it."""
        return {"covariance": "bayes", "recurrent": "unrolled"}.get(self.architecture, self.architecture)


def load_trained(path: Path, device: torch.device) -> Trained:
    """The ghost network or covariance in a weights file."""
    return _build(path, load_weights(path).sha256, device)


@lru_cache(maxsize=16)
def _build(path: Path, sha256: str, device: torch.device) -> Trained:
    weights = load_weights(path)
    settings = dict(weights.card.settings)
    prior = settings.pop("prior", None)
    if weights.card.architecture not in ARCHITECTURES or prior not in ("general", *STORED_PRIORS):
        raise ModelError(f"{path} holds the network {weights.card.recipe!r}, which is not for ghost imaging.")
    network = weights.build(ARCHITECTURES[weights.card.architecture], settings)
    stored = network.prior() if isinstance(network, StoredCovariance) else stored_prior(prior)
    network = for_inference(network, device)
    # Only the convolutions can be a graph: the data steps between them read results back.
    for name, part in list(network.named_children()):
        if isinstance(part, UNet | Levels):
            setattr(network, name, graphed(part, device))
    return Trained(weights.card.architecture, network, stored and stored.to(device), sha256)


def stored_prior(name: str) -> Prior | None:
    """The shipped covariance for a kind of object; `general` has none."""
    return (
        None if name == "general" else load_trained(shipped(f"covariance-{name}"), torch.device("cpu")).stored
    )


def run_network(problem: Problem, network: nn.Module) -> Tensor:
    """The images (B, h, w) of a network with fixed rounds. Their gain is free, so the buckets set it."""
    images: Tensor = network(problem)[-1]
    return images * problem.system.gain(problem.prior.analyse(images)).abs()[:, None, None]


def images_and_std(problem: Problem, network: nn.Module) -> Tensor:
    """(B, 2, h, w): a network's images and their errors. If it states none, those of its first image."""
    if isinstance(network, Recurrent):
        return torch.stack(network.solve(problem), 1)
    images = run_network(problem, network)
    return torch.stack([images, gaussian_std(problem, replace(unadapted(problem), images=images))], 1)

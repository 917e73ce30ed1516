"""The table of fringe denoisers, which fills the window's menu, `--method` and the tests."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from labgi.data.errors import LabgiError, translated
from labgi_models.compute import for_inference, graphed, mixed_precision
from labgi_models.fringe.ced import ced
from labgi_models.fringe.fpd_cnn import FpdCnn
from labgi_models.fringe.levels import full_scale
from labgi_models.fringe.scale import at_best_scale
from labgi_models.fringe.tiling import FADE_PX, tiled
from labgi_models.fringe.unet import FringeUNet
from labgi_models.fringe.wff import wff
from labgi_models.weights import load_weights, shipped


@dataclass(frozen=True, slots=True)
class Method:
    summary: str
    run: Callable[..., Tensor]  # a levelled (1, H, W) image, and the network if it has one, to about 0..1
    network: type[nn.Module] | None = None
    architecture: str = ""  # on the model card, and the name of the shipped weights
    squared: bool = False  # whether live ESPI gives it (I₁ − I₂)² instead of |I₁ − I₂|


def _run_unet(image: Tensor, network: nn.Module) -> Tensor:
    def run(small: Tensor) -> Tensor:
        height, width = small.shape[-2:]
        padded = F.pad(small, (0, -width % 4, 0, -height % 4), mode="replicate")
        return tiled(lambda tile: network(tile[None])[0], padded, 1024, 192)[:, :height, :width]

    return at_best_scale(run, image)


def _run_fpd_cnn(image: Tensor, network: nn.Module) -> Tensor:
    reach_px = next(part.reach_px for part in network.modules() if isinstance(part, FpdCnn))
    with mixed_precision(image.device):
        return tiled(lambda tile: network(tile[None])[0], image, 512, reach_px + FADE_PX // 2)


METHODS = {
    "unet": Method("A small network, trained for real speckle", _run_unet, FringeUNet, "fringe-unet"),
    "fpd-cnn": Method(
        "The paper's network, trained on its noise model", _run_fpd_cnn, FpdCnn, "fpd-cnn", True
    ),
    "wff": Method("Windowed Fourier filter", lambda image: full_scale(tiled(wff, image, 1000, 80))),
    "ced": Method("Coherence-enhancing diffusion", lambda image: full_scale(tiled(ced, image, 384, 64))),
}


def find_method(name: str) -> Method:
    if name not in METHODS:
        raise LabgiError(f"There is no fringe method {name!r}. Choose from {', '.join(METHODS)}.")
    return METHODS[name]


@translated()
def method_of(weights: Path) -> str | None:
    """The method that a weights file is for, if it is for fringes."""
    architecture = load_weights(weights).card.architecture
    return next((name for name, method in METHODS.items() if method.architecture == architecture), None)


@translated()
def weights_file(name: str, weights: str | Path | None) -> Path | None:
    """The weights that a method will use: the user's, the shipped ones, or none."""
    method = find_method(name)
    if weights is None:
        return shipped(method.architecture) if method.network else None
    if (fitting := method_of(Path(weights))) != name:
        cure = f"Use the method {fitting}." if fitting else "They are not for fringes."
        raise LabgiError(f"{weights} holds no weights for {name}. {cure}")
    return Path(weights)


@translated()
def network_for(name: str, weights: Path, device: torch.device) -> nn.Module:
    return _built(name, weights, load_weights(weights).sha256, device)


@lru_cache(maxsize=4)
def _built(name: str, path: Path, _sha256: str, device: torch.device) -> nn.Module:
    weights, kind = load_weights(path), METHODS[name].network
    assert kind is not None
    return graphed(for_inference(weights.build(kind, weights.card.settings), device), device)

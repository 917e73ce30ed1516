"""The table of fringe denoisers, which fills the window's menu, `--method` and the tests."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path

import torch
from torch import Tensor, nn

from labgi.data.errors import LabgiError, translated
from labgi_models.compute import for_inference, graphed, mixed_precision
from labgi_models.fringe.ced import ced
from labgi_models.fringe.fpd_cnn import FpdCnn
from labgi_models.fringe.tiling import FADE_PX, tiled
from labgi_models.fringe.unet import FringeUNet
from labgi_models.fringe.wff import wff
from labgi_models.fringe.whole_image import unet_fringes
from labgi_models.weights import load_weights, shipped


@dataclass(frozen=True, slots=True)
class Method:
    """One way to denoise fringes.

    Attributes:
        summary: What the menu says of it.
        run: Takes a levelled (1, H, W) image, and the network if there is one. The first channel of its
            (C, H, W) result is the fringes, in about 0..1.
        network: The class of its network. None is a filter, whose result has the picture's own scale.
        architecture: The name on the model card, and of the shipped weights.
        squared: Whether two frames reach it as (I₂ − I₁)² instead of |I₂ − I₁|.
        gives_confidence: Whether it is the U-Net, which also takes two frames as they are, and whose
            further channels are those of `unet_fringes`.
    """

    summary: str
    run: Callable[..., Tensor]
    network: type[nn.Module] | None = None
    architecture: str = ""
    squared: bool = False
    gives_confidence: bool = False


def _run_fpd_cnn(image: Tensor, network: nn.Module) -> Tensor:
    reach_px = next(part.reach_px for part in network.modules() if isinstance(part, FpdCnn))
    with mixed_precision(image.device):
        return tiled(lambda tile: network(tile[None])[0], image, 512, reach_px + FADE_PX // 2)


METHODS = {
    "unet": Method(
        "A small network, trained for real speckle",
        unet_fringes,
        FringeUNet,
        "fringe-unet",
        gives_confidence=True,
    ),
    "fpd-cnn": Method(
        "The paper's network, trained on its noise model", _run_fpd_cnn, FpdCnn, "fpd-cnn", squared=True
    ),
    "wff": Method("Windowed Fourier filter", partial(tiled, wff, tile_px=1000, margin_px=80)),
    "ced": Method("Coherence-enhancing diffusion", partial(tiled, ced, tile_px=384, margin_px=64)),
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
    # Cards of release 0.1 name two parts that every U-Net has.
    settings = {
        key: value for key, value in weights.card.settings.items() if key not in ("roughness", "context")
    }
    return graphed(for_inference(weights.build(kind, settings), device), device)

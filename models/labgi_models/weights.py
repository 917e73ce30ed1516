"""Trained weights: one safetensors file, with its model card inside. Loading one runs no code."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from labgi_models.atomic import replacing
from labgi_models.errors import ModelError

SHIPPED = Path(__file__).parent / "trained"
FORMAT_VERSION = 1
MAX_BYTES = 500_000_000  # far above any network that labgi trains

Network = TypeVar("Network", bound=nn.Module)


@dataclass(frozen=True, slots=True)
class Card:
    """What a set of weights is, how it was made, and where it fails."""

    recipe: str
    architecture: str
    settings: dict[str, Any]  # what the architecture's constructor takes
    data: str
    limits: str
    seed: int = 0
    steps: int = 0
    minutes: float = 0.0  # on the clock
    cpu_minutes: float = 0.0
    trained_on: str = ""
    started_from: str = ""
    scores: dict[str, float] = field(default_factory=dict)  # on validation data
    format_version: int = FORMAT_VERSION

    def markdown(self) -> str:
        """The card as a page to read."""
        scores = ", ".join(f"{name} {value:.4g}" for name, value in self.scores.items())
        start = f", starting from `{self.started_from}`" if self.started_from else ""
        rows = {
            "Network": f"`{self.architecture}` {json.dumps(self.settings)}",
            "Data": self.data,
            "Recipe": f"`{self.recipe}`, seed {self.seed}, {self.steps} steps{start}",
            "Time": f"{self.minutes:.0f} min ({self.cpu_minutes:.0f} CPU min) on {self.trained_on}",
            "Validation": scores or "none",
            "Limits": self.limits,
        }
        return f"# {self.recipe}\n\n" + "".join(f"- **{name}:** {text}\n" for name, text in rows.items())


@dataclass(frozen=True, slots=True)
class Weights:
    """The contents of a weights file."""

    card: Card
    tensors: dict[str, Tensor]
    sha256: str

    def build(self, kind: type[Network], settings: Mapping[str, Any]) -> Network:
        """A network of this kind, with these weights."""
        try:
            with torch.random.fork_rng(devices=[]):  # its first values must not use up the caller's seed
                network = kind(**settings)
        except (TypeError, IndexError, ValueError, RuntimeError) as error:
            raise ModelError(
                f"The weights of {self.card.recipe!r} have settings that a {kind.__name__} network does not "
                f"take ({error}). Train them again."
            ) from error
        return self.fill(network)

    def fill(self, network: Network) -> Network:
        """Load the tensors into a network, and ready it for inference."""
        try:
            network.load_state_dict(self.tensors)
        except RuntimeError as error:
            raise ModelError(
                f"The weights of {self.card.recipe!r} do not fit a {type(network).__name__} network. "
                "Choose weights that were trained for this method."
            ) from error
        return network.eval().requires_grad_(False)


def shipped(name: str) -> Path:
    """The file of the shipped weights that the recipe `name` made."""
    return SHIPPED / f"{name}.safetensors"


def save_weights(path: Path, network: nn.Module, card: Card) -> None:
    """Write the weights, in float16 where they fit it, and the card as a page beside them."""
    tensors = {
        name: (tensor.half() if tensor.ndim > 1 else tensor).cpu().contiguous()
        for name, tensor in network.state_dict().items()
    }
    with replacing(path) as partial:
        partial.write_bytes(save(tensors, {"labgi": json.dumps(asdict(card))}))
    with replacing(path.with_suffix(".md")) as partial:
        partial.write_text(card.markdown(), encoding="utf-8")


def load_weights(path: Path) -> Weights:
    """Read a weights file. It is cached until the file changes."""
    if not path.is_file():
        raise ModelError(f"There is no weights file {path}.")
    status = path.stat()
    if status.st_size > MAX_BYTES:
        raise ModelError(f"{path} is larger than the limit of {MAX_BYTES // 10**6} MB for weights.")
    return _read(path, status.st_mtime_ns)


@lru_cache(maxsize=32)
def _read(path: Path, _modified: int) -> Weights:
    try:
        with safe_open(path, "pt") as file:
            fields = json.loads(file.metadata()["labgi"])
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        newer = fields["format_version"] > FORMAT_VERSION
        card = None if newer else Card(**fields)
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise ModelError(f"{path} is not a weights file from `labgi train`, or it is damaged.") from error
    if card is None:
        raise ModelError(f"{path} was written by a newer labgi. Upgrade to open it.")
    if not all(torch.isfinite(tensor).all() for tensor in tensors.values()):
        raise ModelError(f"{path} holds NaN weights: its training diverged. Train it again.")
    return Weights(card, tensors, hashlib.sha256(path.read_bytes()).hexdigest())

"""Choosing a method, and running it on a mended frame."""

from importlib import import_module
from pathlib import Path

import torch
from torch import Tensor

from labgi.errors import LabgiError
from labgi.ghost.mending import Mended
from labgi.ghost.methods import METHODS, PRIORS
from labgi.ghost.options import Options
from labgi_models.ghost.correlation import correlate
from labgi_models.ghost.frames import GroupFrame
from labgi_models.ghost.networks import Trained, load_trained, run_network
from labgi_models.weights import shipped

TV_SAMPLING = 0.25  # shots over pixels, from which tv is ahead of the network
CONTEST_SHOTS = 256
HELD_OUT = 24


def choose_method(mended: Mended, options: Options, device: torch.device) -> str:
    """The rule of `auto`, for data that hold an image."""
    if options.prior not in PRIORS:
        return _method_of(load_trained(Path(options.prior), device))
    frame = mended.frame
    if options.prior != "general":
        return "bayes" if len(frame) >= frame.pixels else "unrolled"
    if mended.structured and len(frame) >= frame.pixels:
        return "bayes"
    if len(frame) >= TV_SAMPLING * frame.pixels or min(frame.shape) < 16:
        return "tv"
    contested = not mended.structured and len(frame) >= CONTEST_SHOTS
    return "tv" if contested and _tv_predicts_better(frame, device) else "unrolled"


def _tv_predicts_better(frame: GroupFrame, device: torch.device) -> bool:
    """With little noise and a flat object, tv is exact, which shows in buckets that neither method saw."""
    frame = frame[-4 * CONTEST_SHOTS :]
    seen, unseen = frame[:-HELD_OUT], frame[-HELD_OUT:]
    images = torch.cat([estimate(seen, m, weights_for(m, "general", device)) for m in ("tv", "unrolled")])
    predicted = unseen.gather(lambda patterns: patterns.flatten(1) @ images.flatten(1).T)
    by_tv, by_network = (predicted - unseen.buckets.T).std(0)
    return bool(by_tv < 0.8 * by_network)


def _method_of(trained: Trained) -> str:
    return "bayes" if trained.architecture == "covariance" else trained.architecture


def weights_for(method: str, prior: str | Path, device: torch.device) -> Trained | None:
    """The weights that a method needs under a prior."""
    if not METHODS[method].is_network and (prior == "general" or not METHODS[method].takes_prior):
        return None
    if prior in PRIORS:
        return load_trained(shipped(f"{'covariance' if method == 'bayes' else method}-{prior}"), device)
    trained = load_trained(Path(prior), device)
    if _method_of(trained) != method:
        raise LabgiError(
            f"{prior} holds weights for {_method_of(trained)}, not {method}. Choose that method, or auto."
        )
    return trained


def estimate(frame: GroupFrame, method: str, trained: Trained | None) -> Tensor:
    """The images (B, H, W) that a method makes of a frame."""
    entry = METHODS[method]
    if entry.kind == "correlation":
        return correlate(frame, method)
    if trained and entry.is_network:
        return run_network(frame, trained)
    module, function = entry.solver.split(":")
    solve = getattr(import_module(f"labgi_models.ghost.{module}"), function)
    images: Tensor = solve(frame, trained.stored) if trained else solve(frame)
    return images

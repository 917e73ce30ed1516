"""Choosing a method, and running it on a mended frame."""

from pathlib import Path

import torch
from torch import Tensor

from labgi.data.errors import LabgiError
from labgi.ghost.mending import Mended
from labgi.ghost.methods import METHODS, PRIORS
from labgi.ghost.options import Options
from labgi_models.ghost.bayes import bayes, least_squares
from labgi_models.ghost.correlation import correlate
from labgi_models.ghost.frames import GroupFrame
from labgi_models.ghost.networks import Trained, load_trained, run_network, unrolled_problem
from labgi_models.ghost.tv import total_variation
from labgi_models.weights import shipped

DENSE = 0.4  # shots over pixels, from which tv catches up with the network
NOISY = 0.9  # modes that the data fix over shots, below which noise is the limit
CONTEST_SHOTS = 256
HELD_OUT = 48


def choose_method(mended: Mended, options: Options, device: torch.device) -> str:
    """The rule of `auto`, for data that hold an image."""
    if options.prior not in PRIORS:
        return _method_of(load_trained(Path(options.prior), device))
    frame = mended.frame
    if options.prior != "general":
        return "bayes" if len(frame) >= frame.pixels else "unrolled"
    if mended.structured and len(frame) >= frame.pixels:
        return "bayes"
    dense = len(frame) >= DENSE * frame.pixels
    if min(frame.shape) < 16 or (dense and (mended.structured or len(frame) >= min(4097, frame.pixels))):
        return "tv"
    if mended.structured or len(frame) < CONTEST_SHOTS:
        return "unrolled"
    # With sparse sampling tv wins only where it is nearly exact, as for a flat object without noise.
    if not dense and float(unrolled_problem(frame, None).determined) < NOISY * len(frame):
        return "unrolled"
    return (
        "tv" if _error_ratio(frame[-8 * CONTEST_SHOTS :], device) < (1.2 if dense else 0.75) else "unrolled"
    )


def _error_ratio(frame: GroupFrame, device: torch.device) -> float:
    """The error of tv over that of the network, in predicting buckets that neither saw."""
    seen, unseen = frame[:-HELD_OUT], frame[-HELD_OUT:]
    images = torch.cat([estimate(seen, m, weights_for(m, "general", device)) for m in ("tv", "unrolled")])
    predicted = unseen.gather(lambda patterns: patterns.flatten(1) @ images.flatten(1).T)
    by_tv, by_network = (predicted - unseen.buckets.T).std(0)
    return float(by_tv / by_network)


def _method_of(trained: Trained) -> str:
    return "bayes" if trained.architecture == "covariance" else trained.architecture


def weights_for(method: str, prior: str | Path, device: torch.device) -> Trained | None:
    """The weights that a method needs under a prior."""
    if METHODS[method].kind != "network" and (prior == "general" or not METHODS[method].takes_prior):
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
    if trained and entry.kind == "network":
        return run_network(frame, trained)
    if method == "bayes":
        return bayes(frame, trained.stored if trained else None)
    return total_variation(frame) if method == "tv" else least_squares(frame)

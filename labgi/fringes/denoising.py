"""Noisy fringes to clean ones, and their skeleton."""

from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from labgi.data.errors import translated
from labgi.fringes.arrays import picture
from labgi.fringes.methods import find_method, network_for, weights_file
from labgi_models.compute import find_device
from labgi_models.fringe.levels import levelled
from labgi_models.fringe.thinning import centre_lines
from labgi_models.weights import load_weights


@translated()
def denoise(
    image: ArrayLike, method: str = "unet", weights: str | Path | None = None, device: str = "auto"
) -> NDArray[np.float32]:
    """Clean fringes in 0..1, with the rows and columns of `image`, whatever its size, gain and type.

    `method` is "unet", "fpd-cnn", "wff" or "ced"; `weights` is a file from `labgi train`.
    """
    run, path, where = find_method(method).run, weights_file(method, weights), find_device(device)
    noisy = picture(image)
    if noisy.min() == noisy.max():
        return np.full_like(noisy, 0.5 if noisy.any() else 0.0)
    network = [network_for(method, path, where)] if path else []
    with torch.inference_mode():
        clean = run(levelled(torch.from_numpy(noisy).to(where))[None], *network)
        return clean[0].clamp(0, 1).contiguous().cpu().numpy()


def skeleton(clean: ArrayLike) -> NDArray[np.bool_]:
    """True on the centre lines of the bright fringes in a result of `denoise`."""
    return centre_lines(picture(clean))


def provenance(method: str, weights: str | Path | None = None) -> dict[str, object]:
    """What a saved result records of its method."""
    path = weights_file(method, weights)
    return {"method": method, "weights_sha256": load_weights(path).sha256 if path else None}

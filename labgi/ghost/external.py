"""Running the user's own function or torch module as a method."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from labgi.data.errors import LabgiError
from labgi.ghost.inputs import Inputs
from labgi.ghost.methods import Method
from labgi.ghost.preprocessing import Preprocessed
from labgi_models.compute import CancelledError

MAX_ARRAY_VALUES = 2**29  # of the patterns that a method is given as one array


def _arrays(inputs: Inputs, preprocessed: Preprocessed) -> tuple[Any, NDArray[np.float64]]:
    """The corrected patterns (N, H, W) and buckets (C, N), in the user's own units."""
    shots = preprocessed.shots
    buckets = preprocessed.sign * (shots.buckets.cpu().numpy() * inputs.bucket_unit + inputs.bucket_level)
    if len(shots) * shots.pixels <= MAX_ARRAY_VALUES:
        return shots.gather().cpu().numpy() * np.float32(inputs.pattern_unit), buckets
    if preprocessed.basis is None:
        raise LabgiError(
            "Your own method is given the patterns as one array, and these pass the limit of "
            f"{MAX_ARRAY_VALUES:,} "
            "values. Choose a range of shots, a region or binning."
        )
    return preprocessed.basis, buckets


def run_external(method: Method, inputs: Inputs, preprocessed: Preprocessed) -> NDArray[np.float32]:
    """The images (C, H, W), from one call for each channel.

    A function gets NumPy arrays. A torch module gets tensors of its parameters' type, on their device.
    """
    assert method.load is not None
    patterns, buckets = _arrays(inputs, preprocessed)
    function, shape = method.load(), patterns.shape[1:]
    channels: Any = buckets
    if isinstance(function, torch.nn.Module):
        like = next(function.parameters(), torch.empty(0, dtype=torch.float32))
        patterns, channels = (torch.from_numpy(np.asarray(each)).to(like) for each in (patterns, buckets))
    images = []
    for channel in channels:
        try:
            with torch.enable_grad():  # an untrained network is fitted to the buckets as it runs
                image = function(patterns, channel)
            image = image.detach().float().cpu() if isinstance(image, torch.Tensor) else image
            images.append(np.asarray(image, np.float32))
        except (LabgiError, CancelledError):
            raise
        except Exception as error:
            raise LabgiError(f"The method {method.name} failed: {type(error).__name__}: {error}") from error
        if images[-1].shape[-2:] != shape or images[-1].size != np.prod(shape):
            raise LabgiError(
                f"The method {method.name} returned the shape {images[-1].shape}. It must return one image "
                f"of the patterns' shape, {shape}."
            )
        if not np.isfinite(images[-1]).all():
            raise LabgiError(f"The method {method.name} returned NaN or infinite values.")
    return np.stack([image.reshape(shape) for image in images])

"""The fast transforms of the bases: all the buckets of an image at once, and their adjoint."""

from functools import cache

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from labgi_models.optics.bases import BasisKind, BasisPatterns

WALSH_RADIX = 32  # the Walsh–Hadamard transform is a Kronecker product of matrices this small


def as_tensor(values: ArrayLike) -> Tensor:
    """A float64 copy."""
    return torch.from_numpy(np.array(values, np.float64, order="C"))


def transform(kind: BasisKind, values: Tensor) -> Tensor:
    """The products of each row (..., n) with the basis's n functions of one dimension."""
    if kind == "fourier":
        spectrum: Tensor = torch.fft.fft(values)
        return spectrum
    if kind == "raster":
        return values
    length, done = values.shape[-1], 1
    result = values.reshape(-1, length)
    while done < length:
        radix = min(WALSH_RADIX, length // done)
        matrix = _sylvester(radix).to(values)
        result = result.reshape(-1, radix) @ matrix if done == 1 else matrix @ result.reshape(-1, radix, done)
        done *= radix
    return result.reshape(values.shape)


def forward(basis: BasisPatterns, images: Tensor) -> Tensor:
    """The buckets (..., N) of images (..., H, W)."""
    index, weight = index_and_weight(basis, images)
    buckets = (_transform_2d(basis.kind, images).index_select(-1, index) * weight).real
    return buckets + basis.offset * images.sum((-2, -1))[..., None] if basis.offset else buckets


def adjoint(basis: BasisPatterns, buckets: Tensor) -> Tensor:
    """The images (..., H, W) that sum each pattern times its bucket (..., N)."""
    index, weight = index_and_weight(basis, buckets)
    table = weight.new_zeros(*buckets.shape[:-1], basis.shape[1] * basis.shape[2])
    table.index_add_(-1, index, buckets * weight)
    # Each transform's matrix is symmetric, so it is its own transpose.
    images = _transform_2d(basis.kind, table.unflatten(-1, basis.image_shape)).real
    images = images + basis.offset * buckets.sum(-1, keepdim=True)
    return images.reshape(*buckets.shape[:-1], *basis.image_shape)


def index_and_weight(basis: BasisPatterns, like: Tensor) -> tuple[Tensor, Tensor]:
    """Those of the basis, on the device and in the precision of `like`."""
    dtype = like.dtype.to_complex() if basis.kind == "fourier" else like.dtype
    return torch.as_tensor(basis.index).to(like.device), torch.as_tensor(basis.weight).to(like.device, dtype)


def _transform_2d(kind: BasisKind, images: Tensor) -> Tensor:
    """(..., H, W) to (..., HW). Sylvester's matrix in two dimensions is just the larger one."""
    if kind == "fourier":
        spectrum: Tensor = torch.fft.fft2(images)
        return spectrum.flatten(-2)
    return transform(kind, images.flatten(-2))


@cache
def _sylvester(size: int) -> Tensor:
    step = torch.tensor([[1, 1], [1, -1]])
    return step if size == 2 else torch.kron(step, _sylvester(size // 2))

"""Recognising Hadamard, Fourier and raster patterns in a plain stack of pictures."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from labgi_models.compute import stop_if_cancelled
from labgi_models.optics.bases import BasisKind, BasisPatterns, Index, waves

SAMPLE_SHOTS = 6  # that are tried first, so that any other patterns cost almost nothing
PROBES = 3  # random images, on which every pattern must give what its description gives
BLOCK_BYTES = 1 << 23
# The error allowed in a pattern, over its contrast. Fringes may have been rounded to 8 bits.
TOLERANCE: dict[BasisKind, float] = {"hadamard": 1e-4, "raster": 1e-4, "fourier": 0.012}

Reader = Callable[[NDArray[Any], float], tuple[Index, NDArray[Any]]]


def recognise_basis(stack: Any) -> BasisPatterns | None:
    """The basis that an array or a lazy stack (N, H, W) holds, in any order and at any two levels.

    A few pixels name each pattern. Random projections of all its pixels then confirm it.
    """
    count, height, width = stack.shape
    if min(height, width) < 2:
        return None
    rows = np.unique(np.linspace(0, count - 1, SAMPLE_SHOTS).astype(int))
    sample = np.asarray(stack[rows], np.float64)
    low, high = float(sample.min()), float(sample.max())
    if not 0 < high - low < math.inf:
        return None
    middle = float(
        np.median(sample.mean((1, 2)))
    )  # that of fringes, which the fully lit pattern does not have
    candidates: list[tuple[BasisKind, Reader, float]] = []
    if ((sample == high).sum((1, 2)) == 1).all() and (sample > low).sum() == len(rows):
        candidates.append(("raster", _read_raster, low))
    first_rows = sample[:, 0]
    spectra = np.square(np.abs(np.fft.rfft(first_rows - middle)))
    if (height * width).bit_count() == 1 and np.isin(first_rows, (low, high)).all():
        candidates.append(("hadamard", _read_hadamard, (low + high) / 2))
    if (spectra.sum(1) - spectra.max(1) <= (TOLERANCE["fourier"] * (high - low) * width) ** 2).all():
        candidates.append(("fourier", _read_fourier, middle))
    for kind, read, offset in candidates:
        if _confirmed(sample, kind, read, offset, high - low):
            return _confirmed(stack, kind, read, offset, high - low)
    return None


def _confirmed(stack: Any, kind: BasisKind, read: Reader, offset: float, span: float) -> BasisPatterns | None:
    count, height, width = stack.shape
    probe = np.random.default_rng(0).uniform(-1, 1, (PROBES, height * width))
    probe -= probe.mean(1, keepdims=True)
    size = max(1, BLOCK_BYTES // (height * width * 4))
    floats, against = np.empty((min(size, count), height, width), np.float32), torch.tensor(probe.T).float()
    parts = []
    for start in range(0, count, size):
        stop_if_cancelled()
        block = np.asarray(stack[start : start + size])
        np.subtract(block, np.float32(offset), out=floats[: len(block)], casting="unsafe")
        projected = torch.from_numpy(floats[: len(block)]).flatten(1) @ against
        if not projected.isfinite().all():
            return None
        parts.append((*read(block, offset), projected.numpy()))
    index, weight, measured = (np.concatenate(each) for each in zip(*parts, strict=True))
    basis = BasisPatterns(kind, (height, width), index, weight)
    error = np.abs(basis.forward(probe.reshape(-1, height, width)) - measured)
    contrast = span * (1 if kind == "raster" else math.sqrt(height * width) / 2)
    return replace(basis, offset=offset) if error.max() <= TOLERANCE[kind] * contrast else None


def _read_raster(block: NDArray[Any], offset: float) -> tuple[Index, NDArray[Any]]:
    flat = block.reshape(len(block), -1)
    index = flat.argmax(1)
    return index, flat[np.arange(len(flat)), index].astype(np.float64) - offset


def _read_hadamard(block: NDArray[Any], offset: float) -> tuple[Index, NDArray[Any]]:
    """Pixel 2ᵇ of a row of Sylvester's matrix differs from pixel 0 where the row's number has bit b."""
    _, height, width = block.shape
    bits = 1 << np.arange((height * width).bit_length() - 1)
    corner = block[:, 0, 0]
    return (block[:, bits // width, bits % width] != corner[:, None]) @ bits, corner.astype(
        np.float64
    ) - offset


def _read_fourier(block: NDArray[Any], offset: float) -> tuple[Index, NDArray[Any]]:
    """Two rows give the frequency across, and two columns its size down. A fit gives its sign and phase."""
    _, height, width = block.shape
    rows = np.subtract(block[:, :2], offset, dtype=np.float64)
    columns = np.subtract(block[:, :, :2], offset, dtype=np.float64).swapaxes(1, 2)
    v, size = (np.square(np.abs(np.fft.rfft(lines))).sum(1).argmax(1) for lines in (rows, columns))
    values = np.concatenate([rows.reshape(len(block), -1), columns.reshape(len(block), -1)], 1)
    along_rows, fits = waves(v, width), []
    for u in (size, -size % height):
        along_columns = waves(u, height)
        parts = [
            along_rows,
            along_rows * along_columns[:, 1:2],
            along_columns,
            along_columns * along_rows[:, 1:2],
        ]
        wave = np.concatenate(parts, 1)
        # Least squares for Re(w·wave). A wave that is its own negative is real, and so is its weight.
        product, squares, length = (values * wave.conj()).sum(1), (wave * wave).sum(1), wave.shape[1]
        spare = length**2 - np.abs(squares) ** 2
        complex_weight = 2 * (length * product - squares.conj() * product.conj()) / np.maximum(spare, 1e-6)
        weight = np.where(spare > 1e-6, complex_weight, product.real / length)
        fits.append((u * width + v, weight, (weight * product.conj()).real))
    second = fits[1][2] > fits[0][2]
    return np.where(second, fits[1][0], fits[0][0]), np.where(second, fits[1][1], fits[0][1])

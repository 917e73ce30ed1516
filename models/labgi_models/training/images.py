"""Training images: MNIST-style idx files, or a folder of pictures."""

import gzip
import os
import struct
import zlib
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from skimage import io
from torch import Tensor
from torch.nn import functional

from labgi_models.errors import ModelError

MAX_BYTES = 2_000_000_000
PICTURE_SUFFIXES = (".png", ".tif", ".tiff", ".bmp", ".jpg", ".jpeg")
PICTURE_SIDE = 96
_SETS = {  # the environment variable that names the folder, and where it is otherwise
    "digits": ("LABGI_MNIST", "../shared/data/mnist"),
    "fashion": ("LABGI_FASHION_MNIST", "/usr/share/datasets/fashion-mnist"),
}


def data_set(name: str, part: str = "train") -> Tensor:
    """The `train` or `t10k` images of `digits` or `fashion`, as uint8 (N, 28, 28)."""
    variable, usual = _SETS[name]
    path = Path(os.environ.get(variable, usual)) / f"{part}-images-idx3-ubyte.gz"
    if not path.is_file():
        raise ModelError(f"{path} is missing. Set {variable} to the folder that holds {path.name}.")
    return read_images(path)


@lru_cache(maxsize=4)
def read_images(path: Path) -> Tensor:
    """The images of an idx file or a folder, as uint8 (N, H, W)."""
    return _read_folder(path) if path.is_dir() else _read_idx(path)


def resized(images: Tensor, side: int) -> Tensor:
    """uint8 images as floats from 0 to 1, resampled bilinearly."""
    stack, shrinking = images[:, None].float() / 255, side < max(images.shape[1:])
    return functional.interpolate(stack, (side, side), mode="bilinear", antialias=shrinking)[:, 0]


def _read_idx(path: Path) -> Tensor:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            magic, count, height, width = struct.unpack(">4I", file.read(16))
            if magic != 0x803 or not 0 < count * height * width <= MAX_BYTES:
                raise ModelError(f"{path} is not an idx file of 8-bit images of at most 2 GB.")
            pixels = bytearray(file.read(count * height * width))
    except (struct.error, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ModelError(f"{path} is not an idx file, or it is cut short.") from error
    if len(pixels) < count * height * width:
        raise ModelError(f"{path} is cut short: it declares {count} images.")
    return torch.frombuffer(pixels, dtype=torch.uint8).view(count, height, width)


def _read_folder(folder: Path) -> Tensor:
    paths = [p for p in sorted(folder.iterdir()) if p.suffix.lower() in PICTURE_SUFFIXES and p.name[0] != "."]
    if not paths:
        raise ModelError(f"{folder} holds no picture ({', '.join(PICTURE_SUFFIXES)}).")
    return torch.cat([_read_picture(path) for path in paths])


def _read_picture(path: Path) -> Tensor:
    try:
        picture = np.atleast_3d(io.imread(path)).astype(np.float32)
    except (OSError, ValueError, SyntaxError) as error:
        raise ModelError(f"{path} is not a picture, or it is damaged.") from error
    if picture.ndim != 3 or picture.shape[2] > 4 or not np.isfinite(picture).all():
        raise ModelError(f"{path} is not one grey or colour picture with finite values.")
    grey = torch.from_numpy(picture[..., : 3 if picture.shape[2] >= 3 else 1].mean(2)).clamp_min(0)
    return (resized(grey[None] * (255 / grey.max().clamp_min(1e-30)), PICTURE_SIDE) * 255).round().byte()

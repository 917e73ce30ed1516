"""The U-Net that the ghost networks share. It works on cells of 4×4 pixels, which makes it cheap."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

CELL = 4


class Block(nn.Module):
    """Two convolutions beside a shortcut."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(width, width, 3, padding=1)
        self.second = nn.Conv2d(width, width, 3, padding=1, bias=False)

    def forward(self, cells: Tensor) -> Tensor:
        changed: Tensor = self.second(self.first(cells).relu_())
        return changed.add_(cells)


class Levels(nn.Module):
    """A block at this scale, after the coarser levels have been added through a skip connection."""

    def __init__(self, widths: Sequence[int], blocks: int = 1) -> None:
        super().__init__()
        width, *coarser = widths
        self.before = nn.Sequential(*(Block(width) for _ in range(blocks - 1)))
        self.coarser = nn.Sequential()
        if coarser:
            down, up = nn.Conv2d(width, coarser[0], 2, 2), nn.ConvTranspose2d(coarser[0], width, 2, 2)
            self.coarser.extend([down, Levels(coarser, blocks), up])
        self.after = Block(width)

    def forward(self, cells: Tensor) -> Tensor:
        cells = self.before(cells)
        result: Tensor = self.after(cells + self.coarser(cells) if self.coarser else cells)
        return result


def padded(images: Tensor, levels: int, cell: int = CELL) -> Tensor:
    """Images (B, C, H, W), extended to a size that every level can halve, channels last."""
    unit = cell << (levels - 1)
    rows, columns = (-size % unit for size in images.shape[-2:])
    if rows or columns:
        images = functional.pad(images, (0, columns, 0, rows), mode="replicate")
    return images.contiguous(memory_format=torch.channels_last)


def to_pixels(width: int, channels: int) -> nn.Sequential:
    """From cells back to pixels. It starts at zero, so an untrained network passes its input on."""
    convolution = nn.Conv2d(width, channels * CELL**2, 3, padding=1, bias=False)
    nn.init.zeros_(convolution.weight)
    return nn.Sequential(convolution, nn.PixelShuffle(CELL))


class UNet(nn.Module):
    """Images (B, C, H, W) to images (B, H, W), ending in a 1×1 convolution."""

    def __init__(self, channels: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.depth = len(widths)
        stem = nn.Conv2d(channels, widths[0], 2 * CELL, CELL, CELL // 2)
        self.layers = nn.Sequential(stem, Levels(widths, 2), to_pixels(widths[0], 2), nn.Conv2d(2, 1, 1))
        nn.init.zeros_(self.get_parameter("layers.3.bias"))  # a negative start would never pass the ReLU

    def forward(self, images: Tensor) -> Tensor:
        height, width = images.shape[-2:]
        result: Tensor = self.layers(padded(images, self.depth))
        return result[:, 0, :height, :width].float()


def root_mean_square(images: Tensor) -> Tensor:
    """Of each image, shaped to divide it."""
    return (images.square().mean((-2, -1), keepdim=True) + 1e-30).sqrt()

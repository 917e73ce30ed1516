"""The default fringe denoiser: a small U-Net that does its work at a quarter of the resolution and below."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class _Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(width, width, 3, padding=1)
        self.second = nn.Conv2d(width, width, 3, padding=1)
        nn.init.zeros_(self.second.weight)

    def forward(self, features: Tensor) -> Tensor:
        change: Tensor = self.second(F.silu(self.first(features)))
        return features + change


class FringeUNet(nn.Module):
    """(N, 1, H, W) images of level 1 to fringes in about 0..1. H and W are multiples of 4."""

    def __init__(
        self, widths: tuple[int, ...] = (48, 80, 96, 96), blocks: tuple[int, ...] = (1, 2, 2, 2)
    ) -> None:
        super().__init__()

        def levels() -> nn.ModuleList:
            return nn.ModuleList(
                nn.Sequential(*(_Block(width) for _ in range(count)))
                for width, count in zip(widths, blocks, strict=True)
            )

        steps = list(pairwise(widths))
        self.stem = nn.Conv2d(3, widths[0], 6, stride=4, padding=1)
        self.encoders, self.decoders = levels(), levels()
        self.downs = nn.ModuleList(nn.Conv2d(fine, coarse, 2, stride=2) for fine, coarse in steps)
        self.ups = nn.ModuleList(nn.Conv2d(coarse, 4 * fine, 1) for fine, coarse in steps)
        self.head = nn.Conv2d(widths[0], 16, 3, padding=1)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)  # type: ignore[arg-type]

    def forward(self, images: Tensor) -> Tensor:
        # Speckle multiplies the signal: the logarithm resolves dark fringes, the value itself bright ones.
        views = [images.clamp(max=6) - 1, 2 * images.sqrt() - 1.8, 0.7 * torch.log(images + 0.02) + 0.4]
        features = self.stem(torch.cat(views, 1).contiguous(memory_format=torch.channels_last))
        skips = []
        for level, encoder in enumerate(self.encoders):
            if level:
                height, width = features.shape[-2:]
                features = self.downs[level - 1](F.pad(features, (0, width % 2, 0, height % 2)))
            features = encoder(features)
            skips.append(features)
        for level in reversed(range(len(skips))):
            if level < len(self.ups):
                height, width = skips[level].shape[-2:]
                features = skips[level] + F.pixel_shuffle(self.ups[level](features), 2)[..., :height, :width]
            features = self.decoders[level](features)
        return 0.5 + 0.25 * F.pixel_shuffle(self.head(features), 4).float()

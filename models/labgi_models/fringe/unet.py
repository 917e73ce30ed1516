"""The default fringe denoiser: a small U-Net that does its work at a quarter of the resolution and below."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

WIDTHS = (48, 80, 96, 96)  # at 1/4, 1/8, 1/16 and 1/32 of the resolution
BLOCKS = (1, 2, 2, 2)  # on the way down, and again on the way up


class _Block(nn.Module):
    """A gated residual block. Products let it smooth along whichever way the fringes run."""

    def __init__(self, width: int) -> None:
        super().__init__()
        hidden = 16 * round(width / 24)
        self.first = nn.Conv2d(width, 2 * hidden, 3, padding=1)
        self.second = nn.Conv2d(hidden, width, 3, padding=1)
        nn.init.zeros_(self.second.weight)

    def forward(self, features: Tensor) -> Tensor:
        value, gate = self.first(features).chunk(2, 1)
        change: Tensor = self.second(value * F.relu6(gate + 1))  # bounded, or odd inputs could blow up
        return features + change


class FringeUNet(nn.Module):
    """(N, 1, H, W) images of level 1 to fringes in about 0..1. H and W are multiples of 4."""

    def __init__(self) -> None:
        super().__init__()

        def levels() -> nn.ModuleList:
            return nn.ModuleList(
                nn.Sequential(*(_Block(width) for _ in range(count)))
                for width, count in zip(WIDTHS, BLOCKS, strict=True)
            )

        steps = list(pairwise(WIDTHS))
        self.stem = nn.Conv2d(3, WIDTHS[0], 6, stride=4, padding=1)
        self.encoders, self.decoders = levels(), levels()
        self.downs = nn.ModuleList(nn.Conv2d(fine, coarse, 2, stride=2) for fine, coarse in steps)
        self.ups = nn.ModuleList(nn.Conv2d(coarse, 4 * fine, 1) for fine, coarse in steps)
        self.head = nn.Conv2d(WIDTHS[0], 16, 3, padding=1)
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

"""The paper's one-to-one networks, which see only the correlation image."""

from collections.abc import Sequence

from torch import Tensor, nn

from labgi_models.compute import mixed_precision
from labgi_models.ghost.unet import UNet, root_mean_square


class ImageUNet(nn.Module):
    """A U-Net from correlation images (B, H, W) to images (1, B, H, W)."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.unet = UNet(1, widths)

    def forward(self, correlation: Tensor) -> Tensor:
        scale = root_mean_square(correlation)
        with mixed_precision(correlation.device):
            image: Tensor = self.unet((correlation / scale)[:, None])
        return ((image + 0.3).relu() * scale)[None]


class DnCNN(nn.Module):
    """Zhang's plain stack of convolutions, on cells of `cell` × `cell` pixels, which estimates the noise."""

    def __init__(self, depth: int, width: int, cell: int) -> None:
        super().__init__()
        layers: list[nn.Module] = [
            nn.PixelUnshuffle(cell),
            nn.Conv2d(cell**2, width, 3, padding=1),
            nn.ReLU(),
        ]
        for _ in range(depth - 2):
            layers += [nn.Conv2d(width, width, 3, padding=1, bias=False), nn.BatchNorm2d(width), nn.ReLU()]
        self.layers = nn.Sequential(*layers, nn.Conv2d(width, cell**2, 3, padding=1), nn.PixelShuffle(cell))

    def forward(self, correlation: Tensor) -> Tensor:
        scale = root_mean_square(correlation)
        with mixed_precision(correlation.device):
            noise: Tensor = self.layers((correlation / scale)[:, None])
        # The object is a small part of a correlation image's power.
        return (0.2 * correlation - noise[:, 0].float() * scale)[None]

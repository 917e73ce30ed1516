"""FPD-CNN, the multi-stage network of the fringe paper (its section 3.1)."""

import torch
from torch import Tensor, nn

from labgi_models.errors import ModelError

PAPER_SLOPES = (0.05, 0.5)


def _stage(depth: int, width: int, slopes: tuple[float, float]) -> nn.Sequential:
    layers: list[nn.Module] = [nn.Conv2d(1, width, 5, padding=2), nn.LeakyReLU(slopes[0], inplace=True)]
    for _ in range(depth - 2):
        convolution = nn.Conv2d(width, width, 5, padding=2, bias=False)
        layers += [convolution, nn.BatchNorm2d(width), nn.LeakyReLU(slopes[1], inplace=True)]
    return nn.Sequential(*layers, nn.Conv2d(width, 1, 5, padding=2))


class FpdCnn(nn.Module):
    """(N, 1, H, W) images of level 1 to fringes in about 0..1.

    Each stage's noise estimate feeds the next, and the last is subtracted from the noisy image z (Eq. 15).
    `brightness` is the level at which z enters that subtraction, the clean image spanning 0..1. The paper's
    is about 0.2. A dimmer z trains far sooner, because the stages need not carry every grain to cancel it.
    """

    def __init__(
        self,
        stages: int = 3,
        depth: int = 8,
        width: int = 64,
        slopes: tuple[float, float] = PAPER_SLOPES,
        brightness: float = 0.2,
    ) -> None:
        super().__init__()
        if not (1 <= stages <= 16 and 2 <= depth <= 32 and 1 <= width <= 128):
            raise ModelError("FPD-CNN takes 1 to 16 stages, of 2 to 32 layers, of up to 128 filters.")
        self.reach_px = 2 * stages * depth
        self.brightness = brightness
        self.stages = nn.ModuleList(_stage(depth, width, slopes) for _ in range(stages))
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight)

    def forward(self, images: Tensor, every_stage: bool = False) -> Tensor:
        """With `every_stage`, channel s of the result is the image as stage s would leave it."""
        noise = [images.contiguous(memory_format=torch.channels_last)]
        for stage in self.stages:
            noise.append(stage(noise[-1]))
        # The stages give v centred and of unit size, a fixed scale that their filters could equally absorb.
        estimate = 0.25 * torch.cat(noise[1 if every_stage else -1 :], 1).float() - 0.5
        return self.brightness * images - estimate

"""Rounds of a Gaussian data step, each followed by a small U-Net.

The patterns enter only through the data step, so one set of weights serves any patterns and any count.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from labgi_models.compute import mixed_precision, stop_if_cancelled
from labgi_models.ghost.bayes import Problem
from labgi_models.ghost.unet import CELL, Levels, padded, root_mean_square, to_pixels

# The edges of what training showed: shots a pixel, noise variance over signal variance, and fewest shots.
TRAINED_SAMPLING, TRAINED_NOISE_RATIO, TRAINED_SHOTS = 0.625, 0.16, 32


def shifted_to_nonnegative(images: Tensor) -> Tensor:
    """Raise images whose mean the patterns could not see, since transmission is not negative."""
    mean, spread = images.mean((1, 2), keepdim=True), images.std((1, 2), keepdim=True, correction=0)
    return torch.where(mean < 0.05 * spread, images - images.amin((1, 2), keepdim=True), images)


class Unrolled(nn.Module):
    """The rounds share one U-Net, and pass its cells on as a memory."""

    def __init__(self, rounds: int, widths: Sequence[int], side: int = 0) -> None:
        """`side` is that of a stored prior's grid, on which the network may learn where things lie."""
        super().__init__()
        self.depth, width = len(widths), widths[0]
        self.stems = nn.ModuleList(nn.Conv2d(3, width, CELL, CELL) for _ in range(rounds))
        self.conditions = nn.Sequential(nn.Linear(4, 32), nn.SiLU(), nn.Linear(32, 2 * width))
        self.body = Levels(widths)
        self.heads = nn.ModuleList(to_pixels(width, 2) for _ in range(rounds))
        self.places = nn.Parameter(torch.zeros(width, max(1, side // CELL), max(1, side // CELL)))

    def forward(self, problem: Problem) -> Tensor:
        """The images after every round, (rounds, B, H, W), in the data's units."""
        prior, (height, width) = problem.prior, problem.prior.shape
        first = shifted_to_nonnegative(problem.mean)
        scale = root_mean_square(first)
        # Many noisy shots say what fewer quiet ones do, so describe the run as one that training knew.
        count, modes = problem.system.count, len(prior.variances)
        ratio = float(problem.noise_ratio.log().mean().exp())
        merged = max(
            1, count / (TRAINED_SAMPLING * modes), min(ratio / TRAINED_NOISE_RATIO, count / TRAINED_SHOTS)
        )
        # What the network leaves wrong is whiter than an image, so the later steps use a flatter spectrum.
        flatter = prior.variances.sqrt()
        noise, signal = problem.noise(flatter), float(problem.system.power @ flatter)
        step = problem.system.step(flatter, min(30 * noise, 0.1 * signal * merged + noise))
        known = [
            (problem.noise_ratio / merged).log() / 4 + 1.5,
            (problem.degrees_of_freedom / modes).clamp_max(TRAINED_SAMPLING).log() / 2 + 1.5,
            torch.full_like(problem.noise_ratio, count / merged / modes).log() / 2 + 1.5,
        ]
        image, change, cells = torch.zeros_like(first), first / scale, self.places[None]
        images = []
        for number, (stem, head) in enumerate(zip(self.stems, self.heads, strict=True)):
            stop_if_cancelled()
            if number:
                change = prior.synthesise(step(prior.analyse(image * scale))) / scale
            # In units of the step's size, small errors are as visible as large ones.
            size = root_mean_square(change.detach()) + 1e-4
            facts = torch.stack([*known, size.flatten().log() / 2 + 1], 1).float()
            gain, bias = self.conditions(facts)[..., None, None].chunk(2, 1)
            inputs = torch.stack([image, change / size, torch.tanh((image + change) / (4 * size))], -1)
            with mixed_precision(image.device):
                news = stem(padded(inputs.permute(0, 3, 1, 2), self.depth))
                news = torch.addcmul(bias.to(news.dtype), news, (1 + gain).to(news.dtype))
                cells = self.body(news.add(cells.to(news.dtype), alpha=0.6))
                trust, detail = head(cells)[..., :height, :width].float().unbind(1)
            image = (image + change * (1 + trust) + size * detail).relu()
            images.append(image)
        return torch.stack(images) * scale

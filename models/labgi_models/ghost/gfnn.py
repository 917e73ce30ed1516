"""The group frame neural network (arXiv 2209.00196): a U-Net whose input channels are the images SᵢIᵢ."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from labgi_models.compute import mixed_precision
from labgi_models.ghost.basis_system import BasisSystem
from labgi_models.ghost.bayes import Problem
from labgi_models.ghost.systems import DualSystem
from labgi_models.ghost.unet import UNet, root_mean_square
from labgi_models.ghost.unrolled import shifted_to_nonnegative

MIXED_CHANNELS = 4


class GFNN(nn.Module):
    """Shot i feeds channel i mod `shots`, so any count folds onto the network and no shot is lost.

    With `whiten`, the buckets are decorrelated and the patterns smoothed by the prior before they are
    multiplied. Without it, both are only centred, as in the paper.
    """

    def __init__(self, shots: int, widths: Sequence[int], whiten: bool = True) -> None:
        super().__init__()
        self.whiten = whiten
        self.mix = nn.Parameter(torch.ones(MIXED_CHANNELS, shots))
        self.unet = UNet(MIXED_CHANNELS, widths)

    def first_layer(self, problem: Problem) -> Tensor:
        """The 1×1 convolution over the channels SᵢIᵢ, (B, C, H, W), without ever forming the products."""
        system, prior = problem.system, problem.prior
        assert isinstance(system, DualSystem | BasisSystem)
        signal, smoothing = system.buckets, torch.ones_like(prior.variances)
        if self.whiten:
            smoothing = prior.variances
            signal = system.shot_weights(smoothing, problem.noise(smoothing))
        channel = torch.arange(system.count, device=signal.device) % self.mix.shape[1]
        weights = (signal[:, None] * self.mix[:, channel]).flatten(0, 1)
        return prior.synthesise(system.adjoint(weights) * smoothing).view(len(signal), -1, *prior.shape)

    def forward(self, problem: Problem) -> Tensor:
        """The images (1, B, H, W)."""
        mixed = self.first_layer(problem)
        mixed = shifted_to_nonnegative(mixed.flatten(0, 1)).view_as(mixed) if self.whiten else mixed
        scale = root_mean_square(mixed.mean(1))
        mixed = mixed / scale[:, None]
        with mixed_precision(mixed.device):
            image: Tensor = self.unet(mixed)
        return ((image + (mixed.mean(1) if self.whiten else 0.3)).relu() * scale)[None]

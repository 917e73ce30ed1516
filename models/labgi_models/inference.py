"""Making a trained network quick to run."""

from itertools import pairwise
from typing import TypeVar

import torch
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval

from labgi_models.cuda import Replayed

Network = TypeVar("Network", bound=nn.Module)


def placed(network: Network, device: torch.device) -> Network:
    """On the device, with its filters channels-last."""
    return network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload, no-any-return]


def for_inference(network: Network, device: torch.device) -> Network:
    """With each batch normalisation folded into the convolution before it. It can no longer be trained."""
    for layers in [module for module in network.modules() if isinstance(module, nn.Sequential)]:
        for index, (first, second) in enumerate(pairwise(list(layers))):
            if isinstance(first, nn.Conv2d) and isinstance(second, nn.BatchNorm2d):
                layers[index], layers[index + 1] = fuse_conv_bn_eval(first, second), nn.Identity()
    return placed(network.requires_grad_(False), device)


def replayed(network: nn.Module, device: torch.device) -> nn.Module:
    """A network of one tensor, which on a GPU becomes a CUDA graph when a shape repeats."""
    return Replayed(network) if device.type == "cuda" else network

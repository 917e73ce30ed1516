"""The default fringe denoiser: a small U-Net that does its work at a quarter of the resolution and below."""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from labgi_models.errors import ModelError
from labgi_models.fringe.features import (
    FRAME_FEATURES,
    PICTURE_FEATURES,
    frame_features,
    local_contrast,
    picture_features,
    to_pixels,
)
from labgi_models.fringe.smoothing import binomial_blur

BLOCKS = (1, 2, 2, 2)  # at 1/4, 1/8, 1/16 and 1/32 of the resolution, on the way down and again on the way up
REACHES_PX = (24.0, 48.0, 96.0, 160.0)  # standard deviations of the context's windows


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


class _Context(nn.Module):
    """Wide averages, weighted by a learnt confidence.

    They carry the levels of bright and dark from where the fringes are plain to where they are broad.
    """

    def __init__(self, width: int, cell_px: int) -> None:
        super().__init__()
        self.cell_px = cell_px
        self.gather = nn.Conv2d(width, len(REACHES_PX) * 4 * 5, 1)  # 4 confidences with 4 values each
        self.apply_to = nn.Conv2d(len(REACHES_PX) * 4 * 4, 2 * width, 1)
        nn.init.zeros_(self.apply_to.weight)

    def forward(self, features: Tensor) -> Tensor:
        gathered = self.gather(features).float().unflatten(1, (len(REACHES_PX), 4, 5))
        confidence = torch.exp(4 * torch.tanh(gathered[:, :, :, 4:] / 2))
        weighted = torch.cat([gathered[:, :, :, :4] * confidence, confidence], 3)
        with torch.autocast("cuda" if features.is_cuda else "cpu", enabled=False):
            down, across = (self._windows(length, weighted) for length in features.shape[-2:])
            sums = torch.einsum("rih,nrcvhw,rjw->nrcvij", down, weighted, across)
        means = (sums[:, :, :, :4] / sums[:, :, :, 4:]).flatten(1, 3)
        gain, offset = self.apply_to(means.contiguous(memory_format=torch.channels_last)).chunk(2, 1)
        changed: Tensor = features * (1 + gain.tanh()) + offset
        return changed

    def _windows(self, cells: int, like: Tensor) -> Tensor:
        places = torch.arange(cells, dtype=like.dtype, device=like.device) * self.cell_px
        spread = torch.stack([(places[:, None] - places) / reach for reach in REACHES_PX])
        return torch.exp(-spread.square().clamp(max=60) / 2)  # the clamp keeps slow subnormal numbers out


class FringeUNet(nn.Module):
    """Fringes, and the error that is expected of each of their pixels.

    Args:
        widths: The number of channels at each of the four resolutions.
    """

    def __init__(self, widths: Sequence[int] = (32, 80, 96, 96)) -> None:
        super().__init__()
        if len(widths) != len(BLOCKS) or not all(16 <= width <= 512 for width in widths):
            raise ModelError(f"The U-Net takes {len(BLOCKS)} widths, each from 16 to 512.")

        def levels(context_from: int) -> nn.ModuleList:
            return nn.ModuleList(
                nn.Sequential(
                    *([_Context(width, 4 << level)] if level >= context_from else []),
                    *(_Block(width) for _ in range(count)),
                )
                for level, (width, count) in enumerate(zip(widths, BLOCKS, strict=True))
            )

        steps = list(pairwise(widths))
        self.stem = nn.Conv2d(PICTURE_FEATURES, widths[0], 6, stride=4, padding=1)
        self.frame_stem = nn.Conv2d(FRAME_FEATURES, widths[0], 6, stride=4, padding=1)
        self.encoders, self.decoders = levels(context_from=3), levels(context_from=2)
        self.downs = nn.ModuleList(nn.Conv2d(fine, coarse, 2, stride=2) for fine, coarse in steps)
        self.ups = nn.ModuleList(nn.Conv2d(coarse, 4 * fine, 1) for fine, coarse in steps)
        self.last = _Block(widths[0])
        self.head = nn.Conv2d(widths[0], 16, 3, padding=1)
        self.gauges = nn.Conv2d(widths[0], 3, 3, padding=1)  # the error, and two gains of the input's detail
        for layer in (self.frame_stem, self.last.second, self.head, self.gauges):
            for parameter in layer.parameters():
                nn.init.zeros_(parameter)
        self.register_load_state_dict_pre_hook(_complete_release_0_1)  # type: ignore[no-untyped-call]

    def forward(self, images: Tensor, paired: int | None = None) -> Tensor:
        """Denoise a batch.

        Args:
            images: (N, 1, H, W) from `levelled`, or (N, 2, H, W) from `levelled_frames`. H and W are
                multiples of 4.
            paired: How many of the first images have a second channel, if not all do.

        Returns:
            (N, 2, H, W): the fringes in about 0..1, and the logarithm of their expected squared error.
        """
        pictures = images[:, :1].abs()
        detail = local_contrast(pictures)
        features = self.stem(_channels_last([*picture_features(pictures), detail]))
        if images.shape[1] == 2:
            more = self.frame_stem(_channels_last(frame_features(images[:paired])))
            features = torch.cat([features[: len(more)] + more, features[len(more) :]])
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
        features = self.last(features)
        gauges = self.gauges(features).float().contiguous()
        # Fringes of 3 px do not fit through cells of 4 px. Where the picture is clean they go round them.
        sharp, soft = to_pixels(0.5 * torch.sigmoid(2 * gauges[:, 1:] - 5)).chunk(2, 1)
        fringes = 0.5 + 0.25 * F.pixel_shuffle(self.head(features), 4).float()
        fringes = fringes + sharp * detail + soft * binomial_blur(detail)
        return torch.cat([fringes, to_pixels(2 * gauges[:, :1] - 5)], 1)


def _complete_release_0_1(network: FringeUNet, tensors: dict[str, Tensor], *_: object) -> None:
    """Add the layers that weights of release 0.1 lack, set so that they give the same fringes as then."""
    stem = tensors.get("stem.weight")
    if stem is None or stem.shape[1] != PICTURE_FEATURES - 1:
        return
    tensors["stem.weight"] = F.pad(stem, (0, 0, 0, 0, 0, 1))
    for name, fresh in network.state_dict().items():
        if name.startswith(("frame_stem.", "last.", "gauges.")):
            tensors[name] = fresh.clone()  # each is zero, or feeds a layer that is
    tensors["gauges.bias"][1:] = -2  # no detail goes round the cells


def _channels_last(features: list[Tensor]) -> Tensor:
    return torch.stack([feature[:, 0] for feature in features], -1).permute(0, 3, 1, 2)

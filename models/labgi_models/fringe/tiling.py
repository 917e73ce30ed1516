"""Running an image filter tile by tile, so that memory does not grow with the image."""

from collections.abc import Callable, Iterator
from itertools import product

import torch
from torch import Tensor

FADE_PX = 32  # neighbouring tiles are cross-faded over this width


def _spans(length: int, tile_px: int, margin_px: int) -> Iterator[tuple[slice, Tensor]]:
    """Each tile's pixels on one axis, and weights that sum to 1 over the tiles."""
    if length <= tile_px + 2 * margin_px:
        yield slice(0, length), torch.ones(length)
        return
    starts = range(0, length - margin_px, tile_px)
    for start in starts:
        stop = length if start == starts[-1] else start + tile_px
        span = slice(max(0, start - margin_px), min(length, stop + margin_px))
        centres = torch.arange(span.start, span.stop) + 0.5
        weights = torch.ones(len(centres))
        if start:
            weights *= ((centres - start) / FADE_PX + 0.5).clamp(0, 1)
        if stop < length:
            weights *= ((stop - centres) / FADE_PX + 0.5).clamp(0, 1)
        yield span, weights


def tiled(function: Callable[[Tensor], Tensor], images: Tensor, tile_px: int, margin_px: int) -> Tensor:
    """`function` of (..., H, W) images, given `margin_px` of context around each tile."""
    rows, columns = (list(_spans(length, tile_px, margin_px)) for length in images.shape[-2:])
    if len(rows) == len(columns) == 1:
        return function(images)
    result = torch.zeros_like(images)
    for (down, row_weights), (across, column_weights) in product(rows, columns):
        weights = (row_weights[:, None] * column_weights).to(images.device)
        result[..., down, across] += function(images[..., down, across]) * weights
    return result

"""Running an image filter tile by tile, so that memory does not grow with the image."""

from collections.abc import Callable, Iterator
from itertools import product

import torch
from torch import Tensor

from labgi_models.compute import stop_if_cancelled

FADE_PX = 32  # neighbouring tiles are cross-faded over this width


def _spans(length: int, tile_px: int, margin_px: int) -> Iterator[tuple[slice, Tensor]]:
    """Each tile's pixels on one axis, and weights that sum to 1 over the tiles."""
    if length <= tile_px + 2 * margin_px:
        yield slice(0, length), torch.ones(length, dtype=torch.float32)
        return
    starts = range(0, length - margin_px, tile_px)
    for start in starts:
        stop = length if start == starts[-1] else start + tile_px
        span = slice(max(0, start - margin_px), min(length, stop + margin_px))
        centres = torch.arange(span.start, span.stop, dtype=torch.float32) + 0.5
        weights = torch.ones_like(centres)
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
    result = None
    for (down, row_weights), (across, column_weights) in product(rows, columns):
        stop_if_cancelled()
        tile = function(images[..., down, across])
        if result is None:
            result = tile.new_zeros(*tile.shape[:-2], *images.shape[-2:])
        result[..., down, across] += tile * (row_weights[:, None] * column_weights).to(images.device)
    assert result is not None
    return result

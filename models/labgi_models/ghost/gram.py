"""The product of a matrix with its own transpose, which takes most of the solvers' time."""

import torch
from torch import Tensor
from torch.nn import functional

# oneDNN keeps 0.7 MB for every shape that it meets, so the factors are cut and padded to these few.
ROWS, ROW_STEP = 256, 64
WIDTHS = (64, 128, 256, 384, 512, 768, 1024)


def outer(rows: Tensor) -> Tensor:
    """rows @ rows.T, from the blocks on one side of the diagonal.

    On AMD processors, torch's oneDNN multiplies twice as fast as its default, MKL.
    """
    count = len(rows)
    suits = rows.device.type == "cpu" and rows.dtype == torch.float32 and torch.backends.mkldnn.is_available()
    if not suits or count < ROWS // 2 or rows.shape[1] < ROWS:
        return rows @ rows.T
    sums: dict[tuple[int, int], Tensor] = {}
    for part in rows.split(WIDTHS[-1], 1):
        width = next(each for each in WIDTHS if each >= part.shape[1])
        padded = functional.pad(part, (0, width - part.shape[1], 0, -count % ROW_STEP))
        blocks = padded.contiguous().split(ROWS)
        for down, left in enumerate(blocks):
            for across, right in enumerate(blocks[: down + 1]):
                # The public way, through `to_mkldnn`, copies both factors and loses the gain.
                product = torch.ops.mkldnn._linear_pointwise(left, right, None, "none", [], "")
                sums[down, across] = product.add_(sums[down, across]) if (down, across) in sums else product
    result = rows.new_empty(count, count)
    cells = [strip.split(ROWS, 1) for strip in result.split(ROWS)]
    for (down, across), block in sums.items():
        block = block[: count - down * ROWS, : count - across * ROWS]
        cells[down][across].copy_(block)
        cells[across][down].copy_(block.T)
    return result

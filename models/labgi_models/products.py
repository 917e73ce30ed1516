"""Large matrix products, which take most of the solvers' time."""

import torch
from torch import Tensor

LARGE = 1 << 22  # multiplications, from which a product repays oneDNN's set-up
SMALLEST_BLOCK = 256


def inner(left: Tensor, right: Tensor) -> Tensor:
    """left @ right.T. On AMD processors, torch's oneDNN is twice as fast at it as its default, MKL."""
    suits = left.device.type == "cpu" and left.dtype == torch.float32 and not left.requires_grad
    if (
        suits
        and len(left) > 1
        and left.numel() * len(right) >= LARGE
        and torch.backends.mkldnn.is_available()
    ):
        # The public way, through `to_mkldnn`, copies both factors and loses the gain.
        product: Tensor = torch.ops.mkldnn._linear_pointwise(left, right.contiguous(), None, "none", [], "")
        return product
    return left @ right.T


def outer(rows: Tensor) -> Tensor:
    """rows @ rows.T. It is symmetric, so only the blocks on one side of the diagonal are computed."""
    count = len(rows)
    size = max(SMALLEST_BLOCK, -(-count // 8))
    if count <= size or rows.device.type != "cpu":
        return inner(rows, rows)
    rows, result = rows.contiguous(), rows.new_empty(count, count)
    blocks = [(slice(start, start + size), rows[start : start + size]) for start in range(0, count, size)]
    for number, (down, left) in enumerate(blocks):
        for across, right in blocks[: number + 1]:
            result[down, across] = block = inner(left, right)
            result[across, down] = block.T
    return result

"""From the bytes of a GenTL buffer to pixels.

harvesters leaves row padding in, and fails on Mono10Packed and on Mono10p at some widths, so this reads the
raw buffer.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

# In order of preference. Mono16 comes late, because cameras differ in where they put their bits in it.
BIT_DEPTHS = {
    "Mono12": 12,
    "Mono12p": 12,
    "Mono12Packed": 12,
    "Mono14": 14,
    "Mono10": 10,
    "Mono10p": 10,
    "Mono10Packed": 10,
    "Mono16": 16,
    "Mono8": 8,
}


def unpack(raw: NDArray[np.uint8], pixel_format: str, shape: tuple[int, int], padding: int) -> NDArray[Any]:
    """One frame, where `padding` bytes follow each row. The result may be a view of `raw`."""
    depth = BIT_DEPTHS[pixel_format]
    bits = (
        12 if pixel_format.endswith("Packed") else depth if pixel_format.endswith("p") or depth == 8 else 16
    )
    # Without padding, packed pixels run on from one row into the next.
    rows, columns = shape if padding else (1, shape[0] * shape[1])
    size = -(-columns * bits // 8)
    lines = raw[: rows * (size + padding)].reshape(rows, size + padding)[:, :size]
    if bits == 8:
        return lines.reshape(shape)
    if bits == 16:
        return lines.view("<u2").reshape(shape)
    group = 4 if bits == 10 else 2  # pixels that fill a whole number of bytes
    octets = np.zeros((rows, -(-columns // group), group + 1), np.uint16)
    octets.reshape(rows, -1)[:, :size] = lines
    if pixel_format.endswith("Packed"):  # GigE Vision: the middle byte holds the low bits of both pixels
        low = depth - 8
        pixels = [octets[..., 2 * k] << low | octets[..., 1] >> 4 * k & (1 << low) - 1 for k in range(2)]
    else:  # PFNC: one stream of bits, the lowest first
        pixels = [
            (octets[..., k] | octets[..., k + 1] << 8) >> k * (bits - 8) & (1 << bits) - 1
            for k in range(group)
        ]
    return np.stack(pixels, axis=-1).reshape(rows, -1)[:, :columns].reshape(shape)

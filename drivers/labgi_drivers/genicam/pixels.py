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

# A group of packed bytes, read as one little-endian word, becomes 16-bit pixels by these (shift, mask) terms.
# PFNC's "p" is one stream of bits, lowest first. In GigE's "Packed" the middle byte holds the low bits.
_GROUPS = {
    "Mono12p": (3, ((0, 0xFFF), (4, 0xFFF_0000))),
    "Mono10p": (5, tuple((6 * k, 0x3FF << 16 * k) for k in range(4))),
    "Mono12Packed": (3, ((4, 0xFFF_0FF0), (-8, 0xF))),
    "Mono10Packed": (3, ((2, 0x3FC_03FC), (-8, 0x3), (4, 0x3_0000))),
}
_GROUPS_AT_ONCE = 2**15  # stays in the processor's cache


def unpack(raw: NDArray[np.uint8], pixel_format: str, shape: tuple[int, int], padding: int) -> NDArray[Any]:
    """One frame, where `padding` bytes follow each row. The result may be a view of `raw`."""
    step, terms = _GROUPS.get(pixel_format, (1 if pixel_format == "Mono8" else 2, ()))
    per_group = step - 1 if terms else 1
    # Without padding, packed pixels run on from one row into the next.
    rows, columns = shape if padding else (1, shape[0] * shape[1])
    size, groups = -(-columns * step // per_group), -(-columns // per_group)
    lines = raw[: rows * (size + padding)].reshape(rows, size + padding)[:, :size]
    if not terms:
        return lines.view(f"<u{step}").reshape(shape)
    whole = np.empty(rows * groups * step + 8, np.uint8)  # the last word reaches past its group
    whole[:-8].reshape(rows, -1)[:, :size] = lines
    words: NDArray[Any] = np.ndarray(rows * groups, f"<u{2 * per_group}", whole, strides=(step,))
    pixels = np.zeros(len(words), words.dtype)
    for start in range(0, len(words), _GROUPS_AT_ONCE):
        part = slice(start, start + _GROUPS_AT_ONCE)
        word = words[part].copy()
        for shift, mask in terms:
            pixels[part] |= (word << shift if shift >= 0 else word >> -shift) & mask
    return pixels.view("<u2").reshape(rows, -1)[:, :columns].reshape(shape)

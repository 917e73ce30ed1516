"""The centre lines of bright fringes, by parallel thinning."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from skimage.morphology import skeletonize

_EDGE_PX = 16


def centre_lines(clean: NDArray[Any]) -> NDArray[np.bool_]:
    """True on the centre lines of denoised fringes in 0..1."""
    reach = max(31, min(clean.shape) // 6)
    low, high = ndimage.minimum_filter(clean, reach), ndimage.maximum_filter(clean, reach)
    # Half way between the neighbouring fringes, so dim ones count; but a ripple on even grey is no fringe.
    bright = clean > np.clip(np.maximum((low + high) / 2, low + 0.2), 0.3, 0.75)
    # Continued past the border, or thinning would stop short of it.
    lines = skeletonize(np.pad(bright, _EDGE_PX, mode="edge"))
    # A bright field with only a smudge in it is no fringe.
    dark_share = ndimage.uniform_filter((clean < 0.5).astype(np.float32), 3 * reach, mode="constant")
    return np.asarray(lines[_EDGE_PX:-_EDGE_PX, _EDGE_PX:-_EDGE_PX] & (dark_share > 0.04))

"""The speckle that a phase mask makes in the focal plane of a lens."""

import numpy as np
import scipy
from numpy.typing import NDArray

_PHASORS = np.exp(2j * np.pi * np.arange(256) / 255).astype(np.complex64)
_PIXELS_AT_ONCE = 2**17  # keeps the complex field in the processor's cache


def far_field(levels: NDArray[np.uint8], oversample: int, zero_order_px: float) -> NDArray[np.float32]:
    """Fraunhofer intensity of evenly lit masks (N, H, W) of square cells, with level 255 standing for 2π.

    The result spans the central diffraction order, λf / (cell width) across, with the axis at pixel
    (rows // 2, columns // 2). Random masks give a mean near 1 at the centre. The light that a real SLM leaves
    unmodulated lands on the axis and has to be blocked, so pixels within `zero_order_px` of it are dark.
    """
    count, height, width = levels.shape
    shape = (height * oversample, width * oversample)
    y, x = (np.arange(side) - side // 2 for side in shape)
    envelope = np.outer(np.sinc(y / shape[0]), np.sinc(x / shape[1])) ** 2 / (height * width)
    weight = (envelope * (np.hypot(y[:, None], x) >= zero_order_px)).astype(np.float32)
    light = np.empty((count, *shape), np.float32)
    step = max(1, _PIXELS_AT_ONCE // weight.size)
    for start in range(0, count, step):
        rows = scipy.fft.fft(_PHASORS[levels[start : start + step]], shape[0], axis=1)
        field = scipy.fft.fft(rows, shape[1], axis=2)
        power = scipy.fft.fftshift(field.real**2 + field.imag**2, axes=(1, 2))
        np.multiply(power, weight, out=light[start : start + step])
    return light

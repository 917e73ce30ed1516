"""Speckle for a camera that is too fast for every frame to be drawn anew."""

import math

import numpy as np
import torch
from torch import Tensor

from labgi.simulator.optics import Diffuser
from labgi_models.optics.speckle import speckle

_STEPS = 32  # of the glass along each axis, before a new one is drawn
_STEP_GRAINS = 2.5  # after which two frames correlate by under 10⁻⁷


class SlidingGlass(Diffuser):
    """Each frame is another part of one wide field, as behind a ground glass that slides."""

    def __init__(self, shape: tuple[int, int], seed: int) -> None:
        super().__init__(shape, seed)
        self._batch = 1
        self._glass: tuple[tuple[int, float, int], Tensor, list[int]] | None = None

    def _draw(self, key: tuple[int, float, int]) -> Tensor:
        (position, grain_px, smear), (rows, columns) = key, self._shape
        number, place = divmod(position, _STEPS**2)
        step = math.ceil(_STEP_GRAINS * grain_px)
        if self._glass is None or self._glass[0] != (number, grain_px, smear):
            random = np.random.default_rng([self._seed, number])
            generator = torch.Generator().manual_seed(int(random.integers(2**63)))
            field = speckle(smear, (rows + _STEPS * step, columns + _STEPS * step), grain_px, generator)
            self._glass = (number, grain_px, smear), field.mean(0), random.permutation(_STEPS**2).tolist()
        top, left = (step * each for each in divmod(self._glass[2][place], _STEPS))
        return self._glass[1][None, top : top + rows, left : left + columns]

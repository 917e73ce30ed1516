"""The light of a DMD, which plays its patterns too fast for each shot to be drawn as an image."""

import math
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from labgi.rig.simulation import Faults, Simulation
from labgi.simulator.optics import GhostOptics, Light, laser_power
from labgi.simulator.scene import Scene
from labgi_models.optics.patterns import PatternSequence
from labgi_models.optics.speckle import beam_profile
from labgi_models.optics.transforms import forward

_MOVED_PIXELS_A_SECOND = 4e6  # a moving object is redrawn no faster, and stands still in between
_ARM = ("mirrored", "magnification", "rotation_deg", "shift_px", "defocus_px")
_beam = lru_cache(maxsize=4)(beam_profile)


class DmdOptics:
    """Where no camera looks, the light of a shot is one pixel: its mean over the field."""

    def __init__(self, scene: Scene, sequence: PatternSequence, rate_hz: float, imaged: bool) -> None:
        self._scene, self._sequence, self._imaged = scene, sequence, imaged
        self._one_by_one = GhostOptics(scene, sequence.image_shape, 0, sequence)
        self._hold = math.ceil(math.prod(sequence.image_shape) * rate_hz / _MOVED_PIXELS_A_SECOND)
        self._cycle = sequence.basis(np.arange(sequence.period or 0))
        self._pose: tuple[tuple[int, Simulation], Tensor] | None = None
        self._lit: tuple[Tensor, float, Tensor] | None = None
        self._late = torch.zeros(0)

    def light(self, triggers: Tensor, settings: Simulation, faults: Faults, first_trigger: int) -> Light:
        """The first pattern is shown at `first_trigger`."""
        places = (triggers - first_trigger).numpy() % (self._sequence.period or 1)
        misaligned = any(getattr(faults, key) != Faults.model_fields[key].default for key in _ARM)
        if self._imaged or misaligned:
            return self._images(triggers, self._shown(places, settings), settings, faults)
        moving = settings.degrees_per_shot or any(settings.pixels_per_shot)
        poses = (
            triggers // self._hold * self._hold + self._hold // 2 if moving else 0 * triggers + triggers[0]
        )
        holds, counts = poses.unique_consecutive(return_counts=True)
        parts = np.split(places, counts.cumsum(0)[:-1].tolist())
        means = [self._means(*each, settings) for each in zip(holds.tolist(), parts, strict=True)]
        power, lag = laser_power(triggers, faults), faults.lag_shots
        light = torch.cat(means) * settings.brightness * power * (faults.blocked != "object")
        line = torch.cat([light[:1].expand(lag), self._late, light])
        self._late = line[len(line) - lag :]
        late = line[len(line) - lag - len(light) :][: len(light), None, None]
        return Light(late, late, power)

    def _images(self, triggers: Tensor, shown: Tensor, settings: Simulation, faults: Faults) -> Light:
        shots = [
            self._one_by_one.light(trigger, settings, faults, pattern.numpy())
            for trigger, pattern in zip(triggers.split(1), shown, strict=True)
        ]
        return Light(*(torch.cat([getattr(each, part) for each in shots]) for part in Light.__slots__))

    def _shown(self, places: NDArray[np.int64], settings: Simulation) -> Tensor:
        shown = torch.from_numpy(self._sequence.shown(places)) ** settings.slm_gamma
        return 2 * shown - 1 if self._sequence.balanced and not self._imaged else shown

    def _means(self, trigger: int, places: NDArray[np.int64], settings: Simulation) -> Tensor:
        """The mean transmission of those patterns through the beam and the object at that trigger."""
        if self._pose is None or self._pose[0] != (trigger, settings):
            self._pose = (trigger, settings), self._scene.images(torch.tensor([trigger]))[0]
        picture = self._pose[1]
        grey = self._sequence.kind == "fourier" and settings.slm_gamma != 1
        if self._cycle is None or grey:
            return self._shown(places, settings).flatten(1) @ self._illuminated(picture, settings).flatten()
        if self._lit is None or self._lit[1] != settings.beam_width or not self._lit[0].equal(picture):
            self._lit = (
                picture,
                settings.beam_width,
                forward(self._cycle, self._illuminated(picture, settings)),
            )
        return self._lit[2][places]

    @staticmethod
    def _illuminated(picture: Tensor, settings: Simulation) -> Tensor:
        return picture * _beam((picture.shape[0], picture.shape[1]), settings.beam_width) / picture.numel()

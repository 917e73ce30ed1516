"""The object, and where it is at each trigger."""

import math
from collections import deque
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from labgi.files.images import read_image
from labgi.rig.simulation import Simulation
from labgi.rig.tables import unknown
from labgi_models.optics.objects import OBJECTS, named_object
from labgi_models.optics.warp import image_centre, move, sample

_BACKGROUND = 0.6  # its brightness, beside that of the object in front
# Of the waves that make a shake down and across, over that of the swing. Their sum never repeats.
_SHAKE = torch.tensor([[0.71, 1.73, 2.65], [1.13, 1.41, 3.14]], dtype=torch.float64)


@dataclass(frozen=True, slots=True)
class _Stretch:
    """The motion from one change of the settings to the next."""

    settings: Simulation
    picture: Tensor
    background: Tensor | None
    first: int
    degrees: float
    travelled: Tensor  # (2,), before turning back at the ends

    def path(self, triggers: Tensor) -> tuple[Tensor, Tensor]:
        # The integral of a speed of 1 + drift·sin(ωn).
        omega = 2 * math.pi / self.settings.speed_drift_shots
        swing = math.cos(omega * self.first) - torch.cos(omega * triggers.double())
        shots = triggers - self.first + self.settings.speed_drift / omega * swing
        velocity = torch.tensor(self.settings.pixels_per_shot, dtype=torch.float64)
        return self.degrees + self.settings.degrees_per_shot * shots, self.travelled + shots[
            :, None
        ] * velocity

    def images(self, triggers: Tensor) -> Tensor:
        moved = self._moved(triggers)
        return moved if self.background is None else moved + (1 - moved) * _BACKGROUND * self.background

    def _moved(self, triggers: Tensor) -> Tensor:
        settings, (degrees, travelled) = self.settings, self.path(triggers)
        sways = (
            settings.swing_degrees,
            settings.shake_px,
            settings.orbit_px,
            settings.approach,
            settings.bend_px,
        )
        if not degrees.any() and not travelled.any() and not any(sways) and settings.object_scale == 1:
            return self.picture[None]
        reach, phase = settings.travel_px, (2 * math.pi / settings.period_shots * triggers.double())[:, None]
        distance = travelled.norm(dim=1, keepdim=True).clamp(min=1e-9)
        shifts = travelled / distance * (((distance - reach) % (4 * reach) - 2 * reach).abs() - reach)
        shifts = shifts + settings.orbit_px * torch.cat([-phase.sin(), phase.cos()], 1)
        shifts = (
            shifts
            + settings.shake_px * (phase[..., None] * _SHAKE).sin().sum(2) * (2 / _SHAKE.shape[1]) ** 0.5
        )
        degrees = degrees + settings.swing_degrees * phase[:, 0].sin()
        scales = settings.object_scale * (1 + settings.approach * phase[:, 0].sin())
        (row, column), (down, across) = image_centre(self.picture.shape), settings.centre_offset_px
        return move(self._bent(phase), degrees, shifts, (row + down, column + across), scales)

    def _bent(self, phase: Tensor) -> Tensor:
        """Each row slides sideways and each column up and down, by one wave across the field."""
        if not self.settings.bend_px:
            return self.picture
        height, width = self.picture.shape
        y, x = ((2 * torch.arange(side) + 1) / side - 1 for side in (height, width))
        sway = (
            2
            * self.settings.bend_px
            * torch.stack([phase.sin() / height, (1.3 * phase).sin() / width]).float()
        )
        down, across = sway[0] * (math.pi * x).sin(), sway[1] * (math.pi * y).cos()
        grid = torch.stack([x - across[:, :, None], y[:, None] - down[:, None]], 3)
        return sample(self.picture[None], grid)[:, 0]


class Scene:
    """`colour` is 0, 1 or 2 for the object in red, green or blue light, and None for it in grey."""

    def __init__(
        self, settings: Simulation, shape: tuple[int, int], folder: Path, colour: int | None = None
    ) -> None:
        self._drawn = partial(_picture, shape=shape, folder=folder, colour=colour)
        picture = self._drawn(settings.object)
        self._stretches = deque(
            [_Stretch(settings, picture, self._behind(settings), 0, 0.0, torch.zeros(2))], maxlen=64
        )

    def _behind(self, settings: Simulation) -> Tensor | None:
        return None if settings.background is None else self._drawn(settings.background)

    def change(self, settings: Simulation, trigger: int) -> None:
        """From this trigger on, follow other settings. A steady motion does not jump."""
        last = self._stretches[-1]
        same = settings.object == last.settings.object
        picture = last.picture if same else self._drawn(settings.object)
        degrees, travelled = last.path(torch.tensor([trigger]))
        start = (float(degrees[0]), travelled[0]) if same else (0.0, torch.zeros(2))
        self._stretches.append(_Stretch(settings, picture, self._behind(settings), trigger, *start))

    def images(self, triggers: Tensor) -> Tensor:
        """The transmission (N, H, W) at consecutive triggers, or (1, H, W) while nothing has moved."""
        stretches = list(self._stretches)
        started = [each for each in stretches if each.first <= triggers[0]]
        return (started[-1] if started else stretches[0]).images(triggers)


def _picture(name: str, shape: tuple[int, int], folder: Path, colour: int | None) -> Tensor:
    grey = _grey_picture(name, shape, folder)
    if colour is None:
        return grey
    # The hue goes once round the colour wheel from left to right.
    return grey * (0.55 + 0.45 * torch.cos(2 * math.pi * (torch.arange(shape[1]) / shape[1] - colour / 3)))


def _grey_picture(name: str, shape: tuple[int, int], folder: Path) -> Tensor:
    if name in OBJECTS:
        return named_object(name, shape)
    if not Path(name).suffix:
        raise unknown("simulated object", name, OBJECTS)
    picture = torch.from_numpy(read_image(folder / name, unit=True))
    scale = min(room / side for room, side in zip(shape, picture.shape, strict=True))
    rows, columns = (max(1, round(side * scale)) for side in picture.shape)
    fitted = functional.interpolate(picture[None, None], (rows, columns), mode="bilinear", antialias=True)[
        0, 0
    ]
    top, left = (shape[0] - rows) // 2, (shape[1] - columns) // 2
    return functional.pad(fitted, (left, shape[1] - columns - left, top, shape[0] - rows - top))

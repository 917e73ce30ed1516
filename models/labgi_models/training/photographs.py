"""Training scenes cut from freely licensed photographs, at every scale and angle."""

import math
import os
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from labgi_models.errors import ModelError
from labgi_models.training.ghost_objects import Maker

FOLDER_VARIABLE, USUAL_FOLDER = "LABGI_PHOTOGRAPHS", "/usr/share"
SCENES = {  # Debian's packages, and where their photographs lie
    "lomiri-wallpapers-16.04 lomiri-wallpapers-20.04": "backgrounds/*_by_*.jpg",
    "mate-backgrounds": "backgrounds/mate/nature/*.jpg",
    "plasma-workspace-wallpapers": "wallpapers/*/contents/images/2560x1600.jpg",
    "palapeli-data": "palapeli/collection/*.jpg",
    "tuxpaint-data": "tuxpaint/templates/*.jpg",
}
CUT_OUTS = {"tuxpaint-stamps-default": "tuxpaint/stamps/**/*.png"}
LARGEST_SIDE, SMALLEST_SIDE = 768, 96  # of a picture's shorter side
HELD_OUT = 9  # one picture in so many is kept for validation
FINEST = 1.5  # a picture's pixels for each of the scene's; finer views would show its lens and its JPEG

Pyramid = list[Tensor]  # a picture (4, H, W) as red, green, blue and opacity, then its halvings


def photographs() -> tuple[Maker, Maker]:
    """Makers of training scenes and of validation scenes, from different pictures."""
    pictures = _read(SCENES), _read(CUT_OUTS)

    def part(is_held: bool) -> Maker:
        return _Scenes(
            *([p for i, p in enumerate(each) if (i % HELD_OUT == 2) == is_held] for each in pictures)
        )

    return part(False), part(True)


def _read(places: dict[str, str]) -> list[Pyramid]:
    folder, pyramids = Path(os.environ.get(FOLDER_VARIABLE, USUAL_FOLDER)), []
    for packages, pattern in places.items():
        if not (paths := sorted(folder.glob(pattern))):
            raise ModelError(
                f"There are no photographs at {folder / pattern}. Install Debian's {packages}, or set "
                f"{FOLDER_VARIABLE} to the folder usr/share of the unpacked packages."
            )
        pyramids += [pyramid for path in paths if "cartoon" not in path.parts and (pyramid := _pyramid(path))]
    return pyramids


def _pyramid(path: Path) -> Pyramid:
    with Image.open(path) as picture:
        shrink = max(1, min(picture.size) / LARGEST_SIDE)
        if min(picture.size) < SMALLEST_SIDE:
            return []
        picture.thumbnail((picture.width / shrink, picture.height / shrink), Image.Resampling.LANCZOS)
        levels = [picture.convert("RGBA").convert("RGBa")]
    while min(levels[-1].size) >= 32:
        levels.append(levels[-1].resize([side // 2 for side in levels[-1].size], Image.Resampling.LANCZOS))
    return [torch.from_numpy(np.array(level)).permute(2, 0, 1) / 255 for level in levels]


def _view(pyramid: Pyramid, side: int, span: float, centre: Tensor, angle: float, outside: str) -> Tensor:
    """(4, side, side): a square whose side is `span` times the picture's shorter one."""
    rows, columns = pyramid[0].shape[1:]
    shorter = min(rows, columns)
    level = pyramid[min(max(int(math.log2(span * shorter / side) + 0.25), 0), len(pyramid) - 1)]
    cos, sin = span * math.cos(angle), span * math.sin(angle)
    turn = torch.tensor([[cos, -sin], [sin, cos]]) * torch.tensor([[shorter / columns], [shorter / rows]])
    grid = functional.affine_grid(torch.cat([turn, centre[:, None]], 1)[None], [1, 1, side, side], False)
    return functional.grid_sample(level[None], grid, "bicubic", outside, False)[0]


def _detail(image: Tensor) -> float:
    return float(image.diff(dim=-1).abs().mean() + image.diff(dim=-2).abs().mean())


class _Scenes:
    """A view of a photograph, often with photographed things in front of it."""

    def __init__(self, scenes: list[Pyramid], cut_outs: list[Pyramid]) -> None:
        self._scenes, self._cut_outs = scenes, cut_outs
        self._weights = torch.tensor([min(_detail(pyramid[-2][:3]), 0.08) for pyramid in scenes])

    def __call__(self, count: int, side: int, generator: torch.Generator) -> Tensor:
        return torch.stack([self._scene(side, generator) for _ in range(count)])

    def _scene(self, side: int, generator: torch.Generator) -> Tensor:
        # Drawn at twice the size, so that it can be given any sharpness.
        ground = max((self._ground(2 * side, generator) for _ in range(2)), key=_detail)
        things, gamma, softness, haze, negative, mirror = torch.rand(6, generator=generator).tolist()
        for _ in range(max(0, int(6 * things) - 2)):
            number, size, angle, light = torch.rand(4, generator=generator).tolist()
            span, thing = 0.6 * 6**size * side / 64, self._cut_outs[int(number * len(self._cut_outs))]
            centre = (2 * torch.rand(2, generator=generator) - 1) * 0.7 * span
            view = _view(thing, 2 * side, span, centre, (2 * angle - 1) ** 3 * math.pi, "zeros")
            ground = ground * (1 - view[3]) + (0.5 + 0.6 * light) * _grey(view, generator)
        outer = 0.2 * softness - 0.07
        taps = torch.tensor([outer, 0.5 - outer, 0.5 - outer, outer])
        large = ground.clamp_min(1e-4)[None, None] ** math.exp(0.9 * gamma - 0.4)
        large = functional.pad(large, (1, 1, 1, 1), "replicate")
        image = functional.conv2d(large, torch.outer(taps, taps)[None, None], stride=2)[0, 0].clamp_min(0)
        image = image / image.max().clamp_min(1e-6)
        image = (1.1 - image if negative < 0.08 else image) + 0.6 * haze**6
        return torch.flip(image, (1,) if mirror < 0.5 else ())

    def _ground(self, side: int, generator: torch.Generator) -> Tensor:
        pyramid = self._scenes[int(torch.multinomial(self._weights, 1, generator=generator))]
        size, upright, angle = torch.rand(3, generator=generator).tolist()
        rows, columns = pyramid[0].shape[1:]
        span = min(1, FINEST * side / 2 / min(rows, columns)) ** size * min(1, side / 128) ** (1 - size)
        room = 1 - span * min(rows, columns) / torch.tensor([columns, rows])
        centre = (2 * torch.rand(2, generator=generator) - 1) * room
        turns = 0 if upright < 0.45 else round(4 * angle) / 4 if upright < 0.65 else angle
        return _grey(_view(pyramid, side, span, centre, 2 * math.pi * turns, "reflection"), generator)


def _grey(view: Tensor, generator: torch.Generator) -> Tensor:
    """As a detector of any colour would see it."""
    mix = torch.rand(3, generator=generator) ** 2 + 0.01
    return torch.einsum("c,chw->hw", mix / mix.sum(), view[:3])

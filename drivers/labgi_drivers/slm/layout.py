"""Where a pattern goes on the panel, and in which greys."""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from labgi_drivers.errors import DeviceError
from labgi_drivers.keys import Key
from labgi_drivers.protocols import ModulatorInfo


@dataclass(frozen=True, slots=True, kw_only=True)
class PlacementSettings:
    macro_pixel: Annotated[int, Key("Panel pixels along one side of a pattern's cell", "Cell size")] = 8
    centre: Annotated[
        tuple[int, int] | None, Key("The panel row and column under the middle of the beam")
    ] = None

    def __post_init__(self) -> None:
        if self.macro_pixel < 1:
            raise ValueError("macro_pixel must be at least 1")


@dataclass(frozen=True, slots=True, kw_only=True)
class PanelSettings(PlacementSettings):
    """The keys that every SLM driver takes."""

    grey_table: Annotated[
        tuple[int, ...],
        Key("The greys that give even steps from dark to bright, or from 0 to 2π. Linear in between"),
    ] = (0, 255)
    settle_ms: Annotated[
        float, Key("The wait after each pattern, for two video frames and the liquid crystal")
    ] = 150.0

    def __post_init__(self) -> None:
        PlacementSettings.__post_init__(self)
        if not 0 <= self.settle_ms <= 10_000:
            raise ValueError("settle_ms must be from 0 to 10,000")
        if len(set(self.grey_table)) < 2 or not all(0 <= grey <= 255 for grey in self.grey_table):
            raise ValueError("grey_table must hold at least two different greys, from 0 to 255")


class Placement:
    """`room` is the shape of the largest pattern that fits, in cells."""

    def __init__(self, settings: PlacementSettings, panel: tuple[int, int]) -> None:
        self._macro_pixel, self._panel = settings.macro_pixel, panel
        self._centre = settings.centre or (panel[0] // 2, panel[1] // 2)
        rows, columns = (
            min(2 * centre + 1, 2 * (side - centre), side) // settings.macro_pixel
            for centre, side in zip(self._centre, panel, strict=True)
        )
        if min(rows, columns) < 1:
            raise DeviceError(
                f"No pattern fits around {self._centre} on a panel of {panel[0]} rows and {panel[1]} "
                "columns. Check the SLM's centre and macro_pixel."
            )
        self.room = rows, columns

    def read_back(self) -> dict[str, Any]:
        return {"panel": list(self._panel), "centre": list(self._centre), "macro_pixel": self._macro_pixel}

    def check(self, shape: tuple[int, ...]) -> None:
        if shape[0] > self.room[0] or shape[1] > self.room[1]:
            raise DeviceError(
                f"A pattern of {shape} cells does not fit on the SLM, which has room for "
                f"{self.room}. Lower macro_pixel or the patterns' shape."
            )

    def put(self, pictures: NDArray[Any], panels: NDArray[Any]) -> None:
        """Copy pictures (..., rows, columns), in the panel's pixels, to their place on whole panels."""
        rows, columns = pictures.shape[-2:]
        top, left = self._centre[0] - rows // 2, self._centre[1] - columns // 2
        panels[..., top : top + rows, left : left + columns] = pictures


class Layout:
    def __init__(self, settings: PanelSettings, panel: tuple[int, int]) -> None:
        self._settings, self._panel, self._placement = settings, panel, Placement(settings, panel)
        table = settings.grey_table
        self._greys = np.rint(np.interp(np.arange(256), np.linspace(0, 255, len(table)), table)).astype(
            np.uint8
        )

    def info(self, name: str, refresh_hz: float | None) -> ModulatorInfo:
        settings = self._settings
        read_back = self._placement.read_back() | {
            "grey_table": list(settings.grey_table),
            "settle_ms": settings.settle_ms,
            "refresh_hz": refresh_hz,
        }
        return ModulatorInfo(
            name=name,
            settings=read_back,
            shape=self._placement.room,
            settle_ms=settings.settle_ms,
            refresh_hz=refresh_hz,
        )

    def blank(self) -> NDArray[np.uint8]:
        return np.full(self._panel, self._greys[0])

    def frame(self, levels: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """The whole panel: the pattern, with level 0 all around it."""
        self._placement.check(levels.shape)
        size, frame = self._settings.macro_pixel, self.blank()
        self._placement.put(self._greys[levels].repeat(size, axis=1).repeat(size, axis=0), frame)
        return frame

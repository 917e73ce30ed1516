"""Where a pattern goes on the panel, and in which greys."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labgi_drivers.errors import DeviceError
from labgi_drivers.protocols import ModulatorInfo


@dataclass(frozen=True, slots=True, kw_only=True)
class PanelSettings:
    """The keys that every SLM driver takes."""

    macro_pixel: int = 8  # panel pixels along one side of a pattern's cell
    centre: tuple[int, int] | None = None  # the panel row and column under the middle of the beam
    # The greys that give evenly spaced levels: dark to bright, or a phase of 0 to 2π. Linear in between.
    grey_table: tuple[int, ...] = (0, 255)
    settle_ms: float = 150.0  # covers two video frames on the way to the panel, and its liquid crystal

    def __post_init__(self) -> None:
        if self.macro_pixel < 1 or not 0 <= self.settle_ms <= 10_000:
            raise ValueError("macro_pixel must be at least 1, and settle_ms from 0 to 10,000")
        if len(set(self.grey_table)) < 2 or not all(0 <= grey <= 255 for grey in self.grey_table):
            raise ValueError("grey_table must hold at least two different greys, from 0 to 255")


class Layout:
    def __init__(self, settings: PanelSettings, panel: tuple[int, int]) -> None:
        self._settings, self._panel = settings, panel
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
        self._room = rows, columns
        table = settings.grey_table
        self._greys = np.rint(np.interp(np.arange(256), np.linspace(0, 255, len(table)), table)).astype(
            np.uint8
        )

    def info(self, name: str, refresh_hz: float | None, **read_back: Any) -> ModulatorInfo:
        settings = self._settings
        read_back |= {
            "panel": list(self._panel),
            "centre": list(self._centre),
            "macro_pixel": settings.macro_pixel,
            "grey_table": list(settings.grey_table),
            "settle_ms": settings.settle_ms,
            "refresh_hz": refresh_hz,
        }
        return ModulatorInfo(
            name=name,
            settings=read_back,
            shape=self._room,
            settle_ms=settings.settle_ms,
            refresh_hz=refresh_hz,
        )

    def blank(self) -> NDArray[np.uint8]:
        return np.full(self._panel, self._greys[0])

    def frame(self, levels: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """The whole panel: the pattern, with level 0 all around it."""
        if levels.shape[0] > self._room[0] or levels.shape[1] > self._room[1]:
            raise DeviceError(
                f"A pattern of {levels.shape} cells does not fit on the SLM, which has room for "
                f"{self._room}. Lower macro_pixel or the patterns' shape."
            )
        size = self._settings.macro_pixel
        picture = self._greys[levels].repeat(size, axis=1).repeat(size, axis=0)
        top, left = (centre - side // 2 for centre, side in zip(self._centre, picture.shape, strict=True))
        frame = self.blank()
        frame[top : top + picture.shape[0], left : left + picture.shape[1]] = picture
        return frame

"""The keys of a GenICam camera in a rig file."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from labgi_drivers.genicam.pixels import BIT_DEPTHS
from labgi_drivers.protocols import Trigger


@dataclass(frozen=True, slots=True, kw_only=True)
class CameraSettings:
    serial: str | None = None  # may be left out where there is one camera
    producer: Path | None = None  # a .cti file; by default, those in GENICAM_GENTL64_PATH
    shape: tuple[int, int] | None = None  # rows and columns; by default, the whole sensor
    corner: tuple[int, int] | None = None  # the region's top row and left column; by default it is centred
    pixel_format: str | None = None  # by default, the first of BIT_DEPTHS that the camera has
    gain_db: float | None = None  # by default, the lowest
    trigger: Trigger = "clock"
    trigger_line: str = "auto"  # the first line that can trigger it
    trigger_edge: Literal["rising", "falling"] = "rising"
    exposure_line: str | None = None  # an output to make active during each exposure, or "auto"
    timestamps: bool | None = None  # by default, trusted on GigE, USB3 and CoaXPress
    features: Mapping[str, bool | int | float | str] = field(default_factory=dict)  # any other nodes

    def __post_init__(self) -> None:
        if self.pixel_format not in (None, *BIT_DEPTHS):
            raise ValueError(f"pixel_format must be one of {', '.join(BIT_DEPTHS)}")

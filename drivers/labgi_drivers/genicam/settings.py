"""The keys of a GenICam camera in a rig file."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

from labgi_drivers.genicam.pixels import BIT_DEPTHS
from labgi_drivers.keys import Key
from labgi_drivers.protocols import Trigger

_WIRED = {"trigger": ("clock", "camera")}


@dataclass(frozen=True, slots=True, kw_only=True)
class CameraSettings:
    serial: Annotated[str | None, Key("Needed only where there are several cameras")] = None
    producer: Annotated[
        Path | None, Key("The vendor's .cti file; by default, those in GENICAM_GENTL64_PATH", rare=True)
    ] = None
    shape: Annotated[
        tuple[int, int] | None, Key("Rows and columns; by default, the whole sensor", "Size")
    ] = None
    corner: Annotated[
        tuple[int, int] | None,
        Key("The region's top row and left column; by default it is centred", rare=True),
    ] = None
    pixel_format: Annotated[
        str | None, Key("Such as Mono12; by default, the best that the camera has", rare=True)
    ] = None
    gain_db: Annotated[float | None, Key("By default, the lowest")] = None
    trigger: Annotated[
        Trigger, Key("What starts each exposure: the shot clock, labgi itself, or the camera's own timer")
    ] = "clock"
    trigger_line: Annotated[
        str, Key("Such as Line2; auto takes the first that can trigger it", only=_WIRED)
    ] = "auto"
    trigger_edge: Annotated[
        Literal["rising", "falling"],
        Key("Of the pulse on that line", only=_WIRED, rare=True),
    ] = "rising"
    exposure_line: Annotated[str | None, Key("An output to make active during each exposure, or auto")] = None
    timestamps: Annotated[
        bool | None, Key("Whether to trust them; by default, on GigE, USB3 and CoaXPress", rare=True)
    ] = None
    features: Annotated[
        Mapping[str, bool | int | float | str],
        Key("Any other GenICam nodes, such as { BinningHorizontal = 2 }", rare=True),
    ] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.pixel_format not in (None, *BIT_DEPTHS):
            raise ValueError(f"pixel_format must be one of {', '.join(BIT_DEPTHS)}")

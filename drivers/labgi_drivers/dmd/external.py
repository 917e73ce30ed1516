"""A DMD or a projector that its own software runs. labgi only listens to its triggers."""

from dataclasses import dataclass
from typing import Annotated, Literal

from labgi_drivers.keys import Key
from labgi_drivers.protocols import ExternalModulatorInfo, Timing


@dataclass(frozen=True, slots=True, kw_only=True)
class ExternalSettings:
    cycle_start: Annotated[
        Literal["sync", "data"],
        Key("How each cycle's first pattern is found: by a sync pulse, or from the data"),
    ] = "sync"


class ExternalDmd:
    def __init__(self, settings: ExternalSettings) -> None:
        self._cycle_start = settings.cycle_start

    def open(self, timing: Timing) -> ExternalModulatorInfo:
        return ExternalModulatorInfo(
            name="A modulator under its own software",
            settings={"cycle_start": self._cycle_start},
            cycle_start=self._cycle_start,
        )

    def close(self) -> None:
        pass

"""The drivers of real devices. Vendor libraries are imported only when a device opens."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

from labgi_drivers.dmd.external import ExternalDmd, ExternalSettings
from labgi_drivers.dmd.vialux import VialuxDmd, VialuxSettings
from labgi_drivers.genicam.camera import GenicamCamera
from labgi_drivers.genicam.settings import CameraSettings
from labgi_drivers.micro_manager import MicroManagerCamera, MicroManagerSettings
from labgi_drivers.nidaq.clock import ClockSettings, NiClock
from labgi_drivers.nidaq.detector import DetectorSettings, NiDetector
from labgi_drivers.nidaq.output import NiOutput, OutputSettings
from labgi_drivers.nidaq.photon_counter import CounterSettings, NiPhotonCounter
from labgi_drivers.protocols import (
    CameraDriver,
    ClockDriver,
    DetectorDriver,
    Driver,
    ModulatorDriver,
    OutputDriver,
)
from labgi_drivers.serial_detector import SerialDetector, SerialSettings
from labgi_drivers.slm.hosted import HoloeyeSettings, HostedSlm, ScreenSettings
from labgi_drivers.slm.network import SlmpyClient, SlmpySettings

_ENTRIES = {
    "genicam": (CameraDriver(CameraSettings, GenicamCamera),),
    "micro-manager": (CameraDriver(MicroManagerSettings, MicroManagerCamera),),
    "nidaq": (
        DetectorDriver(DetectorSettings, NiDetector),
        ClockDriver(ClockSettings, NiClock),
        OutputDriver(OutputSettings, NiOutput),
    ),
    "nidaq-counter": (DetectorDriver(CounterSettings, NiPhotonCounter),),
    "serial": (DetectorDriver(SerialSettings, SerialDetector),),
    "screen": (ModulatorDriver(ScreenSettings, HostedSlm),),
    "holoeye": (ModulatorDriver(HoloeyeSettings, HostedSlm),),
    "slmpy": (ModulatorDriver(SlmpySettings, SlmpyClient),),
    "vialux": (ModulatorDriver(VialuxSettings, VialuxDmd),),
    "external": (ModulatorDriver(ExternalSettings, ExternalDmd),),
}
# Annotated apart, because under `Any` mypy would not check that each device takes its entry's settings.
DRIVERS = cast(Mapping[str, Sequence[Driver[Any]]], _ENTRIES)
"""By the name that a rig file gives as `driver`, one for each kind of device."""

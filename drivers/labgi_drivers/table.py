"""The drivers of real devices. Vendor libraries are imported only when a device opens."""

from labgi_drivers.genicam.camera import GenicamCamera
from labgi_drivers.genicam.settings import CameraSettings
from labgi_drivers.nidaq.clock import ClockSettings, NiClock
from labgi_drivers.nidaq.detector import DetectorSettings, NiDetector
from labgi_drivers.nidaq.output import NiOutput, OutputSettings
from labgi_drivers.protocols import Driver
from labgi_drivers.slm.hosted import HoloeyeSettings, HostedSlm, ScreenSettings
from labgi_drivers.slm.network import SlmpyClient, SlmpySettings

DRIVERS = (
    Driver("camera", "genicam", CameraSettings, GenicamCamera),
    Driver("detector", "nidaq", DetectorSettings, NiDetector),
    Driver("clock", "nidaq", ClockSettings, NiClock),
    Driver("output", "nidaq", OutputSettings, NiOutput),
    Driver("modulator", "screen", ScreenSettings, HostedSlm),
    Driver("modulator", "holoeye", HoloeyeSettings, HostedSlm),
    Driver("modulator", "slmpy", SlmpySettings, SlmpyClient),
)

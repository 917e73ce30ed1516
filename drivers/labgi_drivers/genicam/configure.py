"""Putting a camera into a known state, in the order that cameras need."""

from labgi_drivers.errors import DeviceError
from labgi_drivers.genicam.nodes import Nodes
from labgi_drivers.genicam.pixels import BIT_DEPTHS
from labgi_drivers.genicam.settings import CameraSettings
from labgi_drivers.protocols import Timing

# Counts must be proportional to the light, and nothing may be left over from the camera's last user.
PLAIN = {
    "AcquisitionMode": "Continuous",
    "ExposureMode": "Timed",
    "ExposureAuto": "Off",
    "GainAuto": "Off",
    "BlackLevelAuto": "Off",
    "GammaEnable": False,
    "GammaEnabled": False,
    "Gamma": 1.0,
    "LUTEnable": False,
    "SharpeningEnable": False,
    "SharpnessEnabled": False,
    "TestPattern": "Off",
    "TestImageSelector": "Off",
    "ChunkModeActive": False,
    "OffsetX": 0,
    "OffsetY": 0,
    "BinningHorizontal": 1,
    "BinningVertical": 1,
    "DecimationHorizontal": 1,
    "DecimationVertical": 1,
    "ReverseX": False,
    "ReverseY": False,
}
RATE = ("AcquisitionFrameRate", "AcquisitionFrameRateAbs")
RATE_SWITCHES = ("AcquisitionFrameRateEnable", "AcquisitionFrameRateEnabled")
HIGHEST_RATE = (
    "ResultingFrameRate",
    "AcquisitionResultingFrameRate",
    "ResultingFrameRateAbs",
    "AcquisitionFrameRateLimit",
)


def configure(nodes: Nodes, settings: CameraSettings, timing: Timing) -> tuple[float | None, float | None]:
    """Apply all but the lines, and leave it running free. Returns its highest rate, and any that was set."""
    _free_run(nodes)
    for name, value in PLAIN.items():
        if name not in settings.features:
            nodes.prefer(name, value)
    _set_format(nodes, settings.pixel_format)
    _set_gain(nodes, settings.gain_db)
    for name, value in settings.features.items():  # before the region and the rate, which they can limit
        nodes.set(name, value)
    _set_region(nodes, settings)
    _set_exposure(nodes, timing.exposure_us, settings)
    highest = _highest_rate(nodes)
    if highest is not None and timing.rate_hz > highest and settings.trigger != "software":
        raise DeviceError(
            f"{nodes.camera} reaches {highest:.4g} frames a second with these settings, so it would miss "
            f"shots at {timing.rate_hz:g} Hz. Lower rate_hz or exposure_us, or use fewer rows."
        )
    return highest, _set_rate(nodes, timing.rate_hz) if settings.trigger == "free" else None


def bits_in_use(nodes: Nodes, pixel_format: str) -> tuple[int, int]:
    """The true bit depth, and the unused low bits. Saturation goes unseen if Mono16 is taken at its word."""
    depth = BIT_DEPTHS[pixel_format]
    if pixel_format != "Mono16":
        return depth, 0
    if highest := nodes.get("PixelDynamicRangeMax"):
        unused = (highest & -highest).bit_length() - 1
        if highest < 2**16 - 1:
            return highest.bit_length() - unused, unused
    digits = "".join(filter(str.isdigit, str(nodes.get("AdcBitDepth", "SensorBitDepth"))))
    true_depth = min(int(digits or depth), depth)
    return true_depth, depth - true_depth


def _free_run(nodes: Nodes) -> None:
    for selector in nodes.choices("TriggerSelector"):
        nodes.set("TriggerSelector", selector)
        nodes.prefer("TriggerMode", "Off")
    nodes.prefer("TriggerMode", "Off")
    for name in RATE_SWITCHES:
        nodes.prefer(name, False)


def _set_format(nodes: Nodes, pixel_format: str | None) -> None:
    offered = nodes.choices("PixelFormat")
    pixel_format = pixel_format or next((name for name in BIT_DEPTHS if name in offered), None)
    if pixel_format is None:
        raise DeviceError(f"{nodes.camera} offers only {', '.join(offered)}. Use a monochrome camera.")
    nodes.set("PixelFormat", pixel_format)


def _set_gain(nodes: Nodes, gain_db: float | None) -> None:
    nodes.prefer("GainSelector", "All")
    gain = nodes.find("Gain", "GainAbs", "GainRaw")
    if gain_db is None:
        if gain is not None:
            nodes.prefer(gain.node.name, max(gain.min, 0))
    elif gain is None or gain.node.name == "GainRaw":
        raise DeviceError(f"{nodes.camera} has no gain in dB. Remove gain_db; GainRaw goes under `features`.")
    else:
        nodes.set(gain.node.name, gain_db)


def _set_region(nodes: Nodes, settings: CameraSettings) -> None:
    for axis, (size_name, offset_name) in enumerate((("Height", "OffsetY"), ("Width", "OffsetX"))):
        size = nodes.find(size_name)
        start = settings.corner[axis] if settings.corner else 0
        whole = size.max
        rest = max(whole - start - (whole - start - size.min) % size.inc, size.min)
        nodes.set(size_name, settings.shape[axis] if settings.shape else rest)
        offset = nodes.find(offset_name)
        if start:
            nodes.set(offset_name, start)
        elif offset is not None and settings.corner is None:
            nodes.prefer(offset_name, min((whole - size.value) // 2, offset.max) // offset.inc * offset.inc)


def _set_exposure(nodes: Nodes, exposure_us: float, settings: CameraSettings) -> None:
    exposure = nodes.find("ExposureTime", "ExposureTimeAbs")
    if exposure is not None:
        nodes.set(exposure.node.name, exposure_us if hasattr(exposure, "has_inc") else round(exposure_us))
    elif nodes.find("ExposureTimeRaw") is not None and "ExposureTimeRaw" not in settings.features:
        raise DeviceError(
            f"{nodes.camera} takes its exposure in its own units. Under `features`, set ExposureTimeRaw to "
            "the value that equals exposure_us."
        )


def _highest_rate(nodes: Nodes) -> float | None:
    """Asked while the camera runs free and unthrottled: triggered, many report nothing useful."""
    resulting, rate = nodes.find(*HIGHEST_RATE), nodes.find(*RATE)
    if resulting is not None:
        return float(resulting.value)
    return None if rate is None else float(rate.max)


def _set_rate(nodes: Nodes, rate_hz: float) -> float | None:
    for name in RATE_SWITCHES:
        nodes.prefer(name, True)
    nodes.prefer("AcquisitionFrameRateAuto", "Off")  # locked until the rate is enabled, and locks the rate
    rate = nodes.find(*RATE)
    if rate is None:
        return None
    nodes.set(rate.node.name, rate_hz)
    return float(rate.value)

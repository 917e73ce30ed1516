"""A camera's trigger input and exposure output, chosen from the lines that it offers."""

import re

from labgi_drivers.errors import DeviceError
from labgi_drivers.genicam.nodes import Nodes
from labgi_drivers.genicam.settings import CameraSettings

AUTO = "auto"
# In order of preference. The last two start a burst, which is then made one frame long.
TRIGGERS = ("FrameStart", "ExposureStart", "FrameBurstStart", "AcquisitionStart")
EXPOSING = ("ExposureActive", "ExposureStartActive", "Exposing")


def connect_lines(nodes: Nodes, settings: CameraSettings) -> None:
    """Make a free-running camera wait for its trigger, and signal its exposures, as the settings ask."""
    wired = settings.trigger in ("clock", "camera")
    if settings.trigger != "free" and nodes.find("TriggerMode") is None:
        raise DeviceError(f'{nodes.camera} cannot be triggered. Set trigger = "free".')
    if settings.trigger != "free":
        _select_trigger(nodes)
    trigger_line = _input(nodes, settings.trigger_line) if wired else None
    if settings.exposure_line is not None:
        _set_output(nodes, settings.exposure_line, trigger_line)
    if settings.trigger != "free":
        _set_trigger(nodes, settings, trigger_line)


def _select_trigger(nodes: Nodes) -> None:
    """First, since it chooses which trigger the other nodes address."""
    if offered := nodes.choices("TriggerSelector"):
        chosen = next((name for name in TRIGGERS if name in offered), TRIGGERS[0])
        nodes.set("TriggerSelector", chosen)
        if chosen in TRIGGERS[2:]:
            nodes.prefer("AcquisitionBurstFrameCount" if "Burst" in chosen else "AcquisitionFrameCount", 1)


def _input(nodes: Nodes, named: str) -> str:
    sources = nodes.choices("TriggerSource")
    lines = sorted(source for source in sources if re.fullmatch(r"Line\d", source))
    if named == AUTO and not lines:
        raise DeviceError(
            f"{nodes.camera} has no trigger line. Set trigger_line to one of {', '.join(sources)}."
        )
    line = lines[0] if named == AUTO else named
    if line in sources and line in nodes.choices("LineSelector"):
        nodes.set("LineSelector", line)
        nodes.prefer("LineMode", "Input")
    return line


def _set_output(nodes: Nodes, named: str, trigger_line: str | None) -> None:
    family = "Line" if nodes.find("LineSelector") is not None else "SyncOut"  # Allied Vision's older name
    fixed, switchable = [], []
    for line in nodes.choices(f"{family}Selector"):
        nodes.set(f"{family}Selector", line)
        if line == trigger_line:
            continue
        if nodes.get("LineMode") in ("Output", None) and nodes.choices(f"{family}Source"):
            fixed.append(line)
        elif nodes.writable("LineMode") and "Output" in nodes.choices("LineMode"):
            switchable.append(line)
    outputs = fixed + switchable  # a line is turned round only if none is an output already
    line = outputs[0] if named == AUTO and outputs else named
    if line not in outputs:
        problem = f"cannot use {line} as an output" if outputs else "has no free output line"
        cure = f"Set exposure_line to one of {', '.join(outputs)}" if outputs else "Remove exposure_line"
        raise DeviceError(f"{nodes.camera} {problem}. {cure}.")
    nodes.set(f"{family}Selector", line)
    nodes.prefer("LineMode", "Output")
    sources = nodes.choices(f"{family}Source")
    nodes.set(f"{family}Source", next((name for name in EXPOSING if name in sources), EXPOSING[0]))
    nodes.prefer("StrobeEnabled", True)  # Hikrobot's outputs are silent without it


def _set_trigger(nodes: Nodes, settings: CameraSettings, line: str | None) -> None:
    nodes.set("TriggerSource", line or "Software")
    if line and (settings.trigger_edge == "falling" or nodes.find("TriggerActivation") is not None):
        nodes.set("TriggerActivation", f"{settings.trigger_edge.title()}Edge")
    nodes.set("TriggerMode", "On")
    # Without overlap, a triggered camera falls short of the free-running rate that was checked.
    for name, value in (("TriggerOverlap", "ReadOut"), ("TriggerDelay", 0.0)):
        node = nodes.find(name)
        if node is not None and name not in settings.features:
            nodes.prefer(name, value if isinstance(value, str) else node.min)

"""A real bench's rig, with the simulator in place of each device."""

from typing import Any

from labgi.rig.drivers import SIMULATOR
from labgi.rig.rig import DeviceChoice, Rig

_DMDS = ("vialux", "external")
_DMD_MEMORY = 2**24  # patterns; the simulator does not know the real one's
_PHOTONS_HZ = 5e7
_EXPOSED_MS = 0.1  # brightness × exposure that fills a tenth of the camera's range, which suits speckle
_LARGEST_SIDE = 2048


def simulated(rig: Rig) -> Rig:
    """The same timing, triggers, patterns and sizes, so that a plan can be tried before the bench is free."""
    changes: dict[str, Any] = {
        role: {"driver": SIMULATOR, **_keys(choice)}
        for role, choice in rig.devices.items()
        if choice.name != SIMULATOR
    }
    if not changes:
        return rig
    wanted: dict[str, Any] = {"object": "chart", "beam_width": 3.0}
    if "camera" in rig.devices:
        wanted["brightness"] = min(10, 1000 * _EXPOSED_MS / rig.timing.exposure_us)
        if shape := getattr(rig.devices["camera"].settings, "shape", None):
            sees_both_arms = rig.kind == "ghost" and not {"bucket", "object_camera"} & rig.devices.keys()
            wanted["shape"] = [
                min(side, _LARGEST_SIDE) for side in (shape[0], shape[1] // (1 + sees_both_arms))
            ]
    return rig.changed({**changes, "simulator": wanted | rig.document.get("simulator", {})})


def _keys(choice: DeviceChoice) -> dict[str, Any]:
    real, kind = choice.settings, choice.driver.kind
    if kind == "modulator":
        return (
            {"memory": _DMD_MEMORY}
            if choice.name in _DMDS
            else {"settle_ms": getattr(real, "settle_ms", 2.0)}
        )
    keys = {"trigger": real.trigger} if hasattr(real, "trigger") else {}
    if choice.name == "nidaq-counter":
        keys |= {"photons_hz": _PHOTONS_HZ, "dead_time_ns": real.dead_time_ns}
    elif kind == "detector":
        keys["colours"] = isinstance(inputs := getattr(real, "channel", ""), tuple) and len(inputs) == 3
        keys["monitor"] = bool(getattr(real, "monitor_channel", None))
    return keys

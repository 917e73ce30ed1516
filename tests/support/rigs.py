"""The shipped example rigs, pointed at the doubles."""

from labgi.rig import load_rig
from support.wires import SIDE


def example(name, ni, **changes):
    """The example, small and patient. Keywords are changes, with `__` for the dot."""
    rig = load_rig(name)
    values = {"timing.timeout_s": 10, "timing.ring_mb": 8}
    for role, choice in rig.devices.items():
        if choice.name.startswith("nidaq"):
            values[f"{role}.server"] = ni.address
        elif choice.name == "genicam":
            values[f"{role}.shape"] = [SIDE, SIDE]
    return rig.changed(values | {key.replace("__", "."): value for key, value in changes.items()})


def on_viky(ni, **changes):
    """The GenTL simulator has no trigger input, so it runs free and its exposure output clocks the card."""
    camera = {"driver": "genicam", "serial": "0", "shape": [100, 100], "trigger": "free"}
    changes = {"clock": None, "camera": camera, "timing__rate_hz": 200, **changes}
    return example("camera-photodiode", ni, **changes)

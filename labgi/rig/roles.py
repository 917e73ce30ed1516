"""A device's role is the name of its table in a rig file. It says what the device is for.

Beside the usual ones, a rig may have any number of [NAME_camera] and [NAME_detector]. Their channels are
recorded with NAME_ in front, so the frames of [object_camera] are "object_frame".
"""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import cast

from labgi_drivers.protocols import DeviceKind

USUAL_ROLES: Mapping[str, DeviceKind] = {
    "camera": "camera",
    "object_camera": "camera",
    "bucket": "detector",
    "clock": "clock",
    "slm": "modulator",
    "piezo": "output",
}
_NAMED_SENSOR = re.compile(r"([a-z][a-z0-9]*_)(camera|detector)")
# Modulators and clocks change the timing that sensors are given, and a camera may clock the detectors.
_ORDER = ("modulator", "clock", "output", "camera", "detector")


@lru_cache  # asked for every shot, as is `channel_name`
def kind_of(role: str) -> DeviceKind | None:
    """The kind of device that a table of this name holds, if it holds one."""
    named = _NAMED_SENSOR.fullmatch(role)
    return cast(DeviceKind, named[2]) if named else USUAL_ROLES.get(role)


@lru_cache
def channel_name(role: str, declared: str) -> str:
    """The name under which a device's channel is recorded."""
    named = _NAMED_SENSOR.fullmatch(role)
    return named[1] + declared if named else declared


def in_order(roles: Iterable[str]) -> list[str]:
    """Each device before those that depend on it. The first sensor leads the pairing."""
    return sorted(roles, key=lambda role: (_ORDER.index(kind_of(role)), role not in USUAL_ROLES, role))

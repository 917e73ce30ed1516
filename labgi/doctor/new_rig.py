"""A first rig for a kind of bench, filled in with the devices that this computer has."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from typing import Any, TypeVar

from labgi.rig import Rig, load_rig, parse_rig
from labgi.rig.loading import SHIPPED
from labgi_drivers.dmd.vialux import installed_versions
from labgi_drivers.errors import DeviceError
from labgi_drivers.genicam.producers import find_producers, library_errors, list_cameras
from labgi_drivers.micro_manager import find_adapters
from labgi_drivers.nidaq.session import list_cards
from labgi_drivers.serial_detector import usb_ports
from labgi_drivers.slm.hosted import list_screens

T = TypeVar("T")

# Each kind of bench, by the shipped rig that it begins from.
BENCHES = {
    "camera-photodiode": "Speckle: a camera and a photodiode",
    "two-cameras": "Speckle: two cameras",
    "micro-manager": "Speckle: one Micro-Manager camera for both arms",
    "vialux-photodiodes": "DMD: a ViALUX, and two photodiodes",
    "dmd-photodiode": "DMD: under its own software, and a photodiode",
    "slm-photodiode": "SLM: with a photodiode",
    "photon-counter": "SLM: with a photon counter",
    "serial-photodiode": "Projector: with a photodiode on an Arduino",
    "espi-piezo": "Speckle interferometry: a camera and a piezo",
}
_NEEDS = {
    "genicam": "GenICam camera",
    "nidaq": "NI card",
    "nidaq-counter": "NI card",
    "serial": "serial port",
    "vialux": "ViALUX library",
    "screen": "second screen",
    "micro-manager": "Micro-Manager",
}
_KEYS = {"genicam": "serial", "serial": "port", "vialux": "version"}  # that take what was found


@dataclass(frozen=True)
class Found:
    """For each kind of device, the name that a rig gives each one, and what it says that it is."""

    devices: dict[str, dict[str, str]] = field(default_factory=dict)

    def lines(self) -> list[str]:
        return [
            f"{kind}: {name} {about}".strip()
            for kind, each in self.devices.items()
            for name, about in each.items()
        ]

    def missing(self, bench: str) -> list[str]:
        needs = [_NEEDS[each.name] for each in load_rig(bench).devices.values() if each.name in _NEEDS]
        return [
            need
            for need in dict.fromkeys(needs)
            if len(self.devices.get(need, ())) < (1 if need == "NI card" else needs.count(need))
        ]


def find_devices() -> Found:
    """Slow. A library that is not installed finds nothing; `labgi doctor` says why."""
    producers = _listed(lambda: (library_errors(), find_producers(None))[1])
    cameras = [camera for producer in producers for camera in _listed(list_cameras, producer)]
    return Found(
        {
            "GenICam camera": {camera.serial: camera.model for camera in cameras},
            "NI card": {card.name: card.model for card in _listed(list_cards, None)},
            "serial port": dict(_listed(lambda: usb_ports().items())),
            "ViALUX library": dict.fromkeys(_listed(installed_versions), ""),
            "second screen": dict.fromkeys(map(str, _listed(list_screens)[1:]), ""),
            "Micro-Manager": dict.fromkeys(map(str, _listed(lambda: [find_adapters()])), ""),
        }
    )


def about(bench: str) -> str:
    """The comment that heads its rig file, with the wiring."""
    lines = takewhile(lambda line: line.startswith("#"), _template(bench).splitlines())
    return re.sub(r"\s+Check\sit\swith\s`.*?`\.", "", "\n".join(line[2:] for line in lines), flags=re.DOTALL)


def new_rig(bench: str, name: str, found: Found) -> Rig:
    card = next(iter(found.devices.get("NI card", ())), "Dev1")
    rig = parse_rig(_template(bench).replace("Dev1", card), name, Path())
    unused = {driver: iter(found.devices.get(_NEEDS[driver], ())) for driver in _KEYS}
    values = {
        f"{role}.{_KEYS[choice.name]}": next(unused[choice.name], None)
        for role, choice in rig.devices.items()
        if choice.name in _KEYS
    }
    return rig.changed({key: value for key, value in values.items() if value is not None})


def _template(bench: str) -> str:
    return (SHIPPED / f"{bench}.toml").read_text(encoding="utf-8")


def _listed(find: Callable[..., Iterable[T]], *arguments: Any) -> list[T]:
    try:
        return list(find(*arguments))
    except DeviceError:
        return []

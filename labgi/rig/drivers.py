"""The table of drivers: labgi's own, the simulator's, and those of other installed packages."""

from collections.abc import Sequence
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from labgi.data.errors import LabgiError
from labgi.rig.tables import unknown
from labgi_drivers.protocols import DeviceKind, Driver
from labgi_drivers.table import DRIVERS

GROUP = "labgi.drivers"
SIMULATOR = "simulated"


def outside_drivers() -> dict[str, EntryPoint]:
    """Those of other packages, by name, without importing any. None can take the name of one of labgi's."""
    return {each.name: each for each in entry_points(group=GROUP) if each.name not in (*DRIVERS, SIMULATOR)}


def drivers_named(name: str) -> Sequence[Driver[Any]]:
    """One for each kind of device, or none. This imports the one package that has installed the name."""
    if name in DRIVERS:
        return DRIVERS[name]
    simulator = EntryPoint(SIMULATOR, "labgi.simulator.devices:DRIVERS", GROUP)
    if (entry := simulator if name == SIMULATOR else outside_drivers().get(name)) is None:
        return ()
    try:
        loaded = entry.load()
    except Exception as error:  # another package's import can fail in any way
        raise LabgiError(
            f"The driver {name!r} does not load from {entry.value} ({error!r}). Reinstall its package."
        ) from error
    drivers = loaded if isinstance(loaded, tuple | list) else [loaded]
    if not all(isinstance(each, Driver) and hasattr(each, "kind") for each in drivers):
        raise LabgiError(
            f"The driver {name!r} points at {entry.value}, which is no CameraDriver, DetectorDriver or the "
            "like, nor a list of them. Correct the entry point in its package."
        )
    return drivers


def driver_names(kind: DeviceKind) -> list[str]:
    """What a rig may name for this kind of device. The kinds of other packages' drivers are not looked up."""
    own = [name for name, drivers in DRIVERS.items() if any(each.kind == kind for each in drivers)]
    return [*own, SIMULATOR, *outside_drivers()]


def find_driver(name: str, kind: DeviceKind, role: str) -> Driver[Any]:
    for driver in drivers_named(name):
        if driver.kind == kind:
            return driver
    raise unknown(f"{kind} driver in [{role}]", name, (each for each in driver_names(kind) if each != name))

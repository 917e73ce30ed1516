"""A checked rig."""

import dataclasses
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import tomlkit
from pydantic import TypeAdapter

from labgi.data.errors import LabgiError
from labgi.rig.drivers import SIMULATOR, driver_names, find_driver
from labgi.rig.roles import USUAL_ROLES, kind_of
from labgi.rig.simulation import Faults, Simulation
from labgi.rig.tables import Espi, Live, Optics, Patterns, Regions, Stepping, TimingTable, checked, unknown
from labgi_drivers.protocols import DeviceKind, Driver

_TABLES: Mapping[str, type[Any]] = {
    "timing": TimingTable,
    "optics": Optics,
    "stepping": Stepping,
    "regions": Regions,
    "espi": Espi,
    "live": Live,
    "simulator": Simulation,
    "faults": Faults,
}
# Two ways to say one thing, so that setting either removes the other.
_RIVALS = {"patterns.set_size": "sampling_ratio", "patterns.sampling_ratio": "set_size"}


@dataclass(frozen=True, slots=True)
class DeviceChoice:
    name: str  # as the rig file gives it: driver = "name"
    driver: Driver[Any]
    settings: Any


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Rig:
    """A bench's devices and settings, from `load_rig`. It never changes: `changed` makes another."""

    name: str
    folder: Path  # relative paths in the file start here
    document: Mapping[str, Any]  # as written
    kind: Literal["ghost", "espi"]
    devices: Mapping[str, DeviceChoice]  # by role
    patterns: Patterns | None  # where an SLM shows them
    timing: TimingTable
    optics: Optics
    stepping: Stepping
    regions: Regions
    espi: Espi
    live: Live
    simulator: Simulation
    faults: Faults

    @classmethod
    def of(cls, document: Mapping[str, Any], name: str, folder: Path) -> "Rig":
        for key in document:
            if key not in (known := ["kind", *USUAL_ROLES, "patterns", *_TABLES]) and not kind_of(key):
                raise unknown("table or key", key, known)
        kind = document.get("kind", "ghost")
        if kind not in ("ghost", "espi"):
            raise unknown("kind of rig", kind, ["ghost", "espi"])
        devices = {
            role: _choice(role, device, document[role], folder)
            for role in dict.fromkeys([*USUAL_ROLES, *document])
            if role in document and (device := kind_of(role))
        }
        if "patterns" in document and (kind != "ghost" or "slm" not in devices):
            raise LabgiError("[patterns] is for ghost imaging with an [slm]. Add one, or remove the table.")
        shows_patterns = kind == "ghost" and "slm" in devices
        tables: dict[str, Any] = {key: checked(t, document.get(key, {}), key) for key, t in _TABLES.items()}
        patterns = _patterns(document.get("patterns", {}), folder) if shows_patterns else None
        return cls(
            name=name,
            folder=folder,
            document=document,
            kind=kind,
            devices=devices,
            patterns=patterns,
            **tables,
        )

    def __repr__(self) -> str:
        devices = "".join(f", {role}={choice.name!r}" for role, choice in self.devices.items())
        return f"Rig({self.name!r}{devices})"

    @property
    def simulated(self) -> bool:
        """Whether any device is simulated."""
        return any(choice.driver.simulated for choice in self.devices.values())

    def changed(self, values: Mapping[str, Any]) -> "Rig":
        """A checked copy with values such as {"timing.rate_hz": 500}. None removes a key or a table."""
        return Rig.of(with_changes(self.document, values), self.name, self.folder)

    def tables(self) -> dict[str, dict[str, Any]]:
        """Every setting that applies to this rig, defaults included, as JSON values by table."""
        tables = {"timing": _plain(self.timing)}
        for role, choice in self.devices.items():
            tables[role] = {"driver": choice.name, **_plain(choice.settings)}
        if self.patterns is not None:
            tables["patterns"] = _plain(self.patterns)
        others = ["optics", "regions", *(["stepping", "espi"] if self.kind == "espi" else ["live"])]
        others += ["simulator", "faults"] * any(choice.name == SIMULATOR for choice in self.devices.values())
        return tables | {name: _plain(getattr(self, name)) for name in others}

    def paths(self) -> dict[str, Path]:
        """The files and folders that it names, by their keys, such as "patterns.file"."""
        paths = {
            f"{role}.{each.name}": path
            for role, choice in self.devices.items()
            for each in dataclasses.fields(choice.settings)
            if isinstance(path := getattr(choice.settings, each.name), Path)
        }
        if self.patterns is not None and self.patterns.file is not None:
            paths["patterns.file"] = self.patterns.file
        if Path(self.simulator.object).suffix:
            paths["simulator.object"] = self.folder / self.simulator.object
        return paths

    def to_toml(self, folder: Path) -> str:
        """The text of a rig file for `folder`. In another folder than its own, its paths are made whole."""
        return tomlkit.dumps(
            with_changes(self.document, {} if folder.absolute() == self.folder else self.paths())
        )


def with_changes(document: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of a rig file's tables, with values set or removed by their dotted keys."""
    changed = deepcopy(dict(document))
    for path, value in values.items():
        *tables, key = path.split(".")
        place = changed
        for table in tables:
            if not isinstance(place := place.setdefault(table, {}), dict):
                raise LabgiError(f"{path} cannot be set, since {table} is not a table.")
        if value is None:
            place.pop(key, None)
        else:
            place[key] = toml_value(value)
            place.pop(_RIVALS.get(path, ""), None)
    return changed


def toml_value(value: Any) -> Any:
    """NumPy's numbers and arrays, tuples and paths, as a rig file would hold them."""
    match value:
        case np.ndarray() | np.generic():
            return value.tolist()
        case list() | tuple():
            return [toml_value(item) for item in value]
        case Mapping():
            return {key: toml_value(item) for key, item in value.items()}
    return str(value) if isinstance(value, Path) else value


def _plain(settings: object) -> dict[str, Any]:
    return dict(TypeAdapter(type(settings)).dump_python(settings, mode="json"))


def _choice(role: str, kind: DeviceKind, table: object, folder: Path) -> DeviceChoice:
    if not isinstance(table, Mapping) or "driver" not in table:
        names = ", ".join(driver_names(kind))
        raise LabgiError(f"[{role}] must be a table with a driver. Choose from: {names}.")
    values = dict(table)
    name = str(values.pop("driver"))
    driver = find_driver(name, kind, role)
    for key, number in (("serial", int), ("version", float)):
        if type(values.get(key)) is number:  # people leave out the quotes
            values[key] = str(values[key])
    settings = checked(driver.settings, values, role)
    paths = {key: folder / path for key in values if isinstance(path := getattr(settings, key), Path)}
    return DeviceChoice(name, driver, dataclasses.replace(settings, **paths))


def _patterns(table: Any, folder: Path) -> Patterns:
    patterns = checked(Patterns, table, "patterns")
    if patterns.file is None:
        patterns.sequence()  # refuses keys that do not go together
        return patterns
    return patterns.model_copy(update={"file": folder / patterns.file, "kind": table.get("kind", "stack")})

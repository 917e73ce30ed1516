"""A table's keys, described from their types, so that a form can be built for any driver."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from pydantic.fields import FieldInfo

from labgi.rig.rig import Rig
from labgi_drivers.keys import Key

# By the last word of a key.
_UNITS = {"ns": "ns", "us": "µs", "ms": "ms", "s": "s", "hz": "Hz", "db": "dB", "v": "V", "e": "e⁻"} | {
    "px": "px", "nm": "nm", "um": "µm", "deg": "°", "mb": "MB",
}  # fmt: skip


@dataclass(frozen=True, eq=False)
class Setting:
    """One key. `types` are those that it may have, apart from None."""

    name: str
    key: Key
    unit: str
    types: tuple[Any, ...]
    default: Any
    is_optional: bool
    bounds: tuple[float, float]

    @property
    def choices(self) -> tuple[Any, ...]:
        if self.types == (bool,):
            return (True, False)
        return get_args(self.types[0]) if all(get_origin(each) is Literal for each in self.types) else ()

    def applies(self, table: Mapping[str, Any]) -> bool:
        return all(table.get(name) in values for name, values in self.key.only.items())


@cache
def settings_of(kind: Any) -> dict[str, Setting]:
    """Of a `Table`, or of a driver's dataclass."""
    if not dataclasses.is_dataclass(kind):
        return {name: _setting(name, info) for name, info in kind.model_fields.items()}
    hints, found = get_type_hints(kind, include_extras=True), {}
    for each in (each for each in dataclasses.fields(kind) if each.init):
        default = None if each.default is dataclasses.MISSING else each.default
        found[each.name] = _setting(each.name, FieldInfo.from_annotated_attribute(hints[each.name], default))
    return found


def table_type(rig: Rig, table: str) -> Any:
    return type(rig.devices[table].settings if table in rig.devices else getattr(rig, table))


def sweepable(rig: Rig) -> dict[str, Setting]:
    """The keys that apply to this rig, by their whole names."""
    found: dict[str, Setting] = {}
    for table, values in rig.tables().items():
        kind = table_type(rig, table)
        found |= {f"{table}.{name}": each for name, each in settings_of(kind).items() if each.applies(values)}
    return found


def _setting(name: str, info: FieldInfo) -> Setting:
    stem, _, last = name.rpartition("_")
    unit = _UNITS.get(last, "") if stem else ""
    key = next((each for each in info.metadata if isinstance(each, Key)), Key(info.description or ""))
    label = key.label or (stem if unit else name).replace("_", " ").capitalize()
    types = (
        get_args(info.annotation) if get_origin(info.annotation) in (Union, UnionType) else (info.annotation,)
    )
    low, high = (
        next(
            (getattr(each, bound) for each in info.metadata for bound in names if hasattr(each, bound)), none
        )
        for names, none in ((("ge", "gt"), -math.inf), (("le", "lt"), math.inf))
    )
    kept = tuple(each for each in types if each is not NoneType)
    return Setting(
        name, dataclasses.replace(key, label=label), unit, kept, info.default, kept != types, (low, high)
    )
